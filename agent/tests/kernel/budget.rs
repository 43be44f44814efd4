//! Over its budget, the agent thins or sheds, says so, and comes back.

use anyhow::{Result, ensure};
use nix::unistd::{SysconfVar, sysconf};

use crate::harness::{Test, case};
use crate::support::agent::{Agent, Stallscope};
use crate::support::cgroup::Tree;
use crate::support::clock::{sleep, wait_for_start};
use crate::support::machine;
use crate::support::network::Network;
use crate::support::report::Report;
use crate::support::scrape::{ANY, Scrape};
use crate::support::workload::Workload;

const INTERVAL: f64 = 0.15;

pub fn tests() -> Vec<Test> {
    let tests = [
        case!(a_storm_of_switches_is_thinned_to_fit_and_then_seen_in_full_again),
        case!(a_storm_of_requests_thins_sockets_and_a_slow_peer_is_still_found),
        case!(a_storm_of_calls_takes_arguments_and_then_their_collector),
        case!(one_shot_commands_have_no_budget),
    ];
    tests.map(|test| test.host_only().needs(machine::two_cpus)).into()
}

/// Budgets, in percent of one CPU. The first is the default of a node with two.
const TIGHT: f64 = 2.0;
/// Attaching and detaching costs the same in each interval, and at this pace that alone is over 2%.
const ATTAINABLE: f64 = 6.0;

fn frugal(agent: Stallscope, percent: f64) -> Result<Stallscope> {
    let cpus = sysconf(SysconfVar::_NPROCESSORS_ONLN)?.unwrap_or(1) as f64;
    let agent = agent.set("overhead.budget_percent", &(percent / cpus).to_string());
    Ok(agent.set("overhead.interval", &format!("{}ms", INTERVAL * 1000.0)))
}

fn storm(tree: &Tree, kind: &str) -> Result<Workload> {
    let mut workload = Workload::asleep(&tree.child("storm")?, 1)?;
    workload.pin()?;
    workload.favour();
    workload.tell(&format!("storm {kind} 300"))?;
    Ok(workload)
}

/// The states that the log tells of. Unlike a scrape, reading it costs the agent nothing.
fn states(agent: &Agent, collector: &str) -> Result<Vec<&'static str>> {
    let log = agent.process.stderr()?;
    let own = log.lines().filter(|line| line.contains(&format!("collector=\"{collector}\"")));
    let kinds = ["is running", "goes without", "is paused", "on trial", "is failed"];
    let mut states: Vec<_> =
        own.filter_map(|line| kinds.into_iter().find(|kind| line.contains(kind))).collect();
    states.dedup();
    Ok(states)
}

fn comes_to(agent: &Agent, collector: &str, state: &str) -> Result<Vec<&'static str>> {
    let what = format!("{collector} to log {state:?}");
    let reached = wait_for_start(&what, || Ok(states(agent, collector)?.last() == Some(&state)));
    reached.map_err(|error| error.context(agent.process.log_for_report()))?;
    states(agent, collector)
}

fn a_storm_of_switches_is_thinned_to_fit_and_then_seen_in_full_again() -> Result<()> {
    let tree = Tree::new()?;
    let bystander = tree.child("bystander")?;
    let _bystander = Workload::asleep(&bystander, 2)?;
    let storm = storm(&tree, "switches")?;
    let agent = frugal(Stallscope::daemon(&tree), ATTAINABLE)?.start()?;
    let before = agent.scrape()?;
    let logs = |words| wait_for_start(words, || Ok(agent.process.stderr()?.contains(words)));
    logs("collector samples 1 in")?;
    wait_for_start("it to fit", || {
        sleep(10.0 * INTERVAL);
        let scrape = agent.scrape()?;
        scrape.since(&before).conserves(&bystander.path(), 2)?;
        let [spent, budget] = ["ratio", "budget_ratio"]
            .map(|name| scrape.value(&format!("stallscope_overhead_{name}"), &[]));
        Ok(spent.is_some() && spent < budget && sampled(&scrape, "offcpu") < Some(1.0))
    })?;

    storm.kill();
    logs("collector sees every event again")?;
    ensure!(states(&agent, "offcpu")? == ["is running"], "{}", agent.process.log_for_report());
    let window = agent.measure()?;
    window.first.since(&before).never_falls()?;
    window.conserves(&bystander.path(), 2)
}

fn a_storm_of_requests_thins_sockets_and_a_slow_peer_is_still_found() -> Result<()> {
    let (tree, network) = (Tree::new()?, Network::new()?);
    let start = |name, arguments| network.peer(&tree.child(name)?, arguments);
    let _storm =
        [start("storm", "--listen 127.0.0.1:1")?, start("storm", "--call 127.0.0.1:1 --pause 0")?];
    let agent = frugal(Stallscope::daemon(&tree).set("metrics.min_age", "0s"), TIGHT)?.start()?;
    agent.scrape_until("thinning", |scrape| sampled(scrape, "sockets") < Some(1.0))?;
    let _incident = [
        start("back", "--listen 127.0.0.1:2 --delay 300")?,
        start("front", "--listen 127.0.0.1:3 --call 127.0.0.1:2")?,
        start("client", "--call 127.0.0.1:3 --clients 4")?,
    ];
    let back = format!("{}/back", tree.path());
    wait_for_start("the diagnosis", || {
        sleep(1.0);
        let scrape = agent.scrape()?;
        ensure!(scrape.collector_state("sockets")? == "running");
        Ok(scrape.value("stallscope_diagnosed_seconds_total", &[("culprit", &back)]).is_some())
    })
}

fn sampled(scrape: &Scrape, collector: &str) -> Option<f64> {
    scrape.value("stallscope_sampled_ratio", &[("collector", collector)])
}

fn a_storm_of_calls_takes_arguments_and_then_their_collector() -> Result<()> {
    let tree = Tree::new()?;
    let bystander = tree.child("bystander")?;
    let _bystander = Workload::asleep(&bystander, 2)?;
    let daemon = Stallscope::daemon(&tree).set("collectors.syscalls.enabled", "true");
    let storm = storm(&tree, "calls")?;
    let agent =
        frugal(daemon.set("collectors.syscalls.calls", "access,faccessat"), ATTAINABLE)?.start()?;
    let first = agent.scrape()?;
    let shed = comes_to(&agent, "syscalls", "is paused")?;
    ensure!(shed == ["is running", "goes without", "is paused"], "it went through {shed:?}");
    let paused = agent.scrape()?;
    ensure!(sampled(&paused, "syscalls") == Some(0.0) && sampled(&paused, "offcpu") > Some(0.0));

    sleep(25.0 * INTERVAL);
    let tried = states(&agent, "syscalls")?;
    ensure!(!tried[1..].contains(&"is running"), "it passed for well in the storm: {tried:?}");
    agent.scrape()?.since(&first).conserves(&bystander.path(), 2)?;

    storm.kill();
    comes_to(&agent, "syscalls", "is running").map(drop)
}

fn one_shot_commands_have_no_budget() -> Result<()> {
    let tree = Tree::new()?;
    let _storm = storm(&tree, "switches")?;
    let explain = Stallscope::command(&["explain", "--json", "--duration", "2s"]).cgroup(&tree);
    let output = frugal(explain, TIGHT)?.output()?;
    let report = Report::parse(&output.exits(0)?.stdout)?;
    ensure!(!report.workloads[0].stacks.is_empty(), "it took no stacks: {}", output.stdout);
    (report.elapsed() * 2).check("the two threads' time", report.workloads[0].seconds(ANY))
}
