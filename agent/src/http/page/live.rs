//! The page of a running agent. It only reads what the agent keeps anyway.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Router,
    extract::{Query, State},
    http::StatusCode,
    response::Response,
    routing::get,
};
use stallscope_analysis::{
    diagnosis::diagnose,
    render::{
        Format,
        page::{Input, Page},
        render,
    },
    times::Range,
};
use stallscope_collectors::{
    offcpu,
    platform::{clock, lock},
};
use stallscope_model::{Moment, Period, recording::Recording};
use tokio::{
    sync::{Mutex, MutexGuard},
    task::spawn_blocking,
};

use super::{
    answer::{self, Agent, Answer, PROFILES, download},
    query::Parameters,
};
use crate::{
    daemon::Daemon,
    history::History,
    http::request::{ErrorResponse, failure},
    runtime::wait_for_symbols,
};

/// Pages take turns among themselves, and none of the other routes'. Those that ask about older
/// stretches have the second queue, so that a slow disk holds up no live page.
static TURNS: [Mutex<()>; 2] = [const { Mutex::const_new(()) }; 2];
/// When a page last had the collectors measure.
static MEASURED: Mutex<Option<Instant>> = Mutex::const_new(None);
/// What the latest views of single workloads had, newest first. The newest period goes on growing
/// after a page is paused, so the history alone would give more than is on screen.
static SHOWN: std::sync::Mutex<VecDeque<(String, Period)>> = std::sync::Mutex::new(VecDeque::new());
/// However many pages are open, they have the collectors measure no more often than this.
const FRESH: Duration = Duration::from_secs(2);
/// A page waits this many times as long as its answer took, within these limits.
const REST: u32 = 50;
const LONGEST_REST: Duration = Duration::from_secs(30);
const MAX_SHOWN: usize = 16;
/// By how much a link to a stretch can differ from it.
const SLACK: Duration = Duration::from_millis(250);

/// Also gives when the turn began.
async fn take_turn(daemon: &Daemon, range: Range) -> (MutexGuard<'static, ()>, Instant) {
    let is_old = range.start < Some(now().minus(History::LENGTH + SLACK));
    let turn = TURNS[usize::from(is_old)].lock().await;
    let began = Instant::now();
    let mut measured = MEASURED.lock().await;
    if measured.is_none_or(|last| last.elapsed() >= FRESH) {
        *measured = Some(began);
        daemon.runtime.refresh().await;
    }
    (turn, began)
}

fn remember(workload: String, mut period: Period) {
    period.list_only(|name| **name == *workload);
    let mut shown = lock(&SHOWN);
    shown.push_front((workload, period));
    shown.truncate(MAX_SHOWN);
}

fn as_shown(workload: &str, range: Range) -> Option<Period> {
    let is_near =
        |a: Moment, b: Option<Moment>| b.is_some_and(|b| a.since(b).max(b.since(a)) < SLACK);
    let shown = lock(&SHOWN);
    let (_, period) = shown.iter().find(|(name, period)| {
        let span = period.coverage.threads.span.unwrap_or_default();
        name == workload && is_near(span.start, range.start) && is_near(span.end, range.end)
    })?;
    Some(period.clone())
}

pub fn routes() -> Router<Arc<Daemon>> {
    let routes =
        Router::new().route("/page/answer", get(answer)).route("/page/recording", get(recording));
    PROFILES.into_iter().fold(routes, |routes, (path, format)| {
        routes.route(path, get(move |State(daemon), Query(asked)| profile(daemon, asked, format)))
    })
}

fn now() -> Moment {
    Moment::of_wall_time(clock::both().wall)
}

/// Off the thread that answers scrapes.
async fn finish(
    work: impl FnOnce() -> std::io::Result<Response> + Send + 'static,
) -> Result<Response, ErrorResponse> {
    spawn_blocking(work).await.map_err(failure)?.map_err(failure)
}

async fn answer(
    State(daemon): State<Arc<Daemon>>,
    Query(asked): Query<Parameters>,
) -> Result<Response, ErrorResponse> {
    let (range, query) = asked.read(now())?;
    let (turn, began) = take_turn(&daemon, range).await;
    let workload = query.workload.clone();
    let period = daemon.glance(range, workload.clone()).await.map_err(failure)?;
    let outline = daemon.outline(workload.clone(), query.scale).await.map_err(failure)?;
    finish(move || {
        let _turn = turn;
        let diagnoses = diagnose(&period);
        let input = Input {
            period: &period,
            diagnoses: &diagnoses,
            elsewhere: Vec::new(),
            problems: &[],
            outline,
            now: now(),
        };
        let page = Page::new(&input, &query);
        if let Some(workload) = workload {
            remember(workload, period);
        }
        let (status, offcpu) = (daemon.status(), &daemon.config.collectors.offcpu);
        let agent = Agent {
            rest_seconds: (began.elapsed() * REST).clamp(FRESH, LONGEST_REST).as_secs_f64(),
            collectors: status.collectors,
            is_stored: status.history.on_disk,
            has_stacks: offcpu.stacks,
            stuck_threshold_seconds: offcpu.stuck_threshold.as_secs_f64(),
            trace_threshold_seconds: offcpu.trace_threshold.as_secs_f64(),
        };
        let node = daemon.config.node_name().unwrap_or_default();
        Answer {
            node,
            nodes: Vec::new(),
            version: env!("CARGO_PKG_VERSION"),
            agent: Some(agent),
            page,
        }
        .response()
    })
    .await
}

fn require_measuring(daemon: &Daemon) -> Result<(), ErrorResponse> {
    let measuring = daemon.runtime.require_measuring(offcpu::NAME);
    measuring.map_err(|reason| (StatusCode::SERVICE_UNAVAILABLE, reason + "\n"))
}

async fn profile(
    daemon: Arc<Daemon>,
    asked: Parameters,
    format: Format,
) -> Result<Response, ErrorResponse> {
    let (range, query) = asked.read(now())?;
    let workload = answer::workload(&query)?;
    require_measuring(&daemon)?;
    let (turn, _) = take_turn(&daemon, range).await;
    let mut period = match as_shown(&workload, range) {
        Some(period) => period,
        None => daemon.glance(range, Some(workload.clone())).await.map_err(failure)?,
    };
    finish(move || {
        let _turn = turn;
        period.list_only(|name| **name == *workload);
        Ok(download(Some(format), render(&period, format, query.states.as_ref())?))
    })
    .await
}

async fn recording(
    State(daemon): State<Arc<Daemon>>,
    Query(asked): Query<Parameters>,
) -> Result<Response, ErrorResponse> {
    let (range, query) = asked.read(now())?;
    require_measuring(&daemon)?;
    let (turn, _) = take_turn(&daemon, range).await;
    let shown = query.workload.as_ref().and_then(|workload| as_shown(workload, range));
    let mut period = match shown {
        Some(period) => period,
        None => daemon.recall(range).await.map_err(failure)?,
    };
    wait_for_symbols(&daemon.runtime.services).await;
    finish(move || {
        let _turn = turn;
        if let Some(workload) = query.workload {
            period.list_only(|name| **name == *workload);
        }
        Ok(download(None, Recording::new(period, daemon.config.node_name()).into_bytes()?))
    })
    .await
}
