//! The command line.

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::{
    commands::{complete, doctor, explain, open, overview},
    options::Options,
};

/// Asks the cluster's stallscope agents why a pod waits, and who is to blame.
#[derive(Parser)]
#[command(version, bin_name = "kubectl stallscope")]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

#[derive(Subcommand)]
enum Command {
    /// Say what holds up a pod or an owner's pods, by default in the last 5 minutes
    Explain(explain::Arguments),
    /// Show the cluster's diagnoses by root cause, by default in the last minute
    Top(overview::Arguments),
    /// List when each diagnosis began and ended, by default in the whole history
    Incidents(overview::Arguments),
    /// Forward a port to a workload's agent, and open its page
    Open(open::Arguments),
    /// Say which nodes are measured, and why others aren't
    Doctor(doctor::Arguments),
    /// Print the script kubectl_complete-stallscope, with which kubectl completes these commands
    Completion,
    #[command(name = "__complete", hide = true, disable_help_flag = true)]
    Complete {
        #[arg(last = true)]
        words: Vec<String>,
    },
}

impl Cli {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let options = &self.options;
        match self.command {
            Command::Explain(arguments) => explain::run(arguments, options).await?,
            Command::Top(arguments) => overview::top(arguments, options).await?,
            Command::Incidents(arguments) => overview::incidents(arguments, options).await?,
            Command::Open(arguments) => open::run(arguments, options).await?,
            Command::Doctor(arguments) => return doctor::run(arguments, options).await,
            Command::Completion => complete::print_script()?,
            Command::Complete { words } => complete::run(Self::command(), &words).await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
