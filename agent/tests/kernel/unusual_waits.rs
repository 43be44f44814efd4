//! Waits whose system call, or whose being runnable, suggests the wrong state.

use std::fs::File;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use anyhow::{Result, ensure};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use nix::unistd::Pid;

use crate::harness::{Recording, Test, case};
use crate::support::agent::Stallscope;
use crate::support::asynchronous::BLOCK_BYTES;
use crate::support::cgroup::Tree;
use crate::support::clock::{Bounds, sleep};
use crate::support::machine;
use crate::support::report::{Report, Row};
use crate::support::scrape::ANY;
use crate::support::sys::{self, Policy};
use crate::support::workload::Workload;

pub fn tests() -> Vec<Test> {
    let tests = [
        case!(a_lingering_close_is_socket),
        case!(a_disk_read_through_aio_or_io_uring_is_io),
        case!(aio_or_io_uring_with_no_disk_request_left_is_idle),
        case!(a_deadline_task_that_is_done_early_sleeps),
        case!(a_deadline_task_that_overruns_is_throttled),
        case!(real_time_throttling_blames_nobody).guest_only(),
    ];
    tests.map(|test| test.needs(machine::two_cpus)).into()
}

const IDLE_WAYS: [&str; 4] = ["aio-idle", "aio-socket", "ring-socket", "ring-timer"];

struct Run {
    scope: String,
    report: Report,
    real_time: Option<Report>,
}

/// Each workload is named after its way of waiting.
static RUN: Recording<Run> = Recording::of(|| {
    let is_guest = machine::lab_series().is_some();
    let tree = Tree::new()?;
    let mut file = tempfile::NamedTempFile::new_in(if is_guest {
        "/scratch"
    } else {
        env!("CARGO_TARGET_TMPDIR")
    })?;
    file.write_all(&[1; BLOCK_BYTES])?;
    File::sync_all(file.as_file())?;
    // Linux 5.10 leaves a direct read of cached pages to a worker thread.
    posix_fadvise(file.as_file(), 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?;
    let agent = Stallscope::daemon(&tree).stackless_in_guests().start()?;

    let mut workloads = Vec::new();
    for way in IDLE_WAYS.into_iter().chain(["aio-disk", "ring-disk"]) {
        let mut workload = Workload::asleep(&tree.child(way)?, 1)?;
        workload.order(&format!("async {way} {}", file.path().display()))?;
        workloads.push(workload);
    }
    for way in ["linger", "deadline", "overrun"] {
        workloads.push(Workload::waiting(&tree.child(way)?, way)?);
    }
    let report = agent.look(2)?;
    drop(workloads);

    let real_time = || {
        let _ordinary = Workload::spinning(&tree.child("ordinary")?)?;
        let tyrant = Workload::spinning(&tree.child("tyrant")?)?;
        sys::set_policy(tyrant.pid(), Policy::Fifo)?;
        let is_over = AtomicBool::new(false);
        thread::scope(|scope| {
            // It gets the tyrant's CPU during each throttle, and the stopper thread moves it away.
            scope.spawn(|| {
                let cpus = [machine::nth_cpu(0)?, machine::nth_cpu(1)?];
                for cpu in cpus.into_iter().cycle().take_while(|_| !is_over.load(Relaxed)) {
                    sys::pin(Pid::from_raw(0), cpu)?;
                    sleep(0.005);
                }
                anyhow::Ok(())
            });
            let report = agent.look(3);
            is_over.store(true, Relaxed);
            report
        })
    };
    Ok(Run { scope: tree.path(), report, real_time: is_guest.then(real_time).transpose()? })
});

fn row(workload: &str) -> Result<&'static Row> {
    let run = RUN.get()?;
    run.report.row(&format!("{}/{workload}", run.scope))
}

/// Checks that it was in `state` for most of the time that it had no CPU to run on or wait for.
fn is_in(workload: &str, state: &str) -> Result<()> {
    let row = row(workload)?;
    let blocked = row.seconds(ANY) - row.seconds["running"] - row.seconds["runqueue"];
    ensure!(blocked > 0.2 && row.seconds[state] > 0.8 * blocked, "not in {state}: {row:#?}");
    Ok(())
}

fn a_lingering_close_is_socket() -> Result<()> {
    is_in("linger", "socket")?;
    ensure!(row("linger")?.seconds["io"] == 0.0 && row("linger")?.stuck.is_empty());
    Ok(())
}

fn a_disk_read_through_aio_or_io_uring_is_io() -> Result<()> {
    is_in("aio-disk", "io")?;
    is_in("ring-disk", "io")
}

fn aio_or_io_uring_with_no_disk_request_left_is_idle() -> Result<()> {
    IDLE_WAYS.into_iter().try_for_each(|way| is_in(way, "poll"))
}

/// Nothing but another deadline task can be in the way of one.
fn hardly_queues(workload: &str) -> Result<()> {
    let row = row(workload)?;
    Bounds::between(0.0, 0.15 * row.seconds(ANY)).check("runqueue", row.seconds["runqueue"])
}

fn a_deadline_task_that_is_done_early_sleeps() -> Result<()> {
    is_in("deadline", "sleep")?;
    hardly_queues("deadline")
}

fn a_deadline_task_that_overruns_is_throttled() -> Result<()> {
    is_in("overrun", "throttled")?;
    hardly_queues("overrun")?;
    let row = row("overrun")?;
    ensure!(
        row.cause.as_deref() == Some("throttled") && !row.finding.contains("behind"),
        "{row:#?}"
    );
    Ok(())
}

/// By default, ordinary tasks get a twentieth of each second.
fn real_time_throttling_blames_nobody() -> Result<()> {
    let Run { scope, real_time, .. } = RUN.get()?;
    real_time.iter().try_for_each(|report| {
        let row = report.row(&format!("{scope}/tyrant"))?;
        let [throttled, queued] = ["throttled", "runqueue"].map(|state| row.seconds[state]);
        ensure!((0.04..0.4).contains(&throttled) && queued < 0.2 * throttled, "{row:#?}");
        Ok(())
    })
}
