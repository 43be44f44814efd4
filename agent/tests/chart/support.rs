use std::{
    env,
    io::{self, Write},
    path::{Path, PathBuf},
    process::{Command, Output},
};

use serde_json::{Value, json};

pub fn chart() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy/helm/stallscope")
}

pub struct Helm(PathBuf);

impl Helm {
    /// `None`, after reporting a skip, where `cargo xtask tools` hasn't installed it.
    pub fn find() -> Option<Self> {
        let folder = |name| env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
        let cache = folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")));
        let tools = folder("STALLSCOPE_TOOLS").or_else(|| Some(cache?.join("stallscope/tools")));
        let helm = tools.map(|tools| tools.join("helm/bin/helm")).filter(|helm| helm.exists());
        if helm.is_none() {
            let reason = "needs Helm, which `cargo xtask tools` installs";
            assert!(env::var("CI").as_deref() != Ok("true"), "{reason}");
            // Unlike `eprintln!`, this gets past the harness's capture.
            let _ = writeln!(io::stderr(), "skipped: {reason}");
        }
        helm.map(Self)
    }

    /// Gives the values in a file, where Helm reads every number as a float.
    pub fn run(&self, args: &[&str], values: &Value) -> Output {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        write!(file, "{values}").unwrap();
        let mut helm = Command::new(&self.0);
        helm.args(args).arg(chart()).arg("--values").arg(file.path());
        helm.env("KUBECONFIG", "/dev/null").output().unwrap()
    }

    pub fn render(&self, values: Value) -> Objects {
        self.render_for("1.34.0", values)
    }

    pub fn render_for(&self, kubernetes: &str, values: Value) -> Objects {
        self.render_with(&["--kube-version", kubernetes], values)
    }

    pub fn render_with(&self, options: &[&str], values: Value) -> Objects {
        let args = [&["template", "--namespace=ops", "stallscope"][..], options].concat();
        let output = self.run(&args, &values);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Objects(serde_saphyr::from_multiple(str::from_utf8(&output.stdout).unwrap()).unwrap())
    }
}

pub struct Objects(pub Vec<Value>);

impl Objects {
    pub fn kinds(&self) -> Vec<&str> {
        let mut kinds: Vec<_> =
            self.0.iter().filter_map(|object| object["kind"].as_str()).collect();
        kinds.sort_unstable();
        kinds
    }

    /// The object of this kind that has the release's name.
    pub fn get(&self, kind: &str) -> &Value {
        let is_it = |object: &&Value| {
            let name = object["metadata"]["name"].as_str().unwrap_or_default();
            object["kind"] == kind && name.ends_with("stallscope")
        };
        self.0.iter().find(is_it).unwrap_or_else(|| panic!("no {kind} in {:?}", self.kinds()))
    }

    pub fn pod(&self) -> &Value {
        &self.get("DaemonSet")["spec"]["template"]
    }

    pub fn container(&self) -> &Value {
        &self.pod()["spec"]["containers"][0]
    }
}

/// The item of a Kubernetes list that has this name.
pub fn named<'a>(list: &'a Value, name: &str) -> Option<&'a Value> {
    list.as_array()?.iter().find(|item| item["name"] == name)
}

pub fn collectors(settings: Value) -> Value {
    json!({"config": {"collectors": settings}})
}

pub fn everything() -> Value {
    let on = json!({"enabled": true});
    json!({"podMonitor": on, "prometheusRule": on, "dashboards": on, "networkPolicy": on})
}
