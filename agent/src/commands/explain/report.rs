//! What `explain` found. Its JSON is this, serialised.

use std::sync::Arc;

use serde::{Serialize, Serializer};
use stallscope_collectors::model::{Class, ThreadState};

use super::finding;
use crate::history::{Period, Suspect, Usage};

/// Below this many stalled seconds per second, a high ratio only means that a workload does little.
const STALL_FLOOR: f64 = 0.02;
/// Below this, stalls are the ordinary price of sharing a machine.
const RATIO_FLOOR: f64 = 0.05;

#[derive(Serialize)]
pub struct Report {
    pub duration_seconds: f64,
    /// Records that the collector lost.
    pub dropped: u64,
    /// The most stalled first.
    pub workloads: Vec<WorkloadReport>,
}

#[derive(Serialize)]
pub struct WorkloadReport {
    pub name: Arc<str>,
    pub threads: u32,
    #[serde(rename = "seconds", serialize_with = "by_state")]
    pub usage: Usage,
    /// Stalled over active time.
    pub stall_ratio: f64,
    /// Whether its stalls are worth a look.
    pub stalled: bool,
    /// The stalled state with the most time, if it is `stalled`.
    #[serde(serialize_with = "state_name")]
    pub cause: Option<ThreadState>,
    /// The most to blame first.
    pub culprits: Vec<Share>,
    pub finding: String,
}

#[derive(Serialize)]
pub struct Share {
    #[serde(flatten)]
    pub suspect: Suspect,
    pub seconds: f64,
    /// Of the victim's run-queue time.
    pub share: f64,
}

fn by_state<S: Serializer>(usage: &Usage, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(ThreadState::ALL.map(ThreadState::name).into_iter().zip(usage.seconds))
}

fn state_name<S: Serializer>(
    state: &Option<ThreadState>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    state.map(ThreadState::name).serialize(serializer)
}

pub fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

impl Report {
    pub fn new(period: &Period) -> Self {
        let duration_seconds = period.length().as_secs_f64();
        let mut workloads: Vec<_> = period
            .workloads
            .iter()
            .map(|(name, usage)| WorkloadReport::new(name, usage, duration_seconds))
            .collect();
        let rank =
            |workload: &WorkloadReport| if workload.stalled { workload.stall_ratio } else { 0.0 };
        workloads.sort_by(|a, b| {
            rank(b)
                .total_cmp(&rank(a))
                .then(b.active().total_cmp(&a.active()))
                .then(a.name.cmp(&b.name))
        });
        Self { duration_seconds, dropped: period.dropped, workloads }
    }
}

impl WorkloadReport {
    fn new(name: &Arc<str>, usage: &Usage, duration: f64) -> Self {
        let stalled_time = usage.in_class(Class::Stalled);
        let stall_ratio = ratio(stalled_time, stalled_time + usage.in_class(Class::Working));
        let stalled = stall_ratio >= RATIO_FLOOR && stalled_time >= STALL_FLOOR * duration;
        let queued = usage.seconds[ThreadState::Runqueue as usize];
        let mut culprits: Vec<_> = usage
            .blame
            .iter()
            .map(|(suspect, seconds)| Share {
                suspect: suspect.clone(),
                seconds: *seconds,
                share: ratio(*seconds, queued),
            })
            .collect();
        culprits.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        let mut report = Self {
            name: Arc::clone(name),
            threads: usage.threads,
            usage: usage.clone(),
            stall_ratio,
            stalled,
            cause: None,
            culprits,
            finding: String::new(),
        };
        report.cause =
            report.states(Class::Stalled).first().filter(|_| stalled).map(|&(state, _)| state);
        report.finding = finding::finding(&report);
        report
    }

    pub fn active(&self) -> f64 {
        self.usage.in_class(Class::Working) + self.usage.in_class(Class::Stalled)
    }

    /// The states of a class that it has been in, longest first.
    pub fn states(&self, class: Class) -> Vec<(ThreadState, f64)> {
        let all = ThreadState::ALL.into_iter().zip(self.usage.seconds);
        let mut states: Vec<_> =
            all.filter(|&(state, seconds)| state.class() == class && seconds > 0.0).collect();
        states.sort_by(|a, b| b.1.total_cmp(&a.1));
        states
    }
}
