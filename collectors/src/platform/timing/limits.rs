//! Sets up and reads the kernel's rate limits on traces.

use std::time::Duration;

use serde::Deserializer;
use stallscope_ebpf::limiter::Limit;

use crate::platform::{
    Batch, State,
    bpf::{Loading, Losses},
    metric::TRACES_LIMITED,
};

/// How many workloads' limits are remembered.
const WORKLOADS: u32 = 4096;

pub struct Limits(Losses);

impl Limits {
    pub const DEFAULT_THRESHOLD: Duration = Duration::from_millis(100);
    pub const DEFAULT_WORKLOAD_RATE: u32 = 5;
    pub const DEFAULT_NODE_RATE: u32 = 50;

    /// Reads a rate of traces from the config.
    pub fn rate<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
        crate::platform::bounded::integer::<_, 1, 1000>(deserializer)
    }

    /// The `TRACE_GAPS` global, for these rates a second.
    pub fn gaps(workload: u32, node: u32) -> [u64; 2] {
        [workload, node].map(|rate| 1_000_000_000 / u64::from(rate.max(1)))
    }

    pub fn size(are_used: bool) -> (&'static str, u32) {
        ("WORKLOAD_LIMITS", if are_used { WORKLOADS } else { 1 })
    }

    pub fn open(loading: &mut Loading) -> Result<Self, State> {
        loading.map("LIMITED").map(Self)
    }

    pub fn write(&mut self, batch: &mut Batch, collector: &'static str) {
        for limit in Limit::ALL {
            let count = self.0.take(limit as usize) as f64;
            batch.node(&TRACES_LIMITED, [collector.into(), limit.name().into()], count);
        }
    }
}
