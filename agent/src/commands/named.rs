//! Finds the cgroups of the pod, owner, container or unit that a target names.

use std::{collections::BTreeSet, time::Duration};

use anyhow::anyhow;
use stallscope_analysis::target::{Miss, resolve};
use stallscope_collectors::platform::{Services, workload::Scope};
use stallscope_model::Selector;

use crate::{kubernetes, usage_error::UsageError};

pub async fn scope(
    selector: &Selector,
    bounds: &Scope,
    services: &Services,
) -> anyhow::Result<Scope> {
    kubernetes::require_included(selector, services).map_err(UsageError)?;
    let noun = selector.noun();
    services.workloads().map_err(|state| anyhow!("finding the {noun} is {state}"))?;
    while services.directory.is_api_starting() {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    // Like a cgroup's path, a pod's whole name overrides the configured scope.
    let is_whole_name = matches!(selector, Selector::Pod(name) if name.namespace.is_some());
    let bounds = if is_whole_name { &Scope::Node } else { bounds };
    let known = services.names(bounds);
    let place = if matches!(bounds, Scope::Node) { "on this node" } else { "in scope.cgroups" };
    let found = resolve(selector, &known).map_err(|miss| match miss {
        Miss::Ambiguous(message) => UsageError(message),
        Miss::Unknown(nearest) => {
            let remedy = nearest.unwrap_or_else(|| match selector {
                Selector::Unit(_) => "No cgroup here is a systemd unit's.".into(),
                _ => format!(
                    "No {noun} has a name here. Names come from {}; if the node's root is mounted elsewhere, set host.rootfs.",
                    services.host.rootfs.join("var/log/containers").display()
                ),
            });
            UsageError(format!("the {noun} {selector} is not running {place}\n  {remedy}{}", kubernetes::hint(selector)))
        }
    })?;
    let paths: BTreeSet<_> = known.iter().filter_map(|name| found.cgroup_around(name)).collect();
    if paths.len() > Scope::MAX_CGROUPS {
        let reason = format!(
            "{selector} has more than {} pods here; name one with --pod",
            Scope::MAX_CGROUPS
        );
        return Err(UsageError(reason).into());
    }
    Ok(Scope::Cgroups(paths.into_iter().flat_map(str::parse).collect()))
}
