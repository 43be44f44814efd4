//! Every call is seen, or counted as lost.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};

use super::{Line, attach, trace_of};
use crate::harness::{Test, case};
use crate::support::agent::Stallscope;
use crate::support::machine::{self, CAP_BPF, CAP_PERFMON};
use crate::support::process::Output;
use crate::support::sys::Confinement;
use crate::support::workload::Workload;

pub fn tests() -> Vec<Test> {
    vec![
        case!(calls_of_64_threads_are_in_order_and_seen_or_counted),
        case!(without_perf_events_what_the_kernel_skips_is_counted).host_only(),
        case!(a_full_ring_counts_its_losses_and_an_openat_takes_under_200_bytes),
    ]
}

/// The number just before `words` on stderr, or 0.
fn figure(output: &Output, words: &str) -> usize {
    let number =
        |(before, _): (&str, _)| before.split_whitespace().rev().find_map(|word| word.parse().ok());
    output.stderr.split_once(words).and_then(number).unwrap_or(0)
}

/// Checks each thread's order, and that no call is unaccounted for.
fn check_flood(output: &Output, made: usize) -> Result<()> {
    let mut offsets = BTreeMap::<u32, Vec<u64>>::new();
    for line in Line::of(output)? {
        if let Some(rest) = line.text.strip_prefix("lseek(987, ") {
            let offset = rest.split(',').next().context("no offset")?.parse()?;
            offsets.entry(line.tid).or_default().push(offset);
        }
    }
    ensure!(offsets.values().all(|own| own.is_sorted_by(|a, b| a < b)), "calls are out of order");
    let seen: usize = offsets.values().map(Vec::len).sum();
    let (accounted, skipped) = (seen + figure(output, " lost."), figure(output, " on this node"));
    ensure!(
        seen > 0 && (accounted..=accounted + skipped).contains(&made),
        "{seen} of {made} calls were seen\n{}",
        output.stderr
    );
    Ok(())
}

fn calls_of_64_threads_are_in_order_and_seen_or_counted() -> Result<()> {
    let each = if machine::lab_series().is_some() { 200 } else { 5000 };
    let flood = format!("calls flood 64 {each}");
    let output = trace_of(&["-e", "lseek", "--ring-mib", "1"], &[&flood])?.output()?;
    check_flood(&output, 64 * each)
}

fn without_perf_events_what_the_kernel_skips_is_counted() -> Result<()> {
    let mut workload = Workload::start()?;
    let trace =
        Stallscope::command(&["trace", "-e", "lseek", "--pid", &workload.pid().to_string()]);
    let trace = attach(trace.confined(Confinement::user_with(&[CAP_BPF, CAP_PERFMON])))?;
    workload.order("calls flood 64 5000")?;
    check_flood(&trace.terminate()?, 64 * 5000)
}

fn a_full_ring_counts_its_losses_and_an_openat_takes_under_200_bytes() -> Result<()> {
    const MADE: usize = 7000;
    let file = tempfile::Builder::new().prefix("").rand_bytes(15).tempfile_in("/tmp")?;
    let path = file.path().to_string_lossy();
    ensure!(path.len() == 20);
    let mut workload = Workload::start()?;
    let pid = workload.pid().to_string();
    let trace =
        attach(Stallscope::command(&["trace", "-e", "openat", "--ring-mib", "1", "--pid", &pid]))?;
    kill(trace.pid(), Signal::SIGSTOP)?;
    workload.order(&format!("calls open {path} {MADE}"))?;
    kill(trace.pid(), Signal::SIGCONT)?;
    let output = trace.terminate()?;
    let call = format!("openat(AT_FDCWD, \"{path}\", O_RDONLY) = ");
    let seen = Line::of(&output)?.iter().filter(|line| line.text.starts_with(&call)).count();
    let lost = figure(&output, " lost.");
    ensure!(lost > 0 && seen + lost == MADE, "{seen} were seen\n{}", output.stderr);
    ensure!(seen > (1 << 20) / 200, "only {seen} calls fit in a MiB");
    Ok(())
}
