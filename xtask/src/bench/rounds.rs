//! What each tool costs per event of a load.
//!
//! A round takes the tools in turn. It times the load alone, then beside the tool, and then runs
//! it once more with the kernel's BPF statistics on, which have a cost of their own.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result, ensure};

use super::Options;
use super::bpf_stats::{self, Snapshot};
use super::cgroup::Cgroup;
use super::load::{Load, Work};
use super::summary::cell;
use super::tool::{Kind, Running, Tool, total};

/// A load in a cgroup of its own.
pub struct Stage {
    pub load: Load,
    pub cgroup: Cgroup,
    work: Work,
    steps: u32,
}

pub struct Contest {
    /// What an event is.
    pub event: &'static str,
    pub tools: Vec<Tool>,
    /// What a line of the agent's metrics must have, besides the load's cgroup.
    pub evidence: [&'static str; 2],
}

impl Stage {
    pub fn set(work: Work, steps: u32) -> Result<Self> {
        let (cgroup, load) = (Cgroup::create()?, Load::start(work)?);
        cgroup.add(load.pid())?;
        Ok(Self { load, cgroup, work, steps })
    }
}

/// One round's figures for one tool.
struct Sample {
    /// The load's time beside the tool, over its time alone.
    slowdown: f64,
    programs: BTreeMap<String, PerEvent>,
    /// The agent's own figure for its programs' time, over the time that they added to the load's.
    self_timing: Option<f64>,
}

struct PerEvent {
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

pub fn run(mut stage: Stage, contest: Contest, options: &Options) -> Result<()> {
    bpf_stats::ensure_off()?;
    let mut rows: Vec<Row> = contest
        .tools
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
            stage.load.run(stage.steps / 2)?;
            let bare = stage.load.run(stage.steps)?;
            alone.push(bare.nanos_each());
            let sample = measure(tool, &mut stage, contest.evidence, bare.elapsed.as_secs_f64());
            samples.push(sample.with_context(|| format!("can't measure {}", tool.name))?);
        }
    }
    report(contest.event, &rows, &alone, options);
    Ok(())
}

fn measure(
    tool: &Tool,
    stage: &mut Stage,
    evidence: [&str; 2],
    bare_seconds: f64,
) -> Result<Sample> {
    let Stage { ref mut load, ref cgroup, work, steps } = *stage;
    let running = tool.start()?;
    load.run(steps / 5)?;
    let own_figure = || {
        let scrape = (tool.kind == Kind::Agent).then(|| running.get("/metrics")).transpose();
        scrape.map(|scrape| scrape.map(|scrape| total(&scrape, "stallscope_bpf_seconds_total")))
    };
    let said_before = own_figure()?;
    let seconds = load.run(steps)?.elapsed.as_secs_f64();
    let slowdown = seconds / bare_seconds;
    let said = own_figure()?.zip(said_before).map(|(after, before)| after - before);
    // Only on one busy CPU is the time that was added all CPU time.
    let is_serial = !matches!(work, Work::SwitchesEverywhere | Work::RoundTripsApart | Work::Reads);
    let self_timing = said.filter(|_| is_serial).map(|said| said / (seconds - bare_seconds));

    let ids = running.programs()?;
    let statistics = bpf_stats::enable()?;
    let before = Snapshot::take(&ids)?;
    let switches_before = node_switches()?;
    let burst = load.run(steps)?;
    // The programs run for every switch on the machine. Others' calls only add to a tool's time.
    let events = if matches!(work, Work::Switches | Work::SwitchesEverywhere) {
        node_switches()? - switches_before
    } else {
        burst.events
    } as f64;
    let mut used = Snapshot::take(&ids)?.since(&before).0;
    drop(statistics);
    used.retain(|name, _| tool.counted.is_empty() || tool.counted.contains(&name.as_str()));

    // A tool that isn't at work would look cheap.
    let most_runs = used.values().map(|usage| usage.runs).max().unwrap_or(0);
    ensure!(
        most_runs >= burst.events,
        "its busiest BPF program ran {most_runs} times in {} events\n{}",
        burst.events,
        running.log()
    );
    if tool.kind == Kind::Agent {
        ensure_accounted(&running, cgroup, evidence)?;
    }

    let programs = used.into_iter().map(|(name, usage)| {
        let nanos = usage.time.as_nanos() as f64 / events;
        (name, PerEvent { nanos, runs: usage.runs as f64 / events })
    });
    Ok(Sample { slowdown, programs: programs.collect(), self_timing })
}

fn ensure_accounted(agent: &Running, cgroup: &Cgroup, evidence: [&str; 2]) -> Result<()> {
    let shows =
        |line: &str| line.contains(&cgroup.path) && evidence.iter().all(|part| line.contains(part));
    let accounted = agent.get("/metrics")?.lines().any(shows);
    ensure!(accounted, "/metrics has no {evidence:?} for {}\n{}", cgroup.path, agent.log());
    Ok(())
}

fn node_switches() -> Result<u64> {
    let stat = fs::read_to_string("/proc/stat")?;
    let count = stat.lines().find_map(|line| line.strip_prefix("ctxt "));
    Ok(count.context("/proc/stat has no ctxt line")?.parse()?)
}

fn report(event: &str, rows: &[Row], alone: &[f64], options: &Options) {
    let print = |line: String| println!("{}", line.trim_end());
    let peers = || rows.iter().filter(|row| row.tool.kind == Kind::Peer);
    println!("\nCost per {event}: median (lowest-highest) of {} rounds", options.rounds);
    print(format!("The load alone, in ns: {}", cell(alone.iter().copied(), 0)));

    let mut header =
        format!("\n{:<24}{:<20}{:<20}{:<20}", "", "slowdown", "BPF ns", "self-timed / added");
    header.extend(peers().map(|peer| format!("{:<20}", format!("BPF / {}", peer.tool.name))));
    print(header);
    for Row { tool, samples } in rows {
        let mut line = format!("{:<24}", tool.name);
        line += &cell(samples.iter().map(|sample| sample.slowdown), 2);
        line += &cell(samples.iter().map(Sample::nanos), 0);
        line += &cell(samples.iter().filter_map(|sample| sample.self_timing), 2);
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
        print(format!("\n{:<24}{:<20}{:<20}", tool.name, "runs per event", "BPF ns"));
        for name in samples.iter().take(1).flat_map(|sample| sample.programs.keys()) {
            let rounds = || samples.iter().filter_map(|sample| sample.programs.get(name));
            if rounds().all(|program| program.nanos < 0.5) {
                continue;
            }
            let runs = cell(rounds().map(|program| program.runs), 2);
            let nanos = cell(rounds().map(|program| program.nanos), 0);
            print(format!("  {name:<22}{runs}{nanos}"));
        }
    }
}
