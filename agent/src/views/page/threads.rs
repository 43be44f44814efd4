//! The page's lists of single threads: those that are stuck, and those that were slow.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use serde::Serialize;
use stallscope_collectors::{
    model::{Class, Label, Mount, OpenWait, ThreadState},
    workload::Identity,
};

use super::{
    Choice,
    stacks::{Function, functions},
};
use crate::history::{Period, SlowEvent};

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
    name: Label,
    end: f64,
    seconds: f64,
    state: Option<&'static str>,
    culprit_kind: Option<Label>,
    culprit: Option<Label>,
    failure: Option<Label>,
    stack: Vec<Function>,
}

/// The oldest, of as many workloads as may be; and how many there are in all.
pub fn stuck(period: &Period, choice: &Choice) -> (Vec<StuckRow>, usize) {
    let open = period.open_waits.iter().map(|wait| (wait, true));
    let mut all: Vec<_> = open.chain(period.freed.iter().map(|wait| (wait, false))).collect();
    all.retain(|(wait, _)| {
        wait.state.class() == Class::Stalled && choice.wants(&wait.thread.workload.identity())
    });
    let order = |&(wait, ongoing): &(&OpenWait, bool)| Reverse((ongoing, wait.age));
    all.sort_by_key(order);
    let mut counts = FxHashMap::<Identity, usize>::default();
    let mut ranked = Vec::new();
    for &(wait, ongoing) in &all {
        let count = counts.entry(wait.thread.workload.identity()).or_default();
        *count += 1;
        ranked.push((*count, (wait, ongoing)));
    }
    ranked.sort_by_key(|&(rank, (_, ongoing))| (!ongoing, rank));
    ranked.truncate(MAX_STUCK);
    ranked.sort_by_key(|(_, stuck)| order(stuck));
    let rows = ranked.into_iter().map(|(_, (wait, ongoing))| StuckRow {
        workload: wait.thread.workload.identity(),
        thread: wait.thread.name.clone(),
        tid: wait.thread.tid,
        state: wait.state.name(),
        seconds: wait.age.as_secs_f64(),
        ongoing,
        // One that is free again was last seen at a sweep.
        at_least: wait.predates_agent || !ongoing,
        mount: wait.mount.as_ref().and_then(|mount| mount.get()).cloned(),
        stack: functions(wait.stack.as_deref()),
    });
    (rows.collect(), all.len())
}

impl EventRow {
    pub fn new(event: &SlowEvent, end: f64) -> Self {
        let (culprit_kind, culprit) = event.culprit.clone().unzip();
        Self {
            workload: event.workload.clone(),
            thread: event.thread.name.clone(),
            tid: event.thread.tid,
            name: event.name.clone(),
            end,
            seconds: event.length().as_secs_f64(),
            state: event.state.map(ThreadState::name),
            culprit_kind,
            culprit: culprit.flatten(),
            failure: event.failure.clone(),
            stack: functions(event.stack.as_deref()),
        }
    }
}
