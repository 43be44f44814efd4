//! CPU quotas that are too low. The lab runs these under both versions of the controller.

use anyhow::{Context, Result, ensure};

use crate::harness::{Recording, Test, case};
use crate::support::cgroup::{Cgroup, Tree};
use crate::support::clock::{Bounds, sleep};
use crate::support::controls::PERIOD;
use crate::support::machine;
use crate::support::scrape::RUNNABLE;
use crate::support::watch::{Seen, Watch};
use crate::support::workload::Workload;

const CPUS: f64 = 0.4;
/// How long each pair of threads spins, in seconds.
const LENGTH: f64 = 1.5;

pub fn tests() -> Vec<Test> {
    let tests = [
        case!(on_the_cgroup_it_agrees_with_cpu_stat),
        case!(on_an_ancestor_it_agrees_with_cpu_stat),
        case!(the_neighbour_that_runs_meanwhile_is_not_blamed),
        case!(a_thread_that_sleeps_through_it_is_not_throttled),
        case!(the_finding_sets_it_against_runnable_threads),
    ];
    tests.map(|test| test.needs(machine::two_cpus).needs(machine::cpu_controller)).into()
}

struct Run {
    seen: Seen,
    /// The seconds in `cpu.stat`.
    own: f64,
    inherited: f64,
}

/// Each workload, and the cgroup that holds its quota.
const LIMITED: [(&str, &str); 2] = [("own", "own"), ("parent/child", "parent")];

static RUN: Recording<Run> = Recording::of(|| {
    let tree = Tree::controlled_by("cpu")?;
    tree.favour()?;
    let own = tree.child("own")?;
    let parent = tree.child("parent")?;
    let neighbour = tree.child("neighbour")?;
    let child = parent.child("child")?;
    let mut spinners = [one_on_each_cpu(&own)?, one_on_each_cpu(&child)?];
    // One shares the run queue of a spinner, and the other only its quota.
    let mut sleepers =
        [Workload::asleep(&own, 1)?, Workload::asleep(&parent.child("sleeper")?, 1)?];
    let mut bystander = Workload::asleep(&neighbour, 1)?;
    sleepers.iter().chain([&bystander]).try_for_each(Workload::pin)?;
    neighbour.set_weight(2)?;

    let watch = Watch::start(&tree)?;
    bystander.keep_on("spin")?;
    let mut throttled = [0.0; 2];
    for (index, holder) in [own, parent].iter().enumerate() {
        sleepers[index].order("sleep 0")?;
        sleepers[index].settle()?;
        holder.set_quota(CPUS)?;
        for spinner in &mut spinners[index] {
            spinner.tell(&format!("spin {LENGTH}"))?;
        }
        for spinner in &mut spinners[index] {
            spinner.answer()?;
            spinner.settle()?;
        }
        // It wakes once the quota has been refilled.
        sleep(2.0 * PERIOD);
        sleepers[index].order("sleep 0")?;
        sleepers[index].settle()?;
        throttled[index] = holder.throttled()?;
    }
    drop(bystander);
    Ok(Run { seen: watch.finish()?.0, own: throttled[0], inherited: throttled[1] })
});

/// `cpu.stat` counts by CPU, so only then is it a count of threads' time.
fn one_on_each_cpu(cgroup: &Cgroup) -> Result<[Workload; 2]> {
    let workloads = [Workload::asleep(cgroup, 1)?, Workload::asleep(cgroup, 1)?];
    for (index, workload) in workloads.iter().enumerate() {
        workload.pin_to(machine::nth_cpu(index)?)?;
    }
    Ok(workloads)
}

fn agrees(seen: &Seen, workload: &str, cpu_stat: f64) -> Result<()> {
    ensure!(cpu_stat > LENGTH, "cpu.stat has only {cpu_stat} s");
    seen.finds(workload, "throttled")?;
    seen.check(workload, |figures| {
        Bounds::exactly(cpu_stat).check_within(0.1, "throttled", figures.seconds("throttled"))
    })
}

fn on_the_cgroup_it_agrees_with_cpu_stat() -> Result<()> {
    let run = RUN.get()?;
    agrees(&run.seen, "own", run.own)
}

fn on_an_ancestor_it_agrees_with_cpu_stat() -> Result<()> {
    let run = RUN.get()?;
    agrees(&run.seen, "parent/child", run.inherited)
}

fn the_neighbour_that_runs_meanwhile_is_not_blamed() -> Result<()> {
    let seen = &RUN.get()?.seen;
    seen.check("neighbour", |figures| {
        ensure!(figures.seconds("running") > LENGTH / 2.0, "the neighbour hardly ran");
        ensure!(figures.seconds("throttled") == 0.0, "the neighbour has no quota");
        Ok(())
    })?;
    for (workload, _) in LIMITED {
        // It had one of the two CPUs, so the mistake would give it half.
        seen.check(workload, |figures| {
            let blame = figures.blame("cgroup", &seen.path("neighbour"));
            Bounds::between(0.0, 0.25).check("its blame", blame / figures.stalled())
        })?;
        // In a slow guest it can truly be a part of the second cause, the wait for a CPU.
        let finding = &seen.row(workload)?.finding;
        let first = finding.split("; and ").next().unwrap_or(finding);
        ensure!(first.contains("quota") && !first.contains("neighbour"), "{finding}");
    }
    Ok(())
}

fn a_thread_that_sleeps_through_it_is_not_throttled() -> Result<()> {
    let Run { seen, own, .. } = RUN.get()?;
    for (workload, others) in [("own", *own), ("parent/sleeper", 0.0)] {
        seen.check(workload, |figures| {
            // A slow guest can use up the quota just by waking it.
            let most = 1.1 * others + 2.0 * PERIOD;
            Bounds::between(0.0, most).check("throttled", figures.seconds("throttled"))
        })?;
    }
    Ok(())
}

fn the_finding_sets_it_against_runnable_threads() -> Result<()> {
    let seen = &RUN.get()?.seen;
    for (workload, holder) in LIMITED {
        let row = seen.row(workload)?;
        let quota = row.quota.as_ref().with_context(|| format!("no quota: {row:#?}"))?;
        ensure!(quota.cgroup == seen.path(holder), "{quota:?}");
        Bounds::exactly(CPUS).check("cpus", quota.cpus)?;
        let runnable = quota.runnable_threads * seen.report.duration_seconds;
        ensure!(runnable >= 2.0 * LENGTH, "two threads were runnable for only {runnable} s");
        Bounds::exactly(row.seconds(RUNNABLE)).check("runnable seconds", runnable)?;
        row.says(&format!("quota is {CPUS:.2} CPUs"))?;
        row.says(&format!("{:.1} of its {} threads", quota.runnable_threads, row.threads))?;
    }
    seen.row("parent/child")?.says(&format!("{},", seen.path("parent")))
}
