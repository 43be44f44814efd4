//! Past a limit, time folds into an overflow series or is counted as dropped.

use anyhow::{Result, ensure};

use crate::harness::{Test, case};
use crate::support::agent::Stallscope;
use crate::support::cgroup::Tree;
use crate::support::scrape::THREAD_SECONDS;
use crate::support::workload::Workload;

pub fn tests() -> Vec<Test> {
    vec![
        case!(workloads_past_the_limit_fold_into_the_overflow),
        case!(threads_past_the_limit_are_counted_as_dropped),
    ]
}

fn workloads_past_the_limit_fold_into_the_overflow() -> Result<()> {
    const OVERFLOW: &str = "(overflow)";
    let tree = Tree::new()?;
    let sleepers = (0..5).map(|number| Workload::asleep(&tree.child(number.to_string())?, 1));
    let _sleepers = sleepers.collect::<Result<Vec<_>>>()?;
    let agent = Stallscope::daemon(&tree)
        .set("metrics.max_workloads", "2")
        .start()?;
    let window = agent.measure()?;

    let mut named = window.last.cgroups();
    named.remove(OVERFLOW);
    ensure!(
        named.len() == 2,
        "expected two workloads by name: {named:?}"
    );
    named
        .iter()
        .try_for_each(|cgroup| window.conserves(cgroup, 1))?;
    window.conserves(OVERFLOW, 3)?;
    let threads = window.last.threads(OVERFLOW);
    ensure!(
        threads == Some(3.0),
        "the overflow has {threads:?} threads, not 3"
    );

    let growth = window.last.since(&window.first);
    growth.never_falls()?;
    (growth.elapsed() * 5).check("all workloads", growth.value(THREAD_SECONDS, &[]))
}

fn threads_past_the_limit_are_counted_as_dropped() -> Result<()> {
    let tree = Tree::new()?;
    let mut workload = Workload::asleep(&tree, 1)?;
    let agent = Stallscope::daemon(&tree)
        .set("collectors.offcpu.max_threads", "16")
        .start()?;
    let labels = [("component", "offcpu"), ("reason", "threads_full")];
    let dropped = || -> Result<f64> {
        Ok(agent
            .scrape()?
            .value("stallscope_dropped_total", &labels)
            .unwrap_or(0.0))
    };

    // Threads that have exited leave room for others.
    workload.order("threads 32 0")?;
    let count = dropped()?;
    ensure!(count == 0.0, "{count} drops with at most two threads alive");

    for _ in 0..32 {
        workload.add_thread()?;
    }
    ensure!(dropped()? > 0.0, "33 threads fitted in room for 16");
    Ok(())
}
