//! Leaves out of a period what no diagnosis needs. On a healthy node that is nine tenths of it.

use rustc_hash::FxHashSet;
use stallscope_model::{
    Blame, Culprit, Identity, OpenWait, Period, ThreadState, Usage, keep_fairly,
};

use crate::{inside, stall};

/// Hundreds of idle workers can wait for one file lock, all day.
const MAX_LOCK_WAITS: usize = 16;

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
    let mut lock_waits: Vec<_> =
        period.open_waits.extract_if(.., |wait| !wait.is_stuck()).collect();
    lock_waits.retain(OpenWait::is_blocked);
    keep_fairly(&mut lock_waits, MAX_LOCK_WAITS, |wait| wait.thread.workload.clone());
    period.open_waits.extend(lock_waits);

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
