//! The page's lists of single threads: those that are stuck, and those that were slow.

use std::{borrow::Cow, cmp::Reverse};

use serde::Serialize;
use stallscope_model::{
    Culprit, CulpritKind, Identity, Mount, OpenWait, Period, SlowEvent, ThreadState, keep_fairly,
};

use super::{
    stacks::{Function, functions},
    time::unix,
};
use crate::inside;

const MAX_STUCK: usize = 20;
const MAX_EVENTS: usize = 40;

/// Each count is of all there are, of which the list has the longest.
#[derive(Serialize)]
pub struct Threads {
    stuck_count: usize,
    stuck: Vec<StuckRow>,
    event_count: usize,
    events: Vec<EventRow>,
}

#[derive(Serialize)]
struct StuckRow {
    workload: Identity,
    thread: String,
    tid: u32,
    state: &'static str,
    seconds: f64,
    ongoing: bool,
    at_least: bool,
    mount: Option<Mount>,
    stack: Vec<Function>,
}

#[derive(Serialize)]
struct EventRow {
    workload: Identity,
    thread: String,
    tid: u32,
    name: Cow<'static, str>,
    end: f64,
    seconds: f64,
    state: Option<&'static str>,
    culprit_kind: Option<CulpritKind>,
    culprit: Option<Identity>,
    failure: Option<Cow<'static, str>>,
    stack: Vec<Function>,
}

impl Threads {
    pub fn new(period: &Period, is_wanted: impl Fn(&str) -> bool) -> Self {
        let open = period.open_waits.iter().map(|wait| (wait, true));
        let mut waits: Vec<_> = open.chain(period.freed.iter().map(|wait| (wait, false))).collect();
        waits.retain(|(wait, _)| {
            is_wanted(&wait.thread.workload) && (wait.is_blocked() || inside::is_for_lock(wait))
        });
        let stuck_count = waits.len();
        waits.sort_by_key(|&(wait, ongoing)| (!wait.is_stuck(), !ongoing, Reverse(wait.age)));
        keep_fairly(&mut waits, MAX_STUCK, |(wait, _)| (&wait.thread.workload, wait.is_stuck()));
        let stuck = waits.into_iter().map(|(wait, ongoing)| StuckRow::new(wait, ongoing)).collect();
        let mut events: Vec<_> =
            period.events.iter().filter(|event| is_wanted(&event.thread.workload)).collect();
        events.sort_by_key(|event| Reverse(event.span.length()));
        Self {
            stuck_count,
            stuck,
            event_count: events.len(),
            events: events.into_iter().take(MAX_EVENTS).map(EventRow::new).collect(),
        }
    }
}

impl StuckRow {
    fn new(wait: &OpenWait, ongoing: bool) -> Self {
        Self {
            workload: wait.thread.workload.clone(),
            thread: wait.thread.name.clone(),
            tid: wait.thread.tid,
            state: wait.state.name(),
            seconds: wait.age.as_secs_f64(),
            ongoing,
            // One that is free again was last seen at a sweep.
            at_least: wait.predates_agent || !ongoing,
            mount: wait.mount().cloned(),
            stack: functions(wait.stack.as_deref()),
        }
    }
}

impl EventRow {
    fn new(event: &SlowEvent) -> Self {
        let culprit = event.culprit.as_ref();
        Self {
            workload: event.thread.workload.clone(),
            thread: event.thread.name.clone(),
            tid: event.thread.tid,
            name: event.name.clone(),
            end: unix(event.span.end),
            seconds: event.span.length().as_secs_f64(),
            state: event.state.map(ThreadState::name),
            culprit_kind: culprit.map(Culprit::kind),
            culprit: culprit.and_then(Culprit::workload).cloned(),
            failure: event.failure.clone(),
            stack: functions(event.stack.as_deref()),
        }
    }
}
