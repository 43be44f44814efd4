//! A stand-in cluster: its objects, and what each node's agent answers.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use serde_json::{Value, json};
use stallscope_analysis::diagnosis::{Tracker, keep_diagnosed, keep_troubled};
use stallscope_model::{Increment, Period, Selector, recording::Recording};

use crate::periods::{container, minute};

/// Long before the minute that was measured.
const LONG_AGO: &str = "2025-01-01T00:00:00Z";

pub type Query = BTreeMap<String, String>;

pub enum Agent {
    Measuring(Box<Period>),
    /// The whole answer to every request.
    Answering(u16, &'static str),
    Hung,
    NotListening,
}

#[derive(Default)]
pub struct World {
    /// By their plural.
    pub objects: BTreeMap<&'static str, Vec<Value>>,
    /// By node.
    pub agents: BTreeMap<String, Agent>,
    /// Paths with these ends are refused.
    pub forbidden: Vec<&'static str>,
    /// Before each answer.
    pub delay: Duration,
}

impl World {
    fn add(&mut self, plural: &'static str, object: Value) -> &mut Value {
        self.objects.entry(plural).or_default().push_mut(object)
    }

    pub fn bare_node(&mut self, name: &str) -> &mut Value {
        self.add("nodes", json!({"metadata": {"name": name}}))
    }

    /// Returns the agent's pod.
    pub fn node(&mut self, name: &str, agent: Agent) -> &mut Value {
        self.bare_node(name);
        self.agents.insert(name.into(), agent);
        let pod = self.pod(&format!("stallscope/agent.{name}"), name, "");
        pod["metadata"]["labels"] = json!({"app.kubernetes.io/name": "stallscope"});
        pod["spec"]["hostPID"] = true.into();
        pod
    }

    /// What a node's agent has measured. The node is added if it is new.
    pub fn measured(&mut self, node: &str) -> &mut Period {
        if !self.agents.contains_key(node) {
            self.node(node, Agent::Measuring(minute().into()));
        }
        let Some(Agent::Measuring(period)) = self.agents.get_mut(node) else {
            panic!("{node} doesn't measure")
        };
        period
    }

    pub fn pod(&mut self, name: &str, node: &str, ip: &str) -> &mut Value {
        let pod = container(name).pod().unwrap().clone();
        let owner = json!({"kind": "StatefulSet", "name": pod.owner, "controller": true});
        self.add("pods", json!({
            "metadata": {
                "name": pod.name, "namespace": pod.namespace, "labels": {"app": pod.owner},
                "ownerReferences": [owner], "creationTimestamp": LONG_AGO,
            },
            "spec": {"nodeName": node},
            "status": {"phase": "Running", "podIP": ip, "containerStatuses": [{"state": {"running": {}}}]},
        }))
    }

    pub fn service(&mut self, namespace: &str, name: &str, ip: &str, pods: &[&str]) {
        let metadata = json!({
            "name": name, "namespace": namespace, "creationTimestamp": LONG_AGO,
            "labels": {"kubernetes.io/service-name": name},
        });
        let endpoints: Value =
            pods.iter().map(|pod| json!({"targetRef": {"kind": "Pod", "name": pod}})).collect();
        self.add("services", json!({"metadata": metadata, "spec": {"clusterIPs": [ip]}}));
        self.add("endpointslices", json!({"metadata": metadata, "endpoints": endpoints}));
    }

    /// One page.
    pub fn list(&self, path: &str, query: &Query) -> Value {
        let steps: Vec<_> = path.rsplit('/').collect();
        let pair = |key: &str| query.get(key).and_then(|filter| filter.split_once('='));
        let is_wanted = |object: &&Value| {
            (steps.get(2) != Some(&"namespaces") || object["metadata"]["namespace"] == steps[1])
                && pair("labelSelector")
                    .is_none_or(|(key, value)| object["metadata"]["labels"][key] == value)
                && pair("fieldSelector").is_none_or(|(_, ip)| object["status"]["podIP"] == ip)
        };
        let number =
            |key: &str| query.get(key).and_then(|text| text.parse().ok()).unwrap_or(0_usize);
        let all = self.objects.get(steps[0]).into_iter().flatten().filter(is_wanted);
        let mut rest = all.skip(number("continue"));
        let items: Vec<_> = rest.by_ref().take(number("limit")).collect();
        let next = rest.next().map(|_| (number("continue") + items.len()).to_string());
        json!({"metadata": {"continue": next.unwrap_or_default()}, "items": items})
    }
}

/// What an agent with these measurements answers, whatever the time that is asked about.
pub fn answer(measured: &Period, path: &str, query: &Query) -> Vec<u8> {
    if path == "/debug/status" {
        let status = json!({
            "version": env!("CARGO_PKG_VERSION"),
            "time": SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64(),
            "collectors": [{"name": "offcpu", "state": "running"}],
            "history": {"on_disk": true},
        });
        return status.to_string().into();
    }
    let mut period = measured.clone();
    let named = |key: &str| query.get(key).map(|name| name.parse().unwrap());
    if let Some(selector) = named("pod").map(Selector::Pod).or(named("owner").map(Selector::Owner))
    {
        period.select(&selector);
    }
    match query.get("only").map(String::as_str) {
        Some("troubled") => keep_troubled(&mut period),
        Some(_) => {
            let mut tracker = Tracker::default();
            tracker.add(&Increment { period: measured.clone(), samples: Vec::new() });
            period.diagnosed = tracker.take_diagnosed();
            keep_diagnosed(&mut period);
        }
        None => {}
    }
    Recording::new(period, None).into_bytes().unwrap()
}
