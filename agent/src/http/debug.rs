//! The debug address: profiles and findings, for the recent past or the next few seconds.

use std::{net::IpAddr, sync::Arc};

use axum::{
    Json, Router,
    extract::{Query, Request, State},
    http::{StatusCode, header, uri::Authority},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use clap::ValueEnum;
use jiff::{Zoned, tz::TimeZone};
use serde::Deserialize;
use stallscope_analysis::{
    diagnosis::{keep_diagnosed, keep_troubled},
    render::{Format, States, render},
    times::{self, Past, Time},
};
use stallscope_collectors::offcpu;
use stallscope_model::{Period, recording::Recording};
use tokio::sync::SemaphorePermit;

use super::{
    access,
    access::Access,
    branches, page,
    request::{ErrorResponse, failure, parse, parse_seconds, record, respond, take_turn},
    selector,
};
use crate::{daemon::Daemon, runtime::wait_for_symbols};

const INDEX: &str = "\
/debug/explain        where the time went, and why
/debug/pprof/offcpu   off-CPU stacks; add format=svg for a flame graph

Both take seconds=N, or since=TIME and until=TIME, or at=TIME; one of cgroup=, pod=, owner=, container= and unit=;
state=STATES; and format=text, json, svg, folded or pprof.

/debug/recording      a file for `stallscope explain --from`

It takes the same, but for state and format. With only=troubled or only=diagnosed it is much smaller.
With allow_empty=true, a target that didn't run and a time that wasn't measured are no error.

/debug/status         the agent's version, clock, collectors and history, as JSON

/debug/lbr            the hottest and the most mispredicted branches
/debug/pprof/lbr      the same as a profile

Both take seconds=N or since=DURATION, cgroup=PATH or pod=NAMESPACE/NAME, top=N, and format=text, json or pprof.
";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Parameters {
    seconds: Option<String>,
    since: Option<String>,
    until: Option<String>,
    at: Option<String>,
    cgroup: Option<String>,
    pod: Option<String>,
    owner: Option<String>,
    container: Option<String>,
    unit: Option<String>,
    state: Option<String>,
    format: Option<String>,
    only: Option<Excerpt>,
    #[serde(default)]
    allow_empty: bool,
}

/// For whoever asks many nodes.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Excerpt {
    Troubled,
    Diagnosed,
}

pub fn routes(daemon: Arc<Daemon>, access: Arc<Access>) -> Router {
    let view =
        |usual| get(move |State(daemon), Query(parameters)| answer(daemon, parameters, usual));
    let branches = |usual| {
        get(move |State(daemon), Query(parameters)| branches::answer(daemon, parameters, usual))
    };
    let routes = Router::new()
        .merge(page::of_agent())
        .route("/debug", get(INDEX))
        .route("/debug/explain", view(Format::Text))
        .route("/debug/pprof/offcpu", view(Format::Pprof))
        .route("/debug/recording", get(recording))
        .route(
            "/debug/status",
            get(async |State(daemon): State<Arc<Daemon>>| Json(daemon.status())),
        )
        .route("/debug/lbr", branches(Format::Text))
        .route("/debug/pprof/lbr", branches(Format::Pprof))
        .with_state(daemon);
    guard(routes, access)
}

/// Lets in only those who may read stacks.
pub fn guard(routes: Router, access: Arc<Access>) -> Router {
    routes
        .layer(middleware::from_fn_with_state(access, access::require))
        .layer(middleware::from_fn(refuse_foreign_hosts))
}

/// A web page can point a name of its own at 127.0.0.1, and then read what it gets.
async fn refuse_foreign_hosts(request: Request, next: Next) -> Response {
    let is_ours = |authority: Authority| {
        let host = authority.host();
        host.eq_ignore_ascii_case("localhost")
            || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    };
    match request.headers().get(header::HOST) {
        Some(host) if !Authority::try_from(host.as_bytes()).is_ok_and(is_ours) => {
            (StatusCode::FORBIDDEN, "Ask for this address as localhost, or by its IP address.\n")
                .into_response()
        }
        _ => next.run(request).await,
    }
}

async fn answer(
    daemon: Arc<Daemon>,
    mut parameters: Parameters,
    usual: Format,
) -> Result<Response, ErrorResponse> {
    if parameters.only.is_some() {
        return Err((StatusCode::BAD_REQUEST, "only: that is for /debug/recording\n".into()));
    }
    let format = parse("format", parameters.format.take(), |text| {
        Format::from_str(text, true)
            .map_err(|_| format!("{text:?} is not one of: text, json, svg, folded, pprof"))
    })?;
    let format = format.unwrap_or(usual);
    let states = parse("state", parameters.state.take(), str::parse::<States>)?;
    let (turn, period) = measure(&daemon, parameters).await?;
    respond(turn, format.content_type(), move || render(&period, format, states.as_ref())).await
}

async fn recording(
    State(daemon): State<Arc<Daemon>>,
    Query(parameters): Query<Parameters>,
) -> Result<Response, ErrorResponse> {
    if parameters.format.is_some() || parameters.state.is_some() {
        let reason = "a recording holds every format and state; choose them with `stallscope explain --from`\n";
        return Err((StatusCode::BAD_REQUEST, reason.into()));
    }
    let only = parameters.only;
    let (turn, mut period) = measure(&daemon, parameters).await?;
    respond(turn, "application/octet-stream", move || {
        match only {
            Some(Excerpt::Troubled) => keep_troubled(&mut period),
            Some(Excerpt::Diagnosed) => keep_diagnosed(&mut period),
            None => {}
        }
        Recording::new(period, daemon.config.node_name()).into_bytes()
    })
    .await
}

async fn measure(
    daemon: &Daemon,
    parameters: Parameters,
) -> Result<(SemaphorePermit<'static>, Period), ErrorResponse> {
    let Parameters {
        since,
        until,
        at,
        seconds,
        cgroup,
        pod,
        owner,
        container,
        unit,
        allow_empty,
        ..
    } = parameters;
    let time = |name, text| parse(name, text, str::parse::<Time>);
    let past =
        Past { since: time("since", since)?, until: time("until", until)?, at: time("at", at)? };
    let seconds = parse_seconds(seconds, past.is_given())?;
    let refusal = |reason: String| (StatusCode::BAD_REQUEST, reason + "\n");
    let range = past.resolve(&Zoned::now()).map_err(refusal)?;
    daemon.check_range(range).map_err(refusal)?;
    let selector = selector::Parameters { cgroup, pod, owner, container, unit }.parse(daemon)?;
    let turn = take_turn(daemon, offcpu::NAME)?;
    let mut period = match seconds {
        Some(length) => record(daemon, length, |coverage| coverage.threads).await?,
        None => daemon.recall(range).await.map_err(failure)?,
    };
    // Before a target is looked for, which would be reported as unknown.
    if let Some(stretch) = period
        .stretch
        .as_ref()
        .filter(|_| period.end().is_none() && range.end.is_some() && !allow_empty)
    {
        return Err(refusal(times::nothing_measured(stretch, &TimeZone::system())));
    }
    // First, since a hung mount's daemon is among what is awaited.
    wait_for_symbols(&daemon.runtime.services).await;
    match selector {
        Some(selector) if allow_empty => period.select(&selector),
        Some(selector) => selector::apply(&selector, &mut period, daemon)?,
        None => {}
    }
    Ok((turn, period))
}
