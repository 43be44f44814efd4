//! What the agent takes on a full node, on one with real programs, on two that differ tenfold, and
//! on one with very many idle threads.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Result, ensure};

use super::Options;
use super::cgroup::Cgroup;
use super::load::{SERVICE_THREADS, SLEEPERS, SUBCOMMAND, Work};
use super::summary::cell;
use super::tool::{Running, Tool, total};
use crate::process::{self, Owned};

const SCRAPE_INTERVAL: Duration = Duration::from_secs(15);

/// The fields go in the order in which they must.
struct Pod {
    _process: Owned,
    _container: Cgroup,
    _cgroup: Cgroup,
}

/// Stock programs that are busy now and then. One pod in 25 is a JVM, and one in 10 Node.js.
fn real_program(number: u32, folder: &Path) -> Result<Command> {
    const PYTHON: &str = "import json, random, threading, time
def work(pause):
  while True: json.loads(json.dumps(list(range(500)))); time.sleep(random.expovariate(1 / pause))
for pause in [0.1, 1, 1, 1, 60, 60]: threading.Thread(target=work, args=[pause]).start()";
    const NODE: &str = "setInterval(() => JSON.parse(JSON.stringify(process.versions)), 100)";
    const JAVA: &str = "class Tick { public static void main(String[] none) throws Exception {
        while (true) { new java.util.Random().ints(500).sorted().sum(); Thread.sleep(100); } } }";
    let nginx =
        format!("master_process off; daemon off; pid {number}.pid; timer_resolution 500ms;");
    let socket = format!("{number}.sock");
    let (file, words): (_, &[&str]) = match number {
        _ if number % 25 == 1 => (Some(("Tick.java", JAVA)), &["java", "-Xmx64m", "Tick.java"]),
        _ if number.is_multiple_of(10) => (None, &["node", "-e", NODE]),
        _ if number.is_multiple_of(3) => {
            (None, &["redis-server", "--port", "0", "--unixsocket", &socket, "--save", ""])
        }
        _ if number % 3 == 1 => (
            Some(("nginx.conf", "events {}")),
            &["nginx", "-e", "stderr", "-p", ".", "-c", "nginx.conf", "-g", &nginx],
        ),
        _ => (None, &["/usr/bin/python3", "-c", PYTHON]),
    };
    if let Some((name, text)) = file.filter(|(name, _)| !folder.join(name).exists()) {
        fs::write(folder.join(name), text)?;
    }
    let mut command = process::tied(Path::new(words[0]));
    command.args(&words[1..]).current_dir(folder).stdout(Stdio::null());
    Ok(command)
}

fn service(work: Work) -> Result<Command> {
    let mut service = process::tied(&env::current_exe()?);
    service.args([SUBCOMMAND, &format!("{work:?}")]).env("MALLOC_ARENA_MAX", "1");
    Ok(service)
}

fn start_pod(number: u32, mut program: Command, pods: &Cgroup, links: &Path) -> Result<Pod> {
    let (uid, id) = (format!("{number:08x}-0000-4000-8000-000000000000"), format!("{number:064x}"));
    let (namespace, name) =
        (format!("team-{}", number % 20), format!("service-{number}-5dd5756b68-x7k2p"));
    let cgroup = pods.child(&format!("pod{uid}"))?;
    let container = cgroup.child(&id)?;
    let log = format!("/var/log/pods/{namespace}_{name}_{uid}/app/0.log");
    symlink(log, links.join(format!("{name}_{namespace}_app-{id}.log")))?;
    let process = Owned::spawn(program.stdin(Stdio::null()))?;
    container.add(process.id())?;
    Ok(Pod { _process: process, _container: container, _cgroup: cgroup })
}

