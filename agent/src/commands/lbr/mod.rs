//! `stallscope lbr`: branch records, live or from a `perf.data`.

mod brstack;
mod report;
mod sample;

use std::{
    fs::File,
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use clap::{Args, Subcommand, ValueEnum, value_parser};
use serde_json::Value;
use stallscope_analysis::render::branches::{DEFAULT_TOP, MAX_TOP, Report};
use stallscope_model::BranchProfile;

use crate::config::Config;

#[derive(Subcommand)]
pub enum Command {
    /// Sample the branches of a command, a process, a cgroup or the whole node
    Sample(Box<sample::Arguments>),
    /// Read the branches in a file of `perf record -b`
    Report {
        /// A perf.data, or `-` for one that is piped in
        file: PathBuf,
        #[command(flatten)]
        display: Display,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    /// The hottest and the most mispredicted branches
    Text,
    /// The same for programs
    Json,
    /// Every sample, as `perf script -F brstack` prints it
    Brstack,
}

#[derive(Args)]
pub struct Display {
    /// Print JSON
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// What to print
    #[arg(long, default_value = "text")]
    format: Format,
    /// How many rows each table has
    #[arg(long, value_name = "N", default_value_t = DEFAULT_TOP, value_parser = value_parser!(u16).range(1..=i64::from(MAX_TOP)))]
    top: u16,
    /// Write to this file instead of stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Display {
    /// JSON also gets the fields of `notes`.
    fn show(&self, profile: &BranchProfile, notes: Value, mut out: File) -> io::Result<()> {
        let report = Report::new(profile, self.top);
        if !self.json && self.format == Format::Text {
            return out.write_all(report.text().as_bytes());
        }
        let mut json = serde_json::to_value(report)?;
        if let (Value::Object(fields), Value::Object(more)) = (&mut json, notes) {
            fields.extend(more);
        }
        out.write_all(format!("{json:#}\n").as_bytes())
    }
}

pub async fn run(command: Command, config: Config) -> anyhow::Result<ExitCode> {
    match command {
        Command::Sample(arguments) => sample::run(*arguments, config).await,
        Command::Report { file, display } => report::run(&file, &display),
    }
}
