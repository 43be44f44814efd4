//! Finds the cgroups of the pod that `--pod` names.

use std::{collections::BTreeSet, time::Duration};

use anyhow::anyhow;
use stallscope_collectors::platform::{Services, workload::Scope};
use stallscope_model::{Level, PodName};

use crate::{kubernetes, usage_error::UsageError};

pub async fn scope(name: &PodName, services: &Services) -> anyhow::Result<Scope> {
    if !services.directory.namespaces.contains(&name.namespace) {
        return Err(UsageError(kubernetes::excluded(name)).into());
    }
    let workloads = services.workloads().map_err(|state| anyhow!("finding pods is {state}"))?;
    while services.directory.is_api_starting() {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    let mut paths = BTreeSet::new();
    let mut others = BTreeSet::new();
    for identity in workloads.iter().filter_map(|workload| workload.name_unless_hidden()) {
        let whole = identity.at(Level::Pod);
        match identity.pod() {
            Some(pod) if pod.is(name) => paths.extend(whole.cgroup().map(str::to_owned)),
            Some(_) => drop(others.insert(whole.to_string())),
            None => {}
        }
    }
    if !paths.is_empty() {
        return Ok(Scope::Cgroups(paths.iter().flat_map(|path| path.parse()).collect()));
    }
    let wanted = name.to_string();
    let remedy = match others.iter().min_by_key(|other| strsim::levenshtein(other, &wanted)) {
        Some(nearest) => format!(
            "The nearest name here is {nearest}. `kubectl get pod -o wide` shows a pod's node."
        ),
        None => format!(
            "No pod has a name here. Names come from {}; if the node's root is mounted elsewhere, set host.rootfs.",
            services.host.rootfs.join("var/log/containers").display()
        ),
    };
    Err(UsageError(format!("the pod {name} is not running on this node\n  {remedy}")).into())
}
