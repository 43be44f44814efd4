//! `stallscope incidents`: when each diagnosis began and ended.

use std::{path::PathBuf, process::ExitCode};

use clap::Args;
use jiff::tz::TimeZone;
use serde_json::{Value, json};
use stallscope_analysis::{
    incidents,
    report::StretchReport,
    times::{Past, Time},
};

use super::{recall::Agent, recording};
use crate::{
    config::{Address, Config},
    terminal,
    usage_error::UsageError,
};

#[derive(Args)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    past: Past,
    /// The debug address of the agent to ask [default: http.debug_listen]
    #[arg(long, value_name = "ADDR")]
    agent: Option<Address>,
    /// Ask no agent; read a history's directory
    #[arg(long, value_name = "DIRECTORY", conflicts_with = "agent")]
    from: Option<PathBuf>,
}

pub async fn run(arguments: Arguments, config: Config) -> anyhow::Result<ExitCode> {
    let Arguments { json, mut past, agent, from } = arguments;
    past.since = past.since.or(past.at.is_none().then_some(Time::OLDEST));
    let mut command = vec!["stallscope".to_owned(), "explain".to_owned()];
    let period = match from {
        Some(path) if path.is_file() => {
            let name = path.display();
            return Err(
                UsageError(format!("{name} is a file; give the directory of a history")).into()
            );
        }
        Some(path) => {
            command.extend(["--from".into(), path.display().to_string()]);
            recording::open_history(&path, past)?.period
        }
        None => {
            command.extend(agent.iter().flat_map(|agent| ["--agent".into(), agent.0.to_string()]));
            Agent::new(agent, &config)?.recording(past, None).await?.period
        }
    };
    recording::describe_stretch(&period);
    let all = incidents::list(&period);
    terminal::print(if json {
        let all: Value = all.iter().map(|incident| incident.json(&command)).collect();
        let stretch = period.stretch.as_ref().map(StretchReport::of);
        serde_json::to_string_pretty(&json!({ "stretch": stretch, "incidents": all }))? + "\n"
    } else {
        incidents::text(&all, &command, &TimeZone::system())
    })?;
    Ok(ExitCode::SUCCESS)
}
