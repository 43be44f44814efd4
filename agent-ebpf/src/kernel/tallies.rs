//! Counts latencies and errors. User space sizes the hash maps, and frees entries.

use aya_ebpf::{
    bindings::{BPF_F_MMAPABLE, BPF_NOEXIST},
    maps::{Array, HashMap},
};

use super::{Lookup, Table, add, add_one};
use crate::{
    buckets, opaque,
    table::Slot,
    tally::{Latencies, Overflow, Series},
    workload::WorkloadId,
};

const PLACES: u32 = 1024;

// All are allocated ahead, since a probed function may be the allocator's own.
crate::declare! {
    global NO_LATENCIES: Slot<Series, Latencies>;
    map LATENCIES_FRONT: Array<Slot<Series, Latencies>> = Array::with_max_entries(PLACES, BPF_F_MMAPABLE);
    map LATENCIES: HashMap<Series, Slot<Series, Latencies>> = HashMap::with_max_entries(1, 0);
    map ERRORS: HashMap<Series, u64> = HashMap::with_max_entries(1, 0);
    map OVERFLOW: Array<Overflow> = Array::with_max_entries(1, 0);
}

#[inline(always)]
pub fn count_latency(workload_id: WorkloadId, subject: u32, nanoseconds: u64) -> Option<()> {
    let table =
        Table { front: &LATENCIES_FRONT, places: PLACES, spill: &LATENCIES, blank: &NO_LATENCIES };
    let series = Series { workload_id, subject, errno: 0 };
    let latencies = match table.entry(series).or_else(|| table.insert(series)) {
        Some(latencies) => latencies,
        None => &OVERFLOW.entry(0)?.latencies,
    };
    add_one(latencies.buckets.at(opaque(buckets::index(nanoseconds) as u64) as usize)?);
    add(&latencies.nanoseconds, nanoseconds);
    Some(())
}

crate::checked_once! {
    fn count_in(workload_id: u64, subject: u32, errno: u32) {
        let series = Series { workload_id: WorkloadId(workload_id), subject, errno };
        if ERRORS.entry(series).is_none() {
            let _ = ERRORS.insert(series, 0, BPF_NOEXIST.into());
        }
        add(ERRORS.entry(series)?, 1);
        Some(())
    }
}

#[inline(never)]
pub fn count_error(workload_id: WorkloadId, subject: u32, mut errno: u32) -> Option<()> {
    if let Some(count) = ERRORS.entry(Series { workload_id, subject, errno }) {
        add(count, 1);
        return Some(());
    }
    // The entry with no error counts the workload's pairs.
    let pairs = ERRORS.entry(Series { workload_id, subject: 0, errno: 0 });
    if pairs.is_some_and(|pairs| pairs.get() >= Series::NAMED_ERRORS) {
        errno = Series::OTHER_ERROR;
    } else {
        count_in(workload_id.0, 0, 0);
    }
    if count_in(workload_id.0, subject, errno) == 0 {
        add(&OVERFLOW.entry(0)?.errors, 1);
    }
    Some(())
}
