//! The thread that runs one collector, until it is stopped or fails.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd},
    panic::{self, AssertUnwindSafe},
    sync::{Arc, atomic::Ordering::SeqCst},
    thread::{self, JoinHandle},
    time::Duration,
};

use nix::poll::{PollFd, PollFlags, poll};
use stallscope_collectors::platform::{
    Batch, Lean, Priority, Problem, Session, State, clock, lock, pause,
};
use stallscope_model::Moment;

use super::{Detail, shared::Shared};

const DRAIN_TIME: Duration = Duration::from_millis(250);
const IDLE_TIME: Duration = Duration::from_secs(2);
/// With no scrapes, collectors still write this often, for the history. At the usual scrape
/// interval, they would often do so just before a scrape, and then again for it.
const LONGEST_PERIOD: Duration = Duration::from_secs(17);
/// A collector that is silent or fails for this long is started anew.
pub const HANG_TIMEOUT: Duration = Duration::from_secs(30);
/// The same while it starts or stops. The kernel takes a while over each of many probes.
const LOADING_TIMEOUT: Duration = Duration::from_secs(300);

struct Attempt {
    shared: Arc<Shared>,
    number: u64,
    lean: Option<Lean>,
    hidden_threads: Option<Problem>,
    /// `None` while it is paused.
    session: Option<Box<dyn Session>>,
    detail: Detail,
    written: Moment,
    failing_since: Option<Moment>,
    cpu: Duration,
}

pub fn spawn(shared: &Arc<Shared>) -> io::Result<JoinHandle<()>> {
    let own = Arc::clone(shared);
    let number = shared.attempt.fetch_add(1, SeqCst) + 1;
    lock(&shared.heartbeat).due = clock::now() + LOADING_TIMEOUT;
    shared.status.send_modify(|status| status.has_ended = false);
    thread::Builder::new().name(shared.collector.name().into()).spawn(move || {
        let attempt = Attempt {
            lean: own.collector.lean(&own.services),
            hidden_threads: None,
            shared: Arc::clone(&own),
            number,
            session: None,
            detail: Detail::Paused,
            written: clock::now(),
            failing_since: None,
            cpu: Duration::ZERO,
        };
        let crash =
            Problem::new("the collector crashed", "Please report this, with the agent's log.");
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| attempt.run()));
        if own.attempt.load(SeqCst) == number {
            lock(&own.heartbeat).settled = clock::now();
            let is_first_start = own.status.borrow().state.is_none();
            match outcome.unwrap_or(Err(State::Failed(crash))) {
                Ok(()) => {}
                // What has worked here before is worth another try.
                Err(State::Unsupported(why)) if !is_first_start => own.enter(State::Failed(why)),
                Err(state) => own.enter(state),
            }
            own.status.send_modify(|status| status.has_ended = true);
        }
    })
}

impl Attempt {
    fn is_current(&self) -> bool {
        self.shared.attempt.load(SeqCst) == self.number
    }

    /// Runs until it is asked to stop. The error is the state in which the collector stays.
    fn run(mut self) -> Result<(), State> {
        if !self.shared.collector.is_enabled() {
            return Err(State::Disabled);
        }
        if self.shared.collector.needs().bpf {
            self.hidden_threads = self.shared.services.hidden_threads();
        }
        let mut served = 0;
        let mut applied = None;
        while !self.shared.must_stop.load(SeqCst) && self.is_current() {
            let directive = *lock(&self.shared.directive);
            if applied.replace(directive) != Some(directive) {
                self.change_to(directive.detail)?;
                self.report_state();
            }
            self.send_heartbeat(HANG_TIMEOUT);
            self.thin()?;
            let is_urgent = self.session.as_mut().is_some_and(|session| session.drain());
            let requested = self.shared.requested.load(SeqCst);
            let now = clock::now();
            if is_urgent || requested > served || now.since(self.written) >= LONGEST_PERIOD {
                self.collect()?;
                served = requested;
                self.shared.status.send_modify(|status| status.served = status.served.max(served));
                self.rest(clock::now().since(now))?;
            }
            self.pass_on_events();
            let due = self.thin()?;
            self.sleep(due);
        }
        if let Some(session) = &mut self.session {
            session.drain();
        }
        self.pass_on_events();
        Ok(())
    }

    /// Returns when that is next due, if it matters.
    fn thin(&mut self) -> Result<Option<Moment>, State> {
        let wanted = lock(&self.shared.directive).sampling;
        self.session.as_mut().map_or(Ok(None), |session| session.thin(wanted))
    }

