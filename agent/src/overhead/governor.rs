//! Decides what the agent sheds or thins to stay within its budget, and when that comes back.

use std::collections::VecDeque;

use stallscope_collectors::platform::Priority;

use super::thinning::{GUARANTEED, SHORTEST_STAY, Thinning};
use crate::runtime::Detail;

/// This many intervals in a row over the budget are no mere burst.
const SUSTAINED_INTERVALS: usize = 3;
/// Bursts count too, once they take the mean of this many intervals over the budget.
const LONG_RUN: usize = 30;
/// Something comes back after this many intervals whose mean is under `RESTORE_BELOW` of the budget.
const CALM_INTERVALS: usize = 15;
const RESTORE_BELOW: f64 = 0.7;
const TRIAL: usize = 5;
/// What is shed again within this many intervals waits twice as long as before.
const RELAPSE_INTERVALS: u64 = 60;
const LONGEST_WAIT: u64 = 16 * CALM_INTERVALS as u64;
/// After this many times its wait, it is enough to be under the budget at all.
const OVERDUE: u64 = 16;
/// Shedding a smaller part of the whole cost would not help.
const WORTH_SHEDDING: f64 = 0.1;
/// Up to this share of the budget, an essential collector is thinned only if nothing can be shed.
const FAIR_SHARE: f64 = 0.5;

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
    /// The helpers that name its stacks.
    pub symbols: f64,
    /// With those, and its own work in user space.
    pub all: f64,
}

/// What an essential collector can have less of.
#[derive(Clone, Copy)]
enum Knob {
    Events,
    Stacks,
}

pub struct Allowance {
    priority: Priority,
    has_lean: bool,
    pub detail: Detail,
    pub is_on_trial: bool,
    pub events: Thinning,
    pub stacks: Thinning,
    shed_at: u64,
    restored_at: Option<u64>,
    wait: u64,
}

impl Allowance {
    pub fn new(priority: Priority, has_lean: bool, thinning_steps: u8) -> Self {
        Self {
            priority,
            has_lean,
            detail: Detail::Full,
            is_on_trial: false,
            events: Thinning::new(thinning_steps),
            stacks: Thinning::new(thinning_steps),
            shed_at: 0,
            restored_at: None,
            wait: 0,
        }
    }

    fn thinning(&mut self, knob: Knob) -> &mut Thinning {
        match knob {
            Knob::Events => &mut self.events,
            Knob::Stacks => &mut self.stacks,
        }
    }

    fn below(&self) -> Detail {
        if self.detail == Detail::Full && self.has_lean { Detail::Lean } else { Detail::Paused }
    }

    fn above(&self) -> Detail {
        if self.detail == Detail::Paused && self.has_lean { Detail::Lean } else { Detail::Full }
    }
}

pub struct Governor {
    budget: f64,
    /// By collector.
    pub allowances: Vec<Allowance>,
    /// Since the last change, newest first.
    recent: VecDeque<Sample>,
    now: u64,
}

impl Governor {
    pub fn new(budget: f64, allowances: Vec<Allowance>) -> Self {
        Self { budget, allowances, recent: VecDeque::new(), now: 0 }
    }

    pub fn add(&mut self, sample: Sample) {
        self.now += 1;
        self.recent.push_front(sample);
        self.recent.truncate(LONG_RUN);
        let is_over = |sample: &&Sample| sample.total > self.budget;
        let is_sustained = self.recent.iter().take_while(is_over).count() >= SUSTAINED_INTERVALS;
        if let Some(tried) = self.allowances.iter().position(|allowance| allowance.is_on_trial) {
            if is_sustained || self.recent[0].total > 2.0 * self.budget {
                self.shed(tried);
            } else if self.recent.len() >= TRIAL {
                self.allowances[tried].is_on_trial = false;
            }
            return;
        }
        let is_long =
            self.recent.len() == LONG_RUN && self.mean(LONG_RUN, |s| s.total) > self.budget;
        let over = is_sustained.then_some(SUSTAINED_INTERVALS).or(is_long.then_some(LONG_RUN));
        if !over.is_some_and(|span| self.save(span)) {
            self.restore();
        }
    }

    fn mean(&self, span: usize, pick: impl Fn(&Sample) -> f64) -> f64 {
        self.recent.iter().take(span).map(pick).sum::<f64>() / span as f64
    }

