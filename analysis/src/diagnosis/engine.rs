//! Asks every rule about every workload that was held up, and puts the answers in order.

use std::{collections::BTreeSet, net::SocketAddr, sync::Arc};

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_model::{
    Culprit, Episode, Identity, Part, Period, Span, ThreadState::FileLock, Usage,
};

use super::{
    case::Case,
    chain,
    rules::{OF_CALLS, OF_EPISODES, OF_STACKS, OF_WHOLE_PERIODS},
    types::{Diagnosis, Kind},
};
use crate::inside;

/// Those of each listed workload that has any, the best first.
#[derive(Default)]
pub struct Diagnoses(FxHashMap<Identity, Vec<Diagnosis>>);

impl Diagnoses {
    pub fn of(&self, workload: &Identity) -> &[Diagnosis] {
        self.0.get(workload).map_or(&[], Vec::as_slice)
    }

    pub fn leading(&self, workload: &Identity) -> Option<&Diagnosis> {
        self.of(workload).first().filter(|first| !first.is_hint())
    }

    /// In no order.
    pub fn all_leading(&self) -> impl Iterator<Item = &Diagnosis> {
        self.0.keys().filter_map(|workload| self.leading(workload))
    }
}

/// The diagnoses of all periods that are judged together, by workload.
#[derive(Default)]
struct Standing(FxHashMap<Identity, Vec<Diagnosis>>);

impl Standing {
    /// What held a victim's culprit up at the same time.
    fn next(&self, victim: &Diagnosis) -> Option<&Diagnosis> {
        let is_it = |one: &&Diagnosis| match victim.is_remote {
            true => one.node != victim.node && one.when.coincides_across_nodes(&victim.when),
            false => one.part == victim.part && one.when.coincides_with(&victim.when),
        };
        self.0.get(victim.culprit.as_ref()?)?.iter().filter(|one| !one.is_hint()).find(is_it)
    }
}

/// Every output gets its diagnoses from here.
pub fn diagnose(period: &Period) -> Diagnoses {
    diagnose_together(&[(None, period)]).pop().unwrap_or_default()
}

/// Those of each part. Their chains go on where a peer on another node has been named.
pub fn diagnose_cluster(parts: &[Part]) -> Vec<Diagnoses> {
    let periods: Vec<_> = parts.iter().map(|part| (Some(&part.node), &part.period)).collect();
    diagnose_together(&periods)
}

/// The addresses outside the node at which a chain could go on, once for each that waits.
pub fn awaited_addresses(period: &Period) -> Vec<SocketAddr> {
    let mut all = Vec::new();
    for (name, own) in candidates(period) {
        let named = own.iter().filter(|one| !one.is_hint()).filter_map(Diagnosis::remote_address);
        let mut addresses: BTreeSet<_> = named.collect();
        // A diagnosis stands for all the addresses that have its port.
        let ports: Vec<_> = addresses.iter().map(SocketAddr::port).collect();
        let calls = period.traffic_of(name).flat_map(|traffic| &traffic.calls);
        let remote = calls.filter(|call| call.peer == Culprit::Other);
        let others = remote.filter_map(|call| call.target.as_ref()?.parse::<SocketAddr>().ok());
        addresses.extend(others.filter(|other| ports.contains(&other.port())));
        all.extend(addresses);
    }
    all
}

/// What could be why each workload answers slowly, and when. That includes waits which count only
/// if another node has their cause.
pub fn possible_causes(period: &Period) -> FxHashMap<&Identity, Vec<(Kind, Span)>> {
    let causes = |all: Vec<Diagnosis>| {
        let telling = all.into_iter().filter(|one| one.explains_answers && !one.is_hint());
        telling.map(|one| (one.kind, one.when.span)).collect()
    };
    candidates(period).into_iter().map(|(name, all)| (name, causes(all))).collect()
}

fn diagnose_together(periods: &[(Option<&Arc<str>>, &Period)]) -> Vec<Diagnoses> {
    let mut all = Vec::new();
    for (part, (node, period)) in periods.iter().enumerate() {
        for (name, own) in candidates(period) {
            let placed = own.into_iter().map(|one| Diagnosis { part, node: node.cloned(), ..one });
            all.push((period.context.contains(name), placed.collect::<Vec<_>>()));
        }
    }
    // An answer that lists a workload has more of it than one that merely leads to it.
    all.sort_by_key(|&(is_context, _)| is_context);
    let standing = confirmed(all.into_iter().map(|(_, own)| own).collect());
    let mut found: Vec<_> = periods.iter().map(|_| Diagnoses::default()).collect();
    for (name, all) in &standing.0 {
        for one in all.iter().filter(|one| !periods[one.part].1.context.contains(name)) {
            let followed = chain::follow(one, &|victim| standing.next(victim), &[]);
            found[one.part].0.entry(name.clone()).or_default().push(followed);
        }
    }
    found
}

