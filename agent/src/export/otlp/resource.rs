//! The resource of each workload, and of the node.

use std::collections::BTreeMap;

use stallscope_collectors::platform::workload::pod_uid_of;
use stallscope_model::{Identity, Level};

use crate::config::{Config, otlp::Template};

pub type Attributes = BTreeMap<String, String>;

pub struct Resources {
    service_name: Template,
    shared: Attributes,
}

impl Resources {
    pub fn new(config: &Config) -> Self {
        let node = Some(config.kubernetes.node_name.clone()).filter(|name| !name.is_empty());
        let host = config.node_name();
        let found = [("host.name", host), ("k8s.node.name", node)].into_iter();
        let found = found.filter_map(|(key, value)| Some((key.into(), value?)));
        let given = config.otlp.resource_attributes.iter().cloned();
        Self {
            service_name: config.otlp.service_name.clone(),
            shared: found.chain(given.map(|given| (given.key, given.value))).collect(),
        }
    }

    fn host(&self) -> &str {
        self.shared.get("host.name").map_or("", String::as_str)
    }

    pub fn node(&self) -> Attributes {
        let mut attributes = self.shared.clone();
        attributes.insert("service.name".into(), "stallscope".into());
        attributes.entry("service.version".into()).or_insert(env!("CARGO_PKG_VERSION").into());
        attributes.entry("service.instance.id".into()).or_insert(self.host().into());
        attributes
    }

    /// What lasts as long as the workload's series do, through restarts of its containers.
    pub fn workload(&self, workload: &Identity) -> Attributes {
        let plain = |name| if name == "/" { "(root)" } else { str::trim_start_matches(name, '/') };
        let service = self.service_name.fill(|placeholder| match placeholder {
            "host" => self.host(),
            "workload" => plain(workload.at(Level::Owner)),
            "cgroup" => plain(workload.label("cgroup").unwrap_or(workload)),
            label => workload.label(label).unwrap_or_default(),
        });
        let mut attributes = self.shared.clone();
        attributes.insert("service.name".into(), service);
        for (label, value) in workload.labels().iter() {
            let key = match (*label, workload.label("owner_kind")) {
                ("cgroup", _) => "process.linux.cgroup",
                ("container", _) if workload.pod().is_none() => "container.name",
                ("container", _) => "k8s.container.name",
                ("namespace", _) => "k8s.namespace.name",
                ("pod", _) => "k8s.pod.name",
                ("owner", Some("CronJob")) => "k8s.cronjob.name",
                ("owner", Some("DaemonSet")) => "k8s.daemonset.name",
                ("owner", Some("Deployment")) => "k8s.deployment.name",
                ("owner", Some("Job")) => "k8s.job.name",
                ("owner", Some("ReplicaSet")) => "k8s.replicaset.name",
                ("owner", Some("StatefulSet")) => "k8s.statefulset.name",
                _ => continue,
            };
            attributes.insert(key.into(), value.to_string());
        }
        let id = workload.container_id().filter(|_| workload.pod().is_none());
        attributes.extend(id.map(|id| ("container.id".into(), id.into())));
        // Prometheus tells senders apart by this and the service's name alone.
        let instance = format!("{}:{}", self.host(), workload.label("cgroup").unwrap_or(workload));
        attributes.entry("service.instance.id".into()).or_insert(instance);
        attributes
    }

    /// The same, with the ids of one life of it.
    pub fn life(&self, workload: &Identity) -> Attributes {
        let uid = pod_uid_of(workload);
        let ids = [
            ("process.linux.cgroup", workload.cgroup()),
            ("container.id", workload.container_id()),
            ("k8s.pod.uid", uid.as_deref()),
        ];
        let mut attributes = self.workload(workload);
        attributes.extend(ids.into_iter().filter_map(|(key, id)| Some((key.into(), id?.into()))));
        attributes
    }
}
