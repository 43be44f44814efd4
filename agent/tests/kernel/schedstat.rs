//! The schedstat collector and commands, in guests with two NUMA nodes of two cores of two threads.
//!
//! The tests over fixture trees are in `tests/schedstat/`.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::harness::{Test, case};
use crate::support::agent::{Agent, Stallscope};
use crate::support::clock::{timed, wait_for, wait_until};
use crate::support::machine::Setting;
use crate::support::process::Logged;
use crate::support::scrape::Scrape;
use crate::support::sys::Confinement;
use crate::support::sys::pin;
use crate::support::{client, machine};

const SYSCTL: &str = "/proc/sys/kernel/sched_schedstats";
const ATTEMPTS: &str = "stallscope_schedstat_balance_attempts_total";
const WAKEUPS: &str = "stallscope_schedstat_wakeups_total";
const RUNNING: &str = "stallscope_schedstat_running_seconds_total";
const LEVELS: [&str; 3] = ["MC", "NUMA", "SMT"];

pub fn tests() -> Vec<Test> {
    let is_wide = env::var("STALLSCOPE_LAB_TOPOLOGY").is_ok_and(|shape| shape == "2x2x2-numa");
    let in_guests = [
        case!(three_counters_equal_node_exporter_s),
        case!(follows_the_sysctl_without_privileges),
        case!(switches_the_sysctl_on_only_while_it_runs),
        case!(a_cpu_that_never_idles_balances_only_as_busy),
        case!(hotplug_and_cpusets_are_no_wraps_and_rename_no_level),
        case!(a_recording_spans_a_cpu_going_offline),
    ];
    let without_the_file = case!(is_unsupported_on_a_kernel_without_the_file)
        .without_root()
        .host_only()
        .only_if(!Path::new("/proc/schedstat").exists());
    in_guests.into_iter().map(|test| test.only_if(is_wide)).chain([without_the_file]).collect()
}

fn sysctl_is(expected: &str) -> Result<()> {
    let found = fs::read_to_string(SYSCTL)?;
    ensure!(found.trim() == expected, "the sysctl is {found}");
    Ok(())
}

fn daemon() -> Stallscope {
    Stallscope::node_wide_daemon()
        .set("collectors.offcpu.enabled", "false")
        .set("collectors.sockets.enabled", "false")
}

fn per_cpu_agent() -> Result<Agent> {
    daemon().set("collectors.schedstat.per_cpu_domains", "true").start_in_any_state()
}

fn scrape_in_state(agent: &Agent, expected: &str) -> Result<Scrape> {
    let scrape = agent.scrape()?;
    let state = scrape.collector_state("schedstat")?;
    ensure!(state == expected, "it is {state}; {}", agent.process.log_for_report());
    Ok(scrape)
}

/// Waits until the kernel itself lists this many domains for a CPU.
fn await_domains(cpu: u32, count: usize) -> Result<()> {
    wait_until("the domains to be rebuilt", || {
        let text = fs::read_to_string("/proc/schedstat")?;
        let own = text.lines().skip_while(|line| !line.starts_with(&format!("cpu{cpu} ")));
        Ok(own.skip(1).take_while(|line| line.starts_with("domain")).count() == count)
    })
}

fn is_unsupported_on_a_kernel_without_the_file() -> Result<()> {
    let agent = daemon().start_in_any_state()?;
    ensure!(scrape_in_state(&agent, "unsupported")?.value(RUNNING, &[]).is_none());
    agent.process.terminate()?.exits(0)?.complains_of("CONFIG_SCHEDSTATS")
}

