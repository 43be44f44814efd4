//! Time adds up for threads that start, exit, exec or change cgroup between two scrapes.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};

use crate::harness::{Recording, Test, case};
use crate::support::agent::Stallscope;
use crate::support::cgroup::Tree;
use crate::support::clock::{self, Bounds};
use crate::support::machine;
use crate::support::scrape::{ANY, BLOCKED, RUNNABLE, Scrape, States};
use crate::support::workload::Workload;

pub fn tests() -> Vec<Test> {
    let tests = [
        case!(a_new_thread_counts_from_its_start),
        case!(brief_threads_count_for_their_lifetimes),
        case!(brief_processes_count_for_their_lifetimes),
        case!(threads_killed_in_their_sleep_count_until_then),
        case!(exec_from_another_thread_leaves_one_thread),
        case!(a_zombie_accrues_nothing),
        case!(a_dead_leader_accrues_nothing_while_its_threads_go_on),
        case!(a_running_thread_that_moves_is_split_between_cgroups),
        case!(a_sleeping_thread_that_moves_twice_is_split_between_cgroups),
        case!(a_process_that_moves_takes_all_its_threads),
        case!(a_single_thread_that_moves_leaves_the_others),
        case!(a_process_that_enters_the_scope_counts_from_then),
        case!(a_process_that_leaves_the_scope_counts_until_then),
        case!(counters_never_go_down),
    ];
    tests.map(|test| test.needs(machine::two_cpus)).into()
}

struct Run {
    scope: String,
    /// Every change happens between the first two scrapes. The third comes a second later.
    scrapes: [Scrape; 3],
    /// When each change happened or, for brief threads, how long they lived in all.
    times: HashMap<&'static str, Bounds>,
}

static RUN: Recording<Run> = Recording::of(|| {
    let tree = Tree::new()?;
    let (scope, outside) = (tree.child("in")?, tree.child("out")?);
    let asleep = |name: &str, threads| Workload::asleep(&scope.child(name)?, threads);
    let mut grower = asleep("grower", 1)?;
    let mut threads = asleep("threads", 1)?;
    let mut children = asleep("children", 1)?;
    let victim = asleep("victim", 2)?;
    let mut exec = asleep("exec", 2)?;
    let mut zombie = asleep("zombie", 1)?;
    let mut leader = asleep("leader", 2)?;
    let sleeper = asleep("sleeper-from", 1)?;
    let process = asleep("process-from", 3)?;
    let leaver = asleep("leaver", 2)?;
    let newcomer = Workload::asleep(&outside, 2)?;
    let pool = scope.child("pool")?;
    let (pool_from, pool_to) = (pool.threaded_child("from")?, pool.threaded_child("to")?);
    let mut pooled = Workload::asleep(&pool_from, 2)?;
    let single = pooled.add_thread()?;

    let agent =
        Stallscope::daemon(&scope).stackless_in_guests().set("metrics.min_age", "0s").start()?;
    let runner = Workload::spinning(&scope.child("runner-from")?)?;
    // Some threads have been seen to switch, and the others have not.
    grower.order("spin 0")?;
    pooled.order("spin 0")?;
    pooled.settle()?;
    let move_to = |name: &str, workload: &Workload| scope.child(name)?.admit(workload.pid());

    let first = agent.scrape()?;
    threads.tell("threads 10 0.05")?;
    children.tell("children 2 0.5")?;
    clock::sleep_past(first.at, 0.3);
    let mut times = HashMap::from([
        ("sleeper-via", move_to("sleeper-via", &sleeper)?),
        ("runner", move_to("runner-to", &runner)?),
        ("process", move_to("process-to", &process)?),
        ("single", pool_to.admit_thread(single)?),
        ("newcomer", move_to("newcomer", &newcomer)?),
        ("leaver", outside.admit(leaver.pid())?),
        ("grower", grower.order("add-thread")?),
        ("exec", exec.order("exec-from-thread")?),
        ("zombie", zombie.become_zombie("exit 0")?),
        ("leader", leader.become_zombie("exit-thread")?),
        ("victim", victim.kill()),
        ("threads", threads.lifetimes()?),
        ("children", children.lifetimes()?),
    ]);
    clock::sleep_past(times["sleeper-via"], 0.3);
    times.insert("sleeper-to", move_to("sleeper-to", &sleeper)?);
    clock::sleep_past(times["sleeper-to"], 0.4);
    let second = agent.scrape()?;
    clock::sleep_past(second.at, 1.0);

    Ok(Run { scope: scope.path(), scrapes: [first, second, agent.scrape()?], times })
});

