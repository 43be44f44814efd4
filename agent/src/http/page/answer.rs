//! What the page asks for. It only reads what the agent keeps anyway.

use std::{
    sync::Arc,
    time::{Duration, Instant, UNIX_EPOCH},
};

use axum::{
    Router,
    extract::{Query, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use serde::{Deserialize, Serialize};
use stallscope_analysis::{
    ranking::Order,
    render::{Format, page, page::Page, render},
};
use stallscope_collectors::{
    offcpu,
    platform::{Problem, clock},
};
use stallscope_model::{Clocks, Identity, Moment};
use tokio::sync::Mutex;

use crate::{
    daemon::Daemon,
    history::{History, Window},
    http::{
        outbox,
        request::{ErrorResponse, failure, parse},
    },
};

/// Pages take turns among themselves, and none of the other routes'. It holds when one last measured.
static TURN: Mutex<Option<Instant>> = Mutex::const_new(None);
/// However many pages are open, they have the collectors measure no more often than this.
const FRESH: Duration = Duration::from_secs(2);
/// A page waits this many times as long as its answer took, within these limits.
const REST: u32 = 50;
const LONGEST_REST: Duration = Duration::from_secs(15);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Parameters {
    since: Option<String>,
    from: Option<String>,
    to: Option<String>,
    workload: Option<String>,
    #[serde(default)]
    find: String,
    #[serde(default)]
    order: Order,
    state: Option<String>,
}

#[derive(Serialize)]
struct Answer {
    node: String,
    version: &'static str,
    /// When to ask again.
    rest_seconds: f64,
    collectors: Vec<Collector>,
    has_stacks: bool,
    stuck_threshold_seconds: f64,
    trace_threshold_seconds: f64,
    #[serde(flatten)]
    page: Page,
}

#[derive(Serialize)]
struct Collector {
    name: &'static str,
    state: &'static str,
    problem: Option<Problem>,
}

pub fn routes() -> Router<Arc<Daemon>> {
    let file = |format| get(move |State(daemon), Query(asked)| download(daemon, asked, format));
    Router::new()
        .route("/page/answer", get(answer))
        .route("/page/offcpu.svg", file(Format::Svg))
        .route("/page/offcpu.pb.gz", file(Format::Pprof))
}

fn moment(clocks: Clocks, text: &str) -> Result<Moment, String> {
    let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let time = time.ok_or_else(|| format!("{text:?} is not a number of seconds since 1970"))?;
    let now = clocks.wall.duration_since(UNIX_EPOCH).unwrap_or_default();
    Ok((clocks.monotonic + time.saturating_sub(now)).minus(now.saturating_sub(time)))
}

impl Parameters {
    fn read(self) -> Result<(Window, page::Query), ErrorResponse> {
        let clocks = clock::both();
        let since = parse("since", self.since, History::parse_since)?;
        let from = parse("from", self.from, |text| match since {
            Some(_) => Err("give either from or since".into()),
            None => moment(clocks, text),
        })?;
        let from = from.unwrap_or(clocks.monotonic.minus(since.unwrap_or(History::LENGTH)));
        let to = parse("to", self.to, |text| match moment(clocks, text)? {
            to if to < from => Err("it is before the start".into()),
            to => Ok(to),
        })?;
        let workload = self.workload;
        let find = self.find;
        let order = self.order;
        let states = parse("state", self.state, str::parse)?;
        Ok((Window::new(from, to), page::Query { workload, find, order, states }))
    }
}

/// Does `work` on fresh figures, off the thread that answers scrapes. It is told when its turn began.
async fn in_turn<T: Send + 'static>(
    daemon: Arc<Daemon>,
    work: impl FnOnce(&Daemon, Instant) -> anyhow::Result<T> + Send + 'static,
) -> Result<T, ErrorResponse> {
    let mut measured = TURN.lock().await;
    let began = Instant::now();
    if measured.is_none_or(|last| last.elapsed() >= FRESH) {
        *measured = Some(began);
        daemon.runtime.refresh().await;
    }
    let done = tokio::task::spawn_blocking(move || {
        let _turn = measured;
        work(&daemon, began)
    });
    done.await.map_err(failure)?.map_err(failure)
}

async fn answer(
    State(daemon): State<Arc<Daemon>>,
    Query(asked): Query<Parameters>,
) -> Result<Response, ErrorResponse> {
    let (window, query) = asked.read()?;
    in_turn(daemon, move |daemon, began| {
        let offcpu = &daemon.config.collectors.offcpu;
        let input = daemon.data.history().page(window, query.workload.as_deref());
        let page = Page::new(input, &query, clock::both());
        let collectors = daemon.runtime.states().map(|(name, state)| Collector {
            name,
            state: state.as_ref().map_or("starting", |state| state.name()),
            problem: state.and_then(|state| state.problem().cloned()),
        });
        let answer = Answer {
            node: daemon.config.node_name().unwrap_or_default(),
            version: env!("CARGO_PKG_VERSION"),
            rest_seconds: (began.elapsed() * REST).clamp(FRESH, LONGEST_REST).as_secs_f64(),
            collectors: collectors.collect(),
            has_stacks: offcpu.stacks,
            stuck_threshold_seconds: offcpu.stuck_threshold.as_secs_f64(),
            trace_threshold_seconds: offcpu.trace_threshold.as_secs_f64(),
            page,
        };
        let body = outbox::body(serde_json::to_vec(&answer)?);
        Ok(([(header::CONTENT_TYPE, Format::Json.content_type())], body).into_response())
    })
    .await
}

async fn download(
    daemon: Arc<Daemon>,
    asked: Parameters,
    format: Format,
) -> Result<Response, ErrorResponse> {
    let (window, page::Query { workload, states, .. }) = asked.read()?;
    let workload =
        workload.ok_or((StatusCode::BAD_REQUEST, "workload: give a workload's name\n".into()))?;
    (daemon.runtime.require_measuring(offcpu::NAME))
        .map_err(|reason| (StatusCode::SERVICE_UNAVAILABLE, reason + "\n"))?;
    let body = in_turn(daemon, move |daemon, _| {
        let is_wanted = |name: &Identity| **name == *workload;
        let mut period = daemon.data.history().sum(window, is_wanted);
        period.list_only(is_wanted);
        Ok(render(&period, format, states.as_ref())?)
    });
    let headers = [
        (header::CONTENT_TYPE, format.content_type()),
        (header::CONTENT_DISPOSITION, "attachment"),
    ];
    Ok((headers, outbox::body(body.await?)).into_response())
}
