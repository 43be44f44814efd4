//! The report as text.

use stallscope_collectors::model::{Class, ThreadState};

use super::{
    finding,
    report::{Report, WorkloadReport, ratio},
};
use crate::text::{percent, printable, seconds, table};

const MAX_ROWS: usize = 15;
const MAX_DETAILED: usize = 3;
const MAX_CULPRITS: usize = 5;

const LEGEND: &str = "\
Times are summed over a workload's threads.
  RUNNING      on a CPU
  STALLED      had work, but was waiting for a CPU, a quota, memory, a disk or the kernel
  WAITING      blocked on a lock, a socket or a pipe: contention, or just no work
  IDLE         blocked with nothing to do
  STALL RATIO  stalled time, as a share of running plus stalled (\"active\") time
";

pub fn render(report: &Report) -> String {
    let duration = seconds(report.duration_seconds);
    if report.workloads.is_empty() {
        return format!("No thread was in scope during these {duration}.\n");
    }
    let mut page = format!(
        "Where the time went over {duration}, the most stalled first\n\n{}\n{LEGEND}",
        overview(report)
    );
    let is_alone = report.workloads.len() == 1;
    let any_stalled = report.workloads[0].stalled;
    let detailed = report.workloads.iter().filter(|workload| workload.stalled || is_alone);
    let detailed: Vec<_> = detailed.take(MAX_DETAILED).collect();
    for workload in &detailed {
        page += &format!("\n{}\n{}", printable(&workload.name), details(workload));
    }
    if report.dropped > 0 {
        page +=
            &format!("\n{} records were lost, so these figures may be too low.\n", report.dropped);
    }
    page += "\nFinding\n";
    for workload in &detailed {
        page += &format!("  {}: {}.\n", printable(&workload.name), printable(&workload.finding));
    }
    if !any_stalled && !is_alone {
        page += "  No kernel stall to speak of in any workload. Waits on locks, sockets and pipes, or inside a runtime,\n  \
                 are not counted as stalls: `stallscope explain --cgroup PATH` shows them for one workload.\n";
    }
    page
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
        row.extend(Class::ALL.map(|class| seconds(workload.usage.in_class(class))));
        // The ratio of two tiny times would only alarm.
        row.push(if workload.stalled || workload.stall_ratio < 0.05 {
            percent(workload.stall_ratio)
        } else {
            "-".into()
        });
        row.push(workload.cause.map_or("", ThreadState::meaning).into());
        row
    }));
    let mut text = table(0, "lrrrrrrl", &rows);
    if let Some(more @ 1..) = report.workloads.len().checked_sub(MAX_ROWS) {
        text += &format!("... and {more} more; --json lists them all\n");
    }
    text
}

fn details(workload: &WorkloadReport) -> String {
    let all: f64 = workload.usage.seconds.iter().sum();
    let mut rows = Vec::new();
    for (state, time) in Class::ALL.into_iter().flat_map(|class| workload.states(class)) {
        rows.push(vec![
            state.name().into(),
            seconds(time),
            percent(ratio(time, all)),
            state.meaning().into(),
        ]);
        if state == ThreadState::Runqueue && workload.stalled {
            let culprits =
                workload.culprits.iter().take(MAX_CULPRITS).filter(|blame| blame.share >= 0.01);
            rows.extend(culprits.map(|blame| {
                let behind = format!(
                    "  {:>4} behind {}",
                    percent(blame.share),
                    finding::culprit(&blame.suspect)
                );
                vec![String::new(), String::new(), String::new(), behind]
            }));
        }
    }
    table(2, "lrrl", &rows)
}
