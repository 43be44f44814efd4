//! What the page shows of a stretch of time. Every list is cut to a fixed length.

mod stacks;
mod threads;
mod workloads;

use std::time::UNIX_EPOCH;

use serde::{Serialize, Serializer};
use stallscope_collectors::{
    model::{Moment, ThreadState},
    workload::CpuControls,
};
pub use workloads::Order;

use self::{
    stacks::Flame,
    threads::{EventRow, StuckRow},
    workloads::{Blame, Finding, Row},
};
use super::{States, palette};
use crate::{
    clocks::Clocks,
    history::{Excerpt, Slice, SlowEvent},
};

pub const MAX_EVENTS: usize = 40;

/// What the reader has chosen.
pub struct Choice {
    /// By its exact name. `None` is all of them.
    pub workload: Option<String>,
    /// Only those whose names hold this.
    pub find: String,
    pub order: Order,
    /// For the flame graph. `None` leaves it to what the workload does.
    pub states: Option<States>,
}

/// What the agent remembers that bears on a choice.
pub struct Evidence {
    /// The whole periods that it is from, which are the pressure's if there are no others.
    pub stretch: Option<(Moment, Moment)>,
    pub excerpt: Excerpt,
    pub timeline: Vec<Slice>,
    pub pressure: Vec<Slice>,
    pub events: Vec<SlowEvent>,
}

/// Instants are in seconds since 1970.
#[derive(Serialize)]
pub struct Page {
    now: f64,
    states: [Legend; ThreadState::COUNT],
    timeline: Vec<Bar>,
    pressure: Vec<Bar>,
    /// What the rest covers.
    stretch: Option<[f64; 2]>,
    dropped: u64,
    workload_count: usize,
    stalled_count: usize,
    /// How many rows `workloads` would have, uncut.
    match_count: usize,
    workloads: Vec<Row>,
    findings: Vec<Finding>,
    /// Findings about the node.
    notes: Vec<String>,
    blame: Vec<Blame>,
    stuck_count: usize,
    stuck: Vec<StuckRow>,
    events: Vec<EventRow>,
    flame: Option<Flame>,
}

#[derive(Serialize)]
struct Legend {
    name: &'static str,
    class: &'static str,
    meaning: &'static str,
    colour: &'static str,
}

#[derive(Serialize)]
struct Bar {
    start: f64,
    end: f64,
    seconds: ByState,
}

/// Leaves out the states with no time.
struct ByState([f64; ThreadState::COUNT]);

impl Serialize for ByState {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let all = ThreadState::ALL.map(ThreadState::name).into_iter().zip(self.0);
        serializer.collect_map(all.filter(|&(_, s)| s > 0.0).map(|(name, s)| (name, s as f32)))
    }
}

fn unix_time(clocks: Clocks, moment: Moment) -> f64 {
    let time = clocks.wall_time(moment).duration_since(UNIX_EPOCH).unwrap_or_default();
    time.as_millis() as f64 / 1e3
}

impl Page {
    pub fn new(
        evidence: Evidence,
        choice: &Choice,
        controls: &CpuControls,
        clocks: Clocks,
    ) -> Self {
        let Evidence { stretch, excerpt, timeline, pressure, events } = evidence;
        let (period, workload) = (&excerpt.period, choice.workload.as_deref());
        let time = |moment| unix_time(clocks, moment);
        let bars = |slices: Vec<Slice>| {
            let bar = |Slice { start, end, seconds }| Bar {
                start: time(start),
                end: time(end),
                seconds: ByState(seconds),
            };
            slices.into_iter().map(bar).collect()
        };
        let mut rows = workloads::rank(period, choice.order);
        let stalled_count = rows.iter().filter(|row| row.stalled).count();
        rows.retain(|row| choice.wants(&row.name));
        let match_count = rows.len();
        let (findings, notes) = workloads::findings(&excerpt, &rows, workload.is_some(), controls);
        rows.truncate(workloads::MAX_ROWS);
        let (stuck, stuck_count) = threads::stuck(period, choice);
        Self {
            now: time(clocks.monotonic),
            states: ThreadState::ALL.map(|state| Legend {
                name: state.name(),
                class: state.class().name(),
                meaning: state.meaning(),
                colour: palette::colour(state),
            }),
            timeline: bars(timeline),
            pressure: bars(pressure),
            stretch: stretch.map(|(start, end)| [start, end].map(time)),
            dropped: period.dropped,
            workload_count: period.workloads.len(),
            stalled_count,
            match_count,
            findings,
            notes,
            blame: workloads::blame(period, choice),
            stuck_count,
            stuck,
            events: events.iter().map(|event| EventRow::new(event, time(event.end))).collect(),
            flame: workload.zip(rows.first()).map(|(name, row)| {
                Flame::new(&excerpt.narrow(name), choice.states.as_ref(), row.stalled)
            }),
            workloads: rows,
        }
    }
}

impl Choice {
    pub fn wants(&self, name: &str) -> bool {
        self.workload.as_ref().map_or_else(|| name.contains(&self.find), |wanted| wanted == name)
    }
}

#[cfg(test)]
mod tests;
