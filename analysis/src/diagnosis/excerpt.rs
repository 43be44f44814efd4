//! Cuts a node's period down to what a look at a whole cluster needs of it.

use rustc_hash::FxHashSet;
use stallscope_model::{Identity, Period};

use super::{
    engine::candidates,
    types::{Diagnosis, Kind},
};

/// Of those with a diagnosis, and again of those that answer slowly. It bounds the memory of
/// whoever asks hundreds of nodes.
const MOST: usize = 32;

fn worst<'a>(mut all: Vec<(&'a Identity, f64)>) -> impl Iterator<Item = Identity> + 'a {
    all.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(b.0)));
    all.into_iter().take(MOST).map(|(name, _)| name.clone())
}

/// Lists only those that have a diagnosis, would have one if a peer did, or could be that peer.
pub fn keep_troubled(period: &mut Period) {
    let found = candidates(period);
    let severity =
        |all: &[Diagnosis]| all.iter().find(|one| !one.is_hint()).map(|one| one.severity);
    let diagnosed: Vec<_> =
        found.iter().filter_map(|(name, all)| Some((*name, severity(all)?))).collect();
    let left_out = diagnosed.len().saturating_sub(MOST);
    let slow = period.traffic.iter().map(|(name, traffic)| (name, traffic.answers.waited()));
    let kept: FxHashSet<_> =
        worst(diagnosed).chain(worst(slow.filter(|(_, time)| *time > 0.0).collect())).collect();

    let is_from_stacks = |one: &Diagnosis| {
        use Kind::*;
        // The remedies for the first two name the setting of the runtime that the stacks show.
        matches!(one.kind, CpuOwnThreads | CpuQuota | KernelLock | AppLock | Gc | BusyThread)
    };
    let with_stacks = found.iter().filter(|(_, all)| all.iter().any(is_from_stacks));
    let with_stacks: FxHashSet<_> = with_stacks.map(|(name, _)| (*name).clone()).collect();

    period.list_only(|name| kept.contains(name));
    period.diagnosed.clear();
    period.stacks.retain(|waits| with_stacks.contains(&waits.workload));
    period.open_waits.retain(|wait| wait.is_stuck() || with_stacks.contains(&wait.thread.workload));
    for (_, episodes) in
        period.inner_episodes.iter_mut().filter(|(name, _)| !with_stacks.contains(*name))
    {
        episodes.iter_mut().for_each(|episode| episode.figures.stacks = Default::default());
    }
    if let Some(stretch) = period.stretch.as_mut().filter(|_| left_out > 0) {
        stretch.problems.push(format!("only the {MOST} workloads that are worst off are counted"));
    }
}

/// Leaves only when diagnoses held, and when the node was measured.
pub fn keep_diagnosed(period: &mut Period) {
    let Period { span, coverage, clocks, diagnosed, stretch, .. } = std::mem::take(period);
    *period = Period { span, coverage, clocks, diagnosed, stretch, ..Period::default() };
}
