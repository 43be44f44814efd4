//! Puts a workload's figures into a sentence.

use stallscope_collectors::model::{Class, ThreadState};

use super::report::{WorkloadReport, ratio};
use crate::{
    history::{Suspect, SuspectKind},
    text::{percent, seconds},
};

/// A second cause or culprit is named from this share on.
const WORTH_NAMING: f64 = 0.15;

/// Completes "it waited behind ...".
pub fn culprit(suspect: &Suspect) -> &str {
    match suspect.kind {
        SuspectKind::Itself => "its own threads",
        SuspectKind::Kernel => "kernel threads",
        SuspectKind::Idle => "a CPU waking from idle",
        SuspectKind::Cgroup | SuspectKind::Other => suspect.name.as_deref().unwrap_or("others"),
    }
}

pub fn finding(workload: &WorkloadReport) -> String {
    if !workload.stalled {
        return no_stall(workload);
    }
    let stalls = workload.states(Class::Stalled).into_iter().enumerate();
    let main = stalls.filter(|&(rank, (_, time))| {
        rank == 0 || time >= WORTH_NAMING * workload.usage.in_class(Class::Stalled)
    });
    let causes = main.map(|(rank, (state, time))| {
        let whole = if rank == 0 { " of its active time" } else { "" };
        let behind = if state == ThreadState::Runqueue { behind(workload) } else { String::new() };
        format!("{}{whole} {}{behind}", percent(ratio(time, workload.active())), state.meaning())
    });
    format!("stalled {}", causes.collect::<Vec<_>>().join("; and "))
}

fn behind(workload: &WorkloadReport) -> String {
    let named = workload
        .culprits
        .iter()
        .enumerate()
        .take_while(|(rank, blame)| *rank == 0 || *rank < 3 && blame.share >= WORTH_NAMING);
    named
        .map(|(rank, blame)| match rank {
            0 => format!(", {} of that behind {}", percent(blame.share), culprit(&blame.suspect)),
            _ => format!(" and {} behind {}", percent(blame.share), culprit(&blame.suspect)),
        })
        .collect()
}

/// Never "healthy": the kernel doesn't see what a runtime waits for in user space.
fn no_stall(workload: &WorkloadReport) -> String {
    let stalled = workload.usage.in_class(Class::Stalled);
    let only =
        if stalled > 0.0 { format!(" to speak of ({})", seconds(stalled)) } else { String::new() };
    let all: f64 = workload.usage.seconds.iter().sum();
    let waits = match workload.states(Class::Waiting).first() {
        Some(&(state, time)) if time >= WORTH_NAMING * all || time > workload.active() => format!(
            ". Its threads spent {} of their time {}, which the kernel can't tell from idleness; the stacks can",
            percent(ratio(time, all)),
            state.meaning()
        ),
        _ => String::new(),
    };
    format!(
        "no kernel stall{only}{waits}. Waits inside a runtime (Go, async tasks, database locks) show only as poll or futex"
    )
}
