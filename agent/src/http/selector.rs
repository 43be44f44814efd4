//! The workloads that a request asks about.

use axum::http::StatusCode;
use stallscope_collectors::platform::workload::Mounts;
use stallscope_model::{CgroupPath, PodName, Selector};

use super::request::{self, ErrorResponse};
use crate::{daemon::Daemon, kubernetes};

/// `None` stands for all.
pub fn parse(
    cgroup: Option<String>,
    pod: Option<String>,
    daemon: &Daemon,
) -> Result<Option<Selector>, ErrorResponse> {
    let cgroup = request::parse("cgroup", cgroup, str::parse::<CgroupPath>)?;
    let pod = request::parse("pod", pod, |text| match text.parse::<PodName>()? {
        _ if cgroup.is_some() => Err("give either pod or cgroup".into()),
        name if daemon.runtime.services.directory.namespaces.contains(&name.namespace) => Ok(name),
        name => Err(kubernetes::excluded(&name)),
    })?;
    let cgroup = cgroup.map(|path| Mounts::find(&daemon.config.host).relative(&path));
    Ok(cgroup.map(Selector::Cgroup).or(pod.map(Selector::Pod)))
}

/// For when it has no figures: refuses the request, unless it merely did nothing.
pub fn explain_absence(selector: &Selector, daemon: &Daemon) -> Result<(), ErrorResponse> {
    let is_running = || {
        let all = daemon.runtime.services.workloads().unwrap_or_default();
        all.iter().any(|workload| selector.contains(&workload.identity()))
    };
    let reason = match selector {
        Selector::Cgroup(top) if Mounts::find(&daemon.config.host).lacks(top) => {
            format!("cgroup: {top} does not exist, and had no threads in that time")
        }
        Selector::Cgroup(top) if !daemon.scope.overlaps(top) => {
            format!("cgroup: {top} is outside the agent's scope.cgroups")
        }
        Selector::Pod(name) if !is_running() => format!(
            "pod: {name} did not run on this node in that time; `kubectl get pod -o wide` shows a pod's node"
        ),
        _ => return Ok(()),
    };
    Err((StatusCode::BAD_REQUEST, reason + "\n"))
}
