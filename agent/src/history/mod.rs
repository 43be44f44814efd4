//! Where each workload's time went lately, so that the evidence outlasts the incident.

mod period;
mod stacks;
mod suspect;

use std::{collections::VecDeque, time::Duration};

pub use period::{Period, Usage};
pub use stacks::{Waits, Waker};
use stallscope_collectors::model::{Batch, Moment};
pub use suspect::{Suspect, SuspectKind};

/// The last 15 minutes, in periods of bounded size.
pub struct History {
    min_age: Duration,
    max_workloads: usize,
    /// Oldest first. Only the last is still growing.
    periods: VecDeque<Period>,
}

impl History {
    pub const LENGTH: Duration = Duration::from_secs(15 * 60);
    /// A little under the usual scrape interval, so that each such scrape closes a period.
    const PERIOD: Duration = Duration::from_secs(14);

    pub fn new(min_age: Duration, max_workloads: usize) -> Self {
        Self { min_age, max_workloads, periods: VecDeque::new() }
    }

    pub fn add(&mut self, batch: &Batch) {
        if self.periods.back().is_none_or(|last| last.length() >= Self::PERIOD) {
            if let Some(last) = self.periods.back_mut() {
                last.shrink(self.max_workloads);
                last.stuck = Vec::new();
            }
            self.periods.push_back(Period::default());
        }
        let horizon = batch.end.minus(Self::LENGTH);
        while self
            .periods
            .pop_front_if(|first| first.span.is_some_and(|(_, end)| end <= horizon))
            .is_some()
        {}
        let mut newest_first = self.periods.iter_mut().rev();
        newest_first.next().into_iter().for_each(|last| last.add(batch, self.min_age));
        // A wait's stack is known only when it ends, but its time belongs where it was spent.
        let mut long: Vec<_> =
            batch.samples.iter().filter(|sample| sample.start < batch.start).cloned().collect();
        for period in newest_first {
            long.retain(|sample| period.span.is_some_and(|(_, end)| sample.start < end));
            period.backfill(&long, self.min_age);
        }
    }

    /// All periods that ended after `start`, as one.
    pub fn since(&self, start: Moment) -> Period {
        let mut sum = Period::default();
        for period in
            self.periods.iter().filter(|period| period.span.is_some_and(|(_, end)| end > start))
        {
            sum.merge(period);
        }
        sum
    }
}

#[cfg(test)]
mod tests;
