//! The commands.

pub mod child;
mod doctor;
mod explain;
pub mod funclat;
pub mod lbr;
mod manual;
mod names;
mod output;
pub mod pod;
mod run;
pub mod schedstat;
mod signals;
mod target;
pub mod trace;

use std::{env, path::Path, process::ExitCode};

use stallscope_collectors::{
    Host,
    workload::{CgroupPath, Mounts, Scope},
};

use self::signals::Signals;
use crate::{
    cli::{Cli, Command, UsageError},
    config::{self, Config},
    export::otlp,
    logging, text,
};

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
        Command::Trace(arguments) => block_on(trace::run(arguments, configure(file)?)),
        Command::Funclat(arguments) => block_on(funclat::run(arguments, configure(file)?)),
        Command::Doctor(arguments) => doctor::run(&arguments, &configure(file)?),
        Command::Schedstat(command) => block_on(schedstat::run(command, configure(file)?)),
        Command::Lbr(command) => block_on(lbr::run(command, configure(file)?)),
        Command::CheckConfig { file } => check_config(&configure(Some(&file))?),
        Command::Completions { shell } => manual::completions(shell),
        Command::ManPages { folder } => manual::man_pages(&folder),
        Command::SymbolHelper => Ok(stallscope_collectors::symbols::serve()),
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

fn check_config(config: &Config) -> anyhow::Result<ExitCode> {
    scope_of(&config.scope.cgroups, &config.host)?;
    otlp::Exporter::new(&config.otlp)?;
    text::print(toml::to_string(config)?)?;
    for route in &config.otlp.routes {
        text::print(format!("\n# OTLP {} go to {}\n", route.signal.name(), route.place()))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The scope of some paths as the user wrote them, and those that don't exist at present.
fn scope_of(paths: &[CgroupPath], host: &Host) -> Result<(Scope, Vec<CgroupPath>), UsageError> {
    if paths.len() > Scope::MAX_CGROUPS {
        let limit = Scope::MAX_CGROUPS;
        return Err(UsageError(format!(
            "scope.cgroups: {} paths are more than the limit of {limit}; name their parents instead",
            paths.len()
        )));
    }
    let mounts = Mounts::find(host);
    let paths: Vec<_> = paths.iter().map(|path| mounts.relative(path)).collect();
    let missing = paths.iter().filter(|path| mounts.lacks(path)).cloned().collect();
    Ok((Scope::of(paths), missing))
}
