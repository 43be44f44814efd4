//! A Prometheus that finds and scrapes the agents as the chart's PodMonitor says.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::client::{Client, eventually};
use crate::process::{CommandExt as _, Owned};

const ADDRESS: &str = "127.0.0.1:9090";

#[derive(Debug, Deserialize)]
pub struct Sample {
    #[serde(rename = "metric")]
    labels: BTreeMap<String, String>,
    /// The time, and the value.
    value: (f64, String),
}

impl Sample {
    pub fn value(&self) -> Result<f64> {
        Ok(self.value.1.parse()?)
    }

    pub fn label(&self, name: &str) -> Option<&str> {
        self.labels.get(name).map(String::as_str)
    }
}

pub struct Prometheus<'a> {
    client: &'a Client<'a>,
    _server: Owned,
    _storage: TempDir,
}

impl<'a> Prometheus<'a> {
    /// Starts with no data, so that all its answers are about the agent that runs now.
    pub fn start(client: &'a Client, monitor: &Value) -> Result<Self> {
        let config =
            json!({"global": {"scrape_interval": "5s"}, "scrape_configs": [job(monitor)?]});
        client.write("prometheus.yaml", config.to_string())?;
        let storage = tempfile::tempdir_in(client.scratch)?;
        let mut command = client.command("prometheus");
        command.args(["--config.file=prometheus.yaml", "--web.listen-address", ADDRESS]);
        let server =
            client.serve("prometheus", command.arg("--storage.tsdb.path").arg(storage.path()))?;
        let prometheus = Self { client, _server: server, _storage: storage };
        prometheus.wait_for("up == 1")?;
        Ok(prometheus)
    }

    pub fn query(&self, query: &str) -> Result<Vec<Sample>> {
        let mut promtool = self.client.bounded("promtool");
        promtool.args(["query", "instant", "--format=json", &format!("http://{ADDRESS}"), query]);
        Ok(serde_json::from_str(&promtool.read()?)?)
    }

    /// The first sample of the first answer that has any.
    pub fn wait_for(&self, query: &str) -> Result<Sample> {
        eventually(query, || self.query(query)?.into_iter().next().context("it has no result"))
    }

    /// Fails if any scrape so far had a series that `selector` matches.
    pub fn never_had(&self, selector: &str) -> Result<()> {
        let found = self.query(&format!("last_over_time({selector}[1h])"))?;
        ensure!(found.is_empty(), "{selector} should match nothing, and has {found:#?}");
        Ok(())
    }
}

/// Stands in for the Prometheus Operator: its own relabelings, and then the endpoint's.
fn job(monitor: &Value) -> Result<Value> {
    let (spec, meta) = (&monitor["spec"], |name: &str| format!("__meta_kubernetes_{name}"));
    let pod_label = |name: &str| meta(&format!("pod_label_{}", name.replace(['.', '/'], "_")));
    let keep = |label, value| json!({"action": "keep", "source_labels": [label], "regex": value});
    let copy = |from, to| json!({"source_labels": [from], "target_label": to});
    let endpoint = &spec["podMetricsEndpoints"][0];

    let selector = spec["selector"]["matchLabels"].as_object().context("it has no selector")?;
    let mut rules: Vec<_> =
        selector.iter().map(|(name, value)| keep(pod_label(name), value)).collect();
    rules.extend([
        keep(meta("pod_container_port_name"), &endpoint["port"]),
        copy(meta("namespace"), "namespace"),
        copy(meta("pod_container_name"), "container"),
        copy(meta("pod_name"), "pod"),
        copy(pod_label(spec["jobLabel"].as_str().context("it has no jobLabel")?), "job"),
    ]);
    for rule in endpoint["relabelings"].as_array().context("it has no relabelings")? {
        let fields = rule.as_object().context("a relabeling is not a map")?.iter();
        rules.push(
            fields.map(|(key, value)| (key.replace("Label", "_label"), value.clone())).collect(),
        );
    }
    let namespaces = json!({"names": [monitor["metadata"]["namespace"]]});
    Ok(json!({
        "job_name": "podMonitor",
        "honor_labels": endpoint["honorLabels"],
        "scheme": endpoint["scheme"],
        "kubernetes_sd_configs":
            [{"role": "pod", "kubeconfig_file": "admin.conf", "namespaces": namespaces}],
        "relabel_configs": rules,
    }))
}
