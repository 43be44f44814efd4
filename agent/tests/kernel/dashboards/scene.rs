//! A node on which something is wrong for every panel and alert, and Prometheus's record of it.

use std::fs;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::grafana::items;
use super::rules;
use crate::otlp::receiver::{Mood, Receiver};
use crate::otlp::{HTTP, hex};
use crate::prometheus::Prometheus;
use crate::support::agent::{Agent, Stallscope};
use crate::support::cgroup::{Cgroup, Tree};
use crate::support::clock::{sleep, wait_for};
use crate::support::machine;
use crate::support::network::Network;
use crate::support::pods::Node;
use crate::support::process::Logged;
use crate::support::workload::Workload;

/// In seconds, as is the window of a rate.
const SCRAPE_INTERVAL: u32 = 2;
pub const WINDOW: u32 = 8;

/// It has a character that needs escaping in a string, and one that does in a regular expression.
pub const UNIT: &str = r"db\x2dmain.service";
pub const VICTIM: &str = "api-7d9f8b6c5d-x2x4z";

pub struct Scene {
    workloads: Vec<Workload>,
    peers: Vec<Logged>,
    agents: Vec<(&'static str, Agent)>,
    traces: Receiver,
    refuser: Receiver,
    files: TempDir,
    node: Node,
    tree: Tree,
}

/// Four times the usual weight.
fn outweigh(cgroup: &Cgroup) -> Result<()> {
    cgroup.set_weight(if cgroup.controls().is_v2() { 400 } else { 4096 })
}

impl Scene {
    pub fn new() -> Result<Self> {
        let tree = Tree::controlled_by("cpu")?;
        tree.favour()?;
        // A controller reaches down one level at a time.
        let pods = tree.child("kubepods.slice")?;
        pods.child("kubepods-burstable.slice")?;
        outweigh(&pods)?;
        let mut scene = Self {
            workloads: Vec::new(),
            peers: Vec::new(),
            agents: Vec::new(),
            traces: Receiver::start(HTTP, Mood::Accept)?,
            refuser: Receiver::start(HTTP, Mood::Refuse)?,
            files: TempDir::new()?,
            node: Node::new(&tree)?,
            tree,
        };
        scene.add_ailing_agent()?;
        Ok(scene)
    }

    /// One with a failed collector, that loses all it exports, and that the API server turns away.
    fn add_ailing_agent(&mut self) -> Result<()> {
        let (folder, refuser) = (self.files.path(), format!("http://{}", self.refuser.address));
        fs::write(folder.join("schedstat"), "version 15\ncpu0 cut short\n")?;
        let kubeconfig = json!({
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": refuser}}],
        });
        fs::write(folder.join("kubeconfig"), kubeconfig.to_string())?;
        let agent = Stallscope::daemon(&self.tree)
            .set("collectors.offcpu.enabled", "false")
            .set("host.procfs", &folder.to_string_lossy())
            .set("host.rootfs", &folder.to_string_lossy())
            .set("kubernetes.api", "true")
            .set("kubernetes.node_name", "ailing")
            .variable("KUBECONFIG", &folder.join("kubeconfig").to_string_lossy())
            .set("otlp.endpoint", &refuser)
            .set("otlp.signals", "metrics")
            .set("otlp.metrics_interval", "1s");
        self.agents.push(("ailing", agent.start_in_any_state()?));
        Ok(())
    }

    /// Prometheus takes it for a node of this name.
    pub fn add_agent(&mut self, name: &'static str, settings: &[(&str, &str)]) -> Result<()> {
        let agent = self
            .node
            .shown_to(Stallscope::daemon(&self.tree))
            .set("metrics.min_age", "0s")
            .set("overhead.budget_percent", "100")
            .set("otlp.endpoint", &format!("http://{}", self.traces.address))
            .set("collectors.offcpu.stacks", "false")
            .set("collectors.sockets.enabled", "true")
            .set("collectors.offcpu.trace_threshold", "1ms")
            .set("collectors.syscalls.enabled", "true")
            .set("collectors.syscalls.trace_threshold", "1us")
            // Or the first burst of calls would use up the allowance.
            .set("collectors.syscalls.workload_traces_per_second", "100")
            .set("collectors.syscalls.node_traces_per_second", "1000");
        let agent = settings.iter().fold(agent, |agent, (key, value)| agent.set(key, value));
        self.agents.push((name, agent.start()?));
        Ok(())
    }

    /// On one CPU, a pod and a unit wait behind a hog. On another, a pod is throttled.
    pub fn load(&mut self) -> Result<()> {
        let hog = self.node.pod("jobs", "batch-0")?;
        outweigh(&hog.cgroup)?;
        self.workloads.push(Workload::spinning(&hog.container("work")?)?);

        let victim = self.node.pod("shop", VICTIM)?;
        self.workloads.push(Workload::asleep(&victim.container("sidecar")?, 1)?);
        let network = Network::new()?;
        let cgroups = [victim.container("app")?, self.tree.child(UNIT)?];
        for (cgroup, port) in cgroups.iter().zip([80, 81]) {
            // Slow enough for a span, and not for a diagnosis.
            self.peers
                .push(network.peer(cgroup, &format!("--listen 127.0.0.1:{port} --delay 110"))?);
        }
        for (cgroup, port) in cgroups.into_iter().zip([81, 80]) {
            self.peers
                .push(network.peer(&cgroup, &format!("--call 127.0.0.1:{port} --pause 900"))?);
            let [mut stuck, mut caller] =
                [Workload::asleep(&cgroup, 1)?, Workload::asleep(&cgroup, 1)?];
            stuck.keep_on("fault")?;
            caller.tell(&["calls open /no/such/file 20\nsleep 1"; 120].join("\n"))?;
            self.workloads.extend([stuck, caller, Workload::spinning(&cgroup)?]);
        }

        let limited = self.node.pod("shop", "cache-0")?.container("app")?;
        let mut spinner = Workload::asleep(&limited, 1)?;
        spinner.pin_to(machine::nth_cpu(0)?)?;
        spinner.keep_on("spin")?;
        limited.set_quota(0.05)?;
        self.workloads.push(spinner);
        Ok(())
    }

