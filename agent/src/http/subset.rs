//! The workloads that a request asks about.

use axum::http::StatusCode;
use stallscope_collectors::workload::{CgroupPath, Identity, Mounts, PodName};

use super::request::{Refusal, parse};
use crate::{commands::pod, daemon::Daemon};

pub enum Subset {
    Cgroup(CgroupPath),
    Pod(PodName),
}

impl Subset {
    /// `None` stands for all.
    pub fn parse(
        cgroup: Option<String>,
        pod: Option<String>,
        daemon: &Daemon,
    ) -> Result<Option<Self>, Refusal> {
        let cgroup = parse("cgroup", cgroup, str::parse::<CgroupPath>)?;
        let pod = parse("pod", pod, |text| match text.parse::<PodName>()? {
            _ if cgroup.is_some() => Err("give either pod or cgroup".into()),
            name if daemon.runtime.services.directory.namespaces.contains(&name.namespace) => {
                Ok(name)
            }
            name => Err(pod::excluded(&name)),
        })?;
        let cgroup = cgroup.map(|path| Mounts::find(&daemon.config.host).relative(&path));
        Ok(cgroup.map(Self::Cgroup).or(pod.map(Self::Pod)))
    }

    pub fn contains(&self, workload: &Identity) -> bool {
        match self {
            Self::Cgroup(top) => top.contains(workload.cgroup().unwrap_or(workload)),
            Self::Pod(name) => workload.pod().is_some_and(|pod| pod.is(name)),
        }
    }

    /// For when it has no figures: refuses the request, unless it merely did nothing.
    pub fn explain_absence(&self, daemon: &Daemon) -> Result<(), Refusal> {
        let is_running = || {
            let all = daemon.runtime.services.workloads().unwrap_or_default();
            all.iter().any(|workload| self.contains(&workload.identity()))
        };
        let reason = match self {
            Self::Cgroup(top) if Mounts::find(&daemon.config.host).lacks(top) => {
                format!("cgroup: {top} does not exist, and had no threads in that time")
            }
            Self::Cgroup(top) if !daemon.scope.overlaps(top) => {
                format!("cgroup: {top} is outside the agent's scope.cgroups")
            }
            Self::Pod(name) if !is_running() => format!(
                "pod: {name} did not run on this node in that time; `kubectl get pod -o wide` shows a pod's node"
            ),
            _ => return Ok(()),
        };
        Err((StatusCode::BAD_REQUEST, reason + "\n"))
    }
}
