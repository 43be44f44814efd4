//! The workloads that answer slowly. The socket collector finds them, and the off-CPU collector looks
//! closer at their threads than it could afford for all.

use std::{sync::Mutex, time::Duration};

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_ebpf::workload::WorkloadId;
use stallscope_model::Moment;

use super::lock;

/// Longer than the time between two sweeps.
const KEPT: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Watched(Mutex<FxHashMap<WorkloadId, Moment>>);

impl Watched {
    pub fn add(&self, slow: impl Iterator<Item = WorkloadId>, now: Moment) {
        let mut all = lock(&self.0);
        all.retain(|_, until| *until > now);
        all.extend(slow.map(|id| (id, now + KEPT)));
    }

    pub fn at(&self, now: Moment) -> FxHashSet<WorkloadId> {
        lock(&self.0).iter().filter(|(_, until)| **until > now).map(|(id, _)| *id).collect()
    }
}
