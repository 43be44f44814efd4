//! Puts a workload's figures into sentences.

mod details;
mod quota;
mod runqueue;

use stallscope_model::{Class, ThreadState};

use self::details::Details;
use crate::{
    ratio,
    report::{NodeLoad, Report, Stuck, WorkloadReport},
    stall,
    text::{culprit, percent, seconds},
};

/// A second cause or culprit is named from this share on.
const WORTH_NAMING: f64 = 0.15;
/// From this share of its time on, one kind of wait is all that matters to a workload.
const DOMINANT: f64 = 0.5;
/// Steal and interrupt time are named from this share of the node's busy time on.
const NOTABLE_OVERHEAD: f64 = 0.10;

fn details_of(state: ThreadState) -> impl Iterator<Item = &'static dyn Details> {
    let all: [&dyn Details; 2] = [&runqueue::Runqueue, &quota::Quota];
    all.into_iter().filter(move |details| details.state() == state)
}

pub fn add_findings(report: &mut Report) {
    for workload in &mut report.workloads {
        workload.finding = finding(workload, report.node);
    }
}

fn finding(workload: &WorkloadReport, node: NodeLoad) -> String {
    let mut sentences = if workload.stalled { stalled(workload, node) } else { no_stall(workload) };
    if !workload.stalled
        || workload.usage.seconds.in_class(Class::Waiting) > workload.usage.held_up.total()
    {
        sentences.extend(waiting(workload));
    }
    if !workload.stalled {
        // Never "healthy".
        sentences.push(
            "Waits inside a runtime (goroutines, async tasks) show only as poll or futex".into(),
        );
    }
    sentences.join(". ")
}

fn stalled(workload: &WorkloadReport, node: NodeLoad) -> Vec<String> {
    let mut main = stall::causes(&workload.usage.seconds, &workload.usage.held_up);
    let floor = WORTH_NAMING * workload.usage.held_up.total();
    main.truncate(main.iter().filter(|&&(_, time)| time > floor).count().max(1));
    let causes = main.iter().enumerate().map(|(rank, &(state, _))| {
        let time = workload.usage.seconds[state];
        let whole = if rank == 0 { " of its active time" } else { "" };
        let is_blame_sound =
            details_of(state).all(|details| details.is_blame_sound(workload, node));
        let behind = if is_blame_sound { behind(workload, state) } else { String::new() };
        format!(
            "{}{whole} {}{behind}",
            percent(ratio(time, workload.usage.seconds.active())),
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
    for (state, _) in main {
        sentences.extend(details_of(state).flat_map(|details| details.evidence(workload, node)));
    }
    sentences.extend(workload.stuck.first().map(|oldest| stuck(workload, oldest)));
    sentences
}

fn behind(workload: &WorkloadReport, state: ThreadState) -> String {
    let mut culprits = workload.culprits_in(state);
    let Some(first) = culprits.next() else { return String::new() };
    let mut text = format!(
        ", {} of the holdup behind {}",
        percent(first.held_up_share),
        culprit(&first.blame)
    );
    for next in culprits.take(2).take_while(|share| share.held_up_share >= WORTH_NAMING) {
        text += &format!(" and {} behind {}", percent(next.held_up_share), culprit(&next.blame));
    }
    text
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
    let mut sentences = vec![match workload.usage.seconds.in_class(Class::Stalled) {
        0.0 => "no kernel stall".into(),
        time if workload.usage.held_up.total() > time / 2.0 => {
            format!("no kernel stall to speak of ({})", seconds(time))
        }
        time => format!("no kernel stall to speak of ({} in short, ordinary waits)", seconds(time)),
    }];
    let io = ratio(workload.usage.seconds[ThreadState::Io], workload.usage.seconds.total());
    sentences.extend((io >= DOMINANT).then(|| {
        format!(
            "I/O sets its pace: its threads spent {} of their time {}",
            percent(io),
            ThreadState::Io.meaning()
        )
    }));
    sentences
}

fn waiting(workload: &WorkloadReport) -> Option<String> {
    let &(state, time) = workload.usage.seconds.longest(Class::Waiting).first()?;
    let share = ratio(time, workload.usage.seconds.total());
    let waker = workload.stacks.iter().find(|stack| stack.state == state).and_then(|stack| {
        stack.woken_by.first().filter(|by| by.share * stack.seconds >= WORTH_NAMING * time)
    });
    let woken = waker.map_or(String::new(), |by| {
        format!(", woken by {} (thread {})", by.waker.name, by.waker.tid)
    });
    // Beside a grave stall, an idle pool would only distract.
    let is_pool = state == ThreadState::Futex && waker.is_none();
    let distracts = is_pool && workload.stalled && workload.stall_ratio >= DOMINANT;
    (share >= WORTH_NAMING && !distracts).then(|| {
        format!("Its threads spent {} of their time {}{woken}. The kernel can't tell that from idleness; the stacks can", percent(share), state.meaning())
    })
}

/// Time that counts as running although no thread made progress in it.
fn node(report: &Report) -> impl Iterator<Item = String> {
    [(report.node.steal_share, "the hypervisor took (steal time)"), (report.node.interrupt_share, "interrupts took")].into_iter().filter_map(
        |(share, taker)| {
            let share = percent(share.filter(|&share| share >= NOTABLE_OVERHEAD)?);
            Some(format!("Of the time that the node's CPUs were busy, {taker} {share}. That counts as running here"))
        },
    )
}

pub fn gap(report: &Report) -> Option<String> {
    (report.unmeasured_seconds >= 1.0).then(|| {
        let time = seconds(report.unmeasured_seconds);
        format!("Nothing was measured for another {time}, in which the agent was down or its collector had failed. Its log says why")
    })
}

fn thinning(report: &Report) -> Option<String> {
    (report.sampled_share < 0.995).then(|| {
        format!(
            "To keep within its CPU budget, the agent sampled {} of the context switches. Running and runnable time are exact, and the other states, blame and stacks are estimates",
            percent(report.sampled_share)
        )
    })
}

/// What bears on every workload's figures.
pub fn notes(report: &Report) -> impl Iterator<Item = String> {
    let problems = report.stretch.iter().flat_map(|stretch| &stretch.problems);
    let problems = problems.map(|problem| format!("Note: {problem}"));
    node(report).chain(gap(report)).chain(problems).chain(thinning(report))
}
