//! Counts latencies and errors. User space sizes the hash maps, and frees entries.

use aya_ebpf::{
    bindings::{BPF_F_MMAPABLE, BPF_NOEXIST},
    maps::{Array, HashMap},
};

use super::{Lookup, Table, add, add_one};
use crate::{
    buckets, opaque,
    owner::Owner,
    table::Slot,
    tally::{Latencies, Overflow, Series},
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
pub fn count_latency(owner: Owner, subject: u32, nanoseconds: u64) -> Option<()> {
    let table =
        Table { front: &LATENCIES_FRONT, places: PLACES, spill: &LATENCIES, blank: &NO_LATENCIES };
    let series = Series { owner, subject, errno: 0 };
    let latencies = match table.entry(series).or_else(|| table.insert(series)) {
        Some(latencies) => latencies,
        None => &mut OVERFLOW.entry(0)?.latencies,
    };
    add_one(latencies.buckets.get_mut(opaque(buckets::index(nanoseconds) as u64) as usize)?);
    add(&mut latencies.nanoseconds, nanoseconds);
    Some(())
}

#[inline(never)]
pub fn count_error(owner: Owner, subject: u32, errno: u32) -> Option<()> {
    let series = Series { owner, subject, errno };
    let count = ERRORS.entry(series).or_else(|| {
        let _ = ERRORS.insert(series, 0, BPF_NOEXIST.into());
        ERRORS.entry(series)
    });
    match count {
        Some(count) => add(count, 1),
        None => add(&mut OVERFLOW.entry(0)?.errors, 1),
    }
    Some(())
}
