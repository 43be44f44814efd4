//! What each tool costs per context switch.
//!
//! A round takes the tools in turn. It times the load alone, then beside the tool, and then runs
//! it once more with the kernel's BPF statistics on, which have a cost of their own.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::Options;
use super::bpf_stats::{self, Snapshot};
use super::cgroup::Cgroup;
use super::pingpong::Load;
use super::summary::Summary;
use super::tool::{Kind, Running, Tool};
use crate::process;

const ROUND_TRIPS: u32 = 100_000;
const WARM_UP: u32 = 20_000;

/// One round's figures for one tool.
struct Sample {
    /// The load's time beside the tool, over its time alone.
    slowdown: f64,
    programs: BTreeMap<String, PerSwitch>,
}

struct PerSwitch {
    nanos: f64,
    runs: f64,
}

impl Sample {
    fn nanos(&self) -> f64 {
        self.programs.values().map(|program| program.nanos).sum()
    }
}

struct Row {
    tool: Tool,
    samples: Vec<Sample>,
}

pub fn run(agent: &Path, options: &Options) -> Result<()> {
    bpf_stats::ensure_off()?;
    let cgroup = Cgroup::create()?;
    let mut load = Load::start()?;
    cgroup.add(load.pid())?;

    let mut rows: Vec<Row> = tools(agent, &cgroup, &load)?
        .into_iter()
        .filter(|tool| options.wants(tool.name))
        .map(|tool| Row { tool, samples: Vec::new() })
        .collect();
    ensure!(!rows.is_empty(), "no tool matches {:?}", options.tools);

    let mut alone = Vec::new();
    for round in 1..=options.rounds {
        eprintln!("Round {round} of {}", options.rounds);
        for Row { tool, samples } in &mut rows {
            // The kernel needs a moment to take the last tool's programs away.
            load.run(ROUND_TRIPS / 2)?;
            let bare = load.run(ROUND_TRIPS)?;
            alone.push(bare.elapsed.as_nanos() as f64 / bare.switches as f64);
            let sample = measure(tool, &mut load, &cgroup, bare.elapsed.as_secs_f64());
            samples.push(sample.with_context(|| format!("can't measure {}", tool.name))?);
        }
    }
    report(&rows, &alone, options);
    Ok(())
}

fn tools(agent: &Path, cgroup: &Cgroup, load: &Load) -> Result<Vec<Tool>> {
    let agent = |name, env| Tool {
        name,
        kind: Kind::Agent,
        program: agent.to_owned(),
        args: ["run", "--listen", "127.0.0.1:0", "--cgroup", &cgroup.path]
            .map(str::to_owned)
            .into(),
        env,
    };
    let peer = |name, args| -> Result<Tool> {
        let program = process::require(name, "libbpf-tools")?;
        Ok(Tool { name, kind: Kind::Peer, program, args, env: &[] })
    };
    Ok(vec![
        agent("stallscope", &[]),
        agent("stallscope, no stacks", &[("STALLSCOPE_COLLECTORS__OFFCPU__STACKS", "false")]),
        peer("runqlat", Vec::new())?,
        // It takes stacks, so it sees nothing but the load.
        peer("offcputime", vec!["-p".to_owned(), load.pid().to_string()])?,
    ])
}

fn measure(tool: &Tool, load: &mut Load, cgroup: &Cgroup, bare_seconds: f64) -> Result<Sample> {
    let running = tool.start()?;
    load.run(WARM_UP)?;
    let slowdown = load.run(ROUND_TRIPS)?.elapsed.as_secs_f64() / bare_seconds;

    let ids = running.programs()?;
    let statistics = bpf_stats::enable()?;
    let before = Snapshot::take(&ids)?;
    // The programs run for every switch on the machine, so all of those count.
    let switches_before = node_switches()?;
    let burst = load.run(ROUND_TRIPS)?;
    let switches = (node_switches()? - switches_before) as f64;
    let used = Snapshot::take(&ids)?.since(&before).0;
    drop(statistics);

    // A tool that isn't at work would look cheap.
    let most_runs = used.values().map(|usage| usage.runs).max().unwrap_or(0);
    ensure!(
        most_runs >= burst.switches,
        "its busiest BPF program ran {most_runs} times in {} switches\n{}",
        burst.switches,
        running.log()
    );
    if tool.kind == Kind::Agent {
        ensure_accounted(&running, cgroup)?;
    }

    let programs = used.into_iter().map(|(name, usage)| {
        let nanos = usage.time.as_nanos() as f64 / switches;
        (name, PerSwitch { nanos, runs: usage.runs as f64 / switches })
    });
    Ok(Sample { slowdown, programs: programs.collect() })
}

fn ensure_accounted(agent: &Running, cgroup: &Cgroup) -> Result<()> {
    let accounted = agent.get("/metrics")?.lines().any(|line| {
        line.starts_with("stallscope_thread_seconds_total{")
            && line.contains(&cgroup.path)
            && line.contains(r#"state="runqueue""#)
    });
    ensure!(accounted, "/metrics has no run-queue time for {}\n{}", cgroup.path, agent.log());
    Ok(())
}

fn node_switches() -> Result<u64> {
    let stat = fs::read_to_string("/proc/stat")?;
    let count = stat.lines().find_map(|line| line.strip_prefix("ctxt "));
    Ok(count.context("/proc/stat has no ctxt line")?.parse()?)
}

/// A column of a table: the median and range of `values`.
fn cell(values: impl Iterator<Item = f64>, digits: usize) -> String {
    let text = Summary::of(values).map(|summary| format!("{summary:.digits$}"));
    format!("{:<20}", text.unwrap_or_default())
}

fn report(rows: &[Row], alone: &[f64], options: &Options) {
    let print = |line: String| println!("{}", line.trim_end());
    let peers = || rows.iter().filter(|row| row.tool.kind == Kind::Peer);
    println!("Cost per context switch: median (lowest-highest) of {} rounds", options.rounds);
    print(format!("The load alone, in ns: {}", cell(alone.iter().copied(), 0)));

    let mut header = format!("\n{:<24}{:<20}{:<20}", "", "slowdown", "BPF ns");
    header.extend(peers().map(|peer| format!("{:<20}", format!("BPF / {}", peer.tool.name))));
    print(header);
    for Row { tool, samples } in rows {
        let mut line = format!("{:<24}", tool.name);
        line += &cell(samples.iter().map(|sample| sample.slowdown), 2);
        line += &cell(samples.iter().map(Sample::nanos), 0);
        // Round by round, so that a slow spell of the machine cancels out.
        line.extend(peers().map(|peer| {
            let pairs = samples.iter().zip(&peer.samples);
            cell(pairs.map(|(ours, theirs)| ours.nanos() / theirs.nanos()), 2)
        }));
        print(line);
    }

    if !options.verbose {
        return;
    }
    for Row { tool, samples } in rows {
        print(format!("\n{:<24}{:<20}{:<20}", tool.name, "runs per switch", "BPF ns"));
        for name in samples.iter().take(1).flat_map(|sample| sample.programs.keys()) {
            let rounds = || samples.iter().filter_map(|sample| sample.programs.get(name));
            let runs = cell(rounds().map(|program| program.runs), 2);
            let nanos = cell(rounds().map(|program| program.nanos), 0);
            print(format!("  {name:<22}{runs}{nanos}"));
        }
    }
}
