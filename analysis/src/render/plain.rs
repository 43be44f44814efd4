//! The report as text.

use stallscope_model::{Class, ThreadState};

use super::verdict;
use crate::{
    finding, ratio,
    report::{Functions, Report, Stuck, WorkloadReport},
    text::{count, culprit, percent, printable, seconds, table, wrap},
};

const MAX_ROWS: usize = 15;
const MAX_DETAILED: usize = 3;
const MAX_CULPRITS: usize = 5;
const MAX_ROLES: usize = 8;
const MAX_STACKS: usize = 3;
const KERNEL_FRAMES: usize = 6;
const USER_FRAMES: usize = 10;
const SMALL_RATIO: f64 = 0.05;

const LEGEND: &str = "\
Times are summed over a workload's threads.
  RUNNING      on a CPU
  STALLED      had work, but was waiting for a CPU, a quota, memory, a disk or the kernel
  WAITING      blocked on a lock, a socket or a pipe: contention, or just no work
  IDLE         blocked with nothing to do
  STALL RATIO  stalled time, as a share of running plus stalled (\"active\") time; - if the waits did no harm
";

pub fn render(report: &Report) -> String {
    let duration = seconds(report.duration_seconds);
    if report.workloads.is_empty() {
        let none = || format!("No thread was in scope during these {duration}");
        return finding::gap(report).unwrap_or_else(none) + ".\n";
    }
    format!("{}\n{}", verdict::render(&[report]), figures(report))
}

/// All that follows the verdict.
pub fn figures(report: &Report) -> String {
    let duration = seconds(report.duration_seconds);
    let mut page = format!(
        "Where the time went over {duration}, the most stalled first\n\n{}\n{LEGEND}",
        overview(report)
    );
    let is_alone = report.workloads.len() == 1;
    let detailed: Vec<_> = report
        .workloads
        .iter()
        .filter(|workload| workload.stalled || is_alone || workload.leading().is_some())
        .take(MAX_DETAILED)
        .collect();
    // With no stall to show, a wait for a lock or a peer may be what the reader is after.
    let is_few = detailed.is_empty() && report.workloads.len() <= MAX_DETAILED;
    let detailed = if is_few { report.workloads.iter().collect() } else { detailed };
    for workload in &detailed {
        page += &format!(
            "\n{}\n{}{}{}{}",
            printable(&workload.name),
            details(workload),
            roles(workload),
            stuck(workload),
            stacks(workload)
        );
    }
    page += "\nFinding\n";
    let mut findings: Vec<_> = detailed
        .iter()
        .map(|workload| format!("{}: {}", workload.name, workload.finding))
        .collect();
    if detailed.is_empty() {
        findings.push(
            "No kernel stall to speak of in any workload. Waits on locks, sockets and pipes, or inside a runtime, \
             are not counted as stalls: `stallscope explain --cgroup PATH`, or `--pod NAMESPACE/NAME`, shows them for one workload"
                .into(),
        );
    }
    findings.extend(finding::notes(report));
    if report.dropped > 0 {
        findings.push(format!(
            "The collector lost {}, so some figures may be too low",
            count(report.dropped as usize, "record")
        ));
    }
    page + &findings.iter().map(|finding| wrap(2, &format!("{finding}."))).collect::<String>()
}

fn overview(report: &Report) -> String {
    let titles = [
        "WORKLOAD",
        "THREADS",
        "RUNNING",
        "STALLED",
        "WAITING",
        "IDLE",
        "STALL RATIO",
        "MAIN STALL",
    ];
    let mut rows = vec![titles.map(String::from).to_vec()];
    rows.extend(report.workloads.iter().take(MAX_ROWS).map(|workload| {
        let threads =
            if workload.threads == 0 { "ended".into() } else { workload.threads.to_string() };
        let mut row = vec![workload.name.to_string(), threads];
        row.extend(Class::ALL.map(|class| seconds(workload.usage.seconds.in_class(class))));
        // That of a workload whose waits are all short would only alarm.
        row.push(if workload.stalled || workload.stall_ratio < SMALL_RATIO {
            percent(workload.stall_ratio)
        } else {
            "-".into()
        });
        row.push(workload.cause.map_or("", ThreadState::meaning).into());
        row
    }));
    let mut text = table(0, "lrrrrrrl", &rows);
    if let Some(more @ 1..) = report.workloads.len().checked_sub(MAX_ROWS) {
        text += &format!("... and {more} more; the JSON lists them all\n");
    }
    text
}

fn details(workload: &WorkloadReport) -> String {
    let all = workload.usage.seconds.total();
    let mut rows = Vec::new();
    for (state, time) in
        Class::ALL.into_iter().flat_map(|class| workload.usage.seconds.longest(class))
    {
        rows.push(vec![
            state.name().into(),
            seconds(time),
            percent(ratio(time, all)),
            state.meaning().into(),
        ]);
        let held_up = workload.usage.held_up[state];
        if workload.stalled && held_up > 0.0 {
            rows.push(vec![
                String::new(),
                String::new(),
                String::new(),
                format!("  held up for {} of that", seconds(held_up)),
            ]);
        }
        if workload.stalled {
            let culprits = workload
                .culprits_in(state)
                .take(MAX_CULPRITS)
                .filter(|share| share.held_up_share >= 0.01);
            rows.extend(culprits.map(|share| {
                let behind = format!(
                    "  {:>4} behind {}",
                    percent(share.held_up_share),
                    culprit(&share.blame)
                );
                vec![String::new(), String::new(), String::new(), behind]
            }));
        }
    }
    table(2, "lrrl", &rows)
}

fn roles(workload: &WorkloadReport) -> String {
    if workload.roles.is_empty() {
        return String::new();
    }
    let mut rows = vec![
        ["THREADS NAMED", "COUNT", "RUNNING", "STALLED", "WAITING", "IDLE", "MOSTLY"]
            .map(String::from)
            .to_vec(),
    ];
    rows.extend(workload.roles.iter().take(MAX_ROLES).map(|role| {
        let all = role.seconds.values().sum();
        let mut row = vec![role.name.to_string(), role.threads.to_string()];
        row.extend(Class::ALL.map(|class| percent(ratio(role.seconds[class.name()], all))));
        row.push(role.mostly.clone().unwrap_or_default());
        row
    }));
    let more = workload.roles.len().checked_sub(MAX_ROLES).filter(|&more| more > 0);
    let more = more.map(|more| format!("  ... and {more} more; the JSON lists them\n"));
    format!("\n{}{}", table(2, "lrrrrrl", &rows), more.unwrap_or_default())
}

fn stuck(workload: &WorkloadReport) -> String {
    let mut groups: Vec<(&Stuck, usize)> = Vec::new();
    for thread in &workload.stuck {
        match groups.iter_mut().find(|(first, _)| {
            first.ongoing == thread.ongoing
                && first.stack == thread.stack
                && first.mount == thread.mount
        }) {
            Some((_, others)) => *others += 1,
            None => groups.push((thread, 0)),
        }
    }
    let group = |&(oldest, others): &(&Stuck, usize)| {
        let others =
            if others == 0 { String::new() } else { format!(", and {others} more like it") };
        let title = format!(
            "Stuck {} in {} {}: {} (thread {}){others}",
            if oldest.ongoing { "now" } else { "earlier" },
            oldest.state.name(),
            finding::stuck_for(oldest),
            oldest.name,
            oldest.tid
        );
        format!("\n  {}\n{}", printable(&title), functions(&oldest.stack, usize::MAX))
    };
    groups.iter().take(MAX_STACKS).map(group).collect()
}

fn stacks(workload: &WorkloadReport) -> String {
    let longest = workload.stacks.first().map_or(0.0, |stack| stack.seconds);
    let is_shown_as_stuck =
        |stack: &Functions| workload.stuck.iter().any(|thread| thread.stack == *stack);
    let worth_showing = workload
        .stacks
        .iter()
        .filter(|stack| stack.seconds >= longest / 20.0 && !is_shown_as_stuck(&stack.stack));
    let mut text = String::new();
    for stack in worth_showing.take(MAX_STACKS) {
        text += &format!(
            "\n  About {} in {}, innermost call first\n",
            seconds(stack.seconds),
            stack.state.name()
        );
        text += &functions(&stack.stack, KERNEL_FRAMES);
        for by in stack.woken_by.iter().filter(|by| by.share >= 0.1) {
            let line = format!(
                "{} woken by {} (thread {}) in {}",
                percent(by.share),
                by.waker.name,
                by.waker.tid,
                by.waker.workload
            );
            text += &format!("    {}\n", printable(&line));
        }
    }
    if let Some((runtime, true)) = workload.runtime
        && let Some(how) = runtime.naming()
    {
        text += &format!("\n{}", wrap(2, &format!("For names in place of [unknown], {how}.")));
    }
    text
}

fn functions(stack: &Functions, kernel_frames: usize) -> String {
    let mut rows = Vec::new();
    for (space, names, most) in
        [("kernel", &stack.kernel_stack, kernel_frames), ("user", &stack.user_stack, USER_FRAMES)]
    {
        let more = (names.len() > most).then(|| format!("... and {} more", names.len() - most));
        let gap =
            (space == "user" && stack.incomplete).then(|| "(some callers may be missing)".into());
        let lines = names.iter().take(most).map(|name| name.to_string()).chain(more).chain(gap);
        rows.extend(lines.enumerate().map(|(depth, line)| {
            vec![if depth == 0 { space.into() } else { String::new() }, line]
        }));
    }
    table(4, "ll", &rows)
}
