//! An event loop that computes for long, while requests wait for it.

use serde_json::json;
use stallscope_model::Waits;

use crate::{
    diagnosis::{
        case::Case,
        types::{Confidence, Diagnosis, Kind, Words},
    },
    inside::{self, Place, known::Meaning},
    text,
};

/// Loops that are in a long run, on average.
const FLOOR: f64 = 0.08;
/// The mean of the slow answers. Requests that arrive during a run wait for half of it.
const SLOW_ANSWER: f64 = 0.06;
/// A loop at full load never waits either, and spends more of its runs than this on sockets.
const SERVING: f64 = 0.05;

pub fn rule(case: &Case, stacks: &[Waits]) -> Option<Diagnosis> {
    let long = stacks.iter().filter(|waits| {
        waits.doer.is_long_run && inside::landmark(waits, Meaning::Aside).is_none()
    });
    let (loops, runs): (Vec<_>, Vec<_>) =
        long.filter_map(|waits| Some((inside::landmark(waits, Meaning::Loop)?.1, waits))).unzip();
    let seconds: f64 = runs.iter().map(|waits| waits.seconds).sum();
    let serving = runs.iter().filter(|waits| inside::is_serving(waits));
    (serving.map(|waits| waits.seconds).sum::<f64>() < SERVING * seconds).then_some(())?;
    let answers = case.answers();
    // A request that has been read and is still open may be a long poll.
    let is_slow = answers.unread_seconds > 0.0 || answers.slow_mean() >= Some(SLOW_ANSWER);
    let is_felt = is_slow && case.has_slow_answers() && case.explains_answers(seconds);
    (case.reaches(seconds, FLOOR) && is_felt && !case.is_short_of_cpu()).then_some(())?;

    let (known, when, place) = (loops.first()?, case.when(), Place::of(&runs));
    let within = place.function().map(|name| format!(" in {name}")).unwrap_or_default();
    let cause = format!(
        "{} {}{within} while requests {}",
        when.tense("blocks", "blocked"),
        known.what,
        when.tense("wait", "waited")
    );
    let share = case.threads(seconds).min(1.0);
    let figures = format!(
        "For {} of the time, a loop of {} {} without looking for new requests",
        text::percent(share),
        case.name,
        when.tense("computes", "computed"),
    );
    let usual = "Move that work to another thread or process, or do it in short steps.";
    let naming = if place == Place::Generated { case.naming(stacks) } else { String::new() };
    let remedy = known.remedy.as_deref().unwrap_or(usual).to_owned() + &naming;
    Some(Diagnosis {
        confidence: Confidence::Likely,
        resource: place.function().map(String::from),
        evidence: json!({ "busy_share": share }),
        // The replies of its peers wait for the loop too.
        shadows: &[Kind::SlowPeer],
        severity: share,
        ..case.diagnosis(Kind::BusyThread, seconds, Words { cause, figures }, remedy)
    })
}
