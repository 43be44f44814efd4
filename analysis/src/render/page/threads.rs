//! The page's lists of single threads: those that are stuck, and those that were slow.

use std::{borrow::Cow, cmp::Reverse};

use serde::Serialize;
use stallscope_model::{
    Culprit, CulpritKind, Identity, Mount, OpenWait, Period, SlowEvent, ThreadState, keep_fairly,
};

use super::{
    Query,
    stacks::{Function, functions},
};

const MAX_STUCK: usize = 20;

#[derive(Serialize)]
pub struct StuckRow {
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
pub struct EventRow {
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

/// The oldest, of as many workloads as may be; and how many there are in all.
pub fn stuck(period: &Period, query: &Query) -> (Vec<StuckRow>, usize) {
    let mut rows = Vec::new();
    let mut count = 0;
    for (waits, ongoing) in [(&period.open_waits, true), (&period.freed, false)] {
        let is_wanted = |wait: &&OpenWait| wait.is_stuck() && query.wants(&wait.thread.workload);
        let mut waits: Vec<_> = waits.iter().filter(is_wanted).collect();
        count += waits.len();
        waits.sort_by_key(|wait| Reverse(wait.age));
        keep_fairly(&mut waits, MAX_STUCK - rows.len(), |wait| &wait.thread.workload);
        rows.extend(waits.into_iter().map(|wait| StuckRow::new(wait, ongoing)));
    }
    (rows, count)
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
    pub fn new(event: &SlowEvent, end: f64) -> Self {
        let culprit = event.culprit.as_ref();
        Self {
            workload: event.thread.workload.clone(),
            thread: event.thread.name.clone(),
            tid: event.thread.tid,
            name: event.name.clone(),
            end,
            seconds: event.span.length().as_secs_f64(),
            state: event.state.map(ThreadState::name),
            culprit_kind: culprit.map(Culprit::kind),
            culprit: culprit.and_then(Culprit::workload).cloned(),
            failure: event.failure.clone(),
            stack: functions(event.stack.as_deref()),
        }
    }
}
