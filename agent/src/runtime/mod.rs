//! Owns the collectors. Each runs in a thread of its own, so one's trouble never stops another.

mod attempt;
mod shared;
mod worker;

use std::{io, sync::Arc, time::Duration};

use stallscope_collectors::platform::{
    Batch, Collector, Event, OpenCall, Sampling, Services, State,
};
use tokio::time::Instant;
pub use worker::Worker;

/// A collector that takes longer than this to answer is reported as failed, until it does.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a view waits for the names of its stacks.
const SYMBOL_TIME: Duration = Duration::from_secs(8);

/// Waits a while for the stacks written so far to get their names.
pub async fn wait_for_symbols(services: &Arc<Services>) {
    let services = Arc::clone(services);
    let _ = tokio::task::spawn_blocking(move || services.wait_for_symbols(SYMBOL_TIME)).await;
}

/// Where collectors' batches go.
pub trait Sink: Send + Sync {
    fn write(&self, collector: &'static str, batch: Batch);

    fn events(&self, _events: Vec<Event>) {}

    fn open_calls(&self, _collector: &'static str, _calls: Vec<OpenCall>) {}

    /// A collector's state has changed.
    fn note(&self, _collector: &'static str, _state: &State) {}
}

/// How much of its work a collector does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    #[default]
    Full,
    Lean,
    Paused,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Directive {
    pub detail: Detail,
    /// It has just been given more to do, and may yet lose that again.
    pub is_on_trial: bool,
    pub sampling: Sampling,
}

pub struct Runtime {
    pub workers: Vec<Worker>,
    pub services: Arc<Services>,
}

impl Runtime {
    pub fn start(
        collectors: Vec<Arc<dyn Collector>>,
        mut services: Services,
        sink: Arc<dyn Sink>,
    ) -> io::Result<Self> {
        services.wants_user_symbols = collectors
            .iter()
            .any(|collector| collector.is_enabled() && collector.wants_user_symbols());
        let services = Arc::new(services);
        let start = |collector| Worker::start(collector, Arc::clone(&services), Arc::clone(&sink));
        Ok(Self {
            workers: collectors.into_iter().map(start).collect::<io::Result<_>>()?,
            services,
        })
    }

    /// Each collector's state, which is `None` while it starts.
    pub fn states(&self) -> impl Iterator<Item = (&'static str, Option<State>)> {
        self.workers.iter().map(|worker| (worker.name, worker.state()))
    }

    /// The error says why a collector isn't measuring. One that is paused still has a past.
    pub fn require_measuring(&self, collector: &str) -> Result<(), String> {
        match self.states().find(|(name, _)| *name == collector).and_then(|(_, state)| state) {
            Some(State::Running | State::Degraded(_) | State::Paused(_)) => Ok(()),
            Some(state) => Err(format!("{collector} is {state}")),
            None => Err(format!("{collector} is still starting")),
        }
    }

    /// Waits until every collector has a state.
    pub async fn started(&self) {
        for worker in &self.workers {
            worker.started().await;
        }
    }

    /// Like [`refresh`](Self::refresh), without waiting.
    pub fn ask(&self) {
        self.workers.iter().for_each(|worker| _ = worker.request());
    }

    /// Has every collector write what it has. Calls that overlap share one measurement.
    pub async fn refresh(&self) {
        let deadline = Instant::now() + ANSWER_TIMEOUT;
        let tickets: Vec<_> = self.workers.iter().map(Worker::request).collect();
        for (worker, ticket) in self.workers.iter().zip(tickets) {
            worker.answered(ticket, deadline).await;
        }
    }

    pub async fn stop(&self) {
        let asked = Instant::now();
        self.workers.iter().for_each(Worker::ask_to_stop);
        for worker in &self.workers {
            worker.stopped(asked).await;
        }
    }
}

#[cfg(test)]
mod tests;
