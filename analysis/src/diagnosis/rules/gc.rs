//! A JVM's pauses for garbage collection.

use serde_json::json;
use stallscope_model::Waits;

use crate::{
    diagnosis::{
        case::Case,
        types::{Confidence, Diagnosis, Kind, Words},
    },
    inside::{self, known::Meaning},
    text,
};

/// Of the time. Ordinary young collections take a few percent, even of a JVM that only allocates.
const PAUSED: f64 = 0.25;

pub fn rule(case: &Case, stacks: &[Waits]) -> Option<Diagnosis> {
    let allocating =
        || stacks.iter().filter(|waits| inside::landmark(waits, Meaning::Allocation).is_some());
    // One thread at a time asks for a collection, and waits from its start to its end.
    let pauses = allocating().filter(|waits| inside::landmark(waits, Meaning::Pause).is_some());
    let paused: f64 = pauses.map(|waits| waits.seconds).sum();
    (case.reaches(paused, PAUSED) && !case.answers_well()).then_some(())?;

    let (share, when) = (case.threads(paused).min(1.0), case.when());
    let is = when.tense("is", "was");
    let cause = format!("{is} paused for garbage collection {} of the time", text::percent(share));
    let seconds: f64 = allocating().map(|waits| waits.seconds).sum();
    let figures = format!(
        "On average {:.1} threads of {} {} for memory from its heap",
        case.threads(seconds),
        case.name,
        when.tense("wait", "waited")
    );
    let remedy = "See in -Xlog:gc how full the heap is after a collection. If nearly, raise -Xmx or find what keeps so many objects alive.";
    // Collections are slow for want of a CPU or of memory, too.
    let held_up = case.usage.held_up.total() - case.own_queueing();
    Some(Diagnosis {
        confidence: Confidence::Likely,
        evidence: json!({ "paused_share": share, "waiting_threads": case.threads(seconds) }),
        shadows: &[Kind::CpuOwnThreads, Kind::AppLock],
        is_effect: held_up >= paused / 2.0,
        severity: share,
        ..case.diagnosis(Kind::Gc, seconds, Words { cause, figures }, remedy.into())
    })
}
