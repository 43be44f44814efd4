//! Decides what the agent sheds to stay within its budget, and when that comes back.

use std::collections::VecDeque;

use stallscope_collectors::Worth;

use crate::runtime::{Effort, Order};

/// This many intervals in a row over the budget are no mere burst.
const STORM: usize = 3;
/// Bursts count too, once they take the mean of this many intervals over the budget.
const LONG_RUN: usize = 30;
/// Something comes back after this many intervals whose mean is under `ROOM` of the budget.
const CALM: usize = 15;
const ROOM: f64 = 0.7;
/// The same for the cost that is foreseen for an essential collector.
const ESSENTIAL_ROOM: f64 = 0.9;
const TRIAL: usize = 5;
/// What is shed again within this many intervals waits twice as long as before.
const RELAPSE: u64 = 60;
const LONGEST_WAIT: u64 = 16 * CALM as u64;
/// After this many times its wait, it is enough to be under the budget at all.
const OVERDUE: u64 = 16;
/// Shedding a smaller part of the whole cost would not help.
const WORTH_SHEDDING: f64 = 0.1;

/// One interval. Costs are shares of the node's CPU time.
#[derive(Clone, Default)]
pub struct Sample {
    pub total: f64,
    /// By collector.
    pub parts: Vec<Part>,
}

#[derive(Clone, Copy, Default)]
pub struct Part {
    pub is_measuring: bool,
    /// Its programs.
    pub kernel: f64,
    /// With its work in user space.
    pub all: f64,
    /// The events a second that its cost grows with, where that is known.
    pub load: Option<f64>,
}

pub struct Seat {
    worth: Worth,
    has_lean: bool,
    pub order: Order,
    shed_at: u64,
    restored_at: Option<u64>,
    wait: u64,
    /// When it was paused.
    cost_per_load: Option<f64>,
}

impl Seat {
    pub fn new(worth: Worth, has_lean: bool) -> Self {
        let (order, restored_at, cost_per_load) = Default::default();
        Self { worth, has_lean, order, shed_at: 0, restored_at, wait: 0, cost_per_load }
    }

    /// Where its step down from `effort` comes in the order of shedding.
    fn rank(&self, effort: Effort) -> (bool, bool) {
        (effort == Effort::Lean || !self.has_lean, self.worth == Worth::Essential)
    }

    fn above(&self) -> Effort {
        match self.order.effort {
            Effort::Paused if self.has_lean => Effort::Lean,
            _ => Effort::Full,
        }
    }
}

pub struct Governor {
    budget: f64,
    /// By collector.
    pub seats: Vec<Seat>,
    /// Since the last change, newest first.
    recent: VecDeque<Sample>,
    now: u64,
}

impl Governor {
    pub fn new(budget: f64, seats: Vec<Seat>) -> Self {
        Self { budget, seats, recent: VecDeque::new(), now: 0 }
    }

    /// Whether a sample with this total needs its loads, which take some work to read.
    pub fn wants_loads(&self, total: f64) -> bool {
        total > self.budget || self.seats.iter().any(|seat| seat.order != Order::default())
    }

    pub fn add(&mut self, sample: Sample) {
        self.now += 1;
        self.recent.push_front(sample);
        self.recent.truncate(LONG_RUN);
        let is_over = |sample: &&Sample| sample.total > self.budget;
        let is_storm = self.recent.iter().take_while(is_over).count() >= STORM;
        if let Some(tried) = self.seats.iter().position(|seat| seat.order.is_on_trial) {
            let part = self.recent[0].parts[tried];
            let fails = match self.seats[tried].rank(self.seats[tried].order.effort) {
                (true, true) => part.kernel > self.budget,
                _ => is_storm || self.recent[0].total > 2.0 * self.budget,
            };
            if fails {
                self.shed(tried, 1);
            } else if self.recent.len() >= TRIAL {
                self.seats[tried].order.is_on_trial = false;
            }
            return;
        }
        let is_long =
            self.recent.len() == LONG_RUN && self.mean(LONG_RUN, |s| s.total) > self.budget;
        let over = is_storm.then_some(STORM).or(is_long.then_some(LONG_RUN));
        if let Some((index, span)) = over.and_then(|span| Some((self.next_to_shed(span)?, span))) {
            self.shed(index, span);
        } else if let Some(index) = self.next_to_restore() {
            let seat = &mut self.seats[index];
            seat.order = Order { effort: seat.above(), is_on_trial: true };
            seat.restored_at = Some(self.now);
            self.recent.clear();
        }
    }

