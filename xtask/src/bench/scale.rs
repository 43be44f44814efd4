//! What the agent takes on a full node, and on one ten times as full.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Result, ensure};

use super::Options;
use super::cgroup::Cgroup;
use super::load::{SERVICE_THREADS, SUBCOMMAND, Work};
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

fn start_pod(number: u32, pods: &Cgroup, links: &Path) -> Result<Pod> {
    let (uid, id) = (format!("{number:08x}-0000-4000-8000-000000000000"), format!("{number:064x}"));
    let (namespace, name) =
        (format!("team-{}", number % 20), format!("service-{number}-5dd5756b68-x7k2p"));
    let cgroup = pods.child(&format!("pod{uid}"))?;
    let container = cgroup.child(&id)?;
    let log = format!("/var/log/pods/{namespace}_{name}_{uid}/app/0.log");
    symlink(log, links.join(format!("{name}_{namespace}_app-{id}.log")))?;
    let mut service = process::tied(&env::current_exe()?);
    service.args([SUBCOMMAND, &format!("{:?}", Work::Service)]).env("MALLOC_ARENA_MAX", "1");
    let process = Owned::spawn(service.stdin(Stdio::null()))?;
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
    for (name, pods, limits) in [("full", 250, &[][..]), ("huge", most, &raised)] {
        if !options.wants(name) {
            continue;
        }
        let (scope, root) = (Cgroup::create()?, tempfile::tempdir()?);
        let (class, links) = (scope.child("kubepods")?, root.path().join("var/log/containers"));
        fs::create_dir_all(&links)?;
        let all = (0..pods).map(|number| start_pod(number, &class, &links));
        let _all = all.collect::<Result<Vec<_>>>()?;
        sleep(Duration::from_secs(2));

        let rootfs = root.path().to_string_lossy();
        let tool = Tool::agent(
            "stallscope",
            agent,
            &scope,
            &[limits, &[("host.rootfs", &rootfs)]].concat(),
        );
        let starts =
            (0..options.rounds).map(|_| Ok(tool.start()?.time_to_ready.as_secs_f64() * 1e3));
        let starts = starts.collect::<Result<Vec<_>>>()?;
        println!(
            "\nA {name} node of {pods} pods, {} threads: median (lowest-highest) of {}",
            pods * SERVICE_THREADS,
            options.rounds
        );
        println!("{:<36}{}", "Start to ready, ms", cell(starts.into_iter(), 0));
        watch(&tool.start()?, pods, options)?;
    }
    Ok(())
}

fn watch(agent: &Running, pods: u32, options: &Options) -> Result<()> {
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
    ensure!(
        threads == f64::from(pods * SERVICE_THREADS),
        "it names {threads} threads\n{}",
        agent.log()
    );
    let rate = |start| (total(&last, start) - total(&first, start)) / seconds;
    let megabytes = |start| total(&last, start) / 1e6;
    let (resident, maps) = (
        megabytes("stallscope_agent_resident_bytes{process=\"agent"),
        megabytes("stallscope_bpf_map_bytes"),
    );
    println!("{:<36}{}", "Scrape, ms", cell(times.into_iter(), 1));
    for (what, figure) in [
        ("Series", total(&last, "stallscope_series")),
        ("Context switches a second", rate("stallscope_context_switches_total")),
        ("Resident, MB", resident),
        ("Maps, MB", maps),
        ("Both, MB", resident + maps),
        ("Symbol helpers, MB", megabytes("stallscope_agent_resident_bytes{process=\"symbols")),
        ("User space, % of a core", 100.0 * rate("stallscope_agent_cpu_seconds_total")),
        ("BPF, % of a core", 100.0 * rate("stallscope_bpf_seconds_total")),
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
