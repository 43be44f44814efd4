//! An installed chart, with a Prometheus that scrapes it.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::cluster::Driver;
use crate::cluster::client::{Client, eventually};
use crate::cluster::prometheus::Prometheus;
use crate::process::CommandExt as _;

pub const DEMO: &str = "stallscope-demo";
/// Matchers for the series of the demo's victim.
pub const VICTIM: &str = r#"namespace="stallscope-demo", pod=~"victim-.*", container="server""#;

pub struct Release<'a> {
    pub client: &'a Client<'a>,
    pub driver: Driver,
    pub prometheus: Prometheus<'a>,
}

impl<'a> Release<'a> {
    pub fn install(client: &'a Client, driver: Driver, values: &[&str]) -> Result<Self> {
        let mut helm = client.command("helm");
        helm.args(["upgrade", "--install", "stallscope", "deploy/helm/stallscope"])
            .args(["--namespace=stallscope", "--create-namespace", "--reset-values"])
            .args(["--set", "podMonitor.enabled=true"])
            // An emulated CPU is always over it.
            .args(["--set", "config.overhead.budget_percent=0"])
            .args(values.iter().flat_map(|value| ["--set", value]));
        replace_agent(client, || helm.read())?;
        let monitor = client.get("--namespace=stallscope podmonitor/stallscope")?;
        Ok(Self { client, driver, prometheus: Prometheus::start(client, &monitor)? })
    }

    /// The one pod that `selector` matches, once it is ready.
    pub fn ready_pod(&self, namespace: &str, selector: &str) -> Result<Value> {
        eventually(&format!("the pod with {selector}"), || {
            let words = format!("pods --namespace={namespace} --selector={selector}");
            let pod = self.client.get(&words)?["items"][0].take();
            let is_ready = pod["status"]["containerStatuses"][0]["ready"] == true;
            ensure!(is_ready, "its status is {:#}", pod["status"]);
            Ok(pod)
        })
    }

    pub fn agent(&self) -> Result<Value> {
        self.ready_pod("stallscope", "app.kubernetes.io/name=stallscope")
    }

    /// The name that Kubernetes gave the pod of one of the demo's Deployments.
    pub fn demo_pod(&self, app: &str) -> Result<String> {
        text(&self.ready_pod(DEMO, &format!("app={app}"))?["metadata"]["name"])
    }

    /// Runs `stallscope` in the agent's pod.
    pub fn exec(&self, words: &str) -> Result<String> {
        let exec = "exec --namespace=stallscope daemonset/stallscope -- stallscope";
        self.client.kubectl(&format!("{exec} {words}"))
    }

    /// Runs a script on the node, with `$agent` as the agent's folder in /proc.
    pub fn inspect(&self, script: &str) -> Result<String> {
        let oldest = r"pidof stallscope | tr ' ' '\n' | sort -n | head -1";
        on_node(self.client, &format!("agent=/proc/$({oldest}); {script}"))
    }

    pub fn wait_for_state(&self, collector: &str, state: &str) -> Result<()> {
        let labels = format!(r#"collector="{collector}", state="{state}""#);
        self.prometheus.wait_for(&format!("stallscope_collector_state{{{labels}}} == 1")).map(drop)
    }
}

fn on_node(client: &Client, script: &str) -> Result<String> {
    client.bounded("kubectl").args(["exec", "inspector", "--", "sh", "-ec", script]).read()
}

/// Waits for the new pod that `change` brings about. The hogs rest meanwhile, since an emulated
/// node that has them takes minutes over it.
pub fn replace_agent(client: &Client, change: impl FnOnce() -> Result<String>) -> Result<()> {
    let signal_hogs = |signal| {
        let hogs = "grep -ls 'while [:]; do' /proc/[0-9]*/cmdline | cut -d/ -f3";
        on_node(client, &format!("for pid in $({hogs}); do kill -{signal} $pid; done"))
    };
    signal_hogs("STOP")?;
    change()?;
    eventually("the rollout", || {
        client.kubectl("rollout status --namespace=stallscope daemonset/stallscope --timeout=10s")
    })?;
    signal_hogs("CONT").map(drop)
}

pub fn text(value: &Value) -> Result<String> {
    value.as_str().map(str::to_owned).with_context(|| format!("{value} should be a string"))
}

/// Fails unless some line of `output` holds all of `parts`.
pub fn has_line(output: &str, parts: &[&str]) -> Result<()> {
    let found = output.lines().any(|line| parts.iter().all(|part| line.contains(part)));
    ensure!(found, "no line has all of {parts:?} in:\n{output}");
    Ok(())
}
