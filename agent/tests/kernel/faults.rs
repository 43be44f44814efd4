//! The agent is stopped, killed, doubled, starved of a CPU and crowded by clients, and goes on.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Result, ensure};
use nix::sys::signal::{Signal, kill};

use crate::harness::{Test, case};
use crate::support::agent::Stallscope;
use crate::support::cgroup::Tree;
use crate::support::client;
use crate::support::clock::{Bounds, TIMEOUT, sleep, timed};
use crate::support::held;
use crate::support::machine::{self, Setting};
use crate::support::report::Report;
use crate::support::scrape::Scrape;
use crate::support::workload::Workload;

pub fn tests() -> Vec<Test> {
    let is_chosen_guest = matches!(machine::lab_series().as_deref(), Some("5.10" | "newest"));
    vec![
        case!(full_rings_and_maps_are_counted_and_then_all_is_well)
            .host_only()
            .needs(machine::two_cpus),
        case!(sigkill_leaves_nothing_in_the_kernel_and_a_restart_measures).host_only(),
        case!(rates_are_right_after_sigstop).host_only().needs(machine::two_cpus),
        case!(two_agents_measure_side_by_side).host_only(),
        case!(a_collector_that_fails_to_start_is_tried_again).host_only().without_root(),
        case!(a_scrape_is_answered_among_200_slow_and_idle_clients).host_only(),
        case!(oversized_requests_are_refused).host_only(),
        case!(time_is_conserved_while_a_cpu_goes_and_comes).only_if(is_chosen_guest),
    ]
}

fn full_rings_and_maps_are_counted_and_then_all_is_well() -> Result<()> {
    let tree = Tree::new()?;
    let (steady, busy) = (tree.child("steady")?, tree.child("busy")?);
    let (_steady, mut worker) = (Workload::asleep(&steady, 2)?, Workload::asleep(&busy, 1)?);
    // Blame has room for 16,384 pairs.
    let crowd = (0..300).map(|number| Workload::asleep(&tree.child(format!("crowd/{number}"))?, 1));
    let mut crowd = crowd.collect::<Result<Vec<_>>>()?;
    let daemon = Stallscope::daemon(&tree).set("collectors.offcpu.stack_threshold", "1us");
    let agent = daemon.start()?;
    let first = agent.scrape()?;

    kill(agent.process.pid(), Signal::SIGSTOP)?;
    worker.order("swarm 10000")?;
    for member in &mut crowd {
        member.pin()?;
        // Or a busy machine's own programs would get all the blame.
        member.favour();
        member.tell("storm wakeups 3")?;
    }
    crowd.iter_mut().try_for_each(|member| member.answer().map(drop))?;
    for number in 0..6000 {
        tree.child(format!("new/{number:0200}"))?.admit(worker.pid())?;
    }
    busy.admit(worker.pid())?;
    drop(crowd);
    kill(agent.process.pid(), Signal::SIGCONT)?;

    let after = agent.scrape()?;
    for reason in ["reports_full", "stacks_full", "blame_full", "notices_full"] {
        let lost = after.value("stallscope_dropped_total", &[("reason", reason)]);
        ensure!(lost > Some(0.0), "{reason} is {lost:?}");
    }
    after.since(&first).conserves(&steady.path(), 2)?;
    let window = agent.measure()?;
    ensure!(window.last.threads(&busy.path()) == Some(1.0), "threads whose end was lost remain");
    window.conserves(&busy.path(), 1)
}

fn sigkill_leaves_nothing_in_the_kernel_and_a_restart_measures() -> Result<()> {
    let tree = Tree::new()?;
    let _workload = Workload::napping(&tree)?;
    let daemon = || Stallscope::daemon(&tree).set("collectors.syscalls.enabled", "true");
    let agent = daemon().start()?;
    agent.recall(&[])?;
    let objects = held::objects(agent.process.pid())?;
    kill(agent.process.pid(), Signal::SIGKILL)?;
    held::all_go(&objects)?;
    let again = daemon().set("http.debug_listen", &agent.debug_address()?.to_string());
    again.start()?.measure()?.conserves(&tree.path(), 1)
}

fn rates_are_right_after_sigstop() -> Result<()> {
    let tree = Tree::new()?;
    let spinner = Workload::spinning(&tree)?;
    spinner.favour();
    let agent = Stallscope::daemon(&tree).start()?;
    let (before, start) = timed(|| spinner.schedstat())?;
    kill(agent.process.pid(), Signal::SIGSTOP)?;
    sleep(3.0);
    kill(agent.process.pid(), Signal::SIGCONT)?;
    let (after, end) = timed(|| spinner.schedstat())?;
    let report = Report::parse(&agent.recall(&["--json"])?.stdout)?;
    let used = after.since(before).running / (end - start).high;
    Bounds::between(0.85 * used, 1.0).check("cpus_used", report.row(&tree.path())?.cpus_used)
}

