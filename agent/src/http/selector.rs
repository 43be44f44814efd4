//! The workloads that a request asks about.

use axum::http::StatusCode;
use stallscope_analysis::target::{Miss, resolve};
use stallscope_collectors::platform::workload::Mounts;
use stallscope_model::{CgroupPath, Period, Selector};

use super::request::{self, ErrorResponse};
use crate::{daemon::Daemon, kubernetes};

#[derive(Default)]
pub struct Parameters {
    pub cgroup: Option<String>,
    pub pod: Option<String>,
    pub owner: Option<String>,
    pub container: Option<String>,
    pub unit: Option<String>,
}

fn refusal(selector: &Selector, reason: &str) -> ErrorResponse {
    (StatusCode::BAD_REQUEST, format!("{}: {reason}\n", selector.noun()))
}

impl Parameters {
    /// `None` stands for all.
    pub fn parse(self, daemon: &Daemon) -> Result<Option<Selector>, ErrorResponse> {
        let cgroup = request::parse("cgroup", self.cgroup, str::parse::<CgroupPath>)?;
        let given = [
            cgroup.map(|path| Selector::Cgroup(Mounts::find(&daemon.config.host).relative(&path))),
            request::parse("pod", self.pod, str::parse)?.map(Selector::Pod),
            request::parse("owner", self.owner, str::parse)?.map(Selector::Owner),
            self.container.map(Selector::Container),
            self.unit.map(Selector::Unit),
        ];
        let mut given = given.into_iter().flatten();
        let Some(selector) = given.next() else { return Ok(None) };
        if let Some(second) = given.next() {
            return Err(refusal(
                &second,
                &format!("give either {} or {}", second.noun(), selector.noun()),
            ));
        }
        kubernetes::require_included(&selector, &daemon.runtime.services)
            .map_err(|reason| refusal(&selector, &reason))?;
        Ok(Some(selector))
    }
}

/// Narrows a period. A target that has no figures is refused, unless it merely did nothing.
pub fn apply(
    selector: &Selector,
    period: &mut Period,
    daemon: &Daemon,
) -> Result<(), ErrorResponse> {
    let mut known = daemon.runtime.services.names(&daemon.scope);
    known.extend(period.workloads.keys().chain(period.branches.totals.keys().flatten()).cloned());
    let nearest = match resolve(selector, &known) {
        Ok(found) => {
            period.select(&found);
            return Ok(());
        }
        Err(Miss::Ambiguous(message)) => return Err((StatusCode::BAD_REQUEST, message + "\n")),
        Err(Miss::Unknown(nearest)) => {
            nearest.map_or(String::new(), |sentence| format!(" {sentence}"))
        }
    };
    let reason = match selector {
        Selector::Cgroup(top) if Mounts::find(&daemon.config.host).lacks(top) => {
            format!("{top} does not exist, and had no threads in that time.{nearest}")
        }
        Selector::Cgroup(top) if !daemon.scope.overlaps(top) => {
            format!("{top} is outside the agent's scope.cgroups")
        }
        Selector::Cgroup(_) => {
            period.select(selector);
            return Ok(());
        }
        _ => format!(
            "{selector} did not run in the agent's scope in that time.{nearest}{}",
            kubernetes::hint(selector)
        ),
    };
    Err(refusal(selector, &reason))
}
