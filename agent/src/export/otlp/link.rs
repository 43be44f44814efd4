//! Delivery of one signal: retries, the pauses between them, and what is logged of trouble.

use std::time::Duration;

use hyper::body::Bytes;
use stallscope_analysis::text::printable;
use tokio::time::{Instant, sleep_until};
use tracing::{info, warn};

use super::{Request, Stop, answer::Answer, client::Client};
use crate::config::otlp::Route;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// No backend may silence the agent for longer than this at a time.
const MAX_THROTTLE: Duration = Duration::from_secs(3600);
/// Trouble that comes and goes is logged no more often than this.
const QUIET_TIME: Duration = Duration::from_secs(60);
const MAX_MESSAGE_BYTES: usize = 300;

/// Spans or data points that the backend doesn't have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Loss {
    pub rejected: u64,
    pub expired: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum FailureKind {
    Outage,
    Refusal,
    Rejection,
    Warning,
}

pub struct Link {
    client: Client,
    /// Doubles with each failure in a row.
    pause: Duration,
    /// When our own backoff ends, and when the pause that the backend asked for does.
    next_try: Instant,
    throttled_until: Instant,
    /// The trouble that the log shows as going on.
    reported: Option<FailureKind>,
    last_reports: [Option<Instant>; 4],
}

impl Link {
    pub fn new(route: Route) -> Result<Self, String> {
        Ok(Self {
            client: Client::new(route)?,
            pause: FIRST_PAUSE,
            next_try: Instant::now(),
            throttled_until: Instant::now(),
            reported: None,
            last_reports: [None; 4],
        })
    }

    /// Sends each request until it has a final answer. After `deadline`, none is tried again.
    pub async fn deliver(
        &mut self,
        requests: Vec<Request>,
        deadline: Instant,
        stop: &Stop,
    ) -> Loss {
        let mut loss = Loss::default();
        for Request { body, items, .. } in requests {
            match self.insist(self.client.wrap(body), deadline, stop).await {
                Some(rejected) => loss.rejected += rejected.min(items),
                None => loss.expired += items,
            }
        }
        loss
    }

    /// How many items were rejected, or `None` if time ran out.
    async fn insist(&mut self, body: Bytes, deadline: Instant, stop: &Stop) -> Option<u64> {
        loop {
            // Stopping cuts our own pause short, but not the backend's.
            stop.or_until(self.next_try.min(deadline)).await;
            sleep_until(self.throttled_until.min(deadline)).await;
            let own = if stop.is_asked() { self.throttled_until } else { self.next_try };
            if own.max(self.throttled_until) > deadline {
                return None;
            }
            let rejected = match self.client.send(body.clone()).await {
                Answer::Retry { cause, after } => {
                    self.report(FailureKind::Outage, &cause);
                    self.back_off(after, stop.is_asked());
                    continue;
                }
                Answer::Refused(cause) => {
                    self.report(FailureKind::Refusal, &cause);
                    u64::MAX
                }
                Answer::Accepted { rejected: 0, message } if message.is_empty() => {
                    if self.reported.take().is_some() {
                        let route = &self.client.route;
                        info!("{} takes {} again", route.place(), route.signal.name());
                    }
                    0
                }
                Answer::Accepted { rejected, message } => {
                    let failure =
                        if rejected == 0 { FailureKind::Warning } else { FailureKind::Rejection };
                    self.report(failure, &message);
                    rejected
                }
            };
            self.pause = FIRST_PAUSE;
            return Some(rejected);
        }
    }

    fn back_off(&mut self, asked: Option<Duration>, is_stopping: bool) {
        let now = Instant::now();
        let least = if is_stopping { FIRST_PAUSE } else { Duration::ZERO };
        self.throttled_until = now + asked.unwrap_or_default().clamp(least, MAX_THROTTLE);
        // The jitter keeps a fleet's agents from coming back together.
        self.next_try = now + self.pause.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.pause = (self.pause * 2).min(MAX_PAUSE);
    }

    fn report(&mut self, failure: FailureKind, cause: &str) {
        let last = &mut self.last_reports[failure as usize];
        if self.reported == Some(failure) || last.is_some_and(|last| last.elapsed() < QUIET_TIME) {
            return;
        }
        self.reported = Some(failure);
        *last = Some(Instant::now());
        let route = &self.client.route;
        let hide = |text: String, secret: &String| text.replace(secret, "*");
        let cause = route.secrets.iter().fold(cause.into(), hide);
        let cause = printable(&cause[..cause.floor_char_boundary(MAX_MESSAGE_BYTES)]);
        let place = route.place();
        let signal = route.signal.name();
        match failure {
            FailureKind::Outage => {
                warn!("can't send {signal} to {place}, and will keep trying: {cause}")
            }
            FailureKind::Refusal => warn!("{place} refuses {signal}, which are lost: {cause}"),
            FailureKind::Rejection => {
                warn!("{place} rejects some {signal}, which are lost: {cause}")
            }
            FailureKind::Warning => warn!("{place} takes {signal}, with a warning: {cause}"),
        }
    }
}
