//! Follows each workload's leading diagnosis over time, so that it doesn't flap.

use std::time::Duration;

use rustc_hash::FxHashMap;
use stallscope_model::{Diagnosed, Identity, Increment, Period};

use super::{
    engine::{Diagnoses, diagnose},
    types::Diagnosis,
    verdict::records,
};
use crate::{episodes::LONGEST_PAUSE, stall::DECIDING_TIME};

pub enum Change {
    Began(Diagnosis),
    /// As it was last found, and how long it held.
    Ended(Diagnosis, Duration),
}

struct Held {
    diagnosis: Diagnosis,
    /// Since it last led.
    pause: Duration,
    /// Time that has been handed out, and that which will be unless it has ended.
    counted: Duration,
    uncounted: Duration,
}

#[derive(Default)]
pub struct Tracker {
    /// What has yet to be judged.
    window: Period,
    held: FxHashMap<Identity, Held>,
    diagnosed: Vec<Diagnosed>,
}

impl Held {
    /// Whether it still holds, after a window of this `length`.
    fn judge(&mut self, found: &Diagnoses, length: Duration) -> bool {
        let Diagnosis { workload, kind, culprit, .. } = &self.diagnosis;
        let is_same = |other: &Diagnosis| other.kind == *kind && other.culprit == *culprit;
        let leading = found.leading(workload);
        if let Some(same) = leading.filter(|leading| is_same(leading)) {
            self.diagnosis = same.clone();
            self.pause = Duration::ZERO;
            return true;
        }
        // Two causes of about the same size would take turns.
        let is_close = |other: &Diagnosis| {
            let has_part =
                culprit.as_ref().is_some_and(|culprit| other.accomplices.contains(culprit));
            !other.is_hint() && (is_same(other) || has_part)
        };
        self.pause += length;
        self.pause < LONGEST_PAUSE && (leading.is_none() || found.of(workload).iter().any(is_close))
    }
}

impl Tracker {
    /// Takes what was measured next.
    pub fn add(&mut self, increment: &Increment) -> Vec<Change> {
        let later = &increment.period;
        // Without threads' figures, the window would never be emptied.
        if later.length().is_zero() && later.workloads.is_empty() {
            if self.window.coverage.sockets.measured > self.window.length() + LONGEST_PAUSE {
                self.window = Period::default();
            }
            if later.coverage.sockets.span.is_some() {
                self.window.add(later);
            }
            return Vec::new();
        }
        self.window.add_increment(increment);
        self.held.values_mut().for_each(|held| held.uncounted += later.length());
        let length = self.window.length();
        if length < DECIDING_TIME {
            return Vec::new();
        }
        let span = self.window.coverage.threads.span.unwrap_or_default();
        let found = diagnose(&std::mem::take(&mut self.window));
        let ended = self.held.extract_if(|_, held| !held.judge(&found, length));
        let ended: FxHashMap<_, _> = ended.collect();
        let mut began = Vec::new();
        for diagnosis in found.all_leading() {
            self.held.entry(diagnosis.workload.clone()).or_insert_with(|| {
                began.push(Change::Began(diagnosis.clone()));
                // No second counts for both it and the one that it replaces.
                let uncounted = ended
                    .get(&diagnosis.workload)
                    .map_or(length, |last| last.uncounted.min(length));
                Held {
                    diagnosis: diagnosis.clone(),
                    pause: Duration::ZERO,
                    counted: Duration::ZERO,
                    uncounted,
                }
            });
        }
        let present = self.held.values().filter(|held| held.pause.is_zero());
        self.diagnosed = records(present.map(|held| &held.diagnosis), span);
        let ended = ended.into_values().map(|held| Change::Ended(held.diagnosis, held.counted));
        ended.chain(began).collect()
    }

    /// Those that held in the time that was judged last, unless they have been taken.
    pub fn take_diagnosed(&mut self) -> Vec<Diagnosed> {
        std::mem::take(&mut self.diagnosed)
    }

    pub fn current(&self, workload: &Identity) -> Option<&Diagnosis> {
        Some(&self.held.get(workload)?.diagnosis)
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// How long a workload's diagnosis has held since the last call. A pause counts once it is over.
    pub fn take_time(&mut self, workload: &Identity) -> Option<(&Diagnosis, Duration)> {
        let held = self.held.get_mut(workload).filter(|held| held.pause.is_zero())?;
        let time = std::mem::take(&mut held.uncounted);
        held.counted += time;
        Some((&held.diagnosis, time))
    }
}
