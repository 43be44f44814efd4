//! Nests the timed events of one thread into traces. This is where collectors meet.

use std::{
    hash::{BuildHasher, RandomState},
    time::{Duration, SystemTime},
};

use rustc_hash::FxHashMap;
use stallscope_collectors::platform::{Event, OpenCall};
use stallscope_model::{Clocks, Moment, SlowEvent};

/// How long a thread's events wait for one that encloses them.
const HOLD: Duration = Duration::from_secs(1);
/// How long they wait for the names of their stacks.
const SYMBOL_HOLD: Duration = Duration::from_secs(5);
/// How long they wait for a call that is known to be underway around them.
const CALL_HOLD: Duration = Duration::from_secs(60);
pub const MAX_HELD: usize = 10_000;

#[derive(Clone, Debug)]
pub struct Trace {
    pub id: [u8; 16],
    /// The root first, and each span after its parent. All are of one thread.
    pub spans: Vec<Span>,
}

#[derive(Clone, Debug)]
pub struct Span {
    pub id: [u8; 8],
    pub parent: Option<[u8; 8]>,
    pub start: SystemTime,
    pub end: SystemTime,
    pub event: Event,
}

impl Trace {
    /// What the history keeps of it. `None` if its workload is left out, or it is an exchange on a
    /// socket: long polls would crowd out every stall.
    pub fn summary(&self) -> Option<SlowEvent> {
        let events = || self.spans.iter().map(|span| &span.event);
        let root = events().next().filter(|root| root.side.is_none())?;
        let waits =
            events().filter_map(|event| Some((event.end.since(event.start), event.wait.as_ref()?)));
        let longest = waits.max_by_key(|&(length, _)| length).map(|(_, wait)| wait);
        Some(SlowEvent {
            name: root.name.clone(),
            thread: root.thread.in_workload(root.thread.workload.shown()?),
            span: stallscope_model::Span { start: root.start, end: root.end },
            state: longest.map(|wait| wait.state),
            culprit: longest.and_then(|wait| wait.culprit.clone()),
            failure: root.failure.clone(),
            // Of nested stacks, the innermost holds the most.
            stack: events().rev().find_map(|event| event.stack.clone()),
        })
    }
}

#[derive(Default)]
pub struct Correlator {
    threads: FxHashMap<u32, Vec<Event>>,
    held: usize,
    /// By collector, the start of what each thread is in.
    open_calls: FxHashMap<&'static str, FxHashMap<u32, Moment>>,
    /// Randomly keyed, so that agents on different nodes don't make the same ids.
    ids: RandomState,
    issued: u64,
}

impl Correlator {
    /// Of events with the same extent, the earlier encloses the later. Returns how many didn't fit.
    pub fn add(&mut self, events: Vec<Event>) -> usize {
        if self.held + events.len() > MAX_HELD {
            return events.len();
        }
        self.held += events.len();
        for event in events {
            self.threads.entry(event.thread.tid).or_default().push(event);
        }
        0
    }

    /// Replaces what a collector has underway.
    pub fn expect(&mut self, collector: &'static str, calls: Vec<OpenCall>) {
        self.open_calls
            .insert(collector, calls.iter().map(|call| (call.tid, call.start)).collect());
    }

    fn is_complete(&self, event: &Event, now: Moment) -> bool {
        let mut starts = self.open_calls.values().filter_map(|calls| calls.get(&event.thread.tid));
        let hold = if starts.any(|&start| start <= event.start) {
            CALL_HOLD
        } else if !event.is_named() {
            SYMBOL_HOLD
        } else {
            HOLD
        };
        // Or each new sandbox would become a service, called after its cgroup.
        let naming = event.thread.workload.naming(now);
        now.since(event.end) >= hold && !(naming.is_awaited && naming.identity.pod().is_none())
    }

    /// The traces that nothing more is expected for; with `all`, the rest too.
    pub fn take(&mut self, clocks: Clocks, all: bool) -> Vec<Trace> {
        let mut traces = Vec::new();
        for (tid, events) in std::mem::take(&mut self.threads) {
            for nest in nests(events) {
                if all || nest.iter().all(|event| self.is_complete(event, clocks.monotonic)) {
                    self.held -= nest.len();
                    traces.push(self.trace(nest, clocks));
                } else {
                    self.threads.entry(tid).or_default().extend(nest);
                }
            }
        }
        traces
    }

    fn id(&mut self) -> [u8; 8] {
        self.issued += 1;
        // All zeros would mean "none".
        self.ids.hash_one(self.issued).max(1).to_be_bytes()
    }

    fn trace(&mut self, nest: Vec<Event>, clocks: Clocks) -> Trace {
        let mut trace = Trace { id: [0; 16], spans: Vec::new() };
        trace.id.copy_from_slice([self.id(), self.id()].as_flattened());
        let mut orphaned_stack = None;
        for mut event in nest {
            if event.is_placeholder && !trace.spans.is_empty() {
                orphaned_stack = event.stack;
                continue;
            }
            event.stack = event.stack.or(orphaned_stack.take());
            let parent = trace
                .spans
                .iter()
                .rfind(|outer| outer.event.end >= event.end)
                .map(|outer| outer.id);
            let start = clocks.wall_time(event.start);
            let end = clocks.wall_time(event.end);
            trace.spans.push(Span { id: self.id(), parent, start, end, event });
        }
        trace
    }
}

/// Groups events under those that nothing encloses, each group in the order of [`Trace::spans`].
fn nests(mut events: Vec<Event>) -> Vec<Vec<Event>> {
    events.sort_by(|a, b| a.start.cmp(&b.start).then(b.end.cmp(&a.end)));
    let alone: Vec<_> = events.extract_if(.., |event| event.side.is_some()).collect();
    let mut nests: Vec<Vec<Event>> = Vec::new();
    for event in events {
        match nests.last_mut() {
            Some(nest) if nest[0].end >= event.end => nest.push(event),
            _ => nests.push(vec![event]),
        }
    }
    nests.extend(alone.into_iter().map(|event| vec![event]));
    nests
}

#[cfg(test)]
mod tests;
