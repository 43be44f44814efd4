//! The thread that runs one collector.

use std::{
    io,
    os::fd::AsFd,
    panic::{self, AssertUnwindSafe},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use nix::{
    poll::{PollFd, PollFlags, poll},
    sys::eventfd::{EfdFlags, EventFd},
};
use stallscope_collectors::{
    Collector, Problem, Services, Session, State,
    model::{Batch, Moment},
};
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use super::{ANSWER_TIME, Sink};

const DRAIN_MILLISECONDS: u16 = 250;
/// With no scrapes, collectors still write this often, for the history.
const LONGEST_PERIOD: Duration = Duration::from_secs(15);

#[derive(Default)]
struct Status {
    state: Option<State>,
    /// The last request that has been served.
    served: u64,
    has_ended: bool,
}

struct Shared {
    name: &'static str,
    sink: Arc<dyn Sink>,
    status: watch::Sender<Status>,
    requested: AtomicU64,
    must_stop: AtomicBool,
    bell: EventFd,
}

pub struct Worker {
    pub name: &'static str,
    stop_time: Duration,
    shared: Arc<Shared>,
}

impl Worker {
    pub fn start(
        collector: Arc<dyn Collector>,
        services: Arc<Services>,
        sink: Arc<dyn Sink>,
    ) -> io::Result<Self> {
        let (name, stop_time) = (collector.name(), collector.stop_time());
        let shared = Arc::new(Shared {
            name,
            sink,
            status: watch::Sender::default(),
            requested: AtomicU64::new(0),
            must_stop: AtomicBool::new(false),
            bell: EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?,
        });
        let own = Arc::clone(&shared);
        thread::Builder::new().name(name.into()).spawn(move || {
            match panic::catch_unwind(AssertUnwindSafe(|| own.run(&*collector, &services))) {
                Ok(Ok(())) => {}
                Ok(Err(state)) => own.enter(state),
                Err(_) => own.enter(State::Failed(Problem::new(
                    "the collector crashed",
                    "Please report this, with the agent's log.",
                ))),
            }
            own.status.send_modify(|status| status.has_ended = true);
        })?;
        Ok(Self { name, stop_time, shared })
    }

    pub fn state(&self) -> Option<State> {
        self.shared.status.borrow().state.clone()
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
        let _ = self.shared.bell.write(1);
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
                format!("the collector hasn't answered within {} s", ANSWER_TIME.as_secs()),
                "Check whether the agent is short of CPU or memory. The collector recovers when it answers.",
            )));
        }
    }

    pub fn ask_to_stop(&self) {
        self.shared.must_stop.store(true, SeqCst);
        let _ = self.shared.bell.write(1);
    }

    pub async fn stopped(&self, asked: Instant) {
        let _ = timeout_at(asked + self.stop_time, self.until(|status| status.has_ended)).await;
    }
}

impl Shared {
    fn enter(&self, state: State) {
        self.status.send_if_modified(|status| {
            let is_new = status.state.as_ref() != Some(&state);
            if is_new {
                self.sink.note(self.name, &state);
                status.state = Some(state);
            }
            is_new
        });
    }

    /// Runs until it is asked to stop. The error is the state in which the collector stays.
    fn run(&self, collector: &dyn Collector, services: &Services) -> Result<(), State> {
        if !collector.is_enabled() {
            return Err(State::Disabled);
        }
        let mut session = services.start(collector)?;
        let (mut written, mut served) = (Moment::now(), 0);
        self.enter(State::of(&*session));
        while !self.must_stop.load(SeqCst) {
            let is_urgent = session.drain();
            let (requested, now) = (self.requested.load(SeqCst), Moment::now());
            if is_urgent || requested > served || now.since(written) >= LONGEST_PERIOD {
                let mut batch = Batch::new(written, now);
                match session.collect(&mut batch) {
                    Ok(()) => {
                        self.sink.write(self.name, batch);
                        self.enter(State::of(&*session));
                    }
                    // It is asked again next time, since the cause may pass.
                    Err(problem) => self.enter(State::Failed(problem)),
                }
                (written, served) = (now, requested);
                self.status.send_modify(|status| status.served = served);
                rest(&mut *session, Moment::now().since(now));
            }
            self.pass_on_events(&mut *session);
            if let Some(calls) = session.take_underway() {
                self.sink.underway(self.name, calls);
            }
            self.sleep(&*session);
        }
        session.drain();
        self.pass_on_events(&mut *session);
        Ok(())
    }

    fn pass_on_events(&self, session: &mut dyn Session) {
        let mut events = session.take_events();
        events.retain(|event| event.thread.workload.mentioned().is_some());
        self.sink.events(events);
    }

    fn sleep(&self, session: &dyn Session) {
        let descriptors = session.descriptors().into_iter().chain([self.bell.as_fd()]);
        let _ = poll(
            &mut descriptors.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect::<Vec<_>>(),
            DRAIN_MILLISECONDS,
        );
        let _ = self.bell.read();
    }
}

/// Lets a collector spend about a tenth of its time on batches, however often it is asked.
/// Scrapes wait rather than get old figures.
fn rest(session: &mut dyn Session, worked: Duration) {
    const STEP: Duration = Duration::from_millis(10);
    let until = Moment::now() + (worked * 9).clamp(STEP, 20 * STEP);
    while Moment::now() < until {
        // Not `sleep`, whose calls would show in the misses of a probe on `do_nanosleep`.
        thread::park_timeout(STEP);
        session.drain();
    }
}
