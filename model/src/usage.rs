//! Where one workload's time went.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{Blame, ByState, Culprit, Span, ThreadState};

/// With more culprits than this in one state, the smaller half is folded into a remainder.
const MAX_CULPRITS: usize = 64;
const MAX_INTERVALS: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub seconds: ByState,
    /// The part of each stalled state that did harm: long waits, and those of saturated threads.
    pub held_up: ByState,
    /// The most that were seen at once.
    pub threads: u32,
    /// How often its threads left a CPU to wait for something else.
    #[serde(default)]
    pub sleeps: u64,
    pub blame: Vec<Blame>,
    /// In a sum of periods, those in which it was held up the longest, the worst first. The average
    /// would hide a short incident.
    pub worst_intervals: Vec<Interval>,
}

/// A workload's time in one of the periods that were added up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    pub span: Span,
    pub seconds: ByState,
    pub held_up: ByState,
}

impl Usage {
    pub fn running(&self) -> f64 {
        self.seconds[ThreadState::Running]
    }

    pub fn add(&mut self, other: &Self) {
        self.seconds += &other.seconds;
        self.held_up += &other.held_up;
        self.threads = self.threads.max(other.threads);
        self.sleeps = self.sleeps.saturating_add(other.sleeps);
        other.blame.iter().for_each(|blame| self.add_blame(blame));
        for interval in &other.worst_intervals {
            // Of equal ones, the later comes first.
            let is_worse = |kept: &Interval| kept.held_up.total() > interval.held_up.total();
            let place = self.worst_intervals.partition_point(is_worse);
            self.worst_intervals.insert(place, interval.clone());
            self.worst_intervals.truncate(MAX_INTERVALS);
        }
    }

    pub fn add_blame(&mut self, blame: &Blame) {
        self.enter(blame);
        let in_state = || self.blame.iter().filter(|kept| kept.state == blame.state).count();
        if self.blame.len() > MAX_CULPRITS && in_state() > MAX_CULPRITS {
            self.keep_culprits(MAX_CULPRITS / 2);
        }
    }

    fn enter(&mut self, blame: &Blame) {
        let is_same = |kept: &&mut Blame| {
            kept.state == blame.state
                && kept.culprit == blame.culprit
                && kept.resource == blame.resource
        };
        match self.blame.iter_mut().find(is_same) {
            Some(sum) => {
                sum.seconds += blame.seconds;
                sum.held_up += blame.held_up;
            }
            None => self.blame.push(blame.clone()),
        }
    }

    /// Keeps the `most` of each state by name, and the rest as one.
    pub(crate) fn keep_culprits(&mut self, most: usize) {
        let weight = |blame: &Blame| blame.seconds + blame.held_up;
        self.blame.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
        let mut counts = FxHashMap::<ThreadState, usize>::default();
        let is_small = |blame: &mut Blame| {
            let count = counts.entry(blame.state).or_default();
            *count += 1;
            *count > most
        };
        for blame in self.blame.extract_if(.., is_small).collect::<Vec<_>>() {
            self.enter(&Blame { culprit: Culprit::Other, resource: None, ..blame });
        }
        self.blame.shrink_to_fit();
    }
}
