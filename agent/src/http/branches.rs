//! The debug routes of the `lbr` collector.

use std::sync::Arc;

use axum::response::Response;
use serde::Deserialize;
use stallscope_analysis::render::{
    Format, branches,
    branches::{DEFAULT_TOP, MAX_TOP, Report},
};
use stallscope_collectors::{lbr, platform::clock};

use super::{
    request::{ErrorResponse, failure, parse, parse_seconds, record, respond, take_turn},
    selector,
};
use crate::{
    daemon::Daemon,
    history::{History, Window},
    runtime::wait_for_symbols,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Parameters {
    seconds: Option<String>,
    since: Option<String>,
    cgroup: Option<String>,
    pod: Option<String>,
    top: Option<String>,
    format: Option<String>,
}

pub async fn answer(
    daemon: Arc<Daemon>,
    parameters: Parameters,
    usual: Format,
) -> Result<Response, ErrorResponse> {
    let since = parse("since", parameters.since, History::parse_since)?;
    let seconds = parse_seconds(parameters.seconds, since.is_some())?;
    let Parameters { cgroup, pod, .. } = parameters;
    let selector = selector::Parameters { cgroup, pod, ..Default::default() }.parse(&daemon)?;
    let top = parse("top", parameters.top, |text| match text.parse() {
        Ok(top @ 1..=MAX_TOP) => Ok(top),
        _ => Err(format!("{text:?} is not a whole number from 1 to {MAX_TOP}")),
    })?;
    let format = parse("format", parameters.format, |text| match text {
        "text" => Ok(Format::Text),
        "json" => Ok(Format::Json),
        "pprof" => Ok(Format::Pprof),
        _ => Err(format!("{text:?} is not one of: text, json, pprof")),
    })?;

    let turn = take_turn(&daemon, lbr::NAME)?;
    let mut period = match seconds {
        Some(length) => record(&daemon, length, |coverage| coverage.branches).await?,
        None => {
            daemon.runtime.refresh().await;
            let history = daemon.data.history();
            let window = Window::since(clock::now().minus(since.unwrap_or(History::LENGTH)));
            // Off the thread that answers scrapes.
            tokio::task::spawn_blocking(move || history.branches(window)).await.map_err(failure)?
        }
    };
    if let Some(selector) = selector {
        selector::apply(&selector, &mut period, &daemon)?;
    }
    wait_for_symbols(&daemon.runtime.services).await;
    let format = format.unwrap_or(usual);
    respond(turn, format.content_type(), move || {
        period.branches.absorb();
        let report = || Report::new(&period.branches, top.unwrap_or(DEFAULT_TOP));
        Ok(match format {
            Format::Pprof => branches::pprof(&period)?,
            Format::Json => (serde_json::to_string_pretty(&report())? + "\n").into(),
            _ => report().text().into(),
        })
    })
    .await
}
