//! The running agent: its collectors, and all that it keeps of what they write.

mod diagnoses;
mod past;

use std::{
    io,
    sync::{Arc, Mutex, Weak},
    thread,
    time::Duration,
};

use stallscope_analysis::{
    diagnosis::Tracker,
    render::page::{Outline, Scale},
    times::Range,
};
use stallscope_collectors::platform::{
    Batch, Event, OpenCall, State, clock, lock, workload::Scope,
};
use stallscope_model::{
    Exemplar, Level, Moment, Period,
    status::{CollectorStatus, HistoryStatus, Status},
};
use tracing::{error, info, warn};

use crate::{
    config::Config,
    history::History,
    kubernetes,
    metrics::{Snapshot, own},
    overhead::Overhead,
    runtime::{Runtime, Sink},
    store::Store,
    stored::{Source, Writer},
    traces::{Correlator, MAX_HELD, Trace},
};

/// All that the agent keeps of what collectors write.
pub struct Data {
    store: Mutex<Store>,
    history: Mutex<History>,
    tracker: Mutex<Tracker>,
    /// The periods that requests are waiting to see filled.
    listeners: Mutex<Vec<Weak<Mutex<Period>>>>,
    correlator: Mutex<Correlator>,
    /// The traces that the exporter has yet to take. `None` if there is none.
    traces: Option<Mutex<Vec<Trace>>>,
    min_age: Duration,
    level: Level,
}

impl Data {
    pub fn new(config: &Config, scope: Scope, wants_traces: bool) -> Self {
        Self {
            store: Mutex::new(Store::new(config.metrics.clone(), scope)),
            history: Mutex::new(History::new(config.metrics.max_workloads as usize)),
            tracker: Mutex::default(),
            listeners: Mutex::default(),
            correlator: Mutex::default(),
            traces: wants_traces.then(Mutex::default),
            min_age: config.metrics.min_age,
            level: config.metrics.level.into(),
        }
    }

    /// Hands the traces that are complete to the history and the exporter; with `all`, the rest too.
    fn correlate(&self, events: Vec<Event>, all: bool) {
        let clocks = clock::both();
        // Held throughout, so that the exporter's last call finds no trace on its way.
        let mut correlator = lock(&self.correlator);
        let mut lost = correlator.add(events);
        let traces = correlator.take(clocks, all);
        if !traces.is_empty() {
            lock(&self.history)
                .add_events(traces.iter().filter_map(Trace::summary).collect(), clocks.monotonic);
        }
        if let Some(mut waiting) = self.traces.as_ref().map(lock) {
            let room = MAX_HELD.saturating_sub(waiting.len());
            lost += traces.iter().skip(room).map(|trace| trace.spans.len()).sum::<usize>();
            waiting.extend(traces.into_iter().take(room));
        }
        drop(correlator);
        if lost > 0 {
            lock(&self.store).dropped("traces", "queue_full", lost as u64);
        }
    }

    /// A copy, since a collector that waited for the lock would hold up scrapes.
    pub fn history(&self) -> History {
        lock(&self.history).clone()
    }

    /// Adds every series to the agent's own.
    pub fn export(&self, own: Snapshot) -> Snapshot {
        lock(&self.store).export(own)
    }
}

impl Sink for Data {
    fn write(&self, collector: &'static str, mut batch: Batch) {
        if let Some(mut increment) = batch.increment(self.min_age, clock::both()) {
            let mut tracker = lock(&self.tracker);
            diagnoses::update(&mut tracker, &increment, self.level, &mut batch);
            increment.period.diagnosed = tracker.take_diagnosed();
            drop(tracker);
            lock(&self.history).add(&increment);
            lock(&self.listeners).retain(|period| {
                period.upgrade().map(|period| lock(&period).add_increment(&increment)).is_some()
            });
        }
        lock(&self.store).write(collector, batch);
    }

    fn events(&self, events: Vec<Event>) {
        self.correlate(events, false);
    }

    fn open_calls(&self, collector: &'static str, calls: Vec<OpenCall>) {
        lock(&self.correlator).expect(collector, calls);
    }

    fn note(&self, collector: &'static str, state: &State) {
        lock(&self.store).set_visible(collector, state.is_measuring());
        let name = state.name();
        match (state, state.problem()) {
            (State::Failed(problem), _) => {
                error!(collector, remedy = problem.remedy, "collector is {name}: {}", problem.cause)
            }
            (_, Some(problem)) => {
                warn!(collector, remedy = problem.remedy, "collector is {name}: {}", problem.cause)
            }
            (_, None) => info!(collector, "collector is {name}"),
        }
    }
}

pub struct Daemon {
    pub config: Config,
    pub scope: Scope,
    pub runtime: Runtime,
    pub overhead: Overhead,
    pub data: Arc<Data>,
    /// `None` if the history isn't stored.
    writer: Option<Writer>,
}

impl Source for Daemon {
    fn history(&self, now: Moment) -> History {
        lock(&self.data.history).seal_if_ripe(now).clone()
    }

    fn ask(&self) {
        self.runtime.ask();
    }
}

