//! Names the workload on another node that a call waited for.

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc};

use rustc_hash::FxHashMap;
use stallscope_model::{
    Awaited, Backends, Call, Culprit, Identity, Level, Part, Period, Span, Timings,
};

use crate::{
    diagnosis::{Kind, possible_causes},
    ratio,
};

/// Of a caller's wait, the part that its peers' slow answers must account for. It is low because two
/// nodes' periods don't begin together.
const ACCOUNTS_FOR: f64 = 0.3;
/// A replica with less, beside the caller's wait and the slowest replica, has no part in it.
const BYSTANDER: f64 = 0.1;

/// A healthy replica has many answers that count as slow, but they are shorter than this part of a
/// call that waited.
const AS_LONG: f64 = 0.4;

/// A container behind an address.
struct Replica {
    node: Arc<str>,
    name: Identity,
    /// Its answers. Each list is one way of dividing the time.
    answers: Vec<Vec<(Span, Timings)>>,
    /// Those that could be why it answers slowly.
    diagnoses: Vec<(Kind, Span)>,
}

impl Replica {
    fn all(part: &Part, backends: &[&Backends]) -> Vec<Self> {
        let period = &part.period;
        let is_behind = |name: &&Identity| backends.iter().any(|one| one.contains(name));
        let names: Vec<_> = period.listed().map(|(name, _)| name).filter(is_behind).collect();
        if names.is_empty() {
            return Vec::new();
        }
        let found = possible_causes(period);
        let replica = |name: &Identity| {
            let slow = |figures: &Period| {
                Some((figures.coverage.threads.span?, figures.traffic.get(name)?.answers))
            };
            let kinds = [&period.episodes, &period.call_episodes, &period.inner_episodes];
            let mut lists: Vec<Vec<_>> = (kinds.iter().filter_map(|all| all.get(name)))
                .map(|episodes| episodes.iter().filter_map(|one| slow(&one.figures)).collect())
                .collect();
            if lists.is_empty() {
                lists.push(slow(period).into_iter().collect());
            }
            Self {
                node: Arc::clone(&part.node),
                name: name.clone(),
                answers: lists,
                diagnoses: found.get(name).cloned().unwrap_or_default(),
            }
        };
        names.into_iter().map(replica).collect()
    }

    fn kind_during(&self, span: Span) -> Option<Kind> {
        self.diagnoses.iter().find(|(_, when)| when.overlaps(span)).map(|&(kind, _)| kind)
    }

    /// How much of a call's wait it can account for, with answers that are at least so long.
    fn part_in(&self, call: &Call, span: Span, shortest: f64) -> f64 {
        // Lookups and handshakes are timed only by the caller.
        if call.awaited != Awaited::Reply {
            return self.kind_during(span).map_or(0.0, |_| call.timings.waited());
        }
        let within = |(whole, answers): &(Span, Timings)| {
            let is_long = answers.slow_mean().is_some_and(|mean| mean >= shortest);
            let seconds = if is_long { answers.waited() } else { answers.open_seconds };
            seconds * ratio(whole.overlap(span).as_secs_f64(), whole.length().as_secs_f64())
        };
        self.answers.iter().map(|list| list.iter().map(within).sum()).fold(0.0, f64::max)
    }
}

/// One container of each pod that has a part in a call's wait, the largest part first. There are
/// none unless together they account for it.
fn slow<'a>(call: &Call, span: Span, replicas: &[&'a Replica], shortest: f64) -> Vec<&'a Replica> {
    // A sidecar's answers last longer than those of the container behind it, so it is the one.
    let mut by_pod = BTreeMap::new();
    for &replica in replicas {
        let part = replica.part_in(call, span, shortest);
        let best = by_pod.entry(replica.name.at(Level::Pod)).or_insert((part, replica));
        if part > best.0 {
            *best = (part, replica);
        }
    }
    let mut all: Vec<_> = by_pod.into_values().filter(|(part, _)| *part > 0.0).collect();
    all.sort_by(|a, b| b.0.total_cmp(&a.0));
    let waited = call.timings.waited();
    let is_enough = all.iter().map(|(part, _)| part).sum::<f64>() >= ACCOUNTS_FOR * waited;
    let floor = BYSTANDER * all.first().map_or(0.0, |(most, _)| waited.min(*most));
    all.into_iter()
        .filter(|(part, _)| is_enough && *part >= floor)
        .map(|(_, replica)| replica)
        .collect()
}

