//! Counts waits for a CPU by their length.

use stallscope_ebpf::{
    account, buckets,
    offcpu::{LongQueueing, Loss, WorkloadId, tag},
    opaque,
};

use crate::maps::{Account, REPORTS, lose};

#[inline(always)]
pub fn count_queueing(thread: &Account, queued: u64, count: u16) {
    let bucket = opaque(buckets::index(queued) as u64) as usize;
    if bucket < account::BUCKETS {
        thread.buckets[bucket].update(|sum| sum.wrapping_add(count));
    } else {
        send_long_queueing(thread.workload_id.get(), bucket as u16, count);
    }
}

#[inline(never)]
fn send_long_queueing(workload_id: WorkloadId, bucket: u16, count: u16) {
    let record = LongQueueing { tag: tag::LONG_QUEUEING, bucket, count, workload_id };
    if REPORTS.send(&record, size_of::<LongQueueing>()).is_none() {
        lose(Loss::ReportsFull);
    }
}
