//! `cargo xtask bench`: the agent's cost beside its peers', measured in one run.

mod bpf_stats;
mod cgroup;
mod clients;
mod day;
mod disks;
pub mod funclat;
mod lbr;
pub mod load;
mod rounds;
mod scale;
mod schedstat;
mod servers;
mod sockets;
mod summary;
mod switch;
mod syscalls;
mod tool;
mod trace;

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use clap::ValueEnum as _;
use nix::unistd::geteuid;

use crate::cargo::{Executables, Workspace};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Benchmark {
    /// BPF time per context switch, and the slowdown of a load that does nothing else
    Switch,
    /// The same with every CPU switching, in one cgroup
    SwitchAll,
    /// BPF time per TCP round trip between two threads: on one CPU, on two, and on new connections
    Sockets,
    /// BPF time per block request, beside `biolatency`
    Disks,
    /// The throughput and 99th percentile that Redis and Postgres lose, beside `runqlat`
    Servers,
    /// Memory, CPU time and scrape time with 250 pods, with 120 and 1,200, and with 30,000 idle threads
    Scale,
    /// CPU time per poll of a generated /proc/schedstat, from 64 to 2048 CPUs
    Schedstat,
    /// BPF time per system call, beside `syscount -L`
    Syscalls,
    /// What `stallscope trace` adds to a call, beside `perf trace` and strace
    Trace,
    /// BPF time per call of a kernel function, beside a minimal pair of programs
    Funclat,
    /// Branch entries decoded and aggregated in a second, beside `perf script`
    Lbr,
}

#[derive(clap::Args)]
pub struct Options {
    /// The benchmark to run [default: all]
    name: Option<Benchmark>,
    /// How often to measure each tool
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Measure only the tools whose names hold this; may be repeated
    #[arg(long = "tool", value_name = "NAME")]
    tools: Vec<String>,
    /// Measure this binary instead of a fresh release build
    #[arg(long, value_name = "FILE")]
    agent: Option<PathBuf>,
    /// For `scale`: how many scrapes to wait for first. The history is full after 60
    #[arg(long, default_value_t = 2, value_name = "SCRAPES")]
    warm_up: u32,
    /// Also show each BPF program's share
    #[arg(long)]
    verbose: bool,
}

impl Options {
    fn wants(&self, tool: &str) -> bool {
        self.tools.is_empty() || self.tools.iter().any(|part| tool.contains(part))
    }
}

pub fn run(options: &Options) -> Result<()> {
    let agent = match &options.agent {
        Some(agent) => agent.clone(),
        None => build_agent()?,
    };
    let needs_root = !matches!(options.name, Some(Benchmark::Schedstat | Benchmark::Lbr));
    if needs_root && !geteuid().is_root() {
        // Only now, so that the build's files stay the user's own.
        let mut sudo = Command::new("sudo");
        sudo.arg(env::current_exe()?).args(env::args_os().skip(1));
        if options.agent.is_none() {
            sudo.arg("--agent").arg(&agent);
        }
        let measured = sudo.status().is_ok_and(|status| status.success());
        ensure!(measured, "the benchmarks need root, and failed under sudo");
        return Ok(());
    }

    let all = Benchmark::value_variants();
    for benchmark in options.name.as_ref().map_or(all, std::slice::from_ref) {
        match benchmark {
            Benchmark::Switch => switch::run(&agent, load::Work::Switches, options)?,
            Benchmark::SwitchAll => switch::run(&agent, load::Work::SwitchesEverywhere, options)?,
            Benchmark::Sockets => sockets::run(&agent, options)?,
            Benchmark::Disks => disks::run(&agent, options)?,
            Benchmark::Servers => servers::run(&agent, options)?,
            Benchmark::Scale => scale::run(&agent, options)?,
            Benchmark::Schedstat => schedstat::run(&agent, options)?,
            Benchmark::Syscalls => syscalls::run(&agent, options)?,
            Benchmark::Lbr => lbr::run(&agent, options)?,
            Benchmark::Trace => trace::run(&agent, options)?,
            Benchmark::Funclat => funclat::run(&agent, options)?,
        }
    }
    Ok(())
}

fn build_agent() -> Result<PathBuf> {
    let mut build = Workspace::locate()?.cargo("build");
    let built = Executables::build(build.args(["--release", "--package=stallscope"]))?;
    Ok(built.get("stallscope")?.to_owned())
}