fn three_counters_equal_node_exporter_s() -> Result<()> {
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, 9100));
    let mut command = Command::new("/bin/prometheus-node-exporter");
    command.env("GOMAXPROCS", "1").arg(format!("--web.listen-address={address}"));
    command.args(["--collector.disable-defaults", "--web.disable-exporter-metrics"]);
    command.args(["--collector.schedstat", "--collector.pressure"]);
    let peer = Logged::spawn(&mut command, Confinement::None)?;
    let agent = daemon().start_in_any_state()?;
    let ask_peer = || {
        let (response, at) = timed(|| client::get(address, "/metrics"))?;
        Scrape::parse(response.text()?, at)
    };
    wait_for("node_exporter", || Ok(ask_peer().ok())).with_context(|| peer.log_for_report())?;
    // Both the first batch and a later one.
    for _ in 0..2 {
        let before = ask_peer()?;
        let ours = agent.scrape()?;
        let after = ask_peer()?;
        let between = |name: &str, labels: &[_], theirs: &str, their_labels: &[_]| {
            let found = ours.value(name, labels).with_context(|| format!("no {name}"))?;
            let bound = |scrape: &Scrape| scrape.value(theirs, their_labels).context("no peer");
            let bounds = bound(&before)? - 1e-9..=bound(&after)? + 1e-9;
            ensure!(bounds.contains(&found), "{name}{labels:?} is {found}, outside {bounds:?}");
            Ok(())
        };
        for cpu in ["0", "1", "2", "3", "4", "5", "6", "7"] {
            for counter in ["running_seconds", "waiting_seconds", "timeslices"] {
                let [name, theirs] =
                    ["stallscope", "node"].map(|tool| format!("{tool}_schedstat_{counter}_total"));
                between(&name, &[("cpu", cpu)], &theirs, &[("cpu", cpu)])?;
            }
        }
        let (name, labels) = ("stallscope_pressure_seconds_total", [("resource", "cpu")]);
        between(name, &labels, "node_pressure_cpu_waiting_seconds_total", &[])?;
    }
    Ok(())
}

fn follows_the_sysctl_without_privileges() -> Result<()> {
    let _off = Setting::new(SYSCTL, "0")?;
    let asking = daemon().set("collectors.schedstat.enable_sysctl", "true");
    let agent = asking.confined(Confinement::UNPRIVILEGED).start_in_any_state()?;
    for (value, state) in [("0", "degraded"), ("1", "running"), ("0", "degraded")] {
        fs::write(SYSCTL, value)?;
        let scrape = scrape_in_state(&agent, state)?;
        ensure!(scrape.value(RUNNING, &[]) > Some(0.0), "{}", scrape.text);
        for name in [WAKEUPS, ATTEMPTS] {
            ensure!(scrape.value(name, &[]).is_some() == (value == "1"), "{}", scrape.text);
        }
    }
    let output = agent.process.terminate()?;
    output.complains_of("kernel.sched_schedstats is 0")?;
    output.complains_of("CAP_SYS_ADMIN")
}

fn switches_the_sysctl_on_only_while_it_runs() -> Result<()> {
    let _off = Setting::new(SYSCTL, "0")?;
    let agent = daemon().set("collectors.schedstat.enable_sysctl", "true").start_in_any_state()?;
    scrape_in_state(&agent, "running")?;
    sysctl_is("1")?;
    agent.process.terminate()?.exits(0)?;
    sysctl_is("0")
}

/// Fails if a version's table has the busy and idle groups the wrong way round.
fn a_cpu_that_never_idles_balances_only_as_busy() -> Result<()> {
    let _on = Setting::new(SYSCTL, "1")?;
    let agent = per_cpu_agent()?;
    let (is_pinned, must_stop) = (AtomicBool::new(false), AtomicBool::new(false));
    let attempts = |first: &Scrape, last: &Scrape, idle| {
        last.since(first).value(ATTEMPTS, &[("cpu", "5"), ("idle", idle)])
    };
    let measure = || {
        wait_until("the spinner", || Ok(is_pinned.load(SeqCst)))?;
        let first = agent.scrape()?;
        let last = agent.scrape_until("attempts", |last| {
            attempts(&first, last, "busy") + attempts(&first, last, "idle") >= 8.0
        })?;
        anyhow::Ok(["busy", "idle", "newidle"].map(|idle| attempts(&first, &last, idle)))
    };
    let counts = thread::scope(|scope| {
        scope.spawn(|| {
            let pinned = pin(Pid::from_raw(0), 5);
            is_pinned.store(pinned.is_ok(), SeqCst);
            while !must_stop.load(SeqCst) {
                std::hint::spin_loop();
            }
        });
        let counts = measure();
        must_stop.store(true, SeqCst);
        counts
    })?;
    // Another CPU may have been balancing on its behalf as it woke: once for each level.
    ensure!(counts[0] >= 5.0 && counts[1] <= 3.0, "busy, idle, newidle: {counts:?}");
    Ok(())
}

