//! A mutex or a semaphore in the kernel.

use std::collections::BTreeMap;

use serde_json::json;
use stallscope_model::{Culprit, Frames, KERNEL_LOCKS, ThreadState};

use super::disks::is_harm;
use crate::diagnosis::{
    case::Case,
    types::{Diagnosis, Kind, Words},
};

/// Parts of the names of the functions that implement these locks. Most kernels leave them out of stacks.
const LOCKING: [&str; 5] = ["schedule", "rwsem_", "down_read", "down_write", "mutex_lock"];

/// The function that wanted the lock.
fn locker(frames: &Frames) -> Option<&str> {
    let mut names =
        frames.frames.iter().filter(|frame| frame.is_kernel).map(|frame| &*frame.function);
    names.find(|name| !name.starts_with('[') && !LOCKING.iter().any(|part| name.contains(part)))
}

/// The one in which the workload has waited the longest.
fn function<'a>(case: &Case<'a>, state: ThreadState) -> Option<&'a str> {
    let ended = case
        .whole
        .stacks
        .iter()
        .map(|waits| (&waits.workload, waits.state, &waits.stack, waits.seconds));
    let open = case
        .whole
        .open_waits
        .iter()
        .map(|wait| (&wait.thread.workload, wait.state, &wait.stack, wait.age.as_secs_f64()));
    let mut times = BTreeMap::<&str, f64>::new();
    for (_, _, stack, seconds) in
        ended.chain(open).filter(|wait| wait.0 == case.name && wait.1 == state)
    {
        if let Some(function) = stack.as_ref().and_then(|stack| locker(stack.frames()?)) {
            *times.entry(function).or_default() += seconds;
        }
    }
    times.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(function, _)| function)
}

pub fn rule(case: &Case) -> Option<Diagnosis> {
    let on_locks = |state| {
        let mut blame = case.blame(state);
        blame.retain(|blame| {
            blame.resource.as_deref().is_some_and(|lock| KERNEL_LOCKS.contains(&lock))
        });
        (state, blame.iter().map(|blame| blame.held_up).sum::<f64>(), blame)
    };
    let all = Kind::KernelLock.states().iter().copied().map(on_locks);
    let (state, seconds, blame) = all.max_by(|a, b| a.1.total_cmp(&b.1))?;
    (is_harm(case, seconds) && seconds >= case.usage.held_up[state] / 2.0).then_some(())?;

    let first = blame.first()?;
    let holder = Some(&first.culprit).filter(|_| first.held_up >= seconds / 2.0);
    let (name, when, function) = (case.name, case.when(), function(case, state));
    let place =
        function.map_or("the kernel".into(), |function| format!("the kernel function {function}"));
    let lock = format!("{} for a lock in {place}", when.tense("waits", "waited"));
    let holds = when.tense("holds", "held");
    let (cause, remedy) = match holder {
        Some(Culprit::Workload(holder)) => (
            format!("{lock}, which {holder} {holds}"),
            format!("Find out what {holder} does meanwhile, or keep the two from using the same file or folder."),
        ),
        Some(Culprit::Itself(_)) => (
            format!("{lock}, which one of its own threads {holds}"),
            "Have fewer of its threads work on one file or folder, or change its memory map, at a time.".into(),
        ),
        _ => (lock, format!("Look at the kernel stacks of {name}, and for who else is in that function.")),
    };
    let figures = format!(
        "{name} {} in the kernel for {}",
        when.tense("waits", "waited"),
        case.share_in_words(state)
    );
    let culprit = holder.and_then(Culprit::neighbour).cloned();
    Some(Diagnosis {
        is_effect: culprit.is_none(),
        culprit,
        resource: function.map(String::from),
        evidence: json!({
            "share": case.share(state),
            "usual_share": case.usual_share(state),
            "lock": first.resource,
        }),
        ..case.diagnosis(Kind::KernelLock, seconds, Words { cause, figures }, remedy)
    })
}
