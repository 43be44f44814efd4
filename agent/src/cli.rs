//! The command line.

use std::{
    env,
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::{CommandFactory, Parser, Subcommand};
use stallscope_collectors::platform::Services;

use crate::{
    commands::{
        check_config, doctor, explain, funclat, incidents, lbr, manual, run, schedstat, trace,
    },
    config,
    config::{Config, LogFormat, LogLevel},
    logging,
    usage_error::UsageError,
};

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
    Run(run::Arguments),
    /// Say what holds up a pod, a unit, a process, a command or the whole node, and who is to blame
    Explain(explain::Arguments),
    /// List when each diagnosis began and ended, from the agent's history
    Incidents(incidents::Arguments),
    /// Say whether the agent will work here; if not, why, and the remedy
    Doctor(doctor::Arguments),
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

pub fn dispatch(cli: Cli) -> anyhow::Result<ExitCode> {
    let configure = |file: Option<&Path>| -> Result<Config, UsageError> {
        let mut config = config::load(file, env::vars_os())?;
        config.log.format = cli.log_format.unwrap_or(config.log.format);
        config.log.level = cli.log_level.unwrap_or(config.log.level);
        logging::start(&config.log);
        Ok(config)
    };
    let named = env::var_os("STALLSCOPE_CONFIG").filter(|path| !path.is_empty());
    let file = cli.config.as_deref().or(named.as_deref().map(Path::new));
    match cli.command {
        Command::Run(arguments) => block_on(run::run(arguments, configure(file)?)),
        Command::Explain(arguments) => block_on(explain::run(arguments, configure(file)?)),
        Command::Incidents(arguments) => block_on(incidents::run(arguments, configure(file)?)),
        Command::Trace(arguments) => block_on(trace::run(arguments, configure(file)?)),
        Command::Funclat(arguments) => block_on(funclat::run(arguments, configure(file)?)),
        Command::Doctor(arguments) => doctor::run(&arguments, &configure(file)?),
        Command::Schedstat(command) => block_on(schedstat::run(command, configure(file)?)),
        Command::Lbr(command) => block_on(lbr::run(command, configure(file)?)),
        Command::CheckConfig { file } => check_config::run(&configure(Some(&file))?),
        Command::Completions { shell } => manual::completions(Cli::command(), shell),
        Command::ManPages { folder } => manual::man_pages(Cli::command(), &folder),
        Command::SymbolHelper => Ok(stallscope_collectors::platform::symbols::serve()),
    }
}

fn block_on(command: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
    // One thread, the main one: one-shot commands follow the processes that this thread starts.
    let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let status = tokio.block_on(command);
    // Nothing that still blocks may hold up the exit.
    tokio.shutdown_background();
    status
}
