//! The throughput that a real server loses beside each tool.

use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::Options;
use super::cgroup::Cgroup;
use super::summary::cell;
use super::tool::{Kind, Tool, total};
use crate::process::{self, Owned};

const REQUESTS: &str = "30000";
/// Runs are short, since a shared machine drifts, and so there are many.
const PAIRS_PER_ROUND: u32 = 5;

pub fn run(agent: &Path, options: &Options) -> Result<()> {
    let (cgroup, address) = (Cgroup::create()?, TcpListener::bind("127.0.0.1:0")?.local_addr()?);
    let port = address.port().to_string();
    let mut server = process::tied(&process::require("redis-server", "redis-server")?);
    server.args(["--bind", "127.0.0.1", "--port", &port, "--save", ""]).stdout(Stdio::null());
    let server = Owned::spawn(&mut server)?;
    cgroup.add(server.id())?;
    let mut tries = (0..100).map(|_| sleep(Duration::from_millis(50)));
    ensure!(tries.any(|()| TcpStream::connect(address).is_ok()), "Redis did not start");

    let client = process::require("redis-benchmark", "redis-tools")?;
    let throughput = || -> Result<f64> {
        // A new tool reads symbols at first. A run after a pause is slower, so every run has one.
        sleep(Duration::from_millis(500));
        let arguments = ["-p", &port, "-n", REQUESTS, "-c", "50", "-t", "get", "--csv"];
        let output = String::from_utf8(process::tied(&client).args(arguments).output()?.stdout)?;
        let figure =
            output.lines().find_map(|line| line.strip_prefix("\"GET\",\"")?.split('"').next());
        Ok(figure.with_context(|| format!("redis-benchmark printed {output:?}"))?.parse()?)
    };
    let tools = [
        Tool::agent("stallscope", agent, &cgroup, &[]),
        Tool::peer("runqlat", &[])?,
        // It takes stacks, so it sees nothing but the server.
        Tool::peer("offcputime", &["-p", &server.id().to_string()])?,
    ];
    // A row with no tool shows what the noise alone comes to.
    let rows = tools.iter().filter(|tool| options.wants(tool.name)).map(Some).chain([None]);
    let mut rows: Vec<_> = rows.map(|tool| (tool, Vec::new())).collect();
    let mut alone = vec![throughput()?];
    let pairs = options.rounds * PAIRS_PER_ROUND;
    for pair in 1..=pairs {
        eprintln!("Round {pair} of {pairs}");
        for (tool, losses) in &mut rows {
            let running = tool.map(Tool::start).transpose()?;
            let beside = throughput()?;
            if let Some(agent) =
                running.as_ref().filter(|_| tool.is_some_and(|tool| tool.kind == Kind::Agent))
            {
                let switches = total(&agent.get("/metrics")?, "stallscope_context_switches_total");
                ensure!(switches > 0.0, "the agent saw no switch of Redis\n{}", agent.log());
            }
            drop(running);
            // Against the runs on both sides, so that a drift of the machine cancels out.
            let (before, after) = (alone[alone.len() - 1], throughput()?);
            losses.push(100.0 * (1.0 - beside / before.midpoint(after)));
            alone.push(after);
        }
    }
    println!("\nRedis, GET from 50 clients: median (lowest-highest) of {pairs} pairs");
    println!("Requests a second, alone: {}", cell(alone.into_iter(), 0));
    println!("\n{:<24}{:<20}the median's 95% interval", "", "percent lost");
    for (tool, mut losses) in rows {
        losses.sort_by(f64::total_cmp);
        // By ranks, which assumes nothing of the noise.
        let outside = (f64::from(pairs) / 2.0 - f64::from(pairs).sqrt()) as usize;
        let (low, high) = (losses[outside], losses[losses.len() - 1 - outside]);
        let name = tool.map_or("no tool", |tool| tool.name);
        println!("{name:<24}{}{low:.1} to {high:.1}", cell(losses.into_iter(), 1));
    }
    Ok(())
}
