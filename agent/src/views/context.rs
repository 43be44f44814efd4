//! What a reader needs in order to act on a CPU stall: weights, use and quotas.

use serde::Serialize;
use stallscope_collectors::{
    model::{Class, ThreadState},
    workload::{CpuControls, Identity},
};

use super::report::ratio;
use crate::history::{Period, Usage};

pub struct Controls<'a> {
    pub cpu: &'a CpuControls,
    /// Stands in for a workload's name, where that isn't a cgroup.
    pub cgroup: Option<&'a str>,
}

/// The two weights that decide between a victim and a culprit: those of their ancestors that are
/// siblings. Weights further down only divide what these get.
#[derive(Debug, PartialEq, Serialize)]
pub struct Contest {
    /// `cpu.weight` or `cpu.shares`.
    pub setting: &'static str,
    pub victim: Option<Weight>,
    pub culprit: Option<Weight>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Weight {
    pub cgroup: String,
    pub weight: u64,
}

#[derive(Serialize)]
pub struct QuotaUse {
    pub cpus: f64,
    pub period_seconds: f64,
    pub cgroup: String,
    /// On average: running, queued or throttled.
    pub runnable_threads: f64,
}

/// The first cgroup on the way to `path` that isn't also on the way to `other`.
fn branch<'a>(path: &'a str, other: &str) -> Option<&'a str> {
    let ends = path.match_indices('/').map(|(at, _)| at).skip(1).chain([path.len()]);
    ends.map(|end| &path[..end]).find(|top| {
        other.strip_prefix(top).is_none_or(|rest| !rest.is_empty() && !rest.starts_with('/'))
    })
}

impl Controls<'_> {
    pub fn cgroup_of<'a>(&'a self, workload: &'a Identity) -> Option<&'a str> {
        self.cgroup.or(workload.cgroup())
    }

    pub fn contest(&self, victim: &Identity, culprit: &Identity) -> Option<Contest> {
        let (victim, culprit) = (self.cgroup_of(victim)?, culprit.cgroup()?);
        let weight = |path, other| {
            let cgroup = branch(path, other)?;
            Some(Weight { weight: self.cpu.weight(cgroup, path)?, cgroup: cgroup.into() })
        };
        Some(Contest {
            setting: self.cpu.weight_file(),
            victim: weight(victim, culprit),
            culprit: weight(culprit, victim),
        })
    }

    pub fn quota(&self, workload: &Identity, usage: &Usage, duration: f64) -> Option<QuotaUse> {
        let quota = self.cpu.quota(self.cgroup_of(workload)?)?;
        let runnable = [ThreadState::Running, ThreadState::Runqueue, ThreadState::Throttled]
            .map(|state| usage.seconds[state as usize]);
        Some(QuotaUse {
            cpus: quota.cpus,
            period_seconds: quota.period_seconds,
            cgroup: quota.cgroup,
            runnable_threads: ratio(runnable.iter().sum(), duration),
        })
    }
}

/// How many CPUs a workload used on average, whether or not it is in scope.
pub fn cpus_used(period: &Period, workload: &str) -> Option<f64> {
    let in_scope = period.workloads.get(workload).map(|usage| usage.in_class(Class::Working));
    Some(ratio(
        in_scope.or(period.neighbours.get(workload).copied())?,
        period.length().as_secs_f64(),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_weights_that_count_are_where_two_paths_part() {
        assert_eq!(branch("/pods/burstable/a", "/pods/besteffort/b"), Some("/pods/burstable"));
        assert_eq!(branch("/a", "/ab/c"), Some("/a"));
        assert_eq!(branch("/a/b", "/a"), Some("/a/b"));
        assert_eq!(branch("/a", "/a/b"), None);
    }
}
