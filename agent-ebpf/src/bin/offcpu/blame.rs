//! Charges run-queue time to whoever had the CPU at one random instant of the wait. That is
//! unbiased, and takes constant time however many others ran.

use aya_ebpf::bindings::BPF_NOEXIST;
use stallscope_ebpf::{
    account::LONG_CPU_WAIT,
    kernel::{Lookup, Task, add, random},
    offcpu::{Blame, Loss, WorkloadId},
    shared::Shared,
    thinning::{GRID_BITS, position_weight},
};

use crate::maps::{Account, BLAME, CPUS, Cpu, THINNING, lose};

/// Waits shorter than this many nanoseconds are sampled, and a sample counts for this much.
pub const QUANTUM: u64 = 1 << 16;

/// The end of a wait, as far as it hasn't been blamed yet.
pub struct Window {
    pub end: u64,
    pub length: u64,
    pub cpu: u32,
    /// Who has the CPU now.
    pub occupant: Task,
}

/// Who is to blame while `task`, whose time is charged to `workload_id`, has a CPU.
#[inline(always)]
pub fn culprit(task: Task, workload_id: WorkloadId) -> WorkloadId {
    if task.tid() == 0 {
        WorkloadId::IDLE
    } else if task.is_kernel_thread() {
        WorkloadId::KERNEL
    } else {
        workload_id
    }
}

/// While thinning, notes that `task` had the CPU at the last points of the grid. An instant is then
/// looked up by the point that follows it, which lies within the same long wait.
#[inline(never)]
pub fn note_at_grid(cpu: &Shared<Cpu>, task: Task, cpu_clock: u64) {
    let start = cpu.noted_until.get().wrapping_add(cpu.clock_offset.get());
    cpu.occupancy.enter(culprit(task, WorkloadId::of(task.cgroup_id())), start);
    cpu.noted_until.set(cpu_clock >> GRID_BITS << GRID_BITS);
}

/// Stores who had the CPU at a random instant of the window, and gives how long before its end that was.
#[inline(never)]
pub fn pick(thread: &Account, window: &Window, picked: &mut WorkloadId) -> u64 {
    pick_instant(thread, window, picked).map_or(0, |instant| window.end.wrapping_sub(instant))
}

#[inline(always)]
fn pick_instant(thread: &Account, window: &Window, picked: &mut WorkloadId) -> Option<u64> {
    let chance = u64::from(random() >> 16);
    let before_end = |length: u64| window.end - ((length * chance) >> 16);
    let mut instant = before_end(window.length);
    let cpu = if instant < thread.migrated_at.get() {
        u32::from(thread.waited_on.get())
    } else {
        window.cpu
    };
    let cpu = CPUS.entry(cpu)?;
    let occupancy = &cpu.occupancy;
    let thinning = THINNING.entry(0)?;
    let horizon = occupancy.horizon().max(thinning.attached_at.get());
    if instant < horizon {
        // Forgotten or unseen, so let the remembered part of the wait stand for all of it.
        instant = before_end(window.end.saturating_sub(horizon));
    }
    let noted_until = cpu.noted_until.get().wrapping_add(cpu.clock_offset.get());
    let is_noted = instant <= noted_until || thinning.stride.get() <= 1;
    *picked = match if is_noted { occupancy.at(instant) } else { WorkloadId::UNKNOWN } {
        // No switch of that CPU has been noted since.
        WorkloadId::UNKNOWN => {
            culprit(window.occupant, WorkloadId::of(window.occupant.cgroup_id()))
        }
        workload_id => workload_id,
    };
    Some(instant)
}

/// The window is the end of a wait of `queued` nanoseconds, which stands for `count` like it.
#[inline(never)]
pub fn charge(
    thread: &Account,
    victim: WorkloadId,
    window: &Window,
    queued: u64,
    count: u64,
) -> Option<()> {
    let mut key = Blame { victim, culprit: WorkloadId::UNKNOWN };
    let before_end = pick(thread, window, &mut key.culprit);
    // Only what the hook was there for counts. It begins with the agent on a CPU, which would
    // otherwise get the blame for all the rest.
    let thinning = THINNING.entry(0)?;
    let seen = window.end.wrapping_sub(thinning.attached_at.get());
    let mut weight = window.length.min(seen).max(QUANTUM) * count;
    if window.end < thinning.attached_until.get() {
        let part = thinning.attached_until.get().saturating_sub(thinning.attached_at.get());
        weight = weight.max((weight >> 8) * position_weight(part, before_end));
    }
    let weights = if queued < LONG_CPU_WAIT { [weight, 0] } else { [0, weight] };
    let add_to = |totals: &Shared<[u64; 2]>| {
        add(&totals[0], weights[0]);
        add(&totals[1], weights[1]);
    };
    // A sweep may take the entry at any moment, so it is looked up once, or made with its weight.
    if let Some(totals) = BLAME.entry(key) {
        add_to(totals);
    } else if BLAME.insert(key, weights, BPF_NOEXIST.into()).is_err() {
        // Unless another CPU has just made it, there is no room.
        BLAME.entry(key).map_or_else(|| lose(Loss::BlameFull), add_to);
    }
    Some(())
}
