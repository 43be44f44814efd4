//! What the debug routes share: reading parameters, taking turns, and answering.

use std::time::Duration;

use axum::{
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use stallscope_model::{Coverage, Coverages, Period};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::outbox;
use crate::daemon::Daemon;

const MAX_SECONDS: u64 = 300;
/// Each holds a copy of a period.
static REQUESTS: Semaphore = Semaphore::const_new(4);

pub type ErrorResponse = (StatusCode, String);

pub fn failure(error: impl Into<anyhow::Error>) -> ErrorResponse {
    (StatusCode::INTERNAL_SERVER_ERROR, format!("{:#}\n", error.into()))
}

pub fn parse<T>(
    name: &str,
    text: Option<String>,
    read: impl FnOnce(&str) -> Result<T, String>,
) -> Result<Option<T>, ErrorResponse> {
    text.as_deref()
        .map(read)
        .transpose()
        .map_err(|reason| (StatusCode::BAD_REQUEST, format!("{name}: {reason}\n")))
}

/// How long a request asks to measure, if it isn't about the past.
pub fn parse_seconds(
    seconds: Option<String>,
    is_past: bool,
) -> Result<Option<Duration>, ErrorResponse> {
    parse("seconds", seconds, |text| match text.parse() {
        _ if is_past => {
            Err("give either seconds, for what comes next, or since, for the past".into())
        }
        Ok(seconds @ 1..=MAX_SECONDS) => Ok(Duration::from_secs(seconds)),
        _ => Err(format!(
            "{text:?} is not a whole number from 1 to {MAX_SECONDS}; for longer, use since"
        )),
    })
}

/// The next `length` of time. `coverage` picks the figures that are asked for.
pub async fn record(
    daemon: &Daemon,
    length: Duration,
    coverage: fn(Coverages) -> Coverage,
) -> Result<Period, ErrorResponse> {
    let period = daemon.record(length).await;
    require_measured(coverage(period.coverage)).map(|()| period)
}

/// An empty answer would read as a node on which nothing is wrong.
fn require_measured(coverage: Coverage) -> Result<(), ErrorResponse> {
    if coverage.measured.is_zero() {
        let reason =
            "the collector didn't report in time, so nothing was measured; ask for more seconds\n";
        return Err((StatusCode::SERVICE_UNAVAILABLE, reason.into()));
    }
    Ok(())
}

pub fn take_turn(
    daemon: &Daemon,
    collector: &str,
) -> Result<SemaphorePermit<'static>, ErrorResponse> {
    daemon
        .runtime
        .require_measuring(collector)
        .map_err(|reason| (StatusCode::SERVICE_UNAVAILABLE, reason + "\n"))?;
    REQUESTS.try_acquire().map_err(|_| {
        (
            StatusCode::TOO_MANY_REQUESTS,
            "4 profiles are being made; try again when one is done\n".into(),
        )
    })
}

pub async fn respond(
    turn: SemaphorePermit<'static>,
    content_type: &'static str,
    show: impl FnOnce() -> std::io::Result<Vec<u8>> + Send + 'static,
) -> Result<Response, ErrorResponse> {
    // Off the thread that answers scrapes.
    let shown = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        show()
    });
    let body = shown.await.map_err(failure)?.map_err(failure)?;
    Ok((
        [(header::CONTENT_TYPE, content_type), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")],
        outbox::body(body),
    )
        .into_response())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_measurement_that_got_no_report_is_refused() {
        let status = require_measured(Coverage::default()).err().map(|(status, _)| status);
        assert_eq!(status, Some(StatusCode::SERVICE_UNAVAILABLE));
    }
}
