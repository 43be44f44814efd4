//! Latency histograms and error counts, by workload and by what was timed.

use bytemuck::{Pod, Zeroable};

use crate::{buckets, table::Key, workload::WorkloadId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Series {
    pub workload_id: WorkloadId,
    /// A system call's row, or a function's number.
    pub subject: u32,
    /// 0 for a histogram.
    pub errno: u32,
}

impl Series {
    /// How many pairs of a subject and an error a workload can have, so that it can't fill the map.
    pub const NAMED_ERRORS: u64 = 16;
    /// Stands for any further error.
    pub const OTHER_ERROR: u32 = u32::MAX;
}

impl Key for Series {
    #[inline(always)]
    fn bits(&self) -> u64 {
        self.workload_id.0 ^ u64::from(self.subject) << 20
    }
}

crate::shared_struct! {
    /// Added to atomically. The counts wrap.
    #[derive(Debug, PartialEq, Eq)]
    pub struct Latencies {
        pub nanoseconds: u64,
        pub buckets: [u32; buckets::COUNT],
    }
}

crate::shared_struct! {
    /// What found no room in the maps.
    pub struct Overflow {
        pub latencies: Latencies,
        pub errors: u64,
    }
}

/// The error that a system call or a kernel function returns by convention, or 0.
#[inline(always)]
pub fn errno(result: i64) -> u32 {
    if (-4095..0).contains(&result) { -result as u32 } else { 0 }
}