/// Each workload's own, with those that stand only if their culprit has one too.
pub(super) fn candidates(period: &Period) -> Vec<(&Identity, Vec<Diagnosis>)> {
    // A lock of its own holds up nobody, unless its callers say so.
    let has_lock = |usage: &Usage| usage.blame.iter().any(|blame| blame.state == FileLock);
    let held_up =
        period.workloads.iter().filter(|(_, usage)| usage.held_up.total() > 0.0 || has_lock(usage));
    let waits = period.open_waits.iter().chain(&period.freed);
    let stuck = waits.filter(|wait| wait.is_stuck()).map(|wait| &wait.thread.workload);
    let calling = period.traffic.iter().filter(|(_, traffic)| !traffic.calls.is_empty());
    let calling = calling.map(|(name, _)| name).chain(period.call_episodes.keys());
    let suspects: FxHashSet<_> =
        inside::suspects(period).into_keys().chain(period.inner_episodes.keys()).collect();
    let mut names: FxHashSet<_> =
        held_up.map(|(name, _)| name).chain(stuck).chain(calling).collect();
    names.extend(&suspects);
    // It stands for many, and nothing can be done about it.
    names.remove(&Identity::overflow());
    let own = |name| (name, own_diagnoses(name, period, suspects.contains(name)));
    names.into_iter().map(own).collect()
}

/// Keeps those that need a cause only if they have one, from the end of each chain to its start.
fn confirmed(candidates: Vec<Vec<Diagnosis>>) -> Standing {
    let mut standing = Standing::default();
    let rounds = match candidates.iter().flatten().any(|one| one.needs_cause) {
        true => Period::MAX_HOPS,
        false => 1,
    };
    for _ in 0..rounds {
        let stands = |one: &&Diagnosis| {
            !one.needs_cause || standing.next(one).is_some_and(|next| one.is_due_to(next))
        };
        let mut kept = Standing::default();
        for own in &candidates {
            // A cause that came back is listed once.
            let mut seen = FxHashSet::default();
            for one in own.iter().filter(stands).filter(|one| seen.insert((one.kind, &one.culprit)))
            {
                kept.0.entry(one.workload.clone()).or_default().push(one.clone());
            }
        }
        standing = kept;
    }
    standing
}

/// Each of a workload's episodes, or else the whole period.
fn cases<'a>(
    name: &'a Identity,
    period: &'a Period,
    episodes: Option<&'a Vec<Episode>>,
) -> Vec<Case<'a>> {
    let parts = episodes.into_iter().flatten();
    let parts: Vec<_> = parts.filter_map(|part| Case::new(name, period, Some(part))).collect();
    if parts.is_empty() { Case::new(name, period, None).into_iter().collect() } else { parts }
}

fn own_diagnoses(name: &Identity, period: &Period, is_suspect: bool) -> Vec<Diagnosis> {
    let mut found = Vec::new();
    for case in &cases(name, period, period.episodes.get(name)) {
        let together: Vec<_> = OF_EPISODES.iter().filter_map(|rule| rule(case)).collect();
        let shadows: Vec<_> = together.iter().flat_map(|cause| cause.shadows).copied().collect();
        let marked =
            |one: Diagnosis| (one.is_effect || shadows.contains(&one.kind), case.with_answers(one));
        found.extend(together.into_iter().map(marked));
    }
    for case in &cases(name, period, period.call_episodes.get(name)) {
        let of_calls = OF_CALLS.iter().flat_map(|rule| rule(case));
        found.extend(of_calls.map(|one| (false, case.with_answers(one))));
    }
    for case in cases(name, period, period.inner_episodes.get(name)).iter().filter(|_| is_suspect) {
        let stacks = case.figures.stacks_of(|other| other == name).by_name(true);
        for one in OF_STACKS.iter().filter_map(|rule| rule(case, &stacks)) {
            let others = found.iter_mut().filter(|(_, other)| other.when.coincides_with(&one.when));
            for (is_shadow, other) in others {
                *is_shadow |= !one.is_effect && one.shadows.contains(&other.kind);
                let keeps_holder =
                    other.kind.is_of_calls() && other.seconds >= other.when.lasted_seconds / 2.0;
                other.needs_cause &= !(one.confirms_peer && keeps_holder);
            }
            found.push((one.is_effect, case.with_answers(one)));
        }
    }
    for case in &cases(name, period, None) {
        found.extend(OF_WHOLE_PERIODS.iter().filter_map(|rule| rule(case)).map(|one| (false, one)));
    }

    found.retain(|(_, one)| !name.is_sandbox() || one.kind.holds_for_sandbox());
    let class =
        |(is_shadow, one): &(bool, Diagnosis)| (one.is_hint(), !one.when.ongoing, *is_shadow);
    found.sort_by(|a, b| class(a).cmp(&class(b)).then(b.1.seconds.total_cmp(&a.1.seconds)));
    found.into_iter().map(|(_, diagnosis)| diagnosis).collect()
}
