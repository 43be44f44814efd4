//! What a reader needs in order to act on a CPU stall: weights and quotas.

use serde::Serialize;
use stallscope_model::{Controls, Identity, ThreadState, Usage};

use crate::ratio;

/// With this many times the other's weight, one is meant to go first, and more would hardly help.
const OUTWEIGHS: u64 = 8;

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

fn outweighs(one: Option<&Weight>, other: Option<&Weight>) -> bool {
    one.zip(other).is_some_and(|(one, other)| one.weight / OUTWEIGHS >= other.weight)
}

impl Contest {
    pub fn favours_victim(&self) -> bool {
        outweighs(self.victim.as_ref(), self.culprit.as_ref())
    }

    pub fn favours_culprit(&self) -> bool {
        outweighs(self.culprit.as_ref(), self.victim.as_ref())
    }

    /// `None` unless the weights of both were read.
    pub fn between(victim: &Identity, culprit: &Identity, controls: &Controls) -> Option<Self> {
        let was_read = |cgroup: &&str| controls.weights.contains_key(*cgroup);
        let victim = controls.cgroup_of(victim).filter(was_read)?;
        let culprit = controls.cgroup_of(culprit).filter(was_read)?;
        let weight = |path, other| {
            let cgroup = branch(path, other)?;
            Some(Weight { weight: (*controls.weights.get(cgroup)?)?, cgroup: cgroup.into() })
        };
        Some(Self {
            setting: controls.weight_file.name(),
            victim: weight(victim, culprit),
            culprit: weight(culprit, victim),
        })
    }
}

impl QuotaUse {
    pub fn of(
        workload: &Identity,
        usage: &Usage,
        duration: f64,
        controls: &Controls,
    ) -> Option<Self> {
        use ThreadState::{Running, Runqueue, Throttled};
        let quota = controls.quotas.get(controls.cgroup_of(workload)?)?;
        let runnable = usage.seconds[Running] + usage.seconds[Runqueue] + usage.seconds[Throttled];
        Some(Self {
            cpus: quota.cpus,
            period_seconds: quota.period_seconds,
            cgroup: quota.cgroup.clone(),
            runnable_threads: ratio(runnable, duration),
        })
    }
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
