//! `stallscope check-config`.

use std::process::ExitCode;

use super::scope_of;
use crate::{config::Config, export::otlp, terminal};

pub fn run(config: &Config) -> anyhow::Result<ExitCode> {
    scope_of(&config.scope.cgroups, &config.host)?;
    otlp::Exporter::new(&config.otlp)?;
    terminal::print(toml::to_string(config)?)?;
    for route in &config.otlp.routes {
        terminal::print(format!("\n# OTLP {} go to {}\n", route.signal.name(), route.place()))?;
    }
    Ok(ExitCode::SUCCESS)
}
