//! `stallscope explain`: where the time went, for a person.

mod finding;
mod measure;
mod render;
mod report;

use std::process::ExitCode;

use report::Report;

use crate::{cli, config::Config, text};

pub async fn run(arguments: cli::Explain, config: Config) -> anyhow::Result<ExitCode> {
    let (period, status) = measure::measure(&arguments, &config).await?;
    let report = Report::new(&period);
    if arguments.json {
        text::print_json(&report)?;
    } else {
        text::print(&render::render(&report))?;
    }
    Ok(status)
}
