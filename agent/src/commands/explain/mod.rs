//! `stallscope explain`: where the time went, for a person.

mod measure;
mod recall;

use std::{
    fs::File,
    io::{self, IsTerminal, Write},
    process::{self, ExitCode},
};

use anyhow::Context;
use stallscope_collectors::workload::CpuControls;

use crate::{
    cli::{self, UsageError},
    config::Config,
    text,
    views::{Format, View},
};

pub async fn run(arguments: cli::Explain, config: Config) -> anyhow::Result<ExitCode> {
    let format = if arguments.json { Format::Json } else { arguments.format };
    if format == Format::Pprof && arguments.output.is_none() && io::stdout().is_terminal() {
        return Err(UsageError(
            "a pprof profile is binary; name a file for it with --output".into(),
        )
        .into());
    }
    // Opened first, so that a bad path costs no measurement; emptied last, so that a failure loses nothing.
    let open = |path| {
        File::options()
            .append(true)
            .create(true)
            .open(path)
            .with_context(|| format!("can't write {path:?}"))
    };
    let file = arguments.output.as_ref().map(open).transpose()?;

    let (output, status) = if let Some(since) = arguments.since {
        let off = || {
            UsageError(
                "http.debug_listen is off, so there is no agent to ask; name one with --agent"
                    .into(),
            )
        };
        let agent = arguments.agent.or(config.http.debug_listen.0).ok_or_else(off)?;
        (recall::recall(agent, since, format, &arguments)?, ExitCode::SUCCESS)
    } else {
        let controls = CpuControls::new(&config.host);
        // A command starts in our own cgroup.
        let process = arguments.pid.or((!arguments.command.is_empty()).then(process::id));
        let cgroup = process.and_then(|pid| controls.cgroup_of(pid));
        let (period, status) = measure::measure(&arguments, &config).await?;
        (
            View { format, states: arguments.state.as_ref(), controls: &controls, cgroup }
                .show(&period)?,
            status,
        )
    };
    match file {
        Some(mut file) => {
            if file.metadata()?.is_file() {
                file.set_len(0)?;
            }
            file.write_all(&output).context("writing the output")?;
        }
        None => text::print(output)?,
    }
    Ok(status)
}
