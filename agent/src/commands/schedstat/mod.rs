//! `stallscope schedstat`: the scheduler's statistics between two snapshots.

mod diff;
mod figures;
mod input;
mod pasted;
mod record;
mod recording;
mod render;
mod report;

use std::{ffi::OsString, path::PathBuf, process::ExitCode, time::Duration};

use clap::{Args, Subcommand};
use stallscope_collectors::platform::{CpuSet, duration::parse_positive};

use self::{diff::Diff, report::Report};
use crate::{config::Config, terminal};

#[derive(Subcommand)]
pub enum Command {
    /// Save two snapshots of /proc/schedstat, some time apart or around a command
    Record(Record),
    /// Show what happened in a recording, or between two copies of /proc/schedstat
    Report {
        /// A recording, the earlier copy, or one file with both copies
        #[arg(default_value = USUAL_FILE)]
        file: PathBuf,
        /// The later copy
        later: Option<PathBuf>,
        #[command(flatten)]
        view: View,
    },
    /// Compare two recordings
    Diff {
        /// The baseline: a recording, or one file with two copies of /proc/schedstat
        first: PathBuf,
        /// What to compare with it
        second: PathBuf,
        #[command(flatten)]
        view: View,
    },
}

const USUAL_FILE: &str = "schedstat.json";

#[derive(Args)]
pub struct Record {
    /// Where to save the recording
    #[arg(short, long, value_name = "FILE", default_value = USUAL_FILE)]
    output: PathBuf,
    /// How long to record [default: 10s]
    #[arg(long, value_parser = parse_positive, conflicts_with = "command")]
    duration: Option<Duration>,
    /// Have reports cover only these CPUs, such as 0-3,8
    #[arg(long, value_name = "LIST", value_parser = CpuSet::from_list)]
    cpus: Option<CpuSet>,
    /// Switch kernel.sched_schedstats on while recording, and put it back; needs root
    #[arg(long)]
    enable_sysctl: bool,
    /// Record, on the whole node, for as long as this command runs
    #[arg(last = true)]
    command: Vec<OsString>,
}

#[derive(Args)]
pub struct View {
    /// Cover only these CPUs, such as 0-3,8 [default: those recorded]
    #[arg(long, value_name = "LIST", value_parser = CpuSet::from_list)]
    cpus: Option<CpuSet>,
    /// Show every field of every CPU and domain, under the kernel's name
    #[arg(long)]
    raw: bool,
    /// Print JSON, which has every field
    #[arg(long, conflicts_with = "raw")]
    json: bool,
}

pub async fn run(command: Command, config: Config) -> anyhow::Result<ExitCode> {
    match command {
        Command::Record(arguments) => return record::run(&arguments, &config).await,
        Command::Report { file, later, view } => {
            let report = Report::of(&input::load(&file, later.as_deref())?, view.cpus.as_ref())?;
            if view.json {
                terminal::print_json(&report)?;
            } else {
                terminal::print(render::report(&report, view.raw))?;
            }
        }
        Command::Diff { first, second, view } => {
            let report = |file| Report::of(&input::load(file, None)?, view.cpus.as_ref());
            let diff = Diff::of(&report(&first)?, &report(&second)?);
            if view.json {
                terminal::print_json(&diff)?;
            } else {
                terminal::print(render::diff(&diff, view.raw))?;
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}
