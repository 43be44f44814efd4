//! Traces and metrics over OTLP. All of it runs on a thread of its own, so that neither encoding
//! nor a backend can hold up a scrape.

mod answer;
mod client;
mod delta;
mod link;
mod metrics;
mod queue;
mod resource;
mod spans;
mod tls;
mod transport;

use std::{cell::RefCell, io, sync::Arc, thread, time::Duration};

use delta::{Delivered, Total};
use link::{Link, Loss};
use queue::Queue;
use resource::Resources;
use stallscope_collectors::platform::clock;
use tokio::{
    sync::{oneshot, watch},
    time::{Instant, sleep, sleep_until, timeout},
};
use tracing::{info, warn};

use crate::{
    config::otlp::{Otlp, Signal, Temporality},
    daemon::Daemon,
    usage_error::UsageError,
};

const POLL: Duration = Duration::from_millis(250);
/// A batch that a backend has not taken for this long may be what it chokes on.
const MAX_RETRY_TIME: Duration = Duration::from_secs(300);
/// Well under the 4 MiB that gRPC servers take by default, which counts after decompression.
const REQUEST_BYTES: usize = 1 << 20;
/// Spans or data points that are encoded together. Even the largest stay under 4 MiB.
const PIECE_ITEMS: usize = 64;

/// An encoded export request.
#[derive(Default)]
struct Request {
    body: Vec<u8>,
    /// Spans or data points.
    items: u64,
    /// With delta temporality, the totals that it brings the backend up to.
    totals: Vec<Total>,
}

/// Adds a piece to the last request, or starts another. Protobuf messages merge when joined.
fn pack(requests: &mut Vec<Request>, piece: Request) {
    match requests.last_mut() {
        Some(last) if last.body.len() + piece.body.len() <= REQUEST_BYTES => {
            last.body.extend(piece.body);
            last.items += piece.items;
            last.totals.extend(piece.totals);
        }
        _ => requests.push(piece),
    }
}

/// Tells the exporter's tasks that the agent is stopping.
#[derive(Clone)]
struct Stop(watch::Receiver<bool>);

impl Stop {
    fn is_asked(&self) -> bool {
        *self.0.borrow() || self.0.has_changed().is_err()
    }

    async fn asked(&self) {
        let _ = self.0.clone().wait_for(|&is_asked| is_asked).await;
    }

    async fn or_until(&self, time: Instant) {
        tokio::select! {
            () = self.asked() => {}
            () = sleep_until(time) => {}
        }
    }
}

/// An exporter whose certificates have been read.
pub struct Exporter {
    traces: Option<Link>,
    metrics: Option<Link>,
}

pub struct Running {
    stop: watch::Sender<bool>,
    ended: oneshot::Receiver<()>,
    flush_timeout: Duration,
}

impl Exporter {
    pub fn new(settings: &Otlp) -> Result<Self, UsageError> {
        settings.warnings.iter().for_each(|warning| warn!("{warning}"));
        let link = |signal| {
            let route = settings.routes.iter().find(|route| route.signal == signal);
            route.cloned().map(Link::new).transpose().map_err(UsageError)
        };
        Ok(Self { traces: link(Signal::Traces)?, metrics: link(Signal::Metrics)? })
    }

    pub fn wants_traces(&self) -> bool {
        self.traces.is_some()
    }

    pub fn start(self, daemon: Arc<Daemon>) -> io::Result<Running> {
        let otlp = &daemon.config.otlp;
        let (stop, stopping) = watch::channel(false);
        let (end, ended) = oneshot::channel();
        let running = Running { stop, ended, flush_timeout: otlp.flush_timeout };
        if otlp.routes.is_empty() {
            return Ok(running);
        }
        for route in &otlp.routes {
            info!("sending {} to {}", route.signal.name(), route.place());
        }
        let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        thread::Builder::new().name("otlp".into()).spawn(move || {
            tokio.block_on(self.run(&daemon, &Stop(stopping)));
            let _ = end.send(());
        })?;
        Ok(running)
    }

    async fn run(self, daemon: &Daemon, stop: &Stop) {
        let settings = &daemon.config.otlp;
        let resources = Resources::new(&daemon.config);
        let queue = RefCell::new(Queue::new(settings.max_queued_spans as usize));
        let traces = async {
            if let Some(link) = self.traces {
                tokio::select! {
                    () = keep_filling(daemon, &queue) => {}
                    () = send_traces(daemon, &resources, &queue, link, stop) => {}
                }
            }
        };
        let metrics = async {
            if let Some(link) = self.metrics {
                send_metrics(daemon, &resources, link, stop).await;
            }
        };
        tokio::select! {
            _ = async { tokio::join!(traces, metrics) } => {}
            () = async { stop.asked().await; sleep(settings.flush_timeout).await } => {
                let spans = queue.borrow().unsent();
                warn!(spans, "otlp.flush_timeout has passed; what is still unsent is lost");
            }
        }
    }
}