fn hotplug_and_cpusets_are_no_wraps_and_rename_no_level() -> Result<()> {
    let _on = Setting::new(SYSCTL, "1")?;
    let agent = per_cpu_agent()?;
    let mut last = agent.scrape_until("counts to lose", |s| s.value(ATTEMPTS, &[]) > Some(50.0))?;
    let mut step = || {
        let next = scrape_in_state(&agent, "running")?;
        next.since(&last).never_falls()?;
        // A reset that is taken for a wrap adds about 2^32.
        ensure!(next.value(ATTEMPTS, &[]) < Some(1e8), "{}", next.text);
        let levels: BTreeSet<_> =
            next.select(ATTEMPTS, &[]).map(|(s, _)| s.label("domain")).collect();
        ensure!(levels == LEVELS.into(), "the levels are {levels:?}");
        last = next;
        Ok(())
    };
    // What the kernel now prints as `domain0` of this CPU must count under MC.
    let lacks_smt = |cpu: &str| {
        let first = agent.scrape()?;
        let gain = |last: &Scrape, level| {
            last.since(&first).value(ATTEMPTS, &[("cpu", cpu), ("domain", level)])
        };
        let last = wait_for("attempts", || {
            // An idle CPU may sleep for long; each visit makes it balance.
            let cpu = cpu.parse()?;
            let _ = thread::spawn(move || pin(Pid::from_raw(0), cpu)).join();
            Ok(Some(agent.scrape()?).filter(|last| gain(last, "MC") > 0.0))
        })?;
        ensure!(gain(&last, "SMT") == 0.0, "cpu{cpu} balances with a sibling that it lacks");
        Ok(())
    };

    let offline = Setting::new("/sys/devices/system/cpu/cpu1/online", "0")?;
    await_domains(0, 2)?;
    step()?;
    lacks_smt("0")?;
    drop(offline);
    await_domains(0, 3)?;
    step()?;

    let cpuset = "/sys/fs/cgroup/partition";
    fs::create_dir(cpuset)?;
    fs::write(format!("{cpuset}/cpuset.cpus"), "7")?;
    let partition = Setting::new(&format!("{cpuset}/cpuset.cpus.partition"), "root")?;
    await_domains(6, 2)?;
    step()?;
    lacks_smt("6")?;
    // The same domains again, with no scrape in between, so only the counters show the rebuild.
    drop(partition);
    await_domains(6, 3)?;
    let partition = Setting::new(&format!("{cpuset}/cpuset.cpus.partition"), "root")?;
    await_domains(6, 2)?;
    step()?;
    drop(partition);
    fs::remove_dir(cpuset)?;
    await_domains(6, 3)?;
    step()
}

fn a_recording_spans_a_cpu_going_offline() -> Result<()> {
    let _off = Setting::new(SYSCTL, "0")?;
    let online = "/sys/devices/system/cpu/cpu3/online";
    let _online = Setting::new(online, "1")?;
    let script = format!(
        "echo 0 >{online}; until [ $(grep -c ^domain /proc/schedstat) = 20 ]; do sleep 0.1; done; exit 3"
    );
    let file = "/tmp/schedstat.json";
    let record = Stallscope::command(&["schedstat", "record", "--enable-sysctl", "-o", file]);
    record
        .args(&["--", "/bin/sh", "-c", &script])
        .output()?
        .exits(3)?
        .complains_of("CPU 3: left out")?;
    sysctl_is("0")?;

    let report =
        Stallscope::command(&["schedstat", "report", "--json", file]).output()?.exits(0)?.json()?;
    let version = match machine::lab_series().as_deref() {
        Some("5.10" | "6.1") => 15,
        Some("6.12") => 16,
        _ => 17,
    };
    ensure!(
        report["schedstat_version"] == version && report["cpu_list"] == "0-2,4-7",
        "{report:#}"
    );
    ensure!(report["summary"]["sched_count"].as_u64() > Some(0), "{report:#}");
    let domains = |index: usize| -> Value {
        let domains = report["cpus"][index]["domains"].as_array().into_iter().flatten();
        domains.map(|domain| json!([domain["domain"], domain["span"]])).collect()
    };
    ensure!(
        domains(0) == json!([["SMT", "0-1"], ["MC", "0-2"], ["NUMA", "0-2,4-7"]]),
        "{}",
        domains(0)
    );
    ensure!(domains(2) == json!([["MC", "0-2"], ["NUMA", "0-2,4-7"]]), "{}", domains(2));
    Ok(())
}
