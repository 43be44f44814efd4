//! What real servers lose beside each tool.
//!
//! A shared machine drifts by several percent in a minute, and by under one from a second to the
//! next. So each pair is a short window with the tool, and one just after the tool has stopped.

use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};

use super::Options;
use super::cgroup::Cgroup;
use super::clients::{Server, Window};
use super::load::pin_thread;
use super::summary::median_with_interval;
use super::tool::{Kind, Tool, total};

/// A window after a pause is slower, so each has this much load before it.
const WARM_UP: Duration = Duration::from_millis(100);
/// By then the agent has thinned itself to fit its budget.
const SETTLING: Duration = Duration::from_secs(20);
const KNOWN_COST: f64 = 0.005;

struct Row {
    name: &'static str,
    tool: Option<Tool>,
    /// The share of the time that the clients waste, in place of a tool.
    handicap: f64,
    /// How long the tool runs under load before it is measured.
    settling: Duration,
    window: Duration,
    pairs_per_round: u32,
}

impl Row {
    fn new(name: &'static str, pairs_per_round: u32) -> Self {
        let window = Duration::from_millis(500);
        Self { name, tool: None, handicap: 0.0, settling: WARM_UP, window, pairs_per_round }
    }

    fn of(tool: Tool, pairs_per_round: u32) -> Self {
        let name = tool.name;
        Self { tool: Some(tool), ..Self::new(name, pairs_per_round) }
    }

    /// For each server, the percent of throughput lost and that added to the 99th percentile.
    fn pair(&self, servers: &mut [Server]) -> Result<Vec<[f64; 2]>> {
        let running = self.tool.as_ref().map(Tool::start).transpose()?;
        let beside = load(servers, self.settling, self.window, self.handicap)?;
        if let Some(agent) = running
            .as_ref()
            .filter(|_| self.tool.as_ref().is_some_and(|tool| tool.kind == Kind::Agent))
        {
            let scrape = agent.get("/metrics")?;
            let answers = total(&scrape, "stallscope_answer_seconds_count");
            let switches = total(&scrape, "stallscope_context_switches_total");
            ensure!(
                answers > 0.0 && switches > 0.0,
                "the agent didn't see the servers\n{}",
                agent.log()
            );
        }
        drop(running);
        let alone = load(servers, WARM_UP, self.window, 0.0)?;
        let change = |(beside, alone): (&Window, &Window)| {
            [
                1.0 - beside.per_second / alone.per_second,
                beside.p99.div_duration_f64(alone.p99) - 1.0,
            ]
            .map(|share| 100.0 * share)
        };
        Ok(beside.iter().zip(&alone).map(change).collect())
    }
}

/// All at once, so that the node is full and the agent's own threads cost someone their time.
fn load(
    servers: &mut [Server],
    before: Duration,
    length: Duration,
    handicap: f64,
) -> Result<Vec<Window>> {
    let one = |server: &mut Server| {
        pin_thread(0, server.cpu)?;
        server.load(before, handicap)?;
        server.load(length, handicap)
    };
    thread::scope(|scope| {
        let clients: Vec<_> =
            servers.iter_mut().map(|server| scope.spawn(move || one(server))).collect();
        clients
            .into_iter()
            .map(|client| client.join().map_err(|_| anyhow!("a client panicked"))?)
            .collect()
    })
}

pub fn run(agent: &Path, options: &Options) -> Result<()> {
    let cgroup = Cgroup::create()?;
    let (redis, postgres) = (cgroup.child("redis")?, cgroup.child("postgres")?);
    let mut servers = [Server::redis(&redis, 0)?, Server::postgres(&postgres, 1)?];
    let young = ("metrics.min_age", "0s");
    let default = Tool::agent(
        "stallscope, default",
        agent,
        &cgroup,
        &[young, ("overhead.budget_percent", "1")],
    );
    let rows = [
        Row::new("no tool", 10),
        Row { handicap: KNOWN_COST, ..Row::new("a known 0.5%", 10) },
        Row::of(Tool::peer("runqlat", &[])?, 3),
        Row {
            settling: Duration::from_secs(1),
            ..Row::of(Tool::agent("stallscope, no budget", agent, &cgroup, &[young]), 3)
        },
        // Its hooks are attached for a part of every 2 s.
        Row { settling: SETTLING, window: Duration::from_secs(2), ..Row::of(default, 3) },
    ];
    for (server, alone) in servers.each_ref().map(|server| server.name).into_iter().zip(load(
        &mut servers,
        WARM_UP,
        10 * WARM_UP,
        0.0,
    )?) {
        println!(
            "{server} alone: {:.0} requests a second, 99% within {:.0?}",
            alone.per_second, alone.p99
        );
    }
    println!("\nPercent: the median of the pairs, with its 95% interval");
    println!("{:<24}{:<10}{:<7}{:<26}99th percentile added", "", "", "pairs", "throughput lost");
    for row in rows.iter().filter(|row| options.wants(row.name)) {
        let count = options.rounds * row.pairs_per_round;
        let pairs = (0..count).map(|_| row.pair(&mut servers)).collect::<Result<Vec<_>>>()?;
        for (index, server) in servers.iter().enumerate() {
            let [lost, added] = [0, 1].map(|figure| {
                median_with_interval(pairs.iter().map(|pair| pair[index][figure]).collect())
            });
            println!("{:<24}{:<10}{count:<7}{lost:<26}{added}", row.name, server.name);
        }
    }
    Ok(())
}