    /// Each knob of each collector, with the cost that it bears on and that of all else, as shares
    /// of the budget. The dearest comes first.
    fn knobs(&self, span: usize) -> Vec<(usize, Knob, f64, f64)> {
        let total = self.mean(span, |sample| sample.total) / self.budget;
        let mut knobs = Vec::new();
        for index in 0..self.allowances.len() {
            let kernel = self.mean(span, |sample| sample.parts[index].kernel) / self.budget;
            let symbols = self.mean(span, |sample| sample.parts[index].symbols) / self.budget;
            knobs.push((index, Knob::Events, kernel, total - kernel));
            knobs.push((index, Knob::Stacks, symbols, total - symbols));
        }
        knobs.sort_by(|a, b| b.2.total_cmp(&a.2));
        knobs
    }

    /// Returns whether there was anything to save.
    fn save(&mut self, span: usize) -> bool {
        let to_shed = self.next_to_shed(span);
        let least = if to_shed.is_some() { FAIR_SHARE } else { GUARANTEED };
        for (index, knob, own, rest) in self.knobs(span) {
            let thinning = self.allowances[index].thinning(knob);
            if own > least && thinning.can_tighten() {
                // What can be shed doesn't take its room.
                let rest = if to_shed.is_some() { rest.min(1.0 - FAIR_SHARE) } else { rest };
                thinning.tighten(self.now, own, rest);
                self.recent.clear();
                return true;
            }
        }
        to_shed.map(|index| self.shed(index)).is_some()
    }

    /// Detail goes before any collector is paused, and the dearest first.
    fn next_to_shed(&self, span: usize) -> Option<usize> {
        let cost = |index: usize| self.mean(span, |sample| sample.parts[index].all);
        let floor = WORTH_SHEDDING * self.mean(span, |sample| sample.total);
        let helps = |&index: &usize| {
            let allowance = &self.allowances[index];
            allowance.priority == Priority::Optional
                && allowance.detail != Detail::Paused
                && self.recent[0].parts[index].is_measuring
                && cost(index) >= floor
        };
        (0..self.allowances.len()).filter(helps).min_by(|&a, &b| {
            self.allowances[a]
                .below()
                .cmp(&self.allowances[b].below())
                .then(cost(b).total_cmp(&cost(a)))
        })
    }

    fn shed(&mut self, index: usize) {
        let allowance = &mut self.allowances[index];
        allowance.detail = allowance.below();
        allowance.is_on_trial = false;
        let is_relapse =
            allowance.restored_at.is_some_and(|restored| self.now - restored <= RELAPSE_INTERVALS);
        allowance.wait =
            if is_relapse { (allowance.wait * 2).min(LONGEST_WAIT) } else { CALM_INTERVALS as u64 };
        allowance.shed_at = self.now;
        self.recent.clear();
    }

    fn restore(&mut self) {
        let span = SHORTEST_STAY as usize;
        for (index, knob, own, rest) in self.knobs(span) {
            if self.recent.len() >= span
                && self.allowances[index].thinning(knob).ease(self.now, own, rest)
            {
                return self.recent.clear();
            }
        }
        if let Some(index) = self.next_to_restore() {
            let allowance = &mut self.allowances[index];
            allowance.detail = allowance.above();
            allowance.is_on_trial = true;
            allowance.restored_at = Some(self.now);
            self.recent.clear();
        }
    }

    /// In the reverse of the order of shedding. One that must still wait holds up no other.
    fn next_to_restore(&self) -> Option<usize> {
        if self.recent.len() < CALM_INTERVALS {
            return None;
        }
        let spent = self.mean(CALM_INTERVALS, |sample| sample.total) / self.budget;
        let is_ready = |allowance: &Allowance| {
            let waited = self.now - allowance.shed_at;
            // A node that always takes most of the budget is never calm.
            let fits = spent < RESTORE_BELOW || spent < 1.0 && waited >= OVERDUE * allowance.wait;
            allowance.detail != Detail::Full && waited >= allowance.wait && fits
        };
        let ready = self.allowances.iter().enumerate().filter(|(_, allowance)| is_ready(allowance));
        ready.max_by_key(|(_, allowance)| allowance.detail).map(|(index, _)| index)
    }
}

#[cfg(test)]
mod tests;
