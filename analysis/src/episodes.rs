//! Finds when each workload was stalled, in periods that follow each other.

use std::time::Duration;

use rustc_hash::FxHashMap;
use stallscope_model::{ByState, Episode, Identity, Moment, Period, Span, ThreadState};

use crate::stall;

/// A shorter pause doesn't end a stall, nor a diagnosis.
pub const LONGEST_PAUSE: Duration = Duration::from_secs(20);
/// Of one workload's, the smallest earlier one gives way.
const MAX_EPISODES: usize = 4;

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
        let (state, longest) = *stall::causes(seconds, held_up).first()?;
        let stall = match recent.filter(|last| held_up[last.state] >= longest / 2.0) {
            Some(last) => Stall { span: Span { end: span.end, ..last.span }, ..last },
            None => Stall { state, span },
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
            trend.episodes.push(Episode { figures, began, usual: trend.calm });
        }
    }

    pub fn finish(self) -> FxHashMap<Identity, Vec<Episode>> {
        let found = self.0.into_iter().filter(|(_, trend)| !trend.episodes.is_empty());
        found.map(|(name, trend)| (name, trend.episodes)).collect()
    }
}
