//! The states that are not stalls: locks, peers and idleness.

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};

use crate::harness::{Recording, Test, case};
use crate::support::cgroup::Tree;
use crate::support::clock::{Bounds, sleep};
use crate::support::machine;
use crate::support::profile::Folded;
use crate::support::report::mentions;
use crate::support::waits::{IDLE_THREADS, PEER};
use crate::support::watch::{Seen, Watch};
use crate::support::workload::Workload;

pub fn tests() -> Vec<Test> {
    vec![
        case!(a_contended_flock_is_file_lock),
        case!(a_contended_record_lock_is_file_lock),
        case!(a_contended_mutex_is_futex),
        case!(a_contended_mutex_shows_the_stack_that_waits),
        case!(explain_names_the_thread_that_ends_a_wait),
        case!(a_read_from_a_slow_socket_is_socket),
        case!(a_read_from_a_slow_pipe_is_pipe),
        case!(an_event_loop_is_poll),
        case!(a_32_bit_event_loop_is_poll).only_if(has_32_bit_calls()),
        case!(a_timer_is_sleep),
        case!(a_parent_is_child),
        case!(a_stopped_thread_is_other),
        case!(a_server_with_200_idle_threads_is_not_stalled),
        case!(no_workload_has_over_20_series),
    ]
}

/// Other kernels may be built or booted without them.
fn has_32_bit_calls() -> bool {
    cfg!(target_arch = "x86_64") && machine::lab_series().is_some()
}

struct Run {
    seen: Seen,
    profile: Folded,
    pids: Vec<(&'static str, i32)>,
}

/// Each workload is named after its way of waiting, and keeps to it throughout.
static RUN: Recording<Run> = Recording::of(|| {
    let tree = Tree::new()?;
    let ways = ["flock", "fcntl", "mutex", "socket", "pipe", "poll", "sleep", "child", "server"];
    let mut workloads = Vec::new();
    for way in ways.into_iter().chain(has_32_bit_calls().then_some("poll32")) {
        let workload = Workload::waiting(&tree.child(way)?, way)?;
        workload.favour();
        workloads.push((way, workload));
    }
    let stopped = Workload::asleep(&tree.child("stopped")?, 1)?;
    let stop = || kill(stopped.pid(), Signal::SIGSTOP).map(|()| stopped.wait_for_state('T'))?;
    stop()?;

    let watch = Watch::start(&tree)?;
    sleep(1.0);
    // The first stop was found in progress; this one is seen to begin.
    kill(stopped.pid(), Signal::SIGCONT)?;
    stopped.wait_for_state('S')?;
    stop()?;
    sleep(1.5);
    let (seen, agent) = watch.finish()?;
    let pids = workloads.iter().map(|(way, workload)| (*way, workload.pid().as_raw())).collect();
    Ok(Run { seen, profile: Folded::recalled(&agent, "")?, pids })
});

/// Checks that one thread spent nearly all of the time in `state`.
fn is_in(workload: &str, state: &str) -> Result<()> {
    let seen = &RUN.get()?.seen;
    seen.check(workload, |figures| {
        let Bounds { low, high } = figures.elapsed;
        Bounds::between(0.8 * low, 1.05 * high).check(state, figures.seconds(state))
    })
}

fn a_contended_flock_is_file_lock() -> Result<()> {
    is_in("flock", "file_lock")
}

fn a_contended_record_lock_is_file_lock() -> Result<()> {
    is_in("fcntl", "file_lock")
}

fn a_contended_mutex_is_futex() -> Result<()> {
    is_in("mutex", "futex")
}

fn a_contended_mutex_shows_the_stack_that_waits() -> Result<()> {
    let Run { seen, profile, .. } = RUN.get()?;
    let stack = seen.row("mutex")?.top_stack("futex")?;
    ensure!(mentions(&stack.kernel_stack, "futex_wait"), "{stack:#?}");
    ensure!(mentions(&stack.user_stack, "sites::lock_mutex"), "{stack:#?}");
    let length = seen.report.duration_seconds;
    Bounds::between(0.6 * length, 1.1 * length).check("the stack in explain", stack.seconds)?;

    let in_daemon = profile.seconds(|line| {
        let has = |function| mentions(&line.frames, function);
        line.cgroup == seen.path("mutex") && has("futex_wait") && has("sites::lock_mutex")
    });
    ensure!(in_daemon > 0.6 * seen.growth().elapsed().low, "only {in_daemon} s: {profile:#?}");
    Ok(())
}

fn explain_names_the_thread_that_ends_a_wait() -> Result<()> {
    let Run { seen, pids, .. } = RUN.get()?;
    let waits =
        [("mutex", "futex"), ("flock", "file_lock"), ("fcntl", "file_lock"), ("pipe", "pipe")];
    for (workload, state) in waits {
        let row = seen.row(workload)?;
        let waker = row.top_stack(state)?.woken_by.first();
        let waker = waker.with_context(|| format!("no waker: {row:#?}"))?;
        let is_peer = waker.name == PEER && pids.contains(&(workload, waker.pid));
        ensure!(is_peer && waker.share > 0.7, "{workload} was woken by {waker:?}");
        row.says(&format!("woken by {PEER}"))?;
    }
    Ok(())
}

fn a_read_from_a_slow_socket_is_socket() -> Result<()> {
    is_in("socket", "socket")
}

fn a_read_from_a_slow_pipe_is_pipe() -> Result<()> {
    is_in("pipe", "pipe")
}

fn an_event_loop_is_poll() -> Result<()> {
    is_in("poll", "poll")
}

fn a_32_bit_event_loop_is_poll() -> Result<()> {
    is_in("poll32", "poll")
}

fn a_timer_is_sleep() -> Result<()> {
    is_in("sleep", "sleep")
}

fn a_parent_is_child() -> Result<()> {
    is_in("child", "child")
}

fn a_stopped_thread_is_other() -> Result<()> {
    is_in("stopped", "other")
}

fn a_server_with_200_idle_threads_is_not_stalled() -> Result<()> {
    let seen = &RUN.get()?.seen;
    seen.check("server", |figures| {
        let idle = ["futex", "poll", "sleep"].map(|state| figures.seconds(state));
        (figures.elapsed * IDLE_THREADS).check("idle time", idle.iter().sum())?;
        // Its one live thread may have to wait for a CPU when it wakes.
        ensure!(figures.stalled() == figures.seconds("runqueue"), "it is stalled");
        Bounds::between(0.0, 0.02 * figures.elapsed.high).check("runqueue", figures.stalled())
    })?;
    let row = seen.row("server")?;
    ensure!(row.threads == IDLE_THREADS, "{row:#?}");
    ensure!(!row.stalled && row.cause.is_none() && row.stuck.is_empty(), "{row:#?}");
    row.says("no kernel stall")?;
    for metric in ["stallscope_stuck_threads", "stallscope_oldest_stall_seconds"] {
        ensure!(seen.last.value(metric, &[]).is_none(), "{metric} in:\n{}", seen.last.text);
    }
    Ok(())
}

fn no_workload_has_over_20_series() -> Result<()> {
    RUN.get()?.seen.check_series_budget()
}
