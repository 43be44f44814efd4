//! Names the workload on another node that a call waited for.

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc};

use rustc_hash::FxHashMap;
use stallscope_model::{Awaited, Backends, Call, Culprit, Identity, Level, Part, Period, Span};

use crate::{
    diagnosis::{Kind, diagnose},
    ratio,
};

/// Of a caller's wait, the part that its peers' slow answers must account for. It is low because two
/// nodes' periods don't begin together.
const ACCOUNTS_FOR: f64 = 0.3;
/// A replica with less, beside the caller's wait and the slowest replica, has no part in it.
const BYSTANDER: f64 = 0.1;

/// A container behind an address.
struct Replica {
    node: Arc<str>,
    name: Identity,
    /// The seconds of its slow answers. Each list is one way of dividing the time.
    slow: Vec<Vec<(Span, f64)>>,
    /// Those that are enough to be why it answers slowly.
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
        let found = diagnose(period);
        let replica = |name: &Identity| {
            let slow = |figures: &Period| {
                Some((figures.coverage.threads.span?, figures.traffic.get(name)?.answers.waited()))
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
                slow: lists,
                diagnoses: found.of(name).iter().filter_map(|one| one.slows_answers()).collect(),
            }
        };
        names.into_iter().map(replica).collect()
    }

    fn kind_during(&self, span: Span) -> Option<Kind> {
        self.diagnoses.iter().find(|(_, when)| when.overlaps(span)).map(|&(kind, _)| kind)
    }

    /// How much of a call's wait it can account for.
    fn part_in(&self, call: &Call, span: Span) -> f64 {
        // Lookups and handshakes are timed only by the caller.
        if call.awaited != Awaited::Reply {
            return self.kind_during(span).map_or(0.0, |_| call.timings.waited());
        }
        let within = |(whole, seconds): &(Span, f64)| {
            seconds * ratio(whole.overlap(span).as_secs_f64(), whole.length().as_secs_f64())
        };
        self.slow.iter().map(|list| list.iter().map(within).sum()).fold(0.0, f64::max)
    }
}

/// Where the evidence singles out no container, the pod or the owner is named, and the chain ends.
fn choose(call: &Call, span: Span, backends: &Backends, replicas: &[&Replica]) -> Option<Identity> {
    (backends.since < span.end).then_some(())?;
    // A sidecar's answers last longer than those of the container behind it, so it comes first.
    let mut by_pod = BTreeMap::new();
    for &replica in replicas {
        let part = replica.part_in(call, span);
        let best = by_pod.entry(replica.name.at(Level::Pod)).or_insert((part, replica));
        if part > best.0 {
            *best = (part, replica);
        }
    }
    let mut slow: Vec<_> = by_pod.into_values().filter(|(part, _)| *part > 0.0).collect();
    slow.sort_by(|a, b| b.0.total_cmp(&a.0));
    let waited = call.timings.waited();
    let is_explained = slow.iter().map(|(part, _)| part).sum::<f64>() >= ACCOUNTS_FOR * waited;
    let slowest = slow.first().filter(|_| is_explained);
    if !backends.is_service {
        let pod = backends.names.first().filter(|_| backends.since <= span.start);
        return slowest.map(|(_, replica)| &replica.name).or(pod).cloned();
    }
    let culprit = slowest.filter(|_| backends.is_complete).filter(|(most, first)| {
        let kind = first.kind_during(span);
        let mut others =
            slow[1..].iter().filter(|(part, _)| *part >= BYSTANDER * waited.min(*most));
        // Where all are slow for the same reason, the slowest speaks for them.
        others.all(|(_, other)| kind.is_some() && other.kind_during(span) == kind)
    });
    culprit.map(|(_, replica)| &replica.name).or(backends.owner()).cloned()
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
                call.remote = choose(call, span, backends, &elsewhere);
            }
        };
        name_in(period);
        period.call_episodes.values_mut().flatten().for_each(|one| name_in(&mut one.figures));
    }
}
