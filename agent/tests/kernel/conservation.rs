//! Time adds up for threads that stay as they are, however often the agent is scraped.

use anyhow::{Context, Result, ensure};

use crate::harness::{Recording, Test, case};
use crate::support::agent::Stallscope;
use crate::support::cgroup::Tree;
use crate::support::clock::{self, Bounds};
use crate::support::scrape::{ANY, BLOCKED, Growth, RUNNABLE, RUNNING, Scrape, THREAD_SECONDS};
use crate::support::workload::Workload;
use crate::support::{machine, sys};

pub fn tests() -> Vec<Test> {
    let tests = [
        case!(a_thread_still_asleep_accrues_blocked_time),
        case!(threads_asleep_before_the_agent_started_accrue_blocked_time),
        case!(time_before_the_agent_started_is_not_counted),
        case!(a_thread_that_never_leaves_its_cpu_accrues_running_time),
        case!(a_thread_that_switches_all_the_time_loses_none),
        case!(a_long_sleep_ends_without_a_spike),
        case!(counters_never_go_down),
        case!(a_zombie_from_before_the_agent_started_accrues_nothing),
        case!(the_gauge_counts_each_workloads_threads),
        case!(states_have_their_class_and_appear_only_once_entered),
        case!(a_workload_has_few_series_and_no_classic_buckets),
        case!(cgroups_outside_the_scope_are_left_out),
        case!(nothing_is_dropped),
    ];
    tests.map(|test| test.needs(machine::two_cpus)).into()
}

struct Run {
    scope: String,
    agent_started: f64,
    scrapes: Vec<Scrape>,
    /// The kernel's count of the time that the spinner was on its CPU, from before the first scrape
    /// to after the last, and how long that took.
    spinner_ran: (f64, Bounds),
}

static RUN: Recording<Run> = Recording::of(|| {
    let tree = Tree::new()?;
    let scope = tree.child("in")?;
    let _outsider = Workload::napping(&tree.child("in-name-only")?)?;
    let _early = Workload::asleep(&scope.child("early")?, 3)?;
    let _napper = Workload::napping(&scope.child("napper")?)?;
    let mut late = Workload::asleep(&scope.child("late")?, 1)?;
    let mut woken = Workload::asleep(&scope.child("woken")?, 1)?;
    let mut zombie = Workload::asleep(&scope.child("zombie")?, 1)?;
    zombie.become_zombie("exit 0")?;
    let spinner = Workload::spinning(&scope.child("spinner")?)?;

    let agent_started = clock::now();
    let agent = Stallscope::daemon(&scope).start()?;
    for sleeper in [&mut late, &mut woken] {
        sleeper.order("spin 0.001")?;
        sleeper.settle()?;
    }
    if sys::set_policy(spinner.pid(), sys::Policy::Fifo).is_err() {
        spinner.favour();
    }

    let (before, start) = clock::timed(|| spinner.schedstat())?;
    let mut scrapes = vec![agent.scrape()?];
    let mut scrape_until = |seconds| -> Result<()> {
        while clock::now() < scrapes[0].at.high + seconds {
            clock::sleep(0.02);
            scrapes.push(agent.scrape()?);
        }
        scrapes.push(agent.scrape()?);
        Ok(())
    };
    scrape_until(1.1)?;
    woken.order("spin 0.001")?;
    scrape_until(1.5)?;
    let (after, end) = clock::timed(|| spinner.schedstat())?;
    // A real-time spinner would hold up the kernel's work of unloading the agent.
    drop(spinner);

    Ok(Run {
        scope: scope.path(),
        agent_started,
        scrapes,
        spinner_ran: (after.since(before).running, end - start),
    })
});

impl Run {
    fn cgroup(&self, name: &str) -> String {
        format!("{}/{name}", self.scope)
    }

    fn last(&self) -> &Scrape {
        self.scrapes.last().expect("there are several")
    }

    /// Every pair of scrapes that are a second or more apart. The first and last always are.
    fn windows(&self) -> impl Iterator<Item = Growth<'_>> {
        let pairs = self.scrapes.iter().flat_map(|a| self.scrapes.iter().map(|b| b.since(a)));
        pairs.filter(|growth| growth.elapsed().low >= 1.0)
    }

    fn steps(&self) -> impl Iterator<Item = Growth<'_>> {
        self.scrapes.windows(2).map(|pair| pair[1].since(&pair[0]))
    }

    fn only_sleeps(&self, name: &str, threads: u32) -> Result<()> {
        let cgroup = self.cgroup(name);
        self.windows().try_for_each(|window| {
            window.check(&cgroup, BLOCKED, window.elapsed() * threads)?;
            window.check(&cgroup, RUNNABLE, Bounds::exactly(0.0))
        })
    }
}

fn a_thread_still_asleep_accrues_blocked_time() -> Result<()> {
    RUN.get()?.only_sleeps("late", 1)
}

fn threads_asleep_before_the_agent_started_accrue_blocked_time() -> Result<()> {
    RUN.get()?.only_sleeps("early", 3)
}

fn time_before_the_agent_started_is_not_counted() -> Result<()> {
    let run = RUN.get()?;
    let first = &run.scrapes[0];
    let at_most = Bounds::between(0.0, first.at.high - run.agent_started) * 3;
    at_most.check("the first scrape", first.seconds(&run.cgroup("early"), ANY))
}

