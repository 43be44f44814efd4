//! What tracing adds to a call, and whether the tracer keeps up.

use std::env;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Result, ensure};
use tempfile::NamedTempFile;

use super::Options;
use super::load::{Burst, CALLS_PER_SECOND, Load, Work};
use super::summary::cell;
use crate::process;

const CALLS: u32 = 100_000;
const PACED_SECONDS: u32 = 10;
const PEER: &str = "perf trace";

struct Tracer {
    name: &'static str,
    program: PathBuf,
    args: &'static [&'static str],
}

impl Tracer {
    /// Traces a load into a file, and gives the share of its calls that are there.
    fn run(&self, work: Work, calls: u32) -> Result<(Burst, f64)> {
        let trace = NamedTempFile::new()?;
        let mut command = process::tied(&self.program);
        command.args(self.args).arg("-o").arg(trace.path()).arg("--").arg(env::current_exe()?);
        let mut load = Load::start_as(command.stderr(Stdio::null()), work)?;
        let burst = load.run(calls)?;
        load.finish()?;
        let lines = BufReader::new(File::open(&trace)?).lines().map_while(Result::ok);
        // The dynamic linker makes one such call too.
        let seen = lines.filter(|line| line.contains("access") && !line.contains("ENOENT")).count();
        ensure!(seen > 0, "{} traced nothing", self.name);
        Ok((burst, seen as f64 / f64::from(calls)))
    }
}

pub fn run(agent: &Path, options: &Options) -> Result<()> {
    let tracer = |name, program, args| Tracer { name, program, args };
    let tracers = [
        tracer(PEER, process::require("perf", "linux-perf")?, &["trace"]),
        tracer("strace", process::require("strace", "strace")?, &["-f", "-T", "-yy"]),
        tracer("stallscope trace", agent.into(), &["trace"]),
        tracer("stallscope trace --json", agent.into(), &["trace", "--json"]),
    ];
    let (mut alone, mut samples) = (Vec::new(), vec![Vec::new(); tracers.len()]);
    for round in 1..=options.rounds {
        eprintln!("Round {round} of {}", options.rounds);
        let bare = Load::start(Work::Calls)?.run(10 * CALLS)?.nanos_each();
        alone.push(bare);
        for (tracer, samples) in tracers.iter().zip(&mut samples) {
            let (burst, seen) = tracer.run(Work::Calls, CALLS)?;
            samples.push((burst.nanos_each() - bare, seen));
        }
    }
    println!("\nCost per traced call: median (lowest-highest) of {} rounds", options.rounds);
    println!("The call alone, in ns: {}", cell(alone.into_iter(), 0).trim_end());
    println!(
        "\n{:<26}{:<22}{:<22}% of calls in the file",
        "",
        "added ns",
        format!("added / {PEER}")
    );
    for (tracer, own) in tracers.iter().zip(&samples) {
        let added = cell(own.iter().map(|sample| sample.0), 0);
        let ratio = cell(own.iter().zip(&samples[0]).map(|(own, peer)| own.0 / peer.0), 2);
        let seen = cell(own.iter().map(|sample| 100.0 * sample.1), 1);
        println!("{:<26}{added:<22}{ratio:<22}{}", tracer.name, seen.trim_end());
    }

    let calls = PACED_SECONDS * CALLS_PER_SECOND;
    println!("\n{calls} calls at {CALLS_PER_SECOND} a second");
    for tracer in tracers.iter().filter(|tracer| tracer.program == agent) {
        let (burst, seen) = tracer.run(Work::PacedCalls, calls)?;
        let (rate, lost) = (1e9 / burst.nanos_each(), (1.0 - seen) * f64::from(calls));
        println!("{:<26}{rate:.0} a second reached, {lost:.0} lost", tracer.name);
    }
    Ok(())
}
