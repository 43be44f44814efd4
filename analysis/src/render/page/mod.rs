//! What the page shows of a stretch of time. Every list is cut to a fixed length.

mod stacks;
mod threads;
mod workloads;

use std::time::UNIX_EPOCH;

use serde::{Serialize, Serializer};
use stallscope_model::{ByState, Clocks, Moment, Period, SlowEvent, Span, ThreadState};

use self::{
    stacks::Flame,
    threads::{EventRow, StuckRow},
    workloads::{BlameRow, Finding, Row},
};
use super::{States, palette};
use crate::{
    diagnosis::{Verdict, diagnose},
    inside::Sight,
    ranking::{Order, rank},
};

const MAX_EVENTS: usize = 40;
const MAX_VERDICTS: usize = 10;

/// What the reader has chosen.
pub struct Query {
    /// By its exact name. `None` is all of them.
    pub workload: Option<String>,
    /// Only those whose names hold this.
    pub find: String,
    pub order: Order,
    /// For the flame graph. `None` leaves it to what the workload does.
    pub states: Option<States>,
}

/// What the agent remembers that bears on a choice.
pub struct Input {
    /// The whole periods that it is from, which are the pressure's if there are no others.
    pub stretch: Option<Span>,
    /// Their sum. Its stuck threads are as last seen, which can be after its end.
    pub period: Period,
    /// When threads were last measured, in this stretch or later.
    pub last_measured: Moment,
    pub timeline: Vec<(Span, ByState)>,
    pub pressure: Vec<(Span, ByState)>,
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
    verdict_count: usize,
    verdicts: Vec<Verdict>,
    not_seen: String,
    findings: Vec<Finding>,
    /// Findings about the node.
    notes: Vec<String>,
    blame: Vec<BlameRow>,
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
    #[serde(serialize_with = "briefly")]
    seconds: ByState,
}

/// With seven digits.
fn briefly<S: Serializer>(seconds: &ByState, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(seconds.iter().map(|(state, seconds)| (state, seconds as f32)))
}

fn unix_time(clocks: Clocks, moment: Moment) -> f64 {
    let time = clocks.wall_time(moment).duration_since(UNIX_EPOCH).unwrap_or_default();
    time.as_millis() as f64 / 1e3
}

impl Page {
    pub fn new(input: Input, query: &Query, clocks: Clocks) -> Self {
        let Input { stretch, period, last_measured, timeline, pressure, mut events } = input;
        let period = &period;
        let time = |moment| unix_time(clocks, moment);
        let bars = |bars: Vec<(Span, ByState)>| {
            let bar = |(span, seconds): (Span, _)| Bar {
                start: time(span.start),
                end: time(span.end),
                seconds,
            };
            bars.into_iter().map(bar).collect()
        };
        let all = rank(period, query.order);
        let chosen: Vec<_> =
            all.iter().filter(|workload| query.wants(workload.name)).cloned().collect();
        let (findings, notes) = workloads::findings(period, &chosen, query, last_measured);
        let diagnoses = diagnose(period);
        let leading = diagnoses.all_leading().filter(|one| query.wants(&one.workload));
        let verdicts = Verdict::of(leading);
        let (stuck, stuck_count) = threads::stuck(period, query);
        events.retain(|event| query.wants(&event.thread.workload));
        SlowEvent::keep_longest(&mut events, MAX_EVENTS);
        events.sort_by_key(|event| std::cmp::Reverse(event.span.end));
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
            stretch: stretch.map(|span| [span.start, span.end].map(time)),
            dropped: period.dropped,
            workload_count: period.workloads.len(),
            stalled_count: all.iter().filter(|workload| workload.stalled).count(),
            match_count: chosen.len(),
            verdict_count: verdicts.len(),
            verdicts: verdicts.into_iter().take(MAX_VERDICTS).collect(),
            not_seen: Sight::of(period).not_seen.join("; "),
            findings,
            notes,
            blame: workloads::blame(period, &all, query),
            stuck_count,
            stuck,
            events: events.iter().map(|event| EventRow::new(event, time(event.span.end))).collect(),
            flame: query
                .workload
                .as_ref()
                .and(chosen.first())
                .map(|workload| Flame::new(period, workload, query.states.as_ref())),
            workloads: chosen.iter().take(workloads::MAX_ROWS).map(Row::from).collect(),
        }
    }
}

impl Query {
    pub fn wants(&self, name: &str) -> bool {
        self.workload.as_ref().map_or_else(|| name.contains(&self.find), |wanted| wanted == name)
    }
}
