//! `flock`, or a lock of `fcntl`.

use serde_json::json;
use stallscope_model::{Blame, Culprit, ThreadState::FileLock};

use crate::diagnosis::{
    case::Case,
    types::{Confidence, Diagnosis, Kind, Words},
};

/// Threads that wait on average.
const FLOOR: f64 = 0.2;

pub fn rule(case: &Case) -> Option<Diagnosis> {
    let is_own = |blame: &Blame| matches!(blame.culprit, Culprit::Itself(_));
    let size = |blame: &Blame| if is_own(blame) { blame.seconds } else { blame.held_up };
    let all = || case.usage.blame.iter().filter(|blame| blame.state == FileLock);
    let first =
        all().max_by(|a, b| a.held_up.total_cmp(&b.held_up).then(size(a).total_cmp(&size(b))))?;
    let same =
        || all().filter(|blame| blame.resource == first.resource && is_own(blame) == is_own(first));
    let seconds: f64 = same().map(size).sum();
    case.reaches(seconds, FLOOR).then_some(())?;

    let holder = first.culprit.neighbour().filter(|_| size(first) >= seconds / 2.0);
    let (name, when) = (case.name, case.when());
    let file = first.resource.as_deref().unwrap_or("a file");
    let lock = format!("{} for a lock on {file}", when.tense("waits", "waited"));
    let holds = when.tense("holds", "held");
    let (cause, remedy) = match holder {
        Some(holder) => (
            format!("{lock}, which {holder} {holds}"),
            format!("Find out why {holder} keeps the lock, or restart it."),
        ),
        None if is_own(first) => (
            format!("{lock}, which one of its own processes {holds}"),
            format!(
                "Find out which of its processes keeps the lock, and why: lslocks shows those on {file}."
            ),
        ),
        None => (lock, format!("Find who holds the lock on {file}, with lslocks or fuser.")),
    };
    let threads = case.threads(seconds);
    let figures = format!(
        "On average {threads:.1} threads of {name} {} for it",
        when.tense("wait", "waited")
    );
    // A pool's idle workers take turns at a lock in the same way.
    let may_be_idle = is_own(first) && !case.slows_answers(seconds);
    Some(Diagnosis {
        confidence: if may_be_idle { Confidence::Possible } else { Confidence::Measured },
        culprit: holder.cloned(),
        resource: first.resource.as_deref().map(String::from),
        evidence: json!({ "waiting_threads": threads }),
        is_effect: is_own(first),
        ..case.diagnosis(Kind::FileLock, seconds, Words { cause, figures }, remedy)
    })
}
