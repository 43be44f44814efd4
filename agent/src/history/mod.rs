//! Where each workload's time went lately, so that the evidence outlasts the incident.

mod branches;
mod events;
mod excerpt;
mod period;
mod pressure;
mod stacks;
mod suspect;
mod usage;

use std::{collections::VecDeque, time::Duration};

pub use branches::Branches;
pub use events::{SlowEvent, SlowEvents};
pub use excerpt::{Excerpt, Slice, Window};
pub use period::Period;
pub use pressure::Pressure;
pub use stacks::{Waits, Waker};
use stallscope_collectors::model::{Batch, Moment};
pub use suspect::{Suspect, SuspectKind};
pub use usage::{Incident, Usage};

/// The last 15 minutes, in periods of bounded size.
pub struct History {
    min_age: Duration,
    max_workloads: usize,
    forgets: bool,
    /// Oldest first. Only the last is still growing.
    periods: VecDeque<Period>,
}

impl History {
    pub const LENGTH: Duration = Duration::from_secs(15 * 60);
    /// A little under the usual scrape interval, so that each such scrape closes a period.
    const PERIOD: Duration = Duration::from_secs(14);

    pub fn new(min_age: Duration, max_workloads: usize) -> Self {
        Self { min_age, max_workloads, forgets: true, periods: VecDeque::new() }
    }

    /// One that merges what is older than 15 minutes, for a measurement of any length.
    pub fn endless(min_age: Duration, max_workloads: usize) -> Self {
        Self { forgets: false, ..Self::new(min_age, max_workloads) }
    }

    pub fn add(&mut self, batch: &Batch) {
        if self.periods.back().is_none_or(|last| last.length() >= Self::PERIOD) {
            let mut next = Period::default();
            if let Some(last) = self.periods.back_mut() {
                last.shrink(self.max_workloads);
                next.open_waits = std::mem::take(&mut last.open_waits);
            }
            self.periods.push_back(next);
            self.expire(batch.end.minus(Self::LENGTH));
        }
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

    fn expire(&mut self, horizon: Moment) {
        let mut past = Period::default();
        while let Some(old) =
            self.periods.pop_front_if(|first| first.span.is_some_and(|(_, end)| end <= horizon))
        {
            past.merge(&old);
        }
        if !self.forgets && past.span.is_some() {
            past.shrink(self.max_workloads);
            self.periods.push_front(past);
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
