//! `/metrics`, `/healthz` and `/readyz`.

use std::{io::Write, sync::Arc};

use axum::{
    Router,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    middleware,
    response::{IntoResponse, Response},
    routing::get,
};
use flate2::{Compression, write::GzEncoder};
use stallscope_collectors::platform::clock;
use tokio::sync::Semaphore;

use super::{
    accept,
    auth::{self, Credentials},
    outbox,
};
use crate::daemon::Daemon;

/// Each holds a copy of every series. Further scrapes wait their turn.
static SCRAPES: Semaphore = Semaphore::const_new(4);

pub fn routes(daemon: Arc<Daemon>, credentials: Arc<Credentials>) -> Router {
    let guard = middleware::from_fn_with_state(credentials, auth::require);
    Router::new()
        .route("/", get("stallscope serves /metrics, /healthz and /readyz here.\n"))
        .route("/metrics", get(metrics).route_layer(guard))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .with_state(daemon)
}

async fn ready(State(daemon): State<Arc<Daemon>>) -> (StatusCode, String) {
    let mut status = StatusCode::OK;
    let mut body = String::new();
    for (collector, state) in daemon.runtime.states() {
        if state.is_none() {
            status = StatusCode::SERVICE_UNAVAILABLE;
        }
        body += &format!("{collector}: {}\n", state.map_or("starting", |state| state.name()));
    }
    (status, body)
}

async fn metrics(State(daemon): State<Arc<Daemon>>, request: HeaderMap) -> Response {
    let format = accept::format(&request);
    let gzip = accept::gzip(&request);
    let turn = SCRAPES.acquire().await;
    let snapshot = daemon.snapshot().await;
    // Off the thread that answers health checks and exports spans.
    let encoded = tokio::task::spawn_blocking(move || -> anyhow::Result<Vec<u8>> {
        let _turn = turn;
        let body = format.encode(&snapshot, &daemon.config.metrics, clock::both())?;
        if !gzip {
            return Ok(body);
        }
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&body)?;
        Ok(encoder.finish()?)
    });
    match encoded.await.unwrap_or_else(|error| Err(error.into())) {
        Ok(body) => (
            [
                (header::CONTENT_TYPE, format.content_type()),
                (header::VARY, "Accept, Accept-Encoding"),
            ],
            gzip.then_some([(header::CONTENT_ENCODING, "gzip")]),
            outbox::body(body),
        )
            .into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}\n")).into_response(),
    }
}
