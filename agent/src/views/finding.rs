//! Puts a workload's figures into sentences.

use stallscope_collectors::{
    model::{Class, Suspect, SuspectKind, ThreadState},
    workload::{Identity, Level},
};

use super::{
    context::Weight,
    report::{Report, Share, Stuck, WorkloadReport, ratio},
};
use crate::text::{count, percent, seconds};

/// A second cause or culprit is named from this share on.
const WORTH_NAMING: f64 = 0.15;
const GRAVE: f64 = 0.5;
/// Steal and interrupt time are named from this share of the node's busy time on.
const LARGE: f64 = 0.10;

/// Completes "it waited behind ...".
pub fn culprit(suspect: &Suspect) -> &str {
    match suspect.kind {
        SuspectKind::Itself => "its own threads",
        SuspectKind::Kernel => "kernel threads",
        SuspectKind::Idle => "a CPU waking from idle",
        SuspectKind::Pod | SuspectKind::Cgroup | SuspectKind::Other => {
            suspect.name.as_deref().unwrap_or("others")
        }
    }
}

pub fn finding(workload: &WorkloadReport) -> String {
    let mut sentences = if workload.stalled { stall(workload) } else { no_stall(workload) };
    if !workload.stalled
        || workload.usage.in_class(Class::Waiting) > workload.usage.in_class(Class::Stalled)
    {
        sentences.extend(waiting(workload));
    }
    if !workload.stalled {
        // Never "healthy".
        sentences.push(
            "Waits inside a runtime (Go, async tasks, database locks) show only as poll or futex"
                .into(),
        );
    }
    sentences.join(". ")
}

fn stall(workload: &WorkloadReport) -> Vec<String> {
    let mut main = workload.usage.states(Class::Stalled);
    let floor = main
        .first()
        .map_or(0.0, |&(_, time)| time.min(WORTH_NAMING * workload.usage.in_class(Class::Stalled)));
    main.retain(|&(_, time)| time >= floor);
    let causes = main.iter().enumerate().map(|(rank, &(state, time))| {
        let whole = if rank == 0 { " of its active time" } else { "" };
        let behind = if state == ThreadState::Runqueue { behind(workload) } else { String::new() };
        format!(
            "{}{whole} {}{behind}",
            percent(ratio(time, workload.usage.active())),
            state.meaning()
        )
    });
    let causes = causes.collect::<Vec<_>>().join("; and ");
    let mut sentences = vec![match &workload.incident {
        Some(incident) => format!(
            "stalled {} of its active time in the {} that ended {}. Over the whole time, it spent {causes}",
            percent(incident.stall_ratio),
            seconds(incident.duration_seconds),
            if incident.ended_seconds_ago < 1.0 {
                "just now".into()
            } else {
                seconds(incident.ended_seconds_ago) + " ago"
            },
        ),
        None => format!("stalled {causes}"),
    }];
    sentences.extend(main.iter().filter_map(|(state, _)| match state {
        ThreadState::Runqueue => contest(workload, workload.culprits.first()?),
        ThreadState::Throttled => quota(workload),
        _ => None,
    }));
    sentences.extend(workload.stuck.first().map(|oldest| stuck(workload, oldest)));
    sentences
}

fn behind(workload: &WorkloadReport) -> String {
    let named = workload
        .culprits
        .iter()
        .take(3)
        .enumerate()
        .take_while(|(rank, blame)| *rank == 0 || blame.share >= WORTH_NAMING);
    named
        .map(|(rank, blame)| match rank {
            0 => format!(", {} of that behind {}", percent(blame.share), culprit(&blame.suspect)),
            _ => format!(" and {} behind {}", percent(blame.share), culprit(&blame.suspect)),
        })
        .collect()
}

fn contest(workload: &WorkloadReport, blame: &Share) -> Option<String> {
    let used = workload.cpus_used;
    if blame.suspect.kind == SuspectKind::Itself {
        let [running, queued] = [ThreadState::Running, ThreadState::Runqueue]
            .map(|state| workload.usage.seconds[state as usize]);
        return Some(format!(
            "On average {:.1} of its threads wanted a CPU, and {used:.1} had one",
            used * ratio(running + queued, running)
        ));
    }
    let (weights, name) = (blame.weights.as_ref()?, culprit(&blame.suspect));
    let weighed = |weight: &Option<Weight>, own: &Identity| match weight {
        Some(Weight { weight, cgroup }) => {
            let place = place(cgroup, own).map_or(String::new(), |place| format!(" on {place}"));
            format!(" with {} {weight}{place}", weights.setting)
        }
        None => String::new(),
    };
    let own = weighed(&weights.victim, &workload.name);
    let theirs = weighed(&weights.culprit, blame.suspect.name.as_ref()?);
    let other = blame.cpus_used.map_or("ran".into(), |cpus| format!("used {cpus:.2}"));
    let unweighed = if own.is_empty() && theirs.is_empty() {
        ", and no CPU weight was found that separates them"
    } else {
        ""
    };
    Some(format!("It used {used:.2} CPUs{own}; {name} {other}{theirs}{unweighed}"))
}

