//! Finds when each workload was stalled, in periods that follow each other.

use std::time::Duration;

use rustc_hash::FxHashMap;
use stallscope_model::{
    ByState, Culprit, Episode, Identity, Moment, Period, Span, ThreadState, Usage,
};

use crate::{
    ratio,
    stall::{self, DECIDING_TIME},
};

/// A shorter pause doesn't end a stall, nor a diagnosis.
pub const LONGEST_PAUSE: Duration = Duration::from_secs(20);
/// Of one workload's, the smallest earlier one gives way.
const MAX_EPISODES: usize = 4;
/// A stall that gets this many times worse or milder is another one.
const STEP: f64 = 3.0;

#[derive(Default)]
struct Trend {
    /// Its time while it wasn't stalled.
    calm: Option<ByState>,
    stall: Option<Stall>,
    episodes: Vec<Episode>,
}

/// The latest.
#[derive(Clone, Copy)]
struct Stall {
    state: ThreadState,
    span: Span,
    held_up: f64,
}

impl Stall {
    fn threads(self) -> f64 {
        ratio(self.held_up, self.span.length().as_secs_f64())
    }

    fn goes_on_as(self, next: Self, held_up: &ByState) -> bool {
        let is_alike = (1.0 / STEP..STEP).contains(&ratio(next.threads(), self.threads()));
        next.span.length() < DECIDING_TIME
            || is_alike && held_up[self.state] >= held_up[next.state] / 2.0
    }
}

/// Whether a neighbour that had hardly a part `earlier` has a large one `now`.
fn has_new_culprit(earlier: &Usage, now: &Usage) -> bool {
    let share = |usage: &Usage, culprit: &Culprit| {
        let blame = usage.blame.iter().filter(|blame| blame.culprit == *culprit);
        ratio(blame.map(|blame| blame.held_up).sum(), usage.held_up.total())
    };
    let mut neighbours =
        now.blame.iter().map(|blame| &blame.culprit).filter(|one| one.neighbour().is_some());
    neighbours.any(|one| share(now, one) >= 0.4 && share(earlier, one) < share(now, one) / STEP)
}

#[derive(Default)]
pub struct Finder(FxHashMap<Identity, Trend>);

impl Trend {
    /// If it was stalled in this span, when that began.
    fn note(&mut self, span: Span, seconds: &ByState, held_up: &ByState) -> Option<Moment> {
        let recent = self.stall.filter(|last| span.start.since(last.span.end) <= LONGEST_PAUSE);
        // A period that has only just begun can go on with a stall, and can't start one.
        let shortest = if recent.is_some() { Duration::ZERO } else { stall::MIN_INTERVAL };
        if !stall::is_stalled(seconds, held_up, span.length().max(shortest)) {
            if recent.is_none() {
                *self.calm.get_or_insert_default() += seconds;
            }
            return None;
        }
        let (state, _) = *stall::causes(seconds, held_up).first()?;
        let next = Stall { state, span, held_up: held_up.total() };
        let stall = match recent.filter(|last| last.goes_on_as(next, held_up)) {
            Some(last) => Stall {
                span: Span { end: span.end, ..last.span },
                held_up: last.held_up + next.held_up,
                ..last
            },
            None => next,
        };
        Some(self.stall.insert(stall).span.start)
    }
}

impl Finder {
    /// A workload's time in a period before those that are asked about.
    pub fn recall(&mut self, name: &Identity, span: Span, seconds: &ByState, held_up: &ByState) {
        self.0.entry(name.clone()).or_default().note(span, seconds, held_up);
    }

    pub fn add(&mut self, period: &Period) {
        let Some(span) = period.coverage.threads.span else { return };
        for (name, usage) in &period.workloads {
            let trend = self.0.entry(name.clone()).or_default();
            let last = trend.episodes.last().map(|last| &last.figures.workloads[name]);
            if span.length() >= DECIDING_TIME
                && last.is_some_and(|last| has_new_culprit(last, usage))
            {
                trend.stall = None;
            }
            // For one that is always a little stalled, that is what is usual.
            let usual = trend.calm.or(last.map(|last| last.seconds));
            let Some(began) = trend.note(span, &usage.seconds, &usage.held_up) else { continue };
            let figures = period.around(name);
            if let Some(last) = trend.episodes.last_mut().filter(|last| last.began == began) {
                last.figures.add(&figures);
                continue;
            }
            if trend.episodes.len() == MAX_EPISODES {
                let size = |at: &usize| trend.episodes[*at].figures.workloads[name].held_up.total();
                let smallest = (0..MAX_EPISODES).min_by(|a, b| size(a).total_cmp(&size(b)));
                trend.episodes.remove(smallest.unwrap_or_default());
            }
            trend.episodes.push(Episode { figures, began, usual });
        }
    }

    pub fn finish(self) -> FxHashMap<Identity, Vec<Episode>> {
        let found = self.0.into_iter().filter(|(_, trend)| !trend.episodes.is_empty());
        found.map(|(name, trend)| (name, trend.episodes)).collect()
    }
}
