//! Leaves out of a period what no diagnosis needs. On a healthy node that is nine tenths of it.

use rustc_hash::FxHashSet;
use stallscope_model::{Blame, Culprit, Identity, Period, ThreadState, Usage};

use crate::{inside, stall};

/// Every workload keeps its times and its traffic. Only those in trouble keep their stacks.
pub fn abridge(period: &mut Period) {
    let length = period.length();
    let is_stalled = |usage: &Usage| stall::is_stalled(&usage.seconds, &usage.held_up, length);
    let stalled = period.workloads.iter().filter(|(_, usage)| is_stalled(usage));
    let stuck = period.open_waits.iter().chain(&period.freed).filter(|wait| wait.is_stuck());
    let troubled: FxHashSet<Identity> = (stalled.map(|(name, _)| name))
        .chain(stuck.map(|wait| &wait.thread.workload))
        .chain(period.diagnosed.iter().map(|one| &one.workload))
        .chain(inside::suspects(period).into_keys())
        .cloned()
        .collect();
    // A wait that ends later can't add its stack to a period that is saved.
    period.stacks = period.stacks_of(|name| troubled.contains(name));
    period.roles.retain(|name, _| troubled.contains(name));
    period.open_waits.retain(|wait| wait.is_stuck());

    let held_up = period.workloads.iter().filter(|(_, usage)| usage.held_up.total() > 0.0);
    let held_up: FxHashSet<Identity> = held_up.map(|(name, _)| name.clone()).collect();
    for (_, usage) in period.workloads.iter_mut().filter(|(name, _)| !held_up.contains(*name)) {
        // A rule also asks whether a culprit waits behind its victim.
        let is_small = |blame: &mut Blame| {
            blame.state != ThreadState::FileLock
                && blame.culprit.workload().is_some_and(|name| !held_up.contains(name))
        };
        for blame in usage.blame.extract_if(.., is_small).collect::<Vec<_>>() {
            usage.add_blame(&Blame { culprit: Culprit::Other, resource: None, ..blame });
        }
    }
}