impl Running {
    /// Brings the totals up to date for the last export, while the collectors still run.
    pub async fn measure_last(&self, daemon: &Daemon) {
        if daemon.config.otlp.routes.iter().any(|route| route.signal == Signal::Metrics) {
            let _ = timeout(Duration::from_secs(1), daemon.runtime.refresh()).await;
        }
    }

    /// Sends what is left, within `otlp.flush_timeout`. Stop the collectors first.
    pub async fn flush(self) {
        self.stop.send_replace(true);
        // The thread keeps the deadline itself, unless it is stuck on a file.
        let _ = timeout(self.flush_timeout + Duration::from_millis(500), self.ended).await;
    }
}

fn fill(daemon: &Daemon, queue: &RefCell<Queue>, all: bool) {
    let lost = queue.borrow_mut().extend(daemon.take_traces(all));
    daemon.dropped("otlp", "queue_full", lost as u64);
}

/// Goes on during an outage, so that it is the queue that chooses what to lose.
async fn keep_filling(daemon: &Daemon, queue: &RefCell<Queue>) {
    loop {
        fill(daemon, queue, false);
        sleep(POLL).await;
    }
}

async fn send_traces(
    daemon: &Daemon,
    resources: &Resources,
    queue: &RefCell<Queue>,
    mut link: Link,
    stop: &Stop,
) {
    let count = |loss: Loss| {
        daemon.dropped("otlp", "spans_rejected", loss.rejected);
        daemon.dropped("otlp", "spans_expired", loss.expired);
    };
    count(Loss::default());
    loop {
        let is_last = stop.is_asked();
        fill(daemon, queue, is_last);
        let batch = queue.borrow_mut().next_batch();
        if batch.is_empty() {
            if is_last {
                return;
            }
            stop.or_until(Instant::now() + POLL).await;
            continue;
        }
        let loss = match spans::encode(&batch, resources).await {
            Ok(requests) => link.deliver(requests, Instant::now() + MAX_RETRY_TIME, stop).await,
            Err(error) => {
                warn!("can't encode spans: {error}");
                let spans = batch.iter().map(|trace| trace.spans.len() as u64).sum();
                daemon.dropped("otlp", "spans_unencodable", spans);
                continue;
            }
        };
        // A backend doesn't say which spans it rejected.
        if loss == Loss::default() {
            batch.iter().for_each(|trace| daemon.acknowledge(trace));
        }
        count(loss);
    }
}

async fn send_metrics(daemon: &Daemon, resources: &Resources, mut link: Link, stop: &Stop) {
    let count = |loss: Loss| {
        daemon.dropped("otlp", "points_rejected", loss.rejected);
        daemon.dropped("otlp", "points_expired", loss.expired);
    };
    count(Loss::default());
    let settings = &daemon.config.otlp;
    let mut clocks = clock::both();
    let mut previous = clocks.monotonic;
    let mut deltas = (settings.temporality == Temporality::Delta).then(Delivered::default);
    let mut due = Instant::now() + settings.metrics_interval;
    loop {
        stop.or_until(due).await;
        let is_last = stop.is_asked();
        due = Instant::now()
            + if is_last { settings.flush_timeout } else { settings.metrics_interval };
        let snapshot = daemon.snapshot().await;
        clocks = metrics::steady(clocks, clock::both());
        let now = clock::now();
        deltas.iter_mut().for_each(|delivered| delivered.forget_ended(&snapshot, previous));
        previous = now;
        let form =
            metrics::Form { clocks, now, histograms: settings.histograms, deltas: deltas.as_ref() };
        let requests = metrics::encode(&snapshot, resources, form);
        drop(snapshot);
        for mut request in requests {
            let totals = std::mem::take(&mut request.totals);
            let loss = link.deliver(vec![request], due, stop).await;
            // The next export makes up for one that is given up.
            if let Some(delivered) = deltas.as_mut().filter(|_| loss.expired == 0) {
                delivered.note(totals);
            }
            count(loss);
        }
        if is_last {
            return;
        }
    }
}

#[cfg(test)]
mod golden;
#[cfg(test)]
mod tests;
