//! Run-queue time, against arithmetic and against the scheduler's own account.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::harness::{Recording, Test, case};
use crate::support::agent::{Agent, Stallscope};
use crate::support::cgroup::{Cgroup, Tree};
use crate::support::clock::{Bounds, sleep};
use crate::support::machine;
use crate::support::scrape::{Growth, RUNNABLE, RUNNING, RUNQUEUE, Scrape};
use crate::support::sys::{self, Policy};
use crate::support::workload::{Schedstat, Workload};

const HISTOGRAM: &str = "stallscope_runqueue_wait_seconds";
/// How long each contest lasts, in seconds.
const LENGTH: f64 = 1.5;

pub fn tests() -> Vec<Test> {
    let tests = [
        case!(two_spinners_on_one_cpu_each_wait_half_the_time),
        case!(a_spinners_wait_agrees_with_schedstat),
        case!(a_waking_threads_wait_behind_a_hog_agrees_with_schedstat),
        case!(a_spinners_histogram_agrees_with_schedstat),
        case!(a_waking_threads_histogram_agrees_with_schedstat),
        case!(classic_buckets_are_consistent_with_the_count_and_sum),
    ];
    let is_6_12 = machine::lab_series().as_deref() == Some("6.12");
    let moved = case!(a_sleeper_that_was_moved_before_the_start_has_not_waited).only_if(is_6_12);
    let tests = tests.into_iter().chain([moved]);
    tests.map(|test| test.needs(machine::two_cpus).needs(machine::schedstat)).collect()
}

/// Emulation stretches the moments between the scheduler's clock reading and the agent's.
fn tolerance() -> f64 {
    if machine::lab_series().is_some() { 0.10 } else { 0.02 }
}

/// Two threads on one CPU. Both sleep at either end, where the kernel's figures are complete.
struct Contest {
    first: Scrape,
    last: Scrape,
    rivals: [Rival; 2],
}

struct Rival {
    cgroup: String,
    kernel: Schedstat,
}

struct Run {
    spinners: Contest,
    /// The first rival sleeps and wakes; the second is the hog.
    waker: Contest,
}

static RUN: Recording<Run> = Recording::of(|| {
    let tree = Tree::new()?;
    let cgroups = [tree.child("a")?, tree.child("b")?];
    let mut workloads = [Workload::asleep(&cgroups[0], 1)?, Workload::asleep(&cgroups[1], 1)?];
    for workload in &workloads {
        workload.pin()?;
        workload.favour();
    }
    let config = tempfile::Builder::new().suffix(".toml").tempfile()?;
    std::fs::write(&config, format!("[metrics]\nclassic_buckets = [{HISTOGRAM:?}]\n"))?;
    let agent = Stallscope::daemon(&tree)
        .stackless_in_guests()
        .args(&[Path::new("--config"), config.path()])
        .start()?;

    let spinners = Contest::hold(&agent, &cgroups, &mut workloads, ["spin", "spin"])?;
    // A batch thread doesn't preempt when it wakes, so every wakeup has a real wait.
    sys::set_policy(workloads[0].pid(), Policy::Batch)?;
    let waker = Contest::hold(&agent, &cgroups, &mut workloads, ["nap", "spin"])?;
    Ok(Run { spinners, waker })
});

impl Contest {
    fn hold(
        agent: &Agent,
        cgroups: &[Cgroup; 2],
        workloads: &mut [Workload; 2],
        activities: [&str; 2],
    ) -> Result<Self> {
        let before = [workloads[0].schedstat()?, workloads[1].schedstat()?];
        let first = agent.scrape()?;
        for (workload, activity) in workloads.iter_mut().zip(activities) {
            workload.tell(&format!("{activity} {LENGTH}"))?;
        }
        for workload in workloads.iter_mut() {
            workload.answer()?;
            workload.settle()?;
        }
        let rival = |index: usize| -> Result<Rival> {
            Ok(Rival {
                cgroup: cgroups[index].path(),
                kernel: workloads[index].schedstat()?.since(before[index]),
            })
        };
        Ok(Self { first, last: agent.scrape()?, rivals: [rival(0)?, rival(1)?] })
    }

    fn growth(&self) -> Growth<'_> {
        self.last.since(&self.first)
    }

    fn histogram(&self, rival: &Rival, part: &str) -> f64 {
        self.growth().value(&format!("{HISTOGRAM}_{part}"), &[("cgroup", &rival.cgroup)])
    }

    fn check_wait(&self, rival: &Rival) -> Result<()> {
        ensure!(rival.kernel.waiting > 0.1, "the workload hardly waited: {:?}", rival.kernel);
        let waited = self.growth().seconds(&rival.cgroup, RUNQUEUE);
        Bounds::exactly(rival.kernel.waiting).check_within(tolerance(), "runqueue time", waited)?;
        self.growth().conserves(&rival.cgroup, 1)
    }

    fn check_histogram(&self, rival: &Rival) -> Result<()> {
        let Schedstat { waiting, timeslices, .. } = rival.kernel;
        Bounds::exactly(timeslices).check_within(0.02, "_count", self.histogram(rival, "count"))?;
        Bounds::exactly(waiting).check_within(tolerance(), "_sum", self.histogram(rival, "sum"))
    }
}

