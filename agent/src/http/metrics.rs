//! `/metrics`, `/healthz` and `/readyz`.

use std::{io::Write, sync::Arc};

use axum::{
    Router,
    extract::State,
    http::{HeaderMap, HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use flate2::{Compression, write::GzEncoder};

use crate::{daemon::Daemon, export::prometheus};

pub fn routes(daemon: Arc<Daemon>) -> Router {
    Router::new()
        .route("/", get("stallscope serves /metrics, /healthz and /readyz here.\n"))
        .route("/metrics", get(metrics))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .with_state(daemon)
}

async fn ready(State(daemon): State<Arc<Daemon>>) -> (StatusCode, String) {
    let (mut status, mut body) = (StatusCode::OK, String::new());
    for (collector, state) in daemon.runtime.states() {
        if state.is_none() {
            status = StatusCode::SERVICE_UNAVAILABLE;
        }
        body += &format!("{collector}: {}\n", state.map_or("starting", |state| state.name()));
    }
    (status, body)
}

async fn metrics(State(daemon): State<Arc<Daemon>>, request: HeaderMap) -> Response {
    let snapshot = daemon.snapshot().await;
    let gzip = request
        .get_all(header::ACCEPT_ENCODING)
        .iter()
        .filter_map(|value| value.to_str().ok())
        .any(accepts_gzip);
    let encode = || -> anyhow::Result<Vec<u8>> {
        let text = prometheus::encode(&snapshot, &daemon.config.metrics.classic_buckets)?;
        if !gzip {
            return Ok(text.into_bytes());
        }
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(text.as_bytes())?;
        Ok(encoder.finish()?)
    };
    match encode() {
        Ok(body) => {
            let mut response = (
                [
                    (header::CONTENT_TYPE, prometheus::CONTENT_TYPE),
                    (header::VARY, "Accept-Encoding"),
                ],
                body,
            )
                .into_response();
            if gzip {
                response
                    .headers_mut()
                    .insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
            }
            response
        }
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}\n")).into_response(),
    }
}

fn accepts_gzip(codings: &str) -> bool {
    codings.split(',').any(|coding| {
        let (name, weight) = coding.split_once(';').unwrap_or((coding, ""));
        let is_refused =
            weight.trim().strip_prefix("q=").is_some_and(|weight| weight.parse() == Ok(0.0));
        name.trim().eq_ignore_ascii_case("gzip") && !is_refused
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gzip_is_used_only_where_it_is_wanted() {
        assert_eq!(
            ["gzip", "br, GZIP; q=0.5", "gzip;q=0.0", "identity"].map(accepts_gzip),
            [true, true, false, false]
        );
    }
}