    fn mean(&self, span: usize, pick: impl Fn(&Sample) -> f64) -> f64 {
        self.recent.iter().take(span).map(pick).sum::<f64>() / span as f64
    }

    fn next_to_shed(&self, span: usize) -> Option<usize> {
        let cost = |index: usize| self.mean(span, |sample| sample.parts[index].all);
        // Only its programs count, so that no flood of requests can blind the agent.
        let must_go = |index: usize| {
            let seat = &self.seats[index];
            seat.rank(seat.order.effort) == (true, true)
                && self.mean(span, |sample| sample.parts[index].kernel) > self.budget
        };
        let is_dire = (0..self.seats.len()).any(must_go);
        let floor = WORTH_SHEDDING * self.mean(span, |sample| sample.total);
        let helps = |&(index, seat): &(usize, &Seat)| match seat.rank(seat.order.effort) {
            _ if seat.worth == Worth::Free || !self.recent[0].parts[index].is_measuring => false,
            _ if seat.order.effort == Effort::Paused => false,
            (true, true) => must_go(index),
            _ => is_dire || cost(index) >= floor,
        };
        let first =
            self.seats.iter().enumerate().filter(helps).min_by(|(a, first), (b, second)| {
                let ranks = first.rank(first.order.effort).cmp(&second.rank(second.order.effort));
                ranks.then(cost(*b).total_cmp(&cost(*a)))
            });
        first.map(|(index, _)| index)
    }

    fn shed(&mut self, index: usize, span: usize) {
        let loaded = self.recent.iter().take(span).map(|sample| sample.parts[index]);
        let (cost, load) = loaded
            .filter_map(|part| Some((part.kernel, part.load?)))
            .fold((0.0, 0.0), |sum, part| (sum.0 + part.0, sum.1 + part.1));
        let seat = &mut self.seats[index];
        let (is_last_step, _) = seat.rank(seat.order.effort);
        let effort = if is_last_step { Effort::Paused } else { Effort::Lean };
        seat.order = Order { effort, is_on_trial: false };
        seat.cost_per_load = (load > 0.0).then(|| cost / load);
        let is_relapse = seat.restored_at.is_some_and(|restored| self.now - restored <= RELAPSE);
        seat.wait = if is_relapse { (seat.wait * 2).min(LONGEST_WAIT) } else { CALM as u64 };
        seat.shed_at = self.now;
        self.recent.clear();
    }

    /// In the reverse of the order of shedding. One that must still wait holds up no other, unless
    /// it is essential.
    fn next_to_restore(&self) -> Option<usize> {
        if self.recent.len() < CALM {
            return None;
        }
        let has_waited = |seat: &Seat| self.now - seat.shed_at >= seat.wait;
        let shed =
            self.seats.iter().enumerate().filter(|(_, seat)| seat.order.effort != Effort::Full);
        let is_essential = |(_, seat): &(usize, &Seat)| seat.rank(seat.above()) == (true, true);
        if let Some((index, seat)) = shed.clone().find(is_essential) {
            let load = self.mean(TRIAL, |sample| sample.parts[index].load.unwrap_or(0.0));
            // The forecast fades, since it may rest on an event that was dearer than usual.
            let age = 1.0 + (self.now - seat.shed_at) as f64 / LONGEST_WAIT as f64;
            let foreseen = load * seat.cost_per_load.unwrap_or(0.0) / age;
            return (foreseen < ESSENTIAL_ROOM * self.budget && has_waited(seat)).then_some(index);
        }
        let spent = self.mean(CALM, |sample| sample.total) / self.budget;
        // A node that always takes most of the budget is never calm.
        let is_overdue = |seat: &Seat| self.now - seat.shed_at >= OVERDUE * seat.wait;
        let fits = |seat| spent < ROOM || spent < 1.0 && is_overdue(seat);
        let ready = shed.filter(|(_, seat)| has_waited(seat) && fits(seat));
        ready.max_by_key(|(_, seat)| seat.rank(seat.above())).map(|(index, _)| index)
    }
}

#[cfg(test)]
mod tests;
