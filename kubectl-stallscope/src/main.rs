//! `kubectl stallscope`: asks the agents of a cluster, and joins their answers.

mod addresses;
mod agents;
mod api;
mod cli;
mod commands;
mod forward;
mod options;
mod survey;
mod target;
mod terminal;

use std::{io, process::ExitCode};

use clap::Parser;
use stallscope_analysis::text::printable;

fn run(cli: cli::Cli) -> anyhow::Result<ExitCode> {
    let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let status = tokio.block_on(cli.run());
    // A name lookup that hangs mustn't hold up the exit.
    tokio.shutdown_background();
    status
}

fn main() -> ExitCode {
    run(cli::Cli::parse()).unwrap_or_else(|error| {
        let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
        // The reader of our output has seen enough.
        if kind == Some(io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        let text = format!("{error:#}");
        terminal::tell(&format!(
            "error: {}",
            text.lines().map(printable).collect::<Vec<_>>().join("\n")
        ));
        ExitCode::FAILURE
    })
}
