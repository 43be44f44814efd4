//! Cgroups and threads come and go, and nothing piles up. With `STALLSCOPE_SOAK` set, as by
//! `scripts/test --soak`, there are 25 times as many, and a mixed load for half an hour.

use std::env;

use anyhow::{Result, ensure};

use crate::harness::{Test, case};
use crate::support::agent::{Agent, Stallscope};
use crate::support::cgroup::{Cgroup, Tree};
use crate::support::clock::{Bounds, now, sleep};
use crate::support::held;
use crate::support::scrape::{Scrape, THREAD_SECONDS};
use crate::support::workload::Workload;

/// What the allocator and the maps' caches may add, once all is warm.
const SLACK_BYTES: f64 = 6e6;

pub fn tests() -> Vec<Test> {
    let tests = [
        case!(cgroups_come_and_go_with_flat_memory_and_no_time_lost),
        case!(threads_come_and_go_with_flat_memory_and_no_time_lost),
        case!(half_an_hour_of_everything_leaves_memory_flat).only_if(is_soak()),
    ];
    tests.map(Test::host_only).into()
}

fn is_soak() -> bool {
    env::var_os("STALLSCOPE_SOAK").is_some()
}

/// Scrapes before, in the middle and after, and checks that the second half added nothing.
fn stays_flat(
    agent: &Agent,
    rounds: u32,
    mut round: impl FnMut() -> Result<()>,
) -> Result<[Scrape; 2]> {
    let (pid, first) = (agent.process.pid(), agent.scrape()?);
    let mut sizes = Vec::new();
    for _ in 0..rounds {
        round()?;
        let series = agent.scrape()?.samples.len() as f64;
        sizes.push([held::resident_bytes(pid)? + held::map_bytes(pid)?, series]);
    }
    // The history is full after 15 minutes of the soak's 30.
    let (warm, rest) = sizes.split_at(sizes.len() * 3 / 5);
    for (index, what, slack) in [(0, "bytes", SLACK_BYTES), (1, "series", 20.0)] {
        let [warm, rest] =
            [warm, rest].map(|part| part.iter().map(|size| size[index]).fold(0.0, f64::max));
        ensure!(rest <= warm + slack, "{what} grew from {warm} to {rest}: {sizes:?}");
        if is_soak() {
            println!("at most {warm} {what} while it warmed up, and {rest} after");
        }
    }
    let last = agent.scrape()?;
    for reason in ["threads_full", "reports_full", "notices_full"] {
        let lost = last.value("stallscope_dropped_total", &[("reason", reason)]);
        ensure!(lost == Some(0.0), "{reason} is {lost:?}");
    }
    Ok([first, last])
}

/// Moves a workload through new cgroups, 500 a second, and removes each behind it.
fn wander(workload: &Workload, home: &Cgroup, count: u32) -> Result<()> {
    let (start, mut last) = (now(), None::<Cgroup>);
    for step in 0..count {
        let next = home.child(format!("brief-{:x}", fastrand::u64(..)))?;
        next.admit(workload.pid())?;
        last.replace(next).map_or(Ok(()), |left| left.remove())?;
        sleep(start + f64::from(step) / 500.0 - now());
    }
    home.admit(workload.pid())?;
    last.map_or(Ok(()), |left| left.remove())
}

fn cgroups_come_and_go_with_flat_memory_and_no_time_lost() -> Result<()> {
    let tree = Tree::new()?;
    let workload = Workload::asleep(&tree, 2)?;
    let agent = Stallscope::daemon(&tree).start()?;
    let each = if is_soak() { 5000 } else { 200 };
    let [first, last] = stays_flat(&agent, 10, || wander(&workload, &tree, each))?;
    ensure!(last.cgroups().len() == 1, "brief cgroups got series: {:?}", last.cgroups());
    last.since(&first).conserves(&tree.path(), 2)
}

fn threads_come_and_go_with_flat_memory_and_no_time_lost() -> Result<()> {
    let tree = Tree::new()?;
    let mut workload = Workload::asleep(&tree, 1)?;
    let agent = Stallscope::daemon(&tree).start()?;
    let (each, mut lives) = (if is_soak() { 100_000 } else { 4000 }, Bounds::exactly(0.0));
    let [first, last] = stays_flat(&agent, 10, || {
        // In parts, since an answer is awaited only so long.
        for _ in 0..each / 2000 {
            workload.tell("swarm 2000")?;
            lives = lives + workload.lifetimes()?;
        }
        Ok(())
    })?;
    let growth = last.since(&first);
    (growth.elapsed() + lives).check("all threads' time", growth.value(THREAD_SECONDS, &[]))?;
    let arrivals = growth.value("stallscope_runqueue_wait_seconds_count", &[]);
    ensure!(arrivals >= f64::from(10 * each), "only {arrivals} threads got a CPU");
    agent.scrape_until("one thread to be left", |scrape| {
        scrape.threads(&tree.path()) == Some(1.0)
    })?;
    Ok(())
}

fn half_an_hour_of_everything_leaves_memory_flat() -> Result<()> {
    let tree = Tree::new()?;
    let (steady, home) = (tree.child("steady")?, tree.child("home")?);
    let ways = ["mutex", "flock", "socket", "pipe", "poll", "child"];
    let waiters = ways.map(|way| Workload::waiting(&tree.child(way)?, way));
    let _waiters = waiters.into_iter().collect::<Result<Vec<_>>>()?;
    let (_steady, wanderer) = (Workload::asleep(&steady, 3)?, Workload::asleep(&home, 2)?);
    let mut worker = Workload::asleep(&tree.child("worker")?, 1)?;
    let agent = Stallscope::daemon(&tree).set("collectors.syscalls.enabled", "true").start()?;
    let [first, last] = stays_flat(&agent, 120, || {
        let end = now() + 15.0;
        wander(&wanderer, &home, 100)?;
        for order in ["swarm 500", "children 10 0.1", "storm switches 0.1", "nap 1"] {
            worker.order(order)?;
        }
        agent.debug("/debug/pprof/offcpu?format=svg")?.text()?;
        sleep(end - now());
        Ok(())
    })?;
    let growth = last.since(&first);
    growth.conserves(&steady.path(), 3)?;
    growth.conserves(&home.path(), 2)
}