    /// Promises to be heard from again within this time.
    fn send_heartbeat(&mut self, within: Duration) {
        let cpu = clock::thread_time();
        if self.is_current() {
            let mut heartbeat = lock(&self.shared.heartbeat);
            let now = clock::now();
            heartbeat.cpu += cpu.saturating_sub(std::mem::replace(&mut self.cpu, cpu));
            heartbeat.due = now + within;
            heartbeat.settled =
                if within == LOADING_TIMEOUT { heartbeat.due } else { heartbeat.settled.min(now) };
        }
    }

    /// The new session starts before the old one ends, so that totals have no gap.
    fn change_to(&mut self, detail: Detail) -> Result<(), State> {
        if detail == self.detail {
            return Ok(());
        }
        self.send_heartbeat(LOADING_TIMEOUT);
        let collector = match (detail, &self.lean) {
            (Detail::Paused, _) => None,
            (Detail::Lean, Some(lean)) => Some(&*lean.collector),
            _ => Some(&*self.shared.collector),
        };
        let new = collector
            .map(|collector| collector.start_if_supported(&self.shared.services))
            .transpose()?;
        let _ = self.collect();
        self.pass_on_events();
        let name = self.shared.collector.name();
        let now = clock::now();
        if self.session.is_some() && self.is_current() {
            // Nobody will tell of the end of what was underway.
            self.shared.sink.open_calls(name, Vec::new());
            if new.is_none() {
                self.shared.sink.write(name, Batch::new(now, now));
            }
        }
        self.session = new;
        self.detail = detail;
        self.written = now;
        Ok(())
    }

    fn report_state(&self) {
        let remedy = "It comes back by itself once the load has passed. To allow more, raise overhead.budget_percent.";
        let shed = |what: &str| {
            Problem::new(format!("{what}, to keep the agent within its CPU budget"), remedy)
        };
        let lean = self.lean.as_ref().filter(|_| self.detail == Detail::Lean);
        let is_on_trial = lock(&self.shared.directive).is_on_trial;
        let saving = match lean {
            Some(lean) => Some(shed(&format!("it goes without {}", lean.lacks))),
            None => is_on_trial.then(|| shed("it is back on trial")),
        };
        let state = match &self.session {
            Some(session) => State::with(
                [saving, self.hidden_threads.clone(), session.limitation()].into_iter().flatten(),
            ),
            None => State::Paused(shed("it is paused")),
        };
        if self.is_current() {
            self.shared.enter(state);
        }
    }

    /// After an error it is asked again for a while, since the cause may pass.
    fn collect(&mut self) -> Result<(), State> {
        let now = clock::now();
        let mut batch = Batch::new(std::mem::replace(&mut self.written, now), now);
        let Some(session) = &mut self.session else { return Ok(()) };
        match session.collect(&mut batch) {
            _ if !self.is_current() => {}
            Ok(()) => {
                self.failing_since = None;
                // The free ones use no service.
                if self.shared.collector.priority() != Priority::Free {
                    self.shared.services.write_losses(&mut batch);
                }
                self.shared.sink.write(self.shared.collector.name(), batch);
                self.report_state();
            }
            Err(problem) if now.since(*self.failing_since.get_or_insert(now)) >= HANG_TIMEOUT => {
                return Err(State::Failed(problem));
            }
            Err(problem) => self.shared.enter(State::Failed(problem)),
        }
        Ok(())
    }

    fn pass_on_events(&mut self) {
        let Some(session) = &mut self.session else { return };
        let mut events = session.take_events();
        events.retain(|event| event.thread.workload.name_unless_hidden().is_some());
        self.shared.sink.events(events);
        if let Some(calls) = session.take_open_calls() {
            self.shared.sink.open_calls(self.shared.collector.name(), calls);
        }
    }

    fn sleep(&self, due: Option<Moment>) {
        let own = self.session.iter().flat_map(|session| session.descriptors());
        let all: Vec<BorrowedFd> = own.chain([self.shared.wakeup.as_fd()]).collect();
        let mut all: Vec<_> =
            all.into_iter().map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let has_queues = self.shared.collector.priority() != Priority::Free;
        let usual = if has_queues { DRAIN_TIME } else { IDLE_TIME };
        let time = due.map_or(usual, |due| due.since(clock::now()).min(usual));
        let _ = poll(&mut all, time.as_micros().div_ceil(1000) as u16);
        let _ = self.shared.wakeup.read();
    }

    /// Lets a collector spend about a tenth of its time on batches, however often it is asked.
    /// Scrapes wait rather than get old figures.
    fn rest(&mut self, worked: Duration) -> Result<(), State> {
        const STEP: Duration = Duration::from_millis(10);
        let until = clock::now() + (worked * 9).clamp(STEP, 20 * STEP);
        while let Some(session) = self.session.as_mut().filter(|_| clock::now() < until) {
            pause(STEP);
            session.drain();
            self.thin()?;
        }
        Ok(())
    }
}
