//! Where one workload's time went.

use std::time::Duration;

use stallscope_collectors::model::{Class, Moment, Suspect, ThreadState};

use super::History;

/// More than this are folded into a remainder.
const MAX_GROWING_CULPRITS: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct Usage {
    /// By [`ThreadState`].
    pub seconds: [f64; ThreadState::COUNT],
    /// The most that were seen at once.
    pub threads: u32,
    pub blame: Vec<(Suspect, f64)>,
    /// Of the periods merged into this, the most stalled that is worth a look.
    pub worst: Option<Incident>,
}

/// A stall within a longer time, whose average would hide it.
#[derive(Clone, Copy, Debug)]
pub struct Incident {
    pub start: Moment,
    pub end: Moment,
    pub stall_ratio: f64,
    pub stalled_seconds: f64,
    pub cause: ThreadState,
}

pub(super) fn add_to<K: Clone + PartialEq>(totals: &mut Vec<(K, f64)>, key: &K, seconds: f64) {
    match totals.iter_mut().find(|(known, _)| known == key) {
        Some((_, total)) => *total += seconds,
        None => totals.push((key.clone(), seconds)),
    }
}

impl Usage {
    /// Below this many stalled seconds per second, a high ratio only means that a workload does little.
    const STALL_FLOOR: f64 = 0.02;
    /// Below this, stalls are the ordinary price of sharing a machine.
    pub const RATIO_FLOOR: f64 = 0.05;

    pub fn in_class(&self, class: Class) -> f64 {
        ThreadState::ALL
            .into_iter()
            .filter(|state| state.class() == class)
            .map(|state| self.seconds[state as usize])
            .sum()
    }

    pub fn active(&self) -> f64 {
        self.in_class(Class::Working) + self.in_class(Class::Stalled)
    }

    pub fn stall_ratio(&self) -> f64 {
        if self.active() > 0.0 { self.in_class(Class::Stalled) / self.active() } else { 0.0 }
    }

    /// Whether its stalls, in this much time, are worth a look.
    pub fn is_stalled(&self, length: Duration) -> bool {
        self.stall_ratio() >= Self::RATIO_FLOOR
            && self.in_class(Class::Stalled) >= Self::STALL_FLOOR * length.as_secs_f64()
    }

    /// Its worst period, if the whole of this time hides that.
    pub fn hidden_incident(&self, length: Duration) -> Option<Incident> {
        self.worst.filter(|_| !self.is_stalled(length))
    }

    /// Whether it counts as stalled, and if so, mainly in which state.
    pub fn verdict(&self, length: Duration, is_stuck: bool) -> (bool, Option<ThreadState>) {
        let incident = self.hidden_incident(length);
        let stalled = self.is_stalled(length) || incident.is_some() || is_stuck;
        let longest = || Some(self.states(Class::Stalled).first().filter(|_| stalled)?.0);
        (stalled, incident.map(|incident| incident.cause).or_else(longest))
    }

    /// The states of a class that it has been in, longest first.
    pub fn states(&self, class: Class) -> Vec<(ThreadState, f64)> {
        let all = ThreadState::ALL.into_iter().zip(self.seconds);
        let mut states: Vec<_> =
            all.filter(|&(state, seconds)| state.class() == class && seconds > 0.0).collect();
        states.sort_by(|a, b| b.1.total_cmp(&a.1));
        states
    }

    pub(super) fn incident(&self, (start, end): (Moment, Moment)) -> Option<Incident> {
        // A period that has only just begun is held to the floor of a whole one.
        let &(cause, _) = self
            .states(Class::Stalled)
            .first()
            .filter(|_| self.is_stalled(end.since(start).max(History::PERIOD)))?;
        Some(Incident {
            start,
            end,
            stall_ratio: self.stall_ratio(),
            stalled_seconds: self.in_class(Class::Stalled),
            cause,
        })
    }

    pub(super) fn consider(&mut self, incident: Option<Incident>) {
        self.worst = self
            .worst
            .into_iter()
            .chain(incident)
            .max_by(|a, b| a.stalled_seconds.total_cmp(&b.stalled_seconds));
    }

    pub(super) fn blame(&mut self, suspect: &Suspect, seconds: f64) {
        add_to(&mut self.blame, suspect, seconds);
        if self.blame.len() > MAX_GROWING_CULPRITS {
            self.keep_culprits(MAX_GROWING_CULPRITS / 2);
        }
    }

    pub(super) fn keep_culprits(&mut self, most: usize) {
        self.blame.sort_by(|a, b| b.1.total_cmp(&a.1));
        for (_, seconds) in self.blame.split_off(most.min(self.blame.len())) {
            add_to(&mut self.blame, &Suspect::OTHER, seconds);
        }
        self.blame.shrink_to_fit();
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.seconds.iter_mut().zip(other.seconds).for_each(|(sum, seconds)| *sum += seconds);
        self.threads = self.threads.max(other.threads);
        self.consider(other.worst);
        other.blame.iter().for_each(|(suspect, seconds)| self.blame(suspect, *seconds));
    }
}
