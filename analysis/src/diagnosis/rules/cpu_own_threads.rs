//! More busy threads than it has CPUs.

use serde_json::json;
use stallscope_model::{Culprit, ThreadState::Runqueue};

use crate::{
    diagnosis::{
        case::Case,
        settings,
        types::{Diagnosis, Kind, Words},
    },
    ratio,
    stall::SATURATED,
    text::percent,
};

/// Threads that are held up on average.
const FLOOR: f64 = 0.5;
/// For each thread that runs. Builds and batch jobs keep one more ready on purpose.
const WAITING_THREADS: f64 = 1.75;
/// The same where its CPUs are idle at times. Random arrivals at 70% load queue up to half as many.
const WAITING_THREADS_IN_BURSTS: f64 = 5.0;

pub fn rule(case: &Case) -> Option<Diagnosis> {
    let Case { name, usage, whole, .. } = *case;
    let blame = case.blame(Runqueue);
    let held_up = blame.iter().find(|blame| matches!(blame.culprit, Culprit::Itself(_)))?.held_up;
    let used = case.threads(usage.running());
    let own_share = ratio(held_up, usage.held_up[Runqueue]);
    // On a node with room, it may be confined: then it and those that it meets fill a whole number of CPUs.
    let filled = ratio(used, own_share);
    let is_full =
        case.node_busy() >= SATURATED || filled >= SATURATED * (filled - 0.1).ceil().max(1.0);
    let least = if is_full { WAITING_THREADS } else { WAITING_THREADS_IN_BURSTS };
    if !case.reaches(held_up, FLOOR) || held_up < least * usage.running() {
        return None;
    }
    let wanted = used + case.threads(usage.seconds[Runqueue]);
    let when = case.when();
    let words = Words {
        cause: format!("{} more busy threads than CPUs", when.tense("has", "had")),
        figures: format!(
            "{name} {} for a CPU for {}, {} of that behind itself. On average {wanted:.1} of its threads wanted one, and {used:.1} had one",
            when.tense("waits", "waited"),
            case.share_in_words(Runqueue),
            percent(own_share),
        ),
    };
    let more = if name.pod().is_some() { "more CPUs or more replicas" } else { "more CPUs" };
    let remedy = format!("Give {name} {more}, or lower {}.", settings::parallelism(name, whole));
    Some(Diagnosis {
        evidence: json!({
            "share": case.share(Runqueue),
            "usual_share": case.usual_share(Runqueue),
            "cpus_used": used,
            "runnable_threads": wanted,
            "own_share": own_share,
        }),
        ..case.diagnosis(Kind::CpuOwnThreads, held_up, words, remedy)
    })
}
