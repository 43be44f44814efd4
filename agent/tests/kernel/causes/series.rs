//! What the daemon exports of waits for a lock and for a disk, and of reclaim.

use std::fs::{self, File};

use anyhow::{Result, ensure};

use crate::harness::{Recording, Test, case};
use crate::otlp::receiver::{Mood, Receiver};
use crate::otlp::{HTTP, attribute};
use crate::support::agent::Stallscope;
use crate::support::cgroup::Tree;
use crate::support::clock::{sleep, wait_for};
use crate::support::programs::{folder, launch_as};
use crate::support::report::Report;
use crate::support::scrape::Scrape;
use crate::support::sys::Confinement;
use crate::support::{disks, toil};

pub fn tests() -> Vec<Test> {
    let tests = [
        case!(blame_adds_up_to_the_time_in_its_state),
        case!(the_diagnoses_are_counted_and_no_file_is_a_label),
        case!(a_stalls_span_has_the_diagnosis),
        case!(reclaim_on_a_cpu_is_a_wait_for_memory),
        case!(a_command_is_told_of_the_limit_that_it_runs_under),
    ];
    tests.map(|test| test.host_only().needs(|| disks::holding(folder()?.path()).map(drop))).into()
}

const STATES: &str = "stallscope_thread_seconds_total";

struct Run {
    scope: String,
    first: Scrape,
    last: Scrape,
    /// Of the first span that had a diagnosis.
    traced_kind: String,
}

static RUN: Recording<Run> = Recording::of(|| {
    let (tree, folder) = (Tree::controlled_by("io")?.with("memory")?, folder()?);
    let [lock, data, hole] = ["lock", "data", "hole"].map(|name| folder.path().join(name));
    fs::write(&data, vec![1; 1 << 20])?;
    File::open(&data)?.sync_all()?;
    // It is read without a disk, so nothing but reclaim can be a wait for memory.
    File::create(&hole)?.set_len(64 << 30)?;
    tree.child("limited")?.set_disk_limit(&disks::holding(folder.path())?, "riops", 20)?;
    tree.child("reclaims")?.set_memory_limit(16 << 20)?;
    let receiver = Receiver::start(HTTP, Mood::Accept)?;
    let agent = Stallscope::daemon(&tree)
        .set("metrics.min_age", "0s")
        .set("collectors.offcpu.trace_threshold", "20ms")
        .set("otlp.endpoint", &format!("http://{}", receiver.address))
        .start()?;
    let _running = [
        ("holder", format!("lock flock {}", lock.display())),
        ("waiter", format!("lock flock {}", lock.display())),
        ("limited", format!("read direct {} 1", data.display())),
        ("reclaims", format!("read cached {} 65536", hole.display())),
    ]
    .into_iter()
    .map(|(name, arguments)| toil::start(&tree.child(name)?, &arguments))
    .collect::<Result<Vec<_>>>()?;
    let first = agent.scrape_until("both diagnoses", |scrape| {
        sleep(1.0);
        let is_counted =
            |kind| scrape.value("stallscope_diagnosed_seconds_total", &[("kind", kind)]).is_some();
        is_counted("file_lock") && is_counted("disk_limit")
    })?;
    sleep(2.0);
    let last = agent.scrape()?;
    let traced_kind = wait_for("a span with a diagnosis", || {
        let spans = receiver.spans()?.into_iter();
        let mut kinds =
            spans.map(|(_, span)| attribute(&span.attributes, "stallscope.diagnosis.kind"));
        Ok(kinds.find(|kind| !kind.is_empty() && !kind.starts_with("cpu_")))
    })?;
    Ok(Run { scope: tree.path(), first, last, traced_kind })
});

fn blame_adds_up_to_the_time_in_its_state() -> Result<()> {
    let Run { scope, first, last, .. } = RUN.get()?;
    let (growth, holder) = (last.since(first), format!("{scope}/holder"));
    for (name, state, metric, culprit) in [
        ("waiter", "file_lock", "stallscope_lock_blame_seconds_total", ("culprit", &*holder)),
        ("limited", "io", "stallscope_disk_blame_seconds_total", ("culprit_kind", "self")),
    ] {
        let cgroup = format!("{scope}/{name}");
        let waited = growth.value(STATES, &[("cgroup", &cgroup), ("state", state)]);
        let [all, own] = [&[][..], &[culprit]]
            .map(|more| growth.value(metric, &[&[("cgroup", &*cgroup)], more].concat()));
        ensure!(
            waited > 1.0 && (all - waited).abs() < 1e-6 && own > 0.7 * all,
            "{name}: {own} of {all} and {waited}"
        );
    }
    Ok(())
}

fn the_diagnoses_are_counted_and_no_file_is_a_label() -> Result<()> {
    let Run { scope, last, .. } = RUN.get()?;
    let labels = [("kind", "file_lock"), ("culprit", &format!("{scope}/holder"))];
    ensure!(last.value("stallscope_diagnosed_seconds_total", &labels).is_some(), "{}", last.text);
    ensure!(!last.text.contains("/var/tmp"), "{}", last.text);
    Ok(())
}

fn a_stalls_span_has_the_diagnosis() -> Result<()> {
    let kind = &RUN.get()?.traced_kind;
    ensure!(kind == "disk_limit", "it has {kind}");
    Ok(())
}

fn reclaim_on_a_cpu_is_a_wait_for_memory() -> Result<()> {
    let Run { scope, first, last, .. } = RUN.get()?;
    let (growth, cgroup) = (last.since(first), format!("{scope}/reclaims"));
    let [memory, running] = ["memory", "running"]
        .map(|state| growth.value(STATES, &[("cgroup", &cgroup), ("state", state)]));
    ensure!(
        memory > 0.05 * running && running > 0.05 * memory,
        "{memory} s of memory, {running} s running"
    );
    let diagnosed = last.value(
        "stallscope_diagnosed_seconds_total",
        &[("cgroup", &cgroup), ("kind", "memory_limit")],
    );
    ensure!(diagnosed.is_none(), "it reads hardly a page twice");
    Ok(())
}

fn a_command_is_told_of_the_limit_that_it_runs_under() -> Result<()> {
    let (tree, folder) = (Tree::controlled_by("io")?, folder()?);
    let shell = tree.child("shell")?;
    shell.set_disk_limit(&disks::holding(folder.path())?, "wiops", 20)?;
    let output = format!("of={}/file", folder.path().display());
    let arguments = [
        "explain",
        "--json",
        "--",
        "dd",
        "if=/dev/zero",
        &output,
        "bs=4k",
        "count=60",
        "oflag=direct",
    ];
    let explain = launch_as(Confinement::None, &shell, &Stallscope::binary(), &arguments)?;
    let report = Report::parse(&explain.finish()?.exits(0)?.stdout)?;
    report.workloads[0].has_diagnosis("disk_limit", None)
}
