//! Waits for a CPU.

use stallscope_model::{Culprit, Identity, ThreadState};

use super::details::Details;
use crate::{
    ratio,
    report::{NodeLoad, Share, WorkloadReport},
    stall::{HOG_CPUS, MUCH_STEAL, SATURATED, SHARES_CPUS},
    text::{percent, place},
    weights::Weight,
};

pub struct Runqueue;

impl Details for Runqueue {
    fn state(&self) -> ThreadState {
        ThreadState::Runqueue
    }

    /// Whoever has a CPU when the hypervisor takes it gets the blame, however little it does.
    fn is_blame_sound(&self, workload: &WorkloadReport, node: NodeLoad) -> bool {
        let first = workload.culprits_in(self.state()).next();
        let is_hog = first.and_then(|first| first.cpus_used).is_some_and(|cpus| cpus >= HOG_CPUS);
        is_hog || node.steal_share.is_none_or(|share| share < MUCH_STEAL)
    }

    fn evidence(&self, workload: &WorkloadReport, node: NodeLoad) -> Vec<String> {
        if !self.is_blame_sound(workload, node) {
            let steal = percent(node.steal_share.unwrap_or_default());
            return vec![format!(
                "The hypervisor took {steal} of the node's busy CPU time, so no culprit on the node is named"
            )];
        }
        let Some(first) = workload.culprits_in(self.state()).next() else { return Vec::new() };
        let contest = match &first.blame.culprit {
            Culprit::Itself(_) => Some(own_threads(workload)),
            Culprit::Workload(name) => weights(workload, name, first),
            _ => None,
        };
        contest.into_iter().chain(crowded_out(workload, first, node)).collect()
    }
}

fn own_threads(workload: &WorkloadReport) -> String {
    let used = workload.cpus_used;
    let running = workload.usage.seconds[ThreadState::Running];
    let wanted = used * ratio(running + workload.usage.seconds[ThreadState::Runqueue], running);
    format!("On average {wanted:.1} of its threads wanted a CPU, and {used:.1} had one")
}

fn weights(workload: &WorkloadReport, name: &Identity, share: &Share) -> Option<String> {
    let weights = share.weights.as_ref()?;
    let describe = |weight: &Option<Weight>, own: &Identity| match weight {
        Some(Weight { weight, cgroup }) => {
            let place = place(cgroup, own).map_or(String::new(), |place| format!(" on {place}"));
            format!(" with {} {weight}{place}", weights.setting)
        }
        None => String::new(),
    };
    let own = describe(&weights.victim, &workload.name);
    let theirs = describe(&weights.culprit, name);
    let other = share.cpus_used.map_or("ran".into(), |cpus| format!("used {cpus:.2}"));
    let unweighed = if own.is_empty() && theirs.is_empty() {
        ", and no CPU weight was found that separates them"
    } else {
        ""
    };
    Some(format!("It used {:.2} CPUs{own}; {name} {other}{theirs}{unweighed}", workload.cpus_used))
}

/// A hog that keeps a CPU to itself has a small share of the blame: it pushes the workload's threads
/// onto the other CPUs, where they wait behind each other.
fn crowded_out(workload: &WorkloadReport, first: &Share, node: NodeLoad) -> Option<String> {
    let busy = node.busy_share.filter(|&busy| busy >= SATURATED)?;
    let (hog, cpus) = workload
        .culprits_in(ThreadState::Runqueue)
        .filter(|share| share.held_up_share >= SHARES_CPUS)
        .filter_map(|share| Some((share.blame.culprit.neighbour()?, share.cpus_used?)))
        .max_by(|a, b| a.1.total_cmp(&b.1))?;
    let is_large = cpus >= (workload.cpus_used / 2.0).max(HOG_CPUS);
    (is_large && first.blame.culprit.neighbour() != Some(hog)).then(|| {
        format!("The node's CPUs were {} busy, and its busiest neighbour was {hog}, with {cpus:.2} CPUs", percent(busy))
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use stallscope_model::{Blame, NodeCpu, Period};

    use super::*;
    use crate::render::{Format, render};

    /// A victim that waits mostly behind a small neighbour, and a little behind a busy one.
    fn finding(steal: f64) -> String {
        let mut period = Period {
            cpu: NodeCpu { busy: 20.0, steal, ..NodeCpu::default() },
            ..Period::default()
        };
        period.coverage.threads.measured = Duration::from_secs(10);
        let state = ThreadState::Runqueue;
        for (name, running, seconds) in [("/small", 1.0, 7.0), ("/busy", 9.0, 1.0)] {
            period.neighbours.insert(name.into(), running);
            let victim = period.usage(&"/victim".into());
            victim.seconds[state] += seconds;
            victim.held_up[state] += seconds;
            let culprit = Culprit::Workload(name.into());
            victim.add_blame(&Blame { state, culprit, resource: None, seconds, held_up: seconds });
        }
        let json: serde_json::Value =
            serde_json::from_slice(&render(&period, Format::Json, None).unwrap()).unwrap();
        json["workloads"][0]["finding"].to_string()
    }

    #[test]
    fn no_neighbour_is_blamed_for_what_the_hypervisor_took() {
        let calm = finding(0.2);
        assert!(calm.contains("behind /small") && calm.contains("neighbour was /busy"), "{calm}");
        assert!(!calm.contains("hypervisor"), "{calm}");
        let stolen = finding(8.0);
        assert!(stolen.contains("hypervisor took 40%") && !stolen.contains('/'), "{stolen}");
    }
}