fn common_owner<'a>(names: impl Iterator<Item = &'a Identity>) -> Option<&'a Identity> {
    let mut owners = names.map(|name| name.at(Level::Owner));
    owners.next().filter(|first| owners.all(|other| other == *first))
}

/// Where the evidence singles out no container, the pod or the owner is named, and the chain ends.
fn choose<'a>(
    call: &Call,
    span: Span,
    backends: &'a Backends,
    replicas: &[&'a Replica],
) -> Option<&'a Identity> {
    (backends.since < span.end).then_some(())?;
    let is_stable = backends.stable_since <= span.start;
    let is_certain = is_stable && !backends.is_service;
    let length = call.timings.slow_mean().unwrap_or(f64::INFINITY);
    let slow = slow(call, span, replicas, if is_certain { 0.0 } else { AS_LONG * length });
    let slowest = slow.first().map(|replica| &replica.name);
    if !backends.is_service {
        return slowest.or(backends.names.first().filter(|_| is_stable));
    }
    // Where all are slow for the same reason, the slowest speaks for them.
    let kinds: Vec<_> = slow.iter().map(|replica| replica.kind_during(span)).collect();
    let is_one_voice =
        kinds.len() == 1 || kinds.iter().all(|kind| kind.is_some() && *kind == kinds[0]);
    let is_clear = match call.awaited {
        Awaited::Reply => true,
        // Lost packets look the same, and among many pods one always has some trouble.
        Awaited::Lookup => 2 * slow.len() >= backends.pods,
        Awaited::Connection | Awaited::Child => false,
    };
    // A Service whose pods all answered quickly had others then, or the time went elsewhere.
    let is_cleared = call.awaited == Awaited::Reply && backends.is_complete;
    match slowest {
        Some(name) if is_one_voice && is_clear && backends.is_complete => Some(name),
        Some(_) => common_owner(slow.iter().map(|replica| &replica.name)),
        None => common_owner(backends.names.iter()).filter(|_| is_stable && !is_cleared),
    }
}

/// Sets [`Call::remote`] wherever an address is known.
pub fn name_peers(parts: &mut [Part], addresses: &FxHashMap<SocketAddr, Backends>) {
    let all: Vec<_> = addresses.values().collect();
    let replicas: Vec<_> = parts.iter().flat_map(|part| Replica::all(part, &all)).collect();
    let behind = |backends: &Backends| -> Vec<_> {
        replicas.iter().filter(|replica| backends.contains(&replica.name)).collect()
    };
    let addresses: FxHashMap<_, _> =
        addresses.iter().map(|(address, one)| (address, (one, behind(one)))).collect();
    for Part { node, period, .. } in parts {
        let name_in = |figures: &mut Period| {
            let span = figures.coverage.threads.span.unwrap_or_default();
            let calls = figures.traffic.values_mut().flat_map(|traffic| &mut traffic.calls);
            for call in calls.filter(|call| call.peer == Culprit::Other) {
                let address =
                    call.target.as_ref().and_then(|target| target.parse::<SocketAddr>().ok());
                let Some((backends, replicas)) = address.and_then(|one| addresses.get(&one)) else {
                    continue;
                };
                // The agent would have named one on its own node.
                let elsewhere: Vec<_> =
                    replicas.iter().copied().filter(|replica| replica.node != *node).collect();
                call.remote = choose(call, span, backends, &elsewhere).cloned();
            }
        };
        name_in(period);
        period.call_episodes.values_mut().flatten().for_each(|one| name_in(&mut one.figures));
    }
}
