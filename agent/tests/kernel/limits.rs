//! Past a limit, time folds into an overflow series or is counted as dropped.

use anyhow::{Result, ensure};
use nix::sys::signal::{Signal, kill};

use crate::harness::{Test, case};
use crate::support::agent::Stallscope;
use crate::support::cgroup::Tree;
use crate::support::clock::now;
use crate::support::machine;
use crate::support::scrape::THREAD_SECONDS;
use crate::support::workload::Workload;

pub fn tests() -> Vec<Test> {
    vec![
        case!(workloads_past_the_limit_fold_into_the_overflow).host_only(),
        case!(threads_past_the_limit_are_counted_as_dropped).thorough().guest_only(),
        case!(system_calls_that_find_no_room_are_counted_as_dropped).host_only(),
        case!(function_calls_that_find_no_room_are_counted_as_dropped)
            .only_if(machine::lab_series().as_deref() == Some("newest")),
    ]
}

fn workloads_past_the_limit_fold_into_the_overflow() -> Result<()> {
    const OVERFLOW: &str = "(overflow)";
    let tree = Tree::new()?;
    let sleepers = (0..5).map(|number| Workload::asleep(&tree.child(number.to_string())?, 1));
    let _sleepers = sleepers.collect::<Result<Vec<_>>>()?;
    let agent = Stallscope::daemon(&tree)
        .stackless_in_guests()
        .set("metrics.max_workloads", "2")
        .start()?;
    let window = agent.measure()?;

    let mut named = window.last.cgroups();
    named.remove(OVERFLOW);
    ensure!(named.len() == 2, "expected two workloads by name: {named:?}");
    named.iter().try_for_each(|cgroup| window.conserves(cgroup, 1))?;
    window.conserves(OVERFLOW, 3)?;
    let threads = window.last.threads(OVERFLOW);
    ensure!(threads == Some(3.0), "the overflow has {threads:?} threads, not 3");

    let growth = window.last.since(&window.first);
    growth.never_falls()?;
    (growth.elapsed() * 5).check("all workloads", growth.value(THREAD_SECONDS, &[]))
}

/// The limit is on the whole node's threads, whose number holds still only in a guest.
fn threads_past_the_limit_are_counted_as_dropped() -> Result<()> {
    const ROOM: u32 = 32;
    let tree = Tree::new()?;
    let mut workload = Workload::asleep(&tree, 1)?;
    let limit = (machine::threads()? + ROOM).to_string();
    let agent = Stallscope::daemon(&tree)
        .stackless_in_guests()
        .set("collectors.offcpu.max_threads", &limit)
        .start()?;
    let labels = [("component", "offcpu"), ("reason", "threads_full")];
    let dropped = || -> Result<f64> {
        Ok(agent.scrape()?.value("stallscope_dropped_total", &labels).unwrap_or(0.0))
    };

    workload.order(&format!("threads {} 0", 2 * ROOM))?;
    let count = dropped()?;
    ensure!(count == 0.0, "{count} drops, so threads that exited kept their place");

    for _ in 0..2 * ROOM {
        workload.add_thread()?;
    }
    ensure!(dropped()? > 0.0, "{} threads fitted in room for {limit}", machine::threads()?);
    Ok(())
}

/// Fills a collector's ring by repeating one order while the agent is stopped, and then its table
/// of threads with another.
fn overfill(collector: &str, chosen: (&str, &str), [repeated, crowd]: [&str; 2]) -> Result<()> {
    let tree = Tree::new()?;
    let mut workload = Workload::asleep(&tree, 1)?;
    let mut daemon = Stallscope::daemon(&tree).set("collectors.offcpu.enabled", "false");
    for (key, value) in [
        chosen,
        ("enabled", "true"),
        ("max_threads", "16"),
        ("trace_threshold", "1us"),
        ("workload_traces_per_second", "1000"),
        ("node_traces_per_second", "1000"),
    ] {
        daemon = daemon.set(&format!("collectors.{collector}.{key}"), value);
    }
    let agent = daemon.start_in_any_state()?;
    let lost = |reason| {
        let labels = [("component", collector), ("reason", reason)];
        Ok::<_, anyhow::Error>(
            agent.scrape()?.value("stallscope_dropped_total", &labels) > Some(0.0),
        )
    };
    for seconds in [2.0, 4.0, 8.0, 16.0] {
        kill(agent.process.pid(), Signal::SIGSTOP)?;
        let end = now() + seconds;
        while now() < end {
            workload.order(repeated)?;
        }
        kill(agent.process.pid(), Signal::SIGCONT)?;
        if lost("records_full")? {
            break;
        }
    }
    ensure!(lost("records_full")?, "no record was lost; {}", agent.process.log_for_report());
    workload.order(crowd)?;
    ensure!(lost("threads_full")?, "every thread found room");
    Ok(())
}

fn system_calls_that_find_no_room_are_counted_as_dropped() -> Result<()> {
    let open = format!("calls open {} 100", "/none".repeat(700));
    overfill("syscalls", ("calls", "openat,lseek"), [&open, "calls flood 64 100"])
}

fn function_calls_that_find_no_room_are_counted_as_dropped() -> Result<()> {
    let orders = ["storm wakeups 0.2", "functions sleepers 64 0.3"];
    overfill("funclat", ("functions", "do_nanosleep"), orders)
}
