//! `stallscope explain`: where the time went, for a person.

mod measure;
mod open;

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use clap::Args;
use stallscope_analysis::{
    render::{Format, States, cluster, render},
    times::Past,
};
use stallscope_collectors::platform::duration::parse_positive;
use stallscope_model::recording::Recording;

use super::{
    output::{self, Destination},
    recall::Agent,
    recording::{self, is_dash},
    target::Target,
};
use crate::{
    config::{Address, Config},
    usage_error::UsageError,
};

#[derive(Args)]
#[command(mut_group("past", |past| past.conflicts_with_all(["duration", "pid", "command"])))]
pub struct Arguments {
    /// Print JSON
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// What to print
    #[arg(long, default_value = "text")]
    format: Format,
    /// Write to this file instead of stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Show the stacks of these states or classes, separated by commas, or `all` [default: stalled,waiting]
    #[arg(long, value_name = "STATES")]
    state: Option<States>,
    #[command(flatten)]
    past: Past,
    /// The debug address of the agent to ask [default: http.debug_listen]
    #[arg(long, value_name = "ADDR", requires = "past")]
    agent: Option<Address>,
    /// Also write all that was measured to this file, for --from; `-` writes it to stdout, in place of the report
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Don't measure; read a file that --save wrote, stdin for `-`, or a history's directory. It needs no privileges
    #[arg(long, value_name = "PATH", conflicts_with_all = ["agent", "duration", "pid", "command"])]
    from: Option<PathBuf>,
    /// Show what --from reads in a browser, on the page that the agent has, until Ctrl-C
    #[arg(long, requires = "from", conflicts_with_all = ["json", "format", "output", "state", "save"])]
    open: bool,
    /// How long to measure [default: 10s, or until the command ends]
    #[arg(long, value_parser = parse_positive)]
    duration: Option<Duration>,
    #[command(flatten)]
    target: Target,
}

impl Arguments {
    fn format(&self) -> Format {
        if self.json { Format::Json } else { self.format }
    }

    fn saves_to_stdout(&self) -> bool {
        self.save.as_deref().is_some_and(|path| is_dash(path) || output::is_stdout(path))
    }

    fn has_report(&self) -> bool {
        self.output.is_some() || !self.saves_to_stdout()
    }

    /// Before anything is measured or overwritten.
    fn check(&self) -> Result<(), UsageError> {
        let is_terminal = io::stdout().is_terminal();
        let are_same = |a: &Option<PathBuf>, b: &Option<PathBuf>| {
            let file = |path: &Option<PathBuf>| path.clone().filter(|path| !is_dash(path));
            file(a).zip(file(b)).is_some_and(|(a, b)| output::is_same_file(&a, &b))
        };
        let mistake = if self.saves_to_stdout() && is_terminal {
            "a recording is binary; name a file for it with --save, or redirect stdout"
        } else if self.format() == Format::Pprof && self.output.is_none() && is_terminal {
            "a pprof profile is binary; name a file for it with --output"
        } else if are_same(&self.save, &self.output) {
            "--save and --output name the same file; give each its own"
        } else if are_same(&self.from, &self.output) || are_same(&self.from, &self.save) {
            "that would overwrite the recording that --from reads; give another file"
        } else {
            return Ok(());
        };
        Err(UsageError(mistake.into()))
    }
}

pub async fn run(mut arguments: Arguments, config: Config) -> anyhow::Result<ExitCode> {
    arguments.check()?;
    arguments.target.diverts_stdout =
        arguments.saves_to_stdout() || arguments.output.as_deref().is_none_or(output::is_stdout);
    let report = Destination::prepare(arguments.output.as_deref())?;
    let file = arguments
        .save
        .as_deref()
        .map(|path| Destination::prepare_private(Some(path).filter(|path| !is_dash(path))));
    let file = file.transpose()?;
    let mut status = ExitCode::SUCCESS;
    let mut recording = if let Some(path) = &arguments.from {
        recording::open(path, arguments.past, &arguments.target)?
    } else if arguments.past.is_given() {
        let agent = Agent::new(arguments.agent, &config)?;
        let recording = agent.recording(arguments.past, arguments.target.selector()).await?;
        recording::describe_stretch(&recording.period);
        recording
    } else {
        let period;
        (period, status) = measure::measure(&arguments.target, arguments.duration, &config).await?;
        Recording::new(period, config.node_name())
    };
    if arguments.open {
        return open::show(recording).await;
    }
    let mut saved = Ok(());
    if let Some(file) = file {
        let bytes = recording.into_bytes()?;
        saved = file.write(&bytes);
        // The report is made from the file, so that `--from` is sure to give the same.
        recording = Recording::read(&bytes[..])?;
    }
    // Even if saving failed, since the incident may be over.
    if arguments.has_report() {
        let (format, states) = (arguments.format(), arguments.state.as_ref());
        report.write(match &recording.cluster {
            Some(nodes) => cluster::explain(nodes, format, states)?,
            None => render(&recording.period, format, states)?,
        })?;
    }
    saved.map(|()| status)
}
