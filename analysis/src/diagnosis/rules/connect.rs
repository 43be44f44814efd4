//! Connections that are refused, that get no answer, or that a full listen queue drops.

use stallscope_model::Awaited;

use super::calls::{self, Wait};
use crate::diagnosis::{
    case::Case,
    types::{Diagnosis, Kind, Words},
};

/// TCP repeats a SYN after a second. A caller may give up sooner.
const SLOW_HANDSHAKE: f64 = 0.5;
/// Refusals: a second, and for each request that the workload answers. Probes, and retries in the
/// background, come once a second at most.
const REFUSED_RATE: f64 = 1.5;
const REFUSED_SHARE: f64 = 0.4;

pub fn rule(case: &Case) -> Vec<Diagnosis> {
    let is_slow = |wait: &Wait| {
        wait.lasts(SLOW_HANDSHAKE) || wait.call.unanswered > wait.call.timings.slow / 2.0
    };
    let slow = calls::waits(case, Awaited::Connection).into_iter().filter(is_slow);
    // When the queue fills during a handshake, it is the request that is dropped.
    let is_dropped = |wait: &Wait| wait.call.full_backlog.is_some() && wait.network_share() >= 0.5;
    let dropped = calls::waits(case, Awaited::Reply).into_iter().filter(is_dropped);
    let peers = calls::by_peer(case, Awaited::Connection).into_iter();
    let refused = peers.filter_map(|(wait, _)| refused(case, &wait));
    slow.chain(dropped).map(|wait| unanswered(case, &wait)).chain(refused).collect()
}

fn unanswered(case: &Case, wait: &Wait) -> Diagnosis {
    let (whom, when) = (wait.whom(), case.when());
    let figures = wait.figures(case, &format!("a connection to {}", wait.whom_and_where()));
    let (cause, remedy) = match wait.call.full_backlog {
        Some(backlog) => (
            format!("{} the listen queue of {whom} full", when.tense("finds", "found")),
            format!(
                "Have {whom} accept connections faster, or raise its backlog of {backlog}, and net.core.somaxconn if that is no higher."
            ),
        ),
        None => (
            format!("{} no answer when it connects to {whom}", when.tense("gets", "got")),
            format!(
                "Check that {whom} is up, and that no firewall, network policy or full conntrack table drops packets to it."
            ),
        ),
    };
    let found = wait.diagnosis(case, Kind::Connect, Words { cause, figures }, remedy);
    // The drops are evidence enough.
    Diagnosis { needs_cause: found.needs_cause && wait.call.full_backlog.is_none(), ..found }
}

fn refused(case: &Case, wait: &Wait) -> Option<Diagnosis> {
    let refused = wait.call.refused;
    // Otherwise it is a retry in the background, such as an exporter's.
    let is_its_work = match calls::has_callers(case) {
        true => refused >= REFUSED_SHARE * case.answers().count,
        false => refused >= case.traffic()?.replies && case.threads(case.usage.running()) < 0.25,
    };
    (case.reaches(refused, REFUSED_RATE) && is_its_work).then_some(())?;
    let (name, whom, when) = (case.name, wait.whom(), case.when());
    let is = when.tense("is", "was");
    let words = Words {
        cause: format!("{is} refused when it connects to {whom}"),
        figures: format!(
            "{name} {is} refused {:.1} connections a second at {}",
            case.threads(refused),
            wait.target.unwrap_or(whom),
        ),
    };
    let remedy = format!(
        "Start what should listen at {}, or correct the address. A Service with no ready pod refuses too.",
        wait.target.unwrap_or(whom),
    );
    Some(wait.diagnosis(case, Kind::Connect, words, remedy))
}
