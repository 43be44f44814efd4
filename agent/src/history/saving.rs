//! What the history on disk needs of the one in memory.

use std::{sync::Arc, time::Duration};

use stallscope_analysis::inside;
use stallscope_model::{Clocks, Moment, OpenWait, Period};

use super::{History, PERIOD};

/// By then the other collectors have reported too, and most stacks have their names.
const SETTLING: Duration = Duration::from_millis(1500);

impl History {
    /// When threads were first measured.
    pub fn start(&self) -> Option<Moment> {
        self.outlines().find_map(|period| Some(period.coverage.threads.span?.start))
    }

    /// Whether the next period to save is still short of its length, so long after its start.
    pub fn has_waited(&self, time: Duration, now: Moment) -> bool {
        let unsaved = self.growing.coverage.threads.span.filter(|_| self.growing.length() < PERIOD);
        let start = unsaved.map(|span| span.start).or(self.outlines().rev().find_map(Period::end));
        start.is_some_and(|start| (time..time + PERIOD).contains(&now.since(start)))
    }

    /// Ends the growing period once it has its length, so that it needn't wait for the next to be saved.
    pub fn seal_if_ripe(&mut self, now: Moment) -> &Self {
        let is_settled = self.growing.end().is_some_and(|end| now.since(end) >= SETTLING);
        self.is_sealed |= is_settled && self.growing.length() >= PERIOD;
        self
    }

    /// The first period from number `next` on that will get no longer, with its number. With
    /// `is_last`, none will.
    pub fn unsaved(&self, next: u64, is_last: bool) -> Option<(u64, Period)> {
        let numbers = self.count - self.finished.len() as u64..;
        let mut finished = numbers.zip(&self.finished);
        let found =
            finished.find(|(number, packed)| *number >= next && packed.rest.end().is_some());
        let Some((number, packed)) = found else {
            let is_due = self.count >= next && (self.is_sealed || is_last);
            return self.growing.end().filter(|_| is_due).map(|_| {
                let mut period = Period::clone(&self.growing);
                period.shrink(self.max_workloads, Period::KEPT_STACKS);
                (self.count, period)
            });
        };
        let mut period = packed.unpack(|_| true);
        let end = period.end()?;
        // Only the newest period has the open waits, and a freed thread is in the one in which it ended.
        let later = self.outlines().filter(|later| later.end() > Some(end));
        let waits = later.flat_map(|later| &later.freed).chain(&self.growing.open_waits);
        let was_open = |wait: &&OpenWait| {
            wait.start() < end && (wait.is_blocked() || inside::is_for_lock(wait))
        };
        let as_then =
            |wait: &OpenWait| OpenWait { seen: end, age: end.since(wait.start()), ..wait.clone() };
        period.open_waits = waits.filter(was_open).map(as_then).collect();
        Some((number, period))
    }

    /// Its periods from `start` on, with moments that count from 1970.
    pub fn in_wall_time(mut self, clocks: Clocks, start: Moment) -> Self {
        self.finished.retain(|packed| packed.rest.end().is_none_or(|end| end > start));
        let finished = self.finished.iter_mut().map(|packed| &mut Arc::make_mut(packed).rest);
        let all = finished.chain([Arc::make_mut(&mut self.growing)]);
        all.for_each(|period| period.move_to_wall_time(clocks));
        self
    }
}