fn two_spinners_on_one_cpu_each_wait_half_the_time() -> Result<()> {
    let contest = &RUN.get()?.spinners;
    // Both also wait while the CPU serves anyone else.
    let used: f64 = contest.rivals.iter().map(|rival| rival.kernel.running).sum();
    let lost = (1.0 - used / LENGTH).max(0.0) / 2.0;
    for Rival { cgroup, .. } in &contest.rivals {
        let seconds = |states| contest.growth().seconds(cgroup, states);
        let share = |states| seconds(states) / seconds(RUNNABLE);
        Bounds::between(0.5, 0.5 + lost).check_within(0.1, "share waiting", share(RUNQUEUE))?;
        Bounds::between(0.5 - lost, 0.5).check_within(0.1, "share running", share(RUNNING))?;
        let active = Bounds::between(LENGTH, contest.growth().elapsed().high);
        contest.growth().check(cgroup, RUNNABLE, active)?;
    }
    Ok(())
}

fn a_spinners_wait_agrees_with_schedstat() -> Result<()> {
    let contest = &RUN.get()?.spinners;
    contest.rivals.iter().try_for_each(|rival| contest.check_wait(rival))
}

fn a_waking_threads_wait_behind_a_hog_agrees_with_schedstat() -> Result<()> {
    let contest = &RUN.get()?.waker;
    contest.check_wait(&contest.rivals[0])
}

fn a_spinners_histogram_agrees_with_schedstat() -> Result<()> {
    let contest = &RUN.get()?.spinners;
    contest.rivals.iter().try_for_each(|rival| contest.check_histogram(rival))
}

fn a_waking_threads_histogram_agrees_with_schedstat() -> Result<()> {
    let contest = &RUN.get()?.waker;
    contest.check_histogram(&contest.rivals[0])
}

fn classic_buckets_are_consistent_with_the_count_and_sum() -> Result<()> {
    let contest = &RUN.get()?.waker;
    let labels = [("cgroup", contest.rivals[0].cgroup.as_str())];
    let total = |part| {
        let value = contest.last.value(&format!("{HISTOGRAM}_{part}"), &labels);
        value.with_context(|| format!("no _{part}"))
    };
    let mut buckets = contest
        .last
        .select(&format!("{HISTOGRAM}_bucket"), &labels)
        .map(|(series, count)| Ok((series.label("le").parse()?, count)))
        .collect::<Result<Vec<(f64, f64)>>>()?;
    buckets.sort_by(|a, b| a.0.total_cmp(&b.0));
    ensure!(buckets.len() > 4, "too few buckets: {buckets:?}");
    ensure!(buckets.last() == Some(&(f64::INFINITY, total("count")?)), "bad +Inf: {buckets:?}");

    // Each wait lies between its bucket's edges, which bounds the sum.
    let mut sum = Bounds::exactly(0.0);
    let mut below = (0.0, 0.0);
    for &(edge, cumulative) in &buckets {
        let count = cumulative - below.1;
        ensure!(count >= 0.0, "the buckets are not cumulative: {buckets:?}");
        if count > 0.0 {
            sum = sum + Bounds::between(below.0 * count, edge * count);
        }
        below = (edge, cumulative);
    }
    ensure!(sum.high.is_finite(), "waits of milliseconds fit no bucket: {buckets:?}");
    sum.check("_sum against the buckets", total("sum")?)
}

/// A thread that has had more than its share stays queued in its sleep. If it is moved then, the
/// scheduler's own figure takes the whole sleep for a wait.
fn a_sleeper_that_was_moved_before_the_start_has_not_waited() -> Result<()> {
    let tree = Tree::new()?;
    let hog = Workload::spinning(&tree)?;
    let mut sleepers = Vec::new();
    for _ in 0..2 {
        let mut sleeper = Workload::asleep(&tree, 1)?;
        sleeper.pin()?;
        sys::set_policy(sleeper.pid(), Policy::Idle)?;
        sleeper.order("sleep 0")?;
        // Not `settle`, which would take it off the queue.
        sleeper.wait_for_state('S')?;
        sleeper.pin_to(machine::nth_cpu(0)?)?;
        sleepers.push(sleeper);
    }
    drop(hog);
    let agent = Stallscope::daemon(&tree).stackless_in_guests().start()?;
    let first = agent.scrape()?;
    sleep(2.0);
    sleepers.iter_mut().try_for_each(|sleeper| sleeper.order("sleep 0").map(drop))?;
    let waited = agent.scrape()?.since(&first).seconds(&tree.path(), RUNQUEUE);
    Bounds::between(0.0, 1.0).check("runqueue time", waited)
}