impl Run {
    /// From the first scrape to a change.
    fn before(&self, change: &str) -> Bounds {
        self.times[change] - self.scrapes[0].at
    }

    /// From a change to the second scrape.
    fn after(&self, change: &str) -> Bounds {
        self.scrapes[1].at - self.times[change]
    }

    fn throughout(&self) -> Bounds {
        self.scrapes[1].at - self.scrapes[0].at
    }

    /// Checks a cgroup's time across the changes, and that `threads` accrue in it afterwards.
    fn check(&self, name: &str, states: States, seconds: Bounds, threads: u32) -> Result<()> {
        let cgroup = format!("{}/{name}", self.scope);
        let [first, second, third] = &self.scrapes;
        second.since(first).check(&cgroup, states, seconds)?;
        second.since(first).check(&cgroup, ANY, seconds)?;
        third.since(second).conserves(&cgroup, threads).context("in the second after")?;
        let gauge = third.threads(&cgroup).unwrap_or(0.0);
        ensure!(gauge == f64::from(threads), "{name} has {gauge} threads, not {threads}");
        Ok(())
    }
}

fn a_new_thread_counts_from_its_start() -> Result<()> {
    let run = RUN.get()?;
    run.check("grower", ANY, run.throughout() + run.after("grower"), 2)
}

fn brief_threads_count_for_their_lifetimes() -> Result<()> {
    let run = RUN.get()?;
    run.check("threads", ANY, run.throughout() + run.times["threads"], 1)
}

fn brief_processes_count_for_their_lifetimes() -> Result<()> {
    let run = RUN.get()?;
    run.check("children", ANY, run.throughout() + run.times["children"], 1)
}

fn threads_killed_in_their_sleep_count_until_then() -> Result<()> {
    let run = RUN.get()?;
    run.check("victim", ANY, run.before("victim") * 2, 0)
}

fn exec_from_another_thread_leaves_one_thread() -> Result<()> {
    let run = RUN.get()?;
    // The thread that execs overlaps with the two that it replaces.
    let overlap = Bounds::between(0.0, run.times["exec"].width());
    run.check("exec", ANY, run.throughout() + run.before("exec") + overlap, 1)
}

fn a_zombie_accrues_nothing() -> Result<()> {
    let run = RUN.get()?;
    run.check("zombie", ANY, run.before("zombie"), 0)
}

fn a_dead_leader_accrues_nothing_while_its_threads_go_on() -> Result<()> {
    let run = RUN.get()?;
    run.check("leader", ANY, run.throughout() + run.before("leader"), 1)
}

fn a_running_thread_that_moves_is_split_between_cgroups() -> Result<()> {
    let run = RUN.get()?;
    run.check("runner-from", RUNNABLE, run.before("runner"), 0)?;
    run.check("runner-to", RUNNABLE, run.after("runner"), 1)
}

fn a_sleeping_thread_that_moves_twice_is_split_between_cgroups() -> Result<()> {
    let run = RUN.get()?;
    let stay = run.times["sleeper-to"] - run.times["sleeper-via"];
    run.check("sleeper-from", BLOCKED, run.before("sleeper-via"), 0)?;
    run.check("sleeper-via", BLOCKED, stay, 0)?;
    run.check("sleeper-to", BLOCKED, run.after("sleeper-to"), 1)
}

fn a_process_that_moves_takes_all_its_threads() -> Result<()> {
    let run = RUN.get()?;
    run.check("process-from", BLOCKED, run.before("process") * 3, 0)?;
    run.check("process-to", BLOCKED, run.after("process") * 3, 3)
}

fn a_single_thread_that_moves_leaves_the_others() -> Result<()> {
    let run = RUN.get()?;
    run.check("pool/from", BLOCKED, run.throughout() * 2 + run.before("single"), 2)?;
    run.check("pool/to", BLOCKED, run.after("single"), 1)
}

fn a_process_that_enters_the_scope_counts_from_then() -> Result<()> {
    let run = RUN.get()?;
    run.check("newcomer", BLOCKED, run.after("newcomer") * 2, 2)
}

fn a_process_that_leaves_the_scope_counts_until_then() -> Result<()> {
    let run = RUN.get()?;
    run.check("leaver", BLOCKED, run.before("leaver") * 2, 0)
}

fn counters_never_go_down() -> Result<()> {
    let [first, second, third] = &RUN.get()?.scrapes;
    second.since(first).never_falls()?;
    third.since(second).never_falls()
}
