//! stallscope tells why a workload waits, and who is to blame.

mod cli;
mod commands;
mod config;
mod daemon;
mod export;
#[cfg(target_env = "gnu")]
mod glibc;
#[cfg(test)]
mod golden;
mod history;
mod http;
mod kubernetes;
mod logging;
mod metrics;
mod overhead;
mod privileges;
mod runtime;
mod store;
mod stored;
mod terminal;
mod traces;
mod usage_error;

use std::{io, process::ExitCode};

use clap::Parser;
use stallscope_analysis::text;

fn main() -> ExitCode {
    #[cfg(target_env = "gnu")]
    if cfg!(target_feature = "crt-static") {
        glibc::use_built_in_services();
    }
    match cli::dispatch(cli::Cli::parse()) {
        Ok(status) => status,
        // The reader of our output has seen enough.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|io| io.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            let lines: Vec<_> = format!("{error:#}")
                .lines()
                .map(|line| text::printable(line).into_owned())
                .collect();
            terminal::print_error!("error: {}", lines.join("\n"));
            let usual = if error.is::<usage_error::UsageError>() { 2 } else { 1 };
            ExitCode::from(error.downcast_ref().map_or(usual, commands::child::CantRun::status))
        }
    }
}
