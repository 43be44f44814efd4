//! `top` and `incidents`: the whole cluster's diagnoses, by root cause.

use std::time::Duration;

use clap::Args;
use jiff::tz::TimeZone;
use serde_json::{Value, json};
use stallscope_analysis::{
    cluster::merge_diagnosed,
    incidents,
    render::cluster,
    times::{Past, Time},
};

use crate::{
    addresses::{Resolver, follow_chains},
    options::{Options, Output},
    survey::{Subject, Survey},
    terminal,
};

const RECENT: Time = Time::ago(Duration::from_mins(1));

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    past: Past,
    /// What to print
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Output,
    /// Count the victims in every namespace, as is the default
    #[arg(short = 'A', long)]
    all_namespaces: bool,
}

impl Arguments {
    fn namespace<'a>(&self, options: &'a Options) -> Option<&'a str> {
        options.namespace.as_deref().filter(|_| !self.all_namespaces)
    }
}

pub async fn top(arguments: Arguments, options: &Options) -> anyhow::Result<()> {
    let mut survey = Survey::begin(options, arguments.past, RECENT).await?;
    survey.ask_all(&Subject::Troubled).await;
    follow_chains(&mut survey, false).await;
    let nodes = survey.finish()?;
    terminal::tell(&cluster::describe(&nodes, &TimeZone::system()));
    let as_json = arguments.output == Output::Json;
    Ok(terminal::print(cluster::top(
        &nodes,
        arguments.namespace(options),
        as_json,
        &options.explain_command(),
    )?)?)
}

pub async fn incidents(arguments: Arguments, options: &Options) -> anyhow::Result<()> {
    let mut survey = Survey::begin(options, arguments.past, Time::OLDEST).await?;
    survey.ask_all(&Subject::Diagnosed).await;
    let diagnosed = survey.parts.iter().flat_map(|part| &part.period.diagnosed);
    let awaited = diagnosed.filter_map(|one| one.waits_at).collect();
    let mut resolver = Resolver::default();
    resolver.resolve(&mut survey, awaited, false).await;
    let nodes = survey.finish()?;

    let merged = merge_diagnosed(&nodes, &resolver.addresses);
    let mut all = incidents::list(&merged);
    if let Some(namespace) = arguments.namespace(options) {
        all.retain(|one| {
            one.diagnoses.iter().any(|one| one.workload.label("namespace") == Some(namespace))
        });
    }
    let zone = TimeZone::system();
    let command = options.explain_command();
    terminal::tell(&cluster::describe(&nodes, &zone));
    Ok(terminal::print(if arguments.output == Output::Json {
        let all: Value = all.iter().map(|incident| incident.json(&command)).collect();
        serde_json::to_string_pretty(
            &json!({"stretch": cluster::stretch(&nodes), "incidents": all}),
        )? + "\n"
    } else {
        incidents::text(&all, &command, &zone)
    })?)
}
