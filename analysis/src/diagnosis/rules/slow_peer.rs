//! A service that the workload calls is slow to reply, or doesn't.

use stallscope_model::Awaited;

use super::calls::{self, Harm, POLL, Wait};
use crate::diagnosis::{
    case::Case,
    types::{Confidence, Diagnosis, Kind, Words},
};

/// Many a healthy service takes tens of milliseconds. Below this, the peer must have a diagnosis of
/// its own, or the workload must be far slower than usual.
const SLOW_REPLY: f64 = 0.15;
const TIMES_USUAL: f64 = 5.0;
/// With more of the wait on the way, the peer may be innocent.
const NETWORK_SHARE: f64 = 0.35;

pub fn rule(case: &Case) -> Vec<Diagnosis> {
    let waits = calls::waits(case, Awaited::Reply);
    waits.iter().filter_map(|wait| judge(case, wait)).collect()
}

fn judge(case: &Case, wait: &Wait) -> Option<Diagnosis> {
    (wait.network_share() <= NETWORK_SHARE).then_some(())?;
    let is_unread = calls::is_unread(&wait.call);
    let confidence = match wait.harm {
        _ if is_unread => Confidence::Measured,
        // A worker's blocking pop looks the same.
        Harm::Unknown if wait.is_open || wait.length() >= POLL => return None,
        Harm::Unknown => Confidence::Possible,
        // It may be passing a long poll on.
        _ if wait.is_open => Confidence::Likely,
        _ => Confidence::Measured,
    };
    let is_unusual = case.answers().mean().zip(case.usual_answer());
    let is_unusual = is_unusual.is_some_and(|(now, usual)| now >= TIMES_USUAL * usual);
    let is_mild = !wait.lasts(SLOW_REPLY) && !is_unusual;

    let (whom, when) = (wait.whom(), case.when());
    let cause = match wait.is_open {
        true => format!("{} no reply from {whom}", when.tense("gets", "got")),
        false => format!("{} for slow replies from {whom}", when.tense("waits", "waited")),
    };
    let mut figures = wait.figures(case, &wait.whom_and_where());
    if is_unread {
        figures += &format!(". The peer {} not read what was sent", when.tense("has", "had"));
    }
    let remedy = match wait.peer {
        Some(peer) if wait.is_open => {
            format!(
                "Find out why {peer} doesn't answer, or restart it; and give these calls a timeout."
            )
        }
        Some(peer) => {
            format!("Find out what {peer} does before it answers: the time is spent there.")
        }
        None => format!(
            "Look at the service behind {whom}: the time is spent there, and not on the way."
        ),
    };
    let found = wait.diagnosis(case, Kind::SlowPeer, Words { cause, figures }, remedy);
    Some(Diagnosis {
        confidence: if found.needs_cause { found.confidence } else { confidence },
        needs_cause: found.needs_cause || is_mild,
        ..found
    })
}
