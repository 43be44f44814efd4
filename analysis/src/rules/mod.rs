//! What a finding says of each kind of stall, beyond its share and its culprits.

mod quota;
mod runqueue;

use stallscope_model::{Identity, Level, ThreadState};

use crate::report::{NodeLoad, WorkloadReport};

const RULES: &[&dyn Rule] = &[&runqueue::Runqueue, &quota::Quota];

pub trait Rule {
    /// It is asked about the workloads of which this is a main stall.
    fn state(&self) -> ThreadState;

    /// Whether the culprits of that state may be named.
    fn is_blame_sound(&self, _workload: &WorkloadReport, _node: NodeLoad) -> bool {
        true
    }

    /// Sentences, without their full stops.
    fn evidence(&self, workload: &WorkloadReport, node: NodeLoad) -> Vec<String>;
}

pub fn of(state: ThreadState) -> impl Iterator<Item = &'static dyn Rule> {
    RULES.iter().copied().filter(move |rule| rule.state() == state)
}

/// What to call a cgroup that holds a workload. `None` if it is the workload's own.
fn place<'a>(cgroup: &'a str, workload: &Identity) -> Option<&'a str> {
    let is_pod = workload.at(Level::Pod).cgroup() == Some(cgroup);
    (workload.cgroup() != Some(cgroup)).then_some(if is_pod { "its pod" } else { cgroup })
}
