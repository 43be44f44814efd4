//! What is said of it.

use stallscope_model::ThreadState::Runqueue;

use super::waits::{Neighbour, WORTH_NAMING, Waits};
use crate::{
    diagnosis::{case::Case, settings, types::Words},
    ratio,
    text::{list, percent},
    weights::Contest,
};

pub fn words(
    case: &Case,
    waits: &Waits,
    culprit: Option<&Neighbour>,
    named: &[&Neighbour],
) -> Words {
    let when = case.when();
    let verb = when.tense("waits", "waited");
    let users = match culprit {
        Some(culprit) if &**culprit.name == "/" => {
            format!("programs in the root cgroup {}", when.tense("are", "were"))
        }
        Some(culprit) if culprit.name.cgroup() == case.whole.controls.cgroup_of(case.name) => {
            format!("other processes of {} {}", culprit.name, when.tense("are", "were"))
        }
        Some(culprit) => format!("{} {}", culprit.name, when.tense("is", "was")),
        None if waits.kernel > waits.behind_others() / 2.0 => {
            format!("kernel threads {}", when.tense("are", "were"))
        }
        None => format!("other workloads {}", when.tense("are", "were")),
    };
    let share = |seconds| percent(ratio(seconds, case.usage.held_up[Runqueue]));
    let mut parts: Vec<_> = named
        .iter()
        .map(|one| format!("{} behind {} ({:.2} CPUs)", share(one.held_up), one.name, one.cpus))
        .collect();
    for (seconds, whom) in [(waits.kernel, "kernel threads"), (waits.own, "itself")] {
        if seconds >= WORTH_NAMING * case.usage.held_up[Runqueue] {
            parts.push(format!("{} behind {whom}", share(seconds)));
        }
    }
    let parts =
        if parts.is_empty() { "no one neighbour stands out".into() } else { list(&parts, 4) };
    Words {
        cause: format!("{verb} for CPUs that {users} using"),
        figures: format!(
            "{} {verb} for a CPU for {}: {parts}",
            case.name,
            case.share_in_words(Runqueue)
        ),
    }
}

pub fn remedy(
    case: &Case,
    waits: &Waits,
    culprit: Option<&Neighbour>,
    contest: Option<&Contest>,
) -> String {
    let controls = &case.whole.controls;
    // The weight that counts can be an ancestor's.
    let deciding = contest.and_then(|contest| contest.victim.as_ref());
    let own = deciding.map(|weight| &*weight.cgroup).or(controls.cgroup_of(case.name));
    let raise = match own.filter(|cgroup| *cgroup != "/") {
        Some(cgroup) if deciding.is_some() || !controls.is_process(case.name) => {
            format!("Raise {}", settings::weight(case.name, cgroup, controls))
        }
        _ => format!("Raise the priority of {} with renice", case.name),
    };
    let Some(culprit) = culprit else {
        return match waits.kernel > waits.behind_others() / 2.0 {
            true => "Find the busy kernel threads with top: reclaim and heavy network traffic are the usual causes.".into(),
            false => format!("{raise}, or move some workloads to another node."),
        };
    };
    let theirs = controls
        .cgroup_of(culprit.name)
        .filter(|&cgroup| cgroup != "/" && Some(cgroup) != controls.cgroup_of(case.name));
    let limit = match theirs {
        Some(_) if culprit.name.pod().is_some() => {
            format!("give {} a CPU limit or another node", culprit.name)
        }
        Some(cgroup) => format!("set {}", settings::limit(culprit.name, cgroup, controls)),
        None => format!("renice or stop the busy programs in {}", culprit.name),
    };
    if contest.is_some_and(Contest::favours_victim) {
        return format!(
            "{} has far more weight already, so {limit}, and check it for real-time threads.",
            case.name
        );
    }
    format!("{raise}, or {limit}.")
}
