//! The resource of each workload, and of the node.

use std::{collections::BTreeMap, fs};

use stallscope_collectors::Host;

use crate::config::otlp::{Otlp, Template};

pub type Attributes = BTreeMap<String, String>;

pub struct Resources {
    service_name: Template,
    shared: Attributes,
}

impl Resources {
    pub fn new(settings: &Otlp, host: &Host) -> Self {
        let name = fs::read_to_string(host.procfs.join("sys/kernel/hostname"));
        let found = name.ok().map(|name| ("host.name".into(), name.trim().into()));
        let given = settings.resource_attributes.iter().cloned();
        Self {
            service_name: settings.service_name.clone(),
            shared: found.into_iter().chain(given.map(|given| (given.key, given.value))).collect(),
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

    pub fn workload(&self, cgroup: &str) -> Attributes {
        let path = if cgroup == "/" { "(root)" } else { cgroup.trim_start_matches('/') };
        let service = self.service_name.fill(|placeholder| match placeholder {
            "host" => self.host(),
            _ => path,
        });
        let (pod, container) = pod_and_container(cgroup);
        let own = [
            ("service.name", Some(service)),
            ("process.linux.cgroup", Some(cgroup.into())),
            ("k8s.pod.uid", pod),
            ("container.id", container.map(Into::into)),
        ];
        let mut attributes = self.shared.clone();
        attributes.extend(own.into_iter().filter_map(|(key, value)| Some((key.into(), value?))));
        // Prometheus tells senders apart by this and the service's name alone.
        attributes
            .entry("service.instance.id".into())
            .or_insert(format!("{}:{cgroup}", self.host()));
        attributes
    }
}

/// The innermost of each, since a node may itself be a container.
fn pod_and_container(cgroup: &str) -> (Option<String>, Option<&str>) {
    let is_hex = |text: &str| text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let (mut pod, mut container, mut is_kubernetes) = (None, None, false);
    for part in cgroup.split('/') {
        is_kubernetes |= part.contains("kubepods");
        let name = part.trim_end_matches(".scope").trim_end_matches(".slice");
        let (runtime, id) = name.rsplit_once('-').unwrap_or(("", name));
        if is_kubernetes && let Some((_, uid)) = name.rsplit_once("pod") {
            // A static pod has a hash here, which is not its UID.
            let groups: Vec<_> = uid.split(['-', '_']).collect();
            let is_uid = groups.iter().map(|group| group.len()).eq([8, 4, 4, 4, 12]);
            pod = (is_uid && groups.iter().all(|group| is_hex(group))).then(|| groups.join("-"));
            container = None;
        } else if id.len() == 64 && is_hex(id) && !runtime.ends_with("conmon") {
            container = Some(id);
        }
    }
    (pod, container)
}
