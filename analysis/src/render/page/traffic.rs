//! One workload's answer time, and the peers that it waits for or keeps waiting.

use std::sync::Arc;

use serde::Serialize;
use stallscope_model::{Awaited, Call, Identity, Period, Span};

use super::timeline::Outline;
use crate::ratio;

const MAX_PEERS: usize = 8;

#[derive(Serialize)]
pub struct Requests {
    /// Whether answers and calls were measured.
    has_sockets: bool,
    answers: Option<Answers>,
    /// Only those with slow or failed calls are known.
    peers: Vec<Peer>,
    callers: Vec<Peer>,
}

#[derive(Serialize)]
struct Answers {
    per_second: f64,
    mean_seconds: Option<f64>,
    usual_seconds: Option<f64>,
    slow_share: f64,
    slow_mean_seconds: Option<f64>,
    /// How many requests, on average, had waited for half a second and still did.
    open: f64,
}

#[derive(Serialize)]
struct Peer {
    workload: Option<Identity>,
    target: Option<Arc<str>>,
    awaited: Awaited,
    /// In slow calls, summed over them.
    waited_seconds: f64,
    slow_mean_seconds: Option<f64>,
    failed: f64,
}

/// The figure that a verdict quotes. Without one, the median of the periods outside the stretch and its incidents.
fn usual(period: &Period, name: &Identity, outline: &Outline) -> Option<f64> {
    let kinds = [&period.call_episodes, &period.inner_episodes, &period.episodes];
    let mut episodes = kinds.into_iter().filter_map(|all| all.get(name)?.last());
    episodes.find_map(|episode| episode.usual_answer).or_else(|| {
        let own = outline.diagnosed.iter().filter(|one| one.workload == *name);
        let unusual: Vec<Span> =
            own.map(|one| one.span).chain(period.coverage.threads.span).collect();
        let calm = outline.slices.iter().filter(|slice| {
            unusual.iter().all(|span| span.overlap(slice.span) < slice.span.length() / 10)
        });
        let mut means: Vec<_> = calm.filter_map(|slice| slice.answers.mean()).collect();
        means.sort_by(f64::total_cmp);
        means.get(means.len() / 2).copied()
    })
}

fn longest<'a>(calls: impl Iterator<Item = (Option<&'a Identity>, &'a Call)>) -> Vec<Peer> {
    let peer = |(workload, call): (Option<&Identity>, &Call)| Peer {
        workload: workload.cloned(),
        target: call.target.clone(),
        awaited: call.awaited,
        waited_seconds: call.timings.waited(),
        slow_mean_seconds: call.timings.slow_mean(),
        failed: call.refused + call.unanswered,
    };
    let mut peers: Vec<_> = calls.map(peer).collect();
    peers.sort_by(|a, b| {
        b.waited_seconds.total_cmp(&a.waited_seconds).then_with(|| a.workload.cmp(&b.workload))
    });
    peers.truncate(MAX_PEERS);
    peers
}

impl Requests {
    pub fn new(period: &Period, name: &Identity, outline: &Outline) -> Self {
        let length = period.coverage.sockets.measured.as_secs_f64();
        let own = period.traffic.get(name);
        let answers = own.map(|own| own.answers).filter(|all| all.count + all.open_seconds > 0.0);
        let calls = own.into_iter().flat_map(|own| &own.calls);
        let others = period.traffic.iter().filter(|(caller, _)| *caller != name);
        let callers = others.flat_map(|(caller, traffic)| {
            let calls = traffic.calls.iter().filter(|call| call.peer.workload() == Some(name));
            calls.map(move |call| (Some(caller), call))
        });
        Self {
            has_sockets: period.coverage.sockets.span.is_some(),
            answers: answers.map(|all| Answers {
                per_second: ratio(all.count, length),
                mean_seconds: all.mean(),
                usual_seconds: usual(period, name, outline),
                slow_share: ratio(all.slow, all.count),
                slow_mean_seconds: all.slow_mean(),
                open: ratio(all.open_seconds, length),
            }),
            peers: longest(calls.map(|call| (call.peer.workload().or(call.remote.as_ref()), call))),
            callers: longest(callers),
        }
    }
}