    fn scrape_config(&self) -> Value {
        let targets = self.agents.iter();
        let targets: Vec<_> = targets
            .map(|(name, agent)| json!({"targets": [agent.address], "labels": {"instance": name}}))
            .collect();
        json!({
            "global": {"scrape_interval": format!("{SCRAPE_INTERVAL}s")},
            "scrape_configs": [{"job_name": "stallscope", "static_configs": targets}],
        })
    }

    /// It evaluates no rules.
    pub fn watch_with_victoria_metrics(&self) -> Result<Prometheus> {
        Prometheus::victoria_metrics(&self.scrape_config().to_string())
    }

    /// Starts a Prometheus that scrapes every agent and evaluates the rules.
    pub fn watch(&self, program: &Path, features: &str) -> Result<Prometheus> {
        let mut rule_files = Vec::new();
        for (index, rules) in rules::hastened().iter().enumerate() {
            let path = self.files.path().join(format!("{index}.yaml"));
            fs::write(&path, rules)?;
            rule_files.push(path);
        }
        let mut config = self.scrape_config();
        config["global"]["evaluation_interval"] = config["global"]["scrape_interval"].clone();
        config["rule_files"] = json!(rule_files);
        Prometheus::run(program, &config.to_string(), &[&format!("--enable-feature={features}")])
    }

    /// Waits for a time at which the server has all that the load should give.
    pub fn record(&self, server: Prometheus) -> Result<History> {
        let agents = self.agents.len();
        let mut conditions = vec![
            format!("sum(up) == {agents}"),
            format!("min(sum_over_time(up[{WINDOW}s])) >= {}", WINDOW / SCRAPE_INTERVAL - 1),
            format!("count(stallscope_stuck_threads{{state='memory'}}) == {}", 2 * (agents - 1)),
            // By then a rate covers a whole window, and each histogram has had time for an exemplar.
            format!("min(stallscope_oldest_stall_seconds{{state='memory'}}) > {WINDOW}"),
        ];
        conditions.extend(rules::names("record").into_iter().map(String::from));
        let pending = |name| format!("ALERTS{{alertname='{name}'}}");

        conditions.extend(
            rules::names("alert")
                .into_iter()
                .filter(|name| !rules::GIVE_WAY.contains(name))
                .map(pending),
        );
        // Every agent has diagnosed the pod, the unit and the pod that is throttled.
        let paged = "ALERTS{alertname='StallscopeDiagnosis', kind=~'cpu_neighbour|cpu_quota', owner!='batch'}";
        conditions.push(format!("count({paged}) == {}", 3 * (agents - 1)));

        let mut history = History { server, end: 0.0, alerts: Value::Null };
        let mut unmet = String::new();
        wait_for("Prometheus to have it all", || {
            sleep(1.0);
            // A scrape that is still going on is stamped with its start.
            let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs_f64();
            history.end = now - f64::from(SCRAPE_INTERVAL);
            for condition in &conditions {
                if items(&history.ask("query", "query", condition)?["result"]).next().is_none() {
                    unmet.clone_from(condition);
                    return Ok(None);
                }
            }
            Ok(Some(()))
        })
        .with_context(|| {
            format!("{unmet} is empty; {}", history.server.process.log_for_report())
        })?;
        history.alerts = history.server.call("alerts", &[])?["alerts"].take();
        Ok(history)
    }

    /// Ends the load, which would slow the queries. Gives the ids of the traces that were sent.
    pub fn end(self) -> Result<Vec<String>> {
        Ok(self.traces.spans()?.iter().map(|(_, span)| hex(&span.trace_id)).collect())
    }
}

/// A Prometheus, and the time range that dashboards are opened on.
pub struct History {
    server: Prometheus,
    end: f64,
    /// With their annotations.
    pub alerts: Value,
}

impl History {
    /// The same time range, on a VictoriaMetrics that has scraped meanwhile.
    pub fn on(&self, server: Prometheus) -> Result<Self> {
        let history = Self { server, end: self.end, alerts: Value::Null };
        wait_for("VictoriaMetrics to have it all", || {
            history.server.flush()?;
            let late =
                format!("min(tlast_over_time(up[1m])) > {}", self.end - f64::from(SCRAPE_INTERVAL));
            Ok(items(&history.ask("query", "query", &late)?["result"]).next().map(drop))
        })?;
        Ok(history)
    }

    /// Each route takes those of the times that it knows.
    pub fn ask(&self, route: &str, parameter: &str, value: &str) -> Result<Value> {
        let [start, end] =
            [self.end - f64::from(2 * WINDOW), self.end].map(|at| format!("{at:.3}"));
        let times = [("start", &*start), ("end", &end), ("time", &end), ("step", "4")];
        let parameters = [&[(parameter, value)], &times[..]].concat();
        self.server.call(route, &parameters).with_context(|| value.to_owned())
    }
}
