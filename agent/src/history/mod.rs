//! What was measured lately, so that the evidence outlasts the incident.

mod packed;
mod query;
mod saving;
mod sum;

use std::{collections::VecDeque, sync::Arc, time::Duration};

use packed::Packed;
pub use query::Window;
use stallscope_collectors::platform::duration;
use stallscope_model::{Coverage, Increment, Moment, Period, SlowEvent, Span};
pub use sum::Sum;

/// A little under the usual scrape interval, so that each such scrape closes a period.
const PERIOD: Duration = Duration::from_secs(14);
/// What a period keeps.
const MAX_EVENTS: usize = 24;
const MAX_EDGES: usize = 500;

/// The last 15 minutes, in periods of bounded size. A clone shares them, so a reader need not hold
/// up the writer.
#[derive(Clone)]
pub struct History {
    max_workloads: usize,
    forgets: bool,
    /// Oldest first.
    finished: VecDeque<Arc<Packed>>,
    growing: Arc<Period>,
    /// How many periods came before the growing one.
    count: u64,
    /// The growing period takes no more, since it is being saved.
    is_sealed: bool,
}

impl History {
    pub const LENGTH: Duration = Duration::from_secs(15 * 60);

    pub fn new(max_workloads: usize) -> Self {
        Self {
            max_workloads,
            forgets: true,
            finished: VecDeque::new(),
            growing: Arc::default(),
            count: 0,
            is_sealed: false,
        }
    }

    /// One that merges what is older than 15 minutes, for a measurement of any length.
    pub fn endless(max_workloads: usize) -> Self {
        Self { forgets: false, ..Self::new(max_workloads) }
    }

    /// Reads how much of the past a user asks about.
    pub fn parse_since(text: &str) -> Result<Duration, String> {
        Some(duration::parse_positive(text)?).filter(|&past| past <= Self::LENGTH).ok_or_else(
            || format!("the agent keeps only the last {}", duration::format(Self::LENGTH)),
        )
    }

    pub fn add(&mut self, increment: &Increment) {
        let Some(span) = increment.period.span else { return };
        if self.is_sealed || self.is_over_before(&increment.period) {
            self.finish_period();
            self.expire(span.end.minus(Self::LENGTH));
        }
        let growing = Arc::make_mut(&mut self.growing);
        growing.add_increment(increment);
        if growing.events.len() > MAX_EVENTS {
            SlowEvent::keep_longest(&mut growing.events, MAX_EVENTS);
            growing.events.shrink_to_fit();
        }
        // A wait's stack is known only when it ends, but its time belongs where it was spent.
        let mut long: Vec<_> = increment
            .samples
            .iter()
            .filter(|sample| sample.span.start < span.start)
            .cloned()
            .collect();
        for packed in self.finished.iter_mut().rev() {
            let Some(Span { end, .. }) = packed.rest.coverage.threads.span else { continue };
            long.retain(|sample| sample.span.start < end);
            if long.is_empty() {
                break;
            }
            Arc::make_mut(packed).backfill(&long, end);
        }
    }

    pub fn add_events(&mut self, events: Vec<SlowEvent>, now: Moment) {
        let span = Some(Span { start: now, end: now }).filter(|_| !events.is_empty());
        self.add(&Increment {
            period: Period { span, events, ..Period::default() },
            samples: Vec::new(),
        });
    }

    /// Whether the growing period is to end, so that this begins the next.
    fn is_over_before(&self, next: &Period) -> bool {
        // So no figure has a gap within a period, and a bar of the timeline is as long as it was measured.
        let is_over = |(own, next): (Coverage, Coverage)| match own.span.zip(next.span) {
            Some((span, next)) => own.measured >= PERIOD || span.end < next.start,
            None => false,
        };
        // Blame and events have no coverage, and may be all that there is.
        let is_overdue =
            Span::union(self.growing.span, next.span).unwrap_or_default().length() >= 3 * PERIOD;
        let mut coverages = self.growing.coverage.all().into_iter().zip(next.coverage.all());
        self.growing.span.is_some() && (is_overdue || coverages.any(is_over))
    }

    fn finish_period(&mut self) {
        let mut last = Arc::unwrap_or_clone(std::mem::take(&mut self.growing));
        last.shrink(self.max_workloads, Period::KEPT_STACKS);
        // Only the newest period has them, since each would have the same ones again.
        Arc::make_mut(&mut self.growing).open_waits = std::mem::take(&mut last.open_waits);
        last.branches.shrink(MAX_EDGES);
        // Names can come after a period's end.
        for packed in self.finished.iter_mut().filter(|packed| packed.rest.branches.awaits_names())
        {
            Arc::make_mut(packed).rest.branches.shrink(MAX_EDGES);
        }
        let mut packed = Packed::new(last);
        if self.forgets {
            packed.keep_roles_of_troubled();
        }
        self.finished.push_back(packed.into());
        self.count += 1;
        self.is_sealed = false;
    }

    fn expire(&mut self, horizon: Moment) {
        let mut past = Period::default();
        let is_old =
            |first: &mut Arc<Packed>| first.rest.span.is_some_and(|span| span.end <= horizon);
        while let Some(old) = self.finished.pop_front_if(is_old) {
            if !self.forgets {
                let mut old = old.unpack(|_| true);
                old.mark_as_interval();
                past.add(&old);
            }
        }
        if past.span.is_some() {
            past.shrink(self.max_workloads, Period::KEPT_STACKS);
            self.finished.push_front(Packed::new(past).into());
        }
    }
}

#[cfg(test)]
mod tests;
