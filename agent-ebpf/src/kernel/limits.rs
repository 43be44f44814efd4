//! The rate limits on traces.

use aya_ebpf::maps::{Array, LruHashMap};

use super::{Lookup, add, read_once};
use crate::{
    limiter::{Limiter, admit},
    workload::WorkloadId,
};

crate::declare! {
    /// The average time between two traces, in the order of [`Limit`](crate::limiter::Limit).
    global TRACE_GAPS: [u64; 2];
    /// Rate limiters by workload, and the node's. CPUs that race only let an extra trace through.
    map WORKLOAD_LIMITS: LruHashMap<WorkloadId, u64> = LruHashMap::with_max_entries(1, 0);
    map NODE_LIMIT: Array<u64> = Array::with_max_entries(1, 0);
    /// What each limit kept from being traced. Added to atomically.
    map LIMITED: Array<u64> = Array::with_max_entries(2, 0);
}

/// `None` if a limit stops the trace. `severity` is its length in thresholds.
#[inline(always)]
pub fn pass_limits(workload_id: WorkloadId, severity: u64, now: u64) -> Option<()> {
    if WORKLOAD_LIMITS.entry(workload_id).is_none() {
        let _ = WORKLOAD_LIMITS.insert(workload_id, 0, 0);
    }
    let workload = Limiter {
        spent_until: WORKLOAD_LIMITS.entry(workload_id)?,
        gap: read_once(&TRACE_GAPS[0]),
    };
    let node = Limiter { spent_until: NODE_LIMIT.entry(0)?, gap: read_once(&TRACE_GAPS[1]) };
    if let Err(limit) = admit(workload, node, severity.max(1), now) {
        add(LIMITED.entry(limit as u32)?, 1);
        return None;
    }
    Some(())
}
