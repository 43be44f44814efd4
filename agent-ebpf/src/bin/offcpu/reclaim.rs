//! The CPU time that threads spend reclaiming and compacting memory, which looks like their own work.

use aya_ebpf::maps::{Array, HashMap};
use stallscope_ebpf::{
    causes::Reclaimed,
    declare,
    kernel::{Address, Context, Lookup, add, current_task_address, has, now},
    layout::Field,
    offcpu::{Loss, WorkloadId},
    scramble,
    shared::Shared,
    shared_struct,
};

use crate::maps::{lose, thread_at};

/// Of two threads that meet in one place, the first goes uncounted.
const PLACES: u32 = 2048;

shared_struct! {
    pub struct Reclaim {
        pub task: u64,
        pub began: u64,
        /// The scheduler's counters then.
        pub ran: u64,
        pub runs: u64,
    }
}

declare! {
    map RECLAIMS: Array<Reclaim> = Array::with_max_entries(PLACES, 0);
    /// Added to atomically, and emptied by user space.
    map RECLAIMED: HashMap<WorkloadId, Reclaimed> = HashMap::with_max_entries(1, 0);
}

#[inline(always)]
fn place_of(task: Address) -> Option<&'static Shared<Reclaim>> {
    RECLAIMS.entry((scramble(task.0) >> 32) as u32 % PLACES)
}

#[inline(always)]
pub fn begin_reclaim(_: Context) -> Option<()> {
    let task = current_task_address();
    let reclaim = place_of(task)?;
    reclaim.task.set(task.0);
    reclaim.ran.set(task.read(Field::TaskRunTime));
    reclaim.runs.set(task.read::<u32>(Field::TaskRuns).into());
    reclaim.began.set(now());
    Some(())
}

#[inline(always)]
pub fn end_reclaim(_: Context) -> Option<()> {
    let task = current_task_address();
    let reclaim = place_of(task).filter(|reclaim| reclaim.task.get() == task.0)?;
    reclaim.task.set(0);
    let mut time = now().saturating_sub(reclaim.began.get());
    // The scheduler's own count moves only at ticks and switches.
    if reclaim.runs.get() != task.read::<u32>(Field::TaskRuns).into() {
        time = time.min(task.read::<u64>(Field::TaskRunTime).saturating_sub(reclaim.ran.get()));
    }
    let workload_id = thread_at(task.0)?.workload_id.get();
    let refaults = refaults(task);
    if let Some(reclaimed) = RECLAIMED.entry(workload_id) {
        add(&reclaimed.time, time);
        reclaimed.last_refaults.set(refaults);
    } else {
        let first = Reclaimed { time, first_refaults: refaults, last_refaults: refaults };
        RECLAIMED.insert(workload_id, first, 0).unwrap_or_else(|_| lose(Loss::CausesFull));
    }
    Some(())
}

#[inline(always)]
fn refaults(task: Address) -> u64 {
    if !has(Field::FileRefaults) {
        return 0;
    }
    let cgroup = task.follow(Field::TaskCgroups).follow(Field::SetMemory);
    cgroup.read::<u64>(Field::FileRefaults).wrapping_add(cgroup.read(Field::SwapRefaults))
}
