//! What a worker shares with the thread that runs its collector.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use nix::sys::eventfd::EventFd;
use stallscope_collectors::platform::{Collector, Problem, Services, State, lock};
use stallscope_model::Moment;
use tokio::sync::watch;

use super::{Directive, Sink};

#[derive(Default)]
pub(super) struct Status {
    pub state: Option<State>,
    /// The last request that has been served.
    pub served: u64,
    pub has_ended: bool,
}

pub(super) struct Shared {
    pub collector: Arc<dyn Collector>,
    pub services: Arc<Services>,
    pub sink: Arc<dyn Sink>,
    pub status: watch::Sender<Status>,
    pub requested: AtomicU64,
    pub must_stop: AtomicBool,
    pub wakeup: EventFd,
    pub directive: Mutex<Directive>,
    /// The number of the thread that counts. Any other has been given up for hung.
    pub attempt: AtomicU64,
    pub heartbeat: Mutex<Heartbeat>,
}

/// What that thread last said of itself.
#[derive(Clone, Copy, Default)]
pub struct Heartbeat {
    /// If it hasn't been heard from by then, it is hung.
    pub(super) due: Moment,
    /// When it last loaded or unloaded programs. That is in the future while it does, or is about to.
    pub settled: Moment,
    /// Of all attempts.
    pub cpu: Duration,
}

impl Shared {
    pub fn enter(&self, state: State) {
        self.status.send_if_modified(|status| {
            let is_new = status.state.as_ref() != Some(&state);
            if is_new {
                self.sink.note(self.collector.name(), &state);
                status.state = Some(state);
            }
            is_new
        });
    }

    pub fn give_up(&self) {
        self.attempt.fetch_add(1, SeqCst);
        self.enter(State::Failed(Problem::new(
            "the collector hangs",
            "It is started anew, unless several of its threads hang already. Please report this, with the agent's log.",
        )));
        lock(&self.heartbeat).settled = Moment::default();
        self.status.send_modify(|status| status.has_ended = true);
    }
}