impl Daemon {
    pub fn start(config: Config, scope: Scope, wants_traces: bool) -> io::Result<Self> {
        let data = Arc::new(Data::new(&config, scope.clone(), wants_traces));
        let mut services = kubernetes::services(&config, scope.clone())?;
        services.wants_events = wants_traces || config.http.debug_listen.0.is_some();
        let mut collectors = config.collectors.clone();
        if !wants_traces {
            collectors.omit_span_details();
        }
        let runtime = Runtime::start(collectors.all(), services, data.clone())?;
        let (overhead, writer) = (Overhead::new(config.overhead.clone()), Writer::new(&config));
        Ok(Self { config, scope, runtime, overhead, data, writer })
    }

    /// Its thread has the privileges of the calling one.
    pub fn start_storing(self: &Arc<Self>) -> io::Result<()> {
        self.writer.iter().try_for_each(|writer| writer.start(Arc::<Self>::clone(self)))
    }

    /// Writes what is still unsaved, unless the disk takes too long.
    pub async fn finish_storing(&self) {
        if let Some(writer) = &self.writer {
            self.runtime.refresh().await;
            writer.finish();
        }
    }

    /// The error says why that range can't be asked about.
    pub fn check_range(&self, range: Range) -> Result<(), String> {
        past::check(range, self.writer.as_ref())
    }

    /// What was measured in a range, in wall time.
    pub async fn recall(&self, range: Range) -> anyhow::Result<Period> {
        self.runtime.refresh().await;
        past::recall(self.data.history(), self.writer.as_ref(), range).await
    }

    /// The same more cheaply, without measuring first. It may have no stacks but this workload's.
    pub async fn glance(&self, range: Range, workload: Option<String>) -> anyhow::Result<Period> {
        past::glance(self.data.history(), self.writer.as_ref(), range, workload).await
    }

    /// For the page's timeline.
    pub async fn outline(&self, workload: Option<String>, scale: Scale) -> anyhow::Result<Outline> {
        past::outline(self.data.history(), self.writer.as_ref(), workload, scale).await
    }

    pub fn status(&self) -> Status {
        let collector = |(name, state): (&str, Option<State>)| {
            let problem = state.as_ref().and_then(State::problem);
            CollectorStatus {
                name: name.into(),
                state: state.as_ref().map_or("starting", State::name).into(),
                cause: problem.map(|problem| problem.cause.clone()),
                remedy: problem.map(|problem| problem.remedy.clone()),
            }
        };
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            time: Moment::of_wall_time(clock::both().wall).since(Moment::default()).as_secs_f64(),
            collectors: self.runtime.states().map(collector).collect(),
            history: HistoryStatus {
                on_disk: self.writer.is_some(),
                problem: self.writer.as_ref().and_then(Writer::problem),
            },
        }
    }

    /// Every series, freshly measured.
    pub async fn snapshot(&self) -> Snapshot {
        self.runtime.refresh().await;
        let mut own =
            own::snapshot(self.runtime.states(), self.runtime.services.directory.is_api_up());
        if let Some(writer) = &self.writer {
            let is_up = f64::from(writer.problem().is_none());
            own.add(&own::HISTORY_UP, Vec::new(), is_up.into(), Moment::default());
        }
        self.overhead.report(&self.runtime, &mut own);
        self.data.export(own)
    }

    /// The traces that are complete; with `all`, as at exit, the rest too.
    pub fn take_traces(&self, all: bool) -> Vec<Trace> {
        self.data.correlate(Vec::new(), all);
        let waiting = self.data.traces.as_ref().map(|traces| std::mem::take(&mut *lock(traces)));
        let mut traces = waiting.unwrap_or_default();
        let tracker = lock(&self.data.tracker);
        for span in traces.iter_mut().flat_map(|trace| &mut trace.spans) {
            diagnoses::annotate(&tracker, &mut span.event);
        }
        traces
    }

    /// A backend has this trace, so histograms may point to it.
    pub fn acknowledge(&self, trace: &Trace) {
        let mut store = lock(&self.data.store);
        for span in &trace.spans {
            let seconds = span.event.end.since(span.event.start).as_secs_f64();
            for (metric, labels) in &span.event.counted_in {
                let exemplar =
                    Exemplar { seconds, time: span.end, trace_id: trace.id, span_id: span.id };
                store.add_exemplar(metric, &span.event.thread.workload, labels.clone(), exemplar);
            }
        }
    }

    /// Counts what an exporter lost.
    pub fn dropped(&self, component: &'static str, reason: &'static str, count: u64) {
        lock(&self.data.store).dropped(component, reason, count);
    }

    /// The next `length` of time.
    pub async fn record(&self, length: Duration) -> Period {
        self.runtime.refresh().await;
        let period = Arc::default();
        lock(&self.data.listeners).push(Arc::downgrade(&period));
        tokio::time::sleep(length).await;
        self.runtime.refresh().await;
        std::mem::take(&mut *lock(&period))
    }

    /// Keeps the budget, and restarts collectors. They inherit the privileges of the calling thread.
    pub fn supervise(self: &Arc<Self>) -> io::Result<()> {
        let daemon = Arc::clone(self);
        let thread = thread::Builder::new().name("supervisor".into());
        thread.spawn(move || daemon.overhead.supervise(&daemon.runtime)).map(drop)
    }
}

#[cfg(test)]
mod tests;