pub fn run(agent: &Path, options: &Options) -> Result<()> {
    let raised = [
        ("metrics.max_workloads", "3000"),
        ("metrics.max_series", "100000"),
        ("collectors.offcpu.max_threads", "262144"),
    ];
    // The rest of the machine needs process ids too.
    let ids: u32 = fs::read_to_string("/proc/sys/kernel/pid_max")?.trim().parse()?;
    let most = (ids.saturating_sub(8000) / SERVICE_THREADS / 50 * 50).min(2500);
    let budget = [("overhead.budget_percent", "1")];
    for (name, pods, work, limits) in [
        ("full", 250, Some(Work::Service), &[][..]),
        ("real", 250, None, &[]),
        ("tenth", most / 10, Some(Work::Service), &raised),
        ("huge", most, Some(Work::Service), &raised),
        ("idle", 30, Some(Work::Sleepers), &budget),
    ] {
        if !(options.wants(name) || name == "full" && options.wants("day")) {
            continue;
        }
        let (scope, root) = (Cgroup::create()?, tempfile::tempdir()?);
        let (class, links) = (scope.child("kubepods")?, root.path().join("var/log/containers"));
        fs::create_dir_all(&links)?;
        let program = |number| work.map_or_else(|| real_program(number, root.path()), service);
        let all = (0..pods).map(|number| start_pod(number, program(number)?, &class, &links));
        let _all = all.collect::<Result<Vec<_>>>()?;
        sleep(Duration::from_secs(if work.is_none() { 20 } else { 3 }));

        let rootfs = root.path().to_string_lossy();
        // On a disk, as the package has it.
        let history = tempfile::tempdir_in("/var/tmp")?;
        let directory = history.path().to_string_lossy();
        let tool = Tool::agent(
            "stallscope",
            agent,
            &scope,
            &[limits, &[("host.rootfs", &rootfs), ("history.directory", &directory)]].concat(),
        );
        let starts =
            (0..options.rounds).map(|_| Ok(tool.start()?.time_to_ready.as_secs_f64() * 1e3));
        let starts = starts.collect::<Result<Vec<_>>>()?;
        println!("\nA {name} node of {pods} pods: median (lowest-highest) of {}", options.rounds);
        println!("{:<36}{}", "Start to ready, ms", cell(starts.into_iter(), 0));
        let threads =
            work.map_or(1, |work| if work == Work::Sleepers { SLEEPERS } else { SERVICE_THREADS });
        watch(&tool.start()?, pods * threads, options)?;
        if name == "full" && options.wants("day") {
            super::day::run(&tool, history.path(), options.rounds)?;
        }
    }
    Ok(())
}

fn watch(agent: &Running, least_threads: u32, options: &Options) -> Result<()> {
    // Gzipped, as Prometheus asks for it.
    let scrape = || {
        sleep(SCRAPE_INTERVAL);
        let start = Instant::now();
        agent
            .request("/metrics", "Accept-Encoding: gzip\r\n")
            .map(|_| start.elapsed().as_secs_f64() * 1e3)
    };
    (0..options.warm_up).try_for_each(|_| scrape().map(drop))?;
    // The second of these readings counts as one more scrape.
    let (first, start) = (agent.get("/metrics")?, Instant::now());
    let times = (0..options.rounds).map(|_| scrape()).collect::<Result<Vec<_>>>()?;
    sleep(SCRAPE_INTERVAL);
    let (last, seconds) = (agent.get("/metrics")?, start.elapsed().as_secs_f64());

    let threads = total(&last, "stallscope_threads{namespace=");
    ensure!(threads >= f64::from(least_threads), "it names {threads} threads\n{}", agent.log());
    let rate = |start| (total(&last, start) - total(&first, start)) / seconds;
    let megabytes = |start| total(&last, start) / 1e6;
    let (resident, maps) = (
        megabytes("stallscope_agent_resident_bytes{process=\"agent"),
        megabytes("stallscope_bpf_map_bytes"),
    );
    println!("{:<36}{}", "Scrape, ms", cell(times.into_iter(), 1));
    for (what, figure) in [
        ("Threads", threads),
        ("Series", total(&last, "stallscope_series")),
        ("Context switches a second", rate("stallscope_context_switches_total")),
        ("Resident, MB", resident),
        ("Maps, MB", maps),
        ("Both, MB", resident + maps),
        ("Symbol helpers, MB", megabytes("stallscope_agent_resident_bytes{process=\"symbols")),
        ("All, with each page once, MB", agent.unshared_bytes()? / 1e6 + maps),
        ("User space, % of a core", 100.0 * rate("stallscope_agent_cpu_seconds_total")),
        (
            "Of that, the symbol helpers",
            100.0 * rate("stallscope_agent_cpu_seconds_total{process=\"symbols"),
        ),
        ("BPF, % of a core", 100.0 * rate("stallscope_bpf_seconds_total")),
        ("Share of switches sampled", total(&last, "stallscope_sampled_ratio{collector=\"offcpu")),
    ] {
        println!("{what:<36}{figure:.2}");
    }
    let series = last.lines().filter_map(|line| Some(line.rsplit_once(' ')?.0));
    for loss in series.filter(|name| name.starts_with("stallscope_dropped_total")) {
        if rate(loss) > 0.0 {
            println!("{:<36}{:.2} {loss}", "Lost a second", rate(loss));
        }
    }
    Ok(())
}
