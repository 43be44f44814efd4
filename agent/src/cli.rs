//! The command line.

use std::{ffi::OsString, fmt, path::PathBuf, time::Duration};

use clap::{Args, Parser, Subcommand, builder::PossibleValuesParser};
use stallscope_collectors::{
    Registry, Services, duration,
    workload::{CgroupPath, PodName},
};

use crate::{
    commands::{funclat, lbr, schedstat, trace},
    config::{Address, LogFormat, LogLevel, OptionalAddress},
    history::History,
    views::{Format, States},
};

/// A mistake in the command line or the config, for which the exit status is 2.
#[derive(Debug)]
pub struct UsageError(pub String);

impl fmt::Display for UsageError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for UsageError {}

/// Tells why a workload waits, and who is to blame.
#[derive(Parser)]
#[command(version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// A TOML file of settings; none is needed [default: $STALLSCOPE_CONFIG]
    #[arg(long, global = true, value_name = "FILE", help_heading = "Common options")]
    pub config: Option<PathBuf>,
    /// How logs are written to stderr
    #[arg(long, global = true, value_name = "FORMAT", help_heading = "Common options")]
    pub log_format: Option<LogFormat>,
    /// The least important logs that are written
    #[arg(long, global = true, value_name = "LEVEL", help_heading = "Common options")]
    pub log_level: Option<LogLevel>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run the agent, and serve metrics until stopped
    Run(Run),
    /// Show where the time of a command, a process, a pod, a cgroup or the whole node goes
    Explain(Explain),
    /// Show what each collector can do on this kernel; if nothing, why, and the remedy
    Doctor(Doctor),
    /// Show the system calls of a command, a process, a pod or a cgroup, with decoded arguments
    Trace(trace::Arguments),
    /// Show how long kernel functions take
    Funclat(funclat::Arguments),
    /// Record, report and compare the scheduler's statistics
    #[command(subcommand)]
    Schedstat(schedstat::Command),
    /// Show the hottest and the most mispredicted branches, from the CPU's branch records
    #[command(subcommand)]
    Lbr(lbr::Command),
    /// Validate a config file, and print the settings that would be in effect
    CheckConfig { file: PathBuf },
    /// Print a script that completes commands and options in your shell
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    ManPages { folder: PathBuf },
    #[command(hide = true, name = Services::SYMBOL_HELPER)]
    SymbolHelper,
}

#[derive(Args)]
pub struct Run {
    /// Where to serve /metrics, /healthz and /readyz [default: 127.0.0.1:9747]
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<Address>,
    /// Where to serve stacks and the recent history, or `off` [default: 127.0.0.1:9748]
    #[arg(long, value_name = "ADDR")]
    pub debug_listen: Option<OptionalAddress>,
    /// Measure only this cgroup and its descendants; can be repeated
    #[arg(long = "cgroup", value_name = "PATH")]
    pub cgroups: Vec<CgroupPath>,
}

#[derive(Args)]
pub struct Explain {
    /// Print JSON
    #[arg(long, conflicts_with = "format")]
    pub json: bool,
    /// What to print
    #[arg(long, default_value = "text")]
    pub format: Format,
    /// Write to this file instead of stdout
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Show the stacks of these states or classes, separated by commas, or `all` [default: all but idle]
    #[arg(long, value_name = "STATES")]
    pub state: Option<States>,
    /// Don't measure; ask the running agent about this much of the past, up to 15m
    #[arg(long, value_name = "DURATION", value_parser = recent_past, conflicts_with_all = ["duration", "pid", "command"])]
    pub since: Option<Duration>,
    /// The debug address of the agent to ask [default: http.debug_listen]
    #[arg(long, value_name = "ADDR", requires = "since")]
    pub agent: Option<Address>,
    /// How long to measure [default: 10s, or until the command ends]
    #[arg(long, value_parser = positive_duration)]
    pub duration: Option<Duration>,
    #[command(flatten)]
    pub target: Target,
}

/// Whom a command looks at.
#[derive(Args)]
#[group(id = "target", multiple = false)]
pub struct Target {
    /// Look at this process
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..1 << 31))]
    pub pid: Option<u32>,
    /// Look at this cgroup and its descendants
    #[arg(long, value_name = "PATH")]
    pub cgroup: Option<CgroupPath>,
    /// Look at this pod of this node
    #[arg(long, value_name = "NAMESPACE/NAME")]
    pub pod: Option<PodName>,
    /// Run this command, and look at it and its descendants
    #[arg(last = true)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct Doctor {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Exit with 1 unless this collector can run; can be repeated
    #[arg(long, value_name = "COLLECTOR", value_parser = PossibleValuesParser::new(Registry::NAMES))]
    pub require: Vec<String>,
}

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(duration::parse(text)?)
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| "it must be longer than 0s".into())
}

pub fn recent_past(text: &str) -> Result<Duration, String> {
    let limit = duration::format(History::LENGTH);
    Some(positive_duration(text)?)
        .filter(|&past| past <= History::LENGTH)
        .ok_or_else(|| format!("the agent keeps only the last {limit}"))
}