fn two_agents_measure_side_by_side() -> Result<()> {
    let tree = Tree::new()?;
    let _workload = Workload::napping(&tree)?;
    let start = || Stallscope::daemon(&tree).set("collectors.syscalls.enabled", "true").start();
    let (first, second) = (start()?, start()?);
    first.measure()?.conserves(&tree.path(), 1)?;
    let before = second.scrape()?;
    first.process.terminate()?.exits(0)?;
    second.measure()?.last.since(&before).conserves(&tree.path(), 1)
}

fn a_collector_that_fails_to_start_is_tried_again() -> Result<()> {
    let procfs = tempfile::tempdir()?;
    let file = procfs.path().join("schedstat");
    fs::write(&file, "version 15\ntimestamp 1\ncpu0 cut short\n")?;
    let daemon = Stallscope::command(&["run", "--listen", "127.0.0.1:0"]);
    let daemon = daemon.set("collectors.offcpu.enabled", "false").set("overhead.interval", "100ms");
    let agent = daemon.set("host.procfs", &procfs.path().to_string_lossy()).start_in_any_state()?;
    let restarts = |scrape: &Scrape| {
        scrape.value("stallscope_collector_restarts_total", &[("collector", "schedstat")])
    };
    let tried = agent.scrape_until("a restart", |scrape| restarts(scrape) >= Some(1.0))?;
    ensure!(tried.collector_state("schedstat")? == "failed", "{}", tried.text);

    fs::write(&file, "version 15\ntimestamp 1\ncpu0 0 0 0 0 0 0 5 6 7\n")?;
    agent.scrape_until("its figures", |scrape| {
        scrape.text.contains("stallscope_schedstat_running")
    })?;
    Ok(())
}

fn a_scrape_is_answered_among_200_slow_and_idle_clients() -> Result<()> {
    let tree = Tree::new()?;
    let _workload = Workload::asleep(&tree, 1)?;
    let agent = Stallscope::daemon(&tree).start()?;
    let whole = "GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n";
    // One is idle, one stops in mid-request, and one never reads its answers.
    let manners = [String::new(), whole[..20].into(), whole.repeat(20)];
    let mut clients = Vec::new();
    for manner in manners.iter().cycle().take(200) {
        let mut client = TcpStream::connect(agent.address)?;
        client.write_all(manner.as_bytes())?;
        clients.push(client);
    }
    agent.measure()?.conserves(&tree.path(), 1)?;
    client::get(agent.address, "/healthz")?.text().map(drop)
}

fn oversized_requests_are_refused() -> Result<()> {
    let tree = Tree::new()?;
    let agent = Stallscope::daemon(&tree).start()?;
    for start in ["GET /metrics?", "GET /metrics HTTP/1.1\r\nAccept: "] {
        let mut stream = TcpStream::connect(agent.address)?;
        stream.set_write_timeout(Some(Duration::from_secs_f64(TIMEOUT)))?;
        stream.set_read_timeout(Some(Duration::from_secs_f64(TIMEOUT)))?;
        stream.write_all(start.as_bytes())?;
        let sent = (0..1024).take_while(|_| stream.write_all(&[b'a'; 1 << 16]).is_ok()).count();
        ensure!(sent < 1024, "it took 64 MB after {start:?}");
        let mut answer = [0; 12];
        // The reset can overtake the answer.
        let is_refusal =
            stream.read_exact(&mut answer).is_err() || answer.starts_with(b"HTTP/1.1 4");
        ensure!(is_refusal, "it answered {}", answer.escape_ascii());
    }
    let endless = agent.debug("/debug/pprof/offcpu?seconds=99999999999999999999")?;
    ensure!(endless.status == 400, "an endless profile has status {}", endless.status);
    agent.scrape().map(drop)
}

fn time_is_conserved_while_a_cpu_goes_and_comes() -> Result<()> {
    let tree = Tree::new()?;
    let online = format!("/sys/devices/system/cpu/cpu{}/online", machine::busy_cpu()?);
    let _workloads = [Workload::spinning(&tree)?, Workload::napping(&tree)?];
    let offline = Setting::new(&online, "0")?;
    let agent = Stallscope::daemon(&tree).start()?;
    let first = agent.scrape()?;
    drop(offline);
    let late = Workload::spinning(&tree.child("late")?)?;
    sleep(0.5);
    drop(Setting::new(&online, "0")?);
    late.pin()?;
    let window = agent.measure()?;
    window.last.since(&first).conserves(&tree.path(), 2)?;
    let late = format!("{}/late", tree.path());
    agent.scrape_until("the late one's series", |scrape| scrape.has(&late))?;
    agent.measure()?.conserves(&late, 1)
}
