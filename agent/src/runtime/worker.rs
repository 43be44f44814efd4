//! One collector, as the rest of the agent sees it: its state, requests to it, and its restarts.

use std::{
    io,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    thread::JoinHandle,
    time::Duration,
};

use nix::sys::eventfd::{EfdFlags, EventFd};
use stallscope_collectors::platform::{Collector, Problem, Services, State, clock, lock};
use stallscope_model::Moment;
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use super::{
    ANSWER_TIMEOUT, Directive, Sink, attempt,
    shared::{Heartbeat, Shared, Status},
};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// A thread that hangs keeps its programs and maps, so only this many are left behind.
const MAX_HUNG: usize = 2;

struct Restarts {
    thread: JoinHandle<()>,
    began: Moment,
    pause: Duration,
    next: Option<Moment>,
    hung: Vec<JoinHandle<()>>,
    count: u64,
}

pub struct Worker {
    pub name: &'static str,
    shared: Arc<Shared>,
    restarts: Mutex<Restarts>,
}

impl Worker {
    pub fn start(
        collector: Arc<dyn Collector>,
        services: Arc<Services>,
        sink: Arc<dyn Sink>,
    ) -> io::Result<Self> {
        let name = collector.name();
        let shared = Arc::new(Shared {
            collector,
            services,
            sink,
            status: watch::Sender::default(),
            requested: AtomicU64::new(0),
            must_stop: AtomicBool::new(false),
            wakeup: EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?,
            directive: Mutex::default(),
            attempt: AtomicU64::new(0),
            heartbeat: Mutex::default(),
        });
        let restarts = Mutex::new(Restarts {
            thread: attempt::spawn(&shared)?,
            began: clock::now(),
            pause: FIRST_PAUSE,
            next: None,
            hung: Vec::new(),
            count: 0,
        });
        Ok(Self { name, shared, restarts })
    }

    pub fn collector(&self) -> &dyn Collector {
        &*self.shared.collector
    }

    pub fn state(&self) -> Option<State> {
        self.shared.status.borrow().state.clone()
    }

    pub(super) fn has_ended(&self) -> bool {
        self.shared.status.borrow().has_ended
    }

    pub fn heartbeat(&self) -> Heartbeat {
        *lock(&self.shared.heartbeat)
    }

    /// The share of its events that the collector looks at, which is 0 unless it measures.
    pub fn sampled_share(&self) -> f64 {
        let is_measuring = self.state().is_some_and(|state| state.is_measuring());
        f64::from(is_measuring) / f64::from(1 << lock(&self.shared.directive).sampling.events)
    }

    pub fn restarts(&self) -> u64 {
        lock(&self.restarts).count
    }

    /// Returns the last directive.
    pub fn direct(&self, directive: Directive) -> Directive {
        let old = std::mem::replace(&mut *lock(&self.shared.directive), directive);
        if old.detail != directive.detail && !self.has_ended() {
            let mut heartbeat = lock(&self.shared.heartbeat);
            heartbeat.settled = heartbeat.due;
        }
        if old != directive {
            let _ = self.shared.wakeup.write(1);
        }
        old
    }

    /// Starts the collector anew if it has failed or hangs, after a pause that doubles each time.
    pub fn restart_if_failed(&self, now: Moment) {
        let mut restarts = lock(&self.restarts);
        let has_ended = self.has_ended();
        if !has_ended && now > self.heartbeat().due {
            self.shared.give_up();
        } else if !has_ended || !matches!(self.state(), Some(State::Failed(_))) {
            return;
        }
        if restarts.next.is_none() {
            if now.since(restarts.began) > 2 * LONGEST_PAUSE {
                restarts.pause = FIRST_PAUSE;
            }
            restarts.next = Some(now + restarts.pause);
            restarts.pause = (restarts.pause * 2).min(LONGEST_PAUSE);
        }
        restarts.hung.retain(|thread| !thread.is_finished());
        let has_room = restarts.thread.is_finished() || restarts.hung.len() < MAX_HUNG;
        if restarts.next > Some(now) || !has_room || self.shared.must_stop.load(SeqCst) {
            return;
        }
        restarts.next = None;
        if let Ok(thread) = attempt::spawn(&self.shared) {
            let old = std::mem::replace(&mut restarts.thread, thread);
            restarts.hung.push(old);
            restarts.began = now;
            restarts.count += 1;
        }
    }

    async fn until(&self, holds: impl FnMut(&Status) -> bool) {
        // The sender lives as long as `self`.
        let _ = self.shared.status.subscribe().wait_for(holds).await;
    }

    pub async fn started(&self) {
        self.until(|status| status.state.is_some()).await;
    }

    pub fn request(&self) -> u64 {
        let ticket = self.shared.requested.fetch_add(1, SeqCst) + 1;
        let _ = self.shared.wakeup.write(1);
        ticket
    }

    pub async fn answered(&self, ticket: u64, deadline: Instant) {
        let is_settled = |status: &Status| {
            status.served >= ticket
                || status.has_ended
                || !status.state.as_ref().is_some_and(State::is_measuring)
        };
        if timeout_at(deadline, self.until(is_settled)).await.is_err() {
            self.shared.enter(State::Failed(Problem::new(
                format!("the collector hasn't answered within {} s", ANSWER_TIMEOUT.as_secs()),
                "Check whether the agent is short of CPU or memory. The collector recovers when it answers.",
            )));
        }
    }

    pub fn ask_to_stop(&self) {
        self.shared.must_stop.store(true, SeqCst);
        let _ = self.shared.wakeup.write(1);
    }

    pub async fn stopped(&self, asked: Instant) {
        let deadline = asked + self.collector().stop_time();
        let _ = timeout_at(deadline, self.until(|status| status.has_ended)).await;
    }
}