/// What to call a cgroup that holds a workload. `None` if it is the workload's own.
fn place<'a>(cgroup: &'a str, workload: &Identity) -> Option<&'a str> {
    let is_pod = workload.at(Level::Pod).cgroup() == Some(cgroup);
    (workload.cgroup() != Some(cgroup)).then_some(if is_pod { "its pod" } else { cgroup })
}

fn quota(workload: &WorkloadReport) -> Option<String> {
    let quota = workload.quota.as_ref()?;
    let place = place(&quota.cgroup, &workload.name)
        .map_or(String::new(), |place| format!(", shared by all in {place}"));
    Some(format!(
        "The quota is {:.2} CPUs in each {}{place}, and on average {:.1} of its {} wanted a CPU",
        quota.cpus,
        seconds(quota.period_seconds),
        quota.runnable_threads,
        count(workload.threads as usize, "thread"),
    ))
}

pub fn stuck_for(stuck: &Stuck) -> String {
    // One that is free again was last seen at a sweep.
    let is_lower_bound = stuck.at_least || !stuck.ongoing;
    let mount = stuck
        .mount
        .as_ref()
        .map_or(String::new(), |mount| format!(" on {} ({})", mount.path, mount.file_system));
    format!(
        "for {}{}{mount}",
        if is_lower_bound { "at least " } else { "" },
        seconds(stuck.age_seconds)
    )
}

fn stuck(workload: &WorkloadReport, oldest: &Stuck) -> String {
    match workload.stuck_threads {
        0 => format!("A thread was stuck {}", stuck_for(oldest)),
        1 => format!("1 thread is still stuck, {}", stuck_for(oldest)),
        many => format!("{many} threads are still stuck, the oldest {}", stuck_for(oldest)),
    }
}

fn no_stall(workload: &WorkloadReport) -> Vec<String> {
    vec![match workload.usage.in_class(Class::Stalled) {
        0.0 => "no kernel stall".into(),
        little => format!("no kernel stall to speak of ({})", seconds(little)),
    }]
}

fn waiting(workload: &WorkloadReport) -> Option<String> {
    let &(state, time) = workload.usage.states(Class::Waiting).first()?;
    let share = ratio(time, workload.usage.seconds.iter().sum());
    let waker = workload.stacks.iter().find(|stack| stack.state == state).and_then(|stack| {
        stack.woken_by.first().filter(|by| by.share * stack.seconds >= WORTH_NAMING * time)
    });
    let woken = waker.map_or(String::new(), |by| {
        format!(", woken by {} (thread {})", by.waker.name, by.waker.tid)
    });
    // Beside a grave stall, an idle pool would only distract.
    let is_pool = state == ThreadState::Futex && waker.is_none();
    let distracts = is_pool && workload.stalled && workload.stall_ratio >= GRAVE;
    (share >= WORTH_NAMING && !distracts).then(|| {
        format!("Its threads spent {} of their time {}{woken}. The kernel can't tell that from idleness; the stacks can", percent(share), state.meaning())
    })
}

/// Time that counts as running although no thread made progress in it.
pub fn node(report: &Report) -> impl Iterator<Item = String> {
    [(report.steal_share, "the hypervisor took (steal time)"), (report.interrupt_share, "interrupts took")].into_iter().filter_map(
        |(share, taker)| {
            let share = percent(share.filter(|&share| share >= LARGE)?);
            Some(format!("Of the time that the node's CPUs were busy, {taker} {share}. That counts as running here"))
        },
    )
}

pub fn gap(report: &Report) -> Option<String> {
    (report.unmeasured_seconds >= 1.0).then(|| {
        let time = seconds(report.unmeasured_seconds);
        format!("Nothing was measured for {time}: the agent was over its CPU budget, or failed. Its log says when")
    })
}