fn a_thread_that_never_leaves_its_cpu_accrues_running_time() -> Result<()> {
    let run = RUN.get()?;
    let cgroup = run.cgroup("spinner");
    // The kernel lends even a real-time thread's CPU to others now and then. Its figure lags by up
    // to a tick.
    let (ran, observed) = run.spinner_ran;
    let displaced = observed.high - ran + 0.01;
    run.windows().try_for_each(|window| {
        let Bounds { low, high } = window.elapsed();
        window.conserves(&cgroup, 1)?;
        window.check(&cgroup, RUNNING, Bounds::between(low - displaced, high))
    })
}

fn a_thread_that_switches_all_the_time_loses_none() -> Result<()> {
    let run = RUN.get()?;
    run.windows().try_for_each(|window| window.conserves(&run.cgroup("napper"), 1))
}

fn a_long_sleep_ends_without_a_spike() -> Result<()> {
    let run = RUN.get()?;
    let cgroup = run.cgroup("woken");
    let ran = run.last().since(&run.scrapes[0]).seconds(&cgroup, RUNNING);
    ensure!(ran > 0.0, "the thread's wakeup was not seen");
    for step in run.steps() {
        // 1% of the second that it slept.
        step.check(&cgroup, ANY, Bounds::between(0.0, step.elapsed().high + 0.01))?;
    }
    run.windows().try_for_each(|window| window.conserves(&cgroup, 1))
}

fn counters_never_go_down() -> Result<()> {
    RUN.get()?.steps().try_for_each(Growth::never_falls)
}

fn a_zombie_from_before_the_agent_started_accrues_nothing() -> Result<()> {
    let run = RUN.get()?;
    let seconds = run.last().seconds(&run.cgroup("zombie"), ANY);
    Bounds::exactly(0.0).check("a zombie's thread seconds", seconds)
}

fn the_gauge_counts_each_workloads_threads() -> Result<()> {
    let run = RUN.get()?;
    for (name, expected) in [("early", 3.0), ("late", 1.0), ("napper", 1.0), ("spinner", 1.0)] {
        for scrape in &run.scrapes {
            let threads = scrape.threads(&run.cgroup(name));
            ensure!(threads == Some(expected), "{name} has {threads:?} threads, not {expected}");
        }
    }
    Ok(())
}

fn states_have_their_class_and_appear_only_once_entered() -> Result<()> {
    let run = RUN.get()?;
    let classes = [
        ("working", &["running"][..]),
        ("stalled", &["runqueue", "throttled", "memory", "io", "kernel"]),
        ("waiting", &["futex", "file_lock", "socket", "pipe"]),
        ("idle", &["poll", "sleep", "child", "other"]),
    ];
    for (series, _) in run.last().select(THREAD_SECONDS, &[]) {
        let class = classes.iter().find(|(_, states)| states.contains(&series.label("state")));
        let (class, _) = class.with_context(|| format!("unknown state: {series:?}"))?;
        ensure!(series.label("class") == *class, "expected class {class}: {series:?}");
    }
    let early = run.cgroup("early");
    let labels = [("cgroup", early.as_str())];
    let series = run.last().select(THREAD_SECONDS, &labels);
    let states: Vec<_> = series.map(|(series, _)| series.label("state")).collect();
    ensure!(
        !states.is_empty() && states.iter().copied().all(BLOCKED),
        "threads that only slept have the states {states:?}"
    );
    Ok(())
}

fn a_workload_has_few_series_and_no_classic_buckets() -> Result<()> {
    let run = RUN.get()?;
    let napper = run.cgroup("napper");
    let all = run.last().samples.keys();
    let series: Vec<_> = all.filter(|series| series.label("cgroup") == napper).collect();
    ensure!(series.len() <= 20, "more than 20 series: {series:#?}");
    let histogram: Vec<_> = series
        .iter()
        .filter_map(|s| {
            Some((s.name.strip_prefix("stallscope_runqueue_wait_seconds")?, s.label("le")))
        })
        .collect();
    ensure!(
        histogram == [("_bucket", "+Inf"), ("_count", ""), ("_sum", "")],
        "the histogram has {histogram:?}"
    );
    Ok(())
}

fn cgroups_outside_the_scope_are_left_out() -> Result<()> {
    let run = RUN.get()?;
    let cgroups = run.last().cgroups();
    let inside = |cgroup: &&str| *cgroup == run.scope || cgroup.starts_with(&run.cgroup(""));
    ensure!(
        !cgroups.is_empty() && cgroups.iter().all(inside),
        "the scope {} gave {cgroups:#?}",
        run.scope
    );
    Ok(())
}

fn nothing_is_dropped() -> Result<()> {
    let dropped = RUN.get()?.last().select("stallscope_dropped_total", &[]);
    // The lab's kernels fire the tracepoint at every switch. Some others skip it now and then.
    // Whether a stack is named in time is up to the machine's speed, and loses no time.
    let is_excused = |reason: &str| {
        // Kernels that preempt BPF skip a program that is underway on the same CPU.
        matches!(reason, "timeout" | "skipped_run")
            || reason == "missed_switch" && crate::support::machine::lab_series().is_none()
    };
    let dropped: Vec<_> = dropped
        .filter(|(series, count)| *count != 0.0 && !is_excused(series.label("reason")))
        .collect();
    ensure!(dropped.is_empty(), "{dropped:?}");
    Ok(())
}
