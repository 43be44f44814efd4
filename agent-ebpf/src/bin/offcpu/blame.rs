//! Charges run-queue time to whoever had the CPU at one random instant of the wait. That is
//! unbiased, and takes constant time however many others ran.

use aya_ebpf::bindings::BPF_NOEXIST;
use stallscope_ebpf::{
    kernel::{Lookup, Task, add, random},
    offcpu::{Blame, Loss, Owner, Thread},
};

use crate::maps::{BLAME, CPUS, lose};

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

/// Who is to blame while `task`, whose time is charged to `owner`, has a CPU.
#[inline(always)]
pub fn culprit(task: Task, owner: Owner) -> Owner {
    if task.tid() == 0 {
        Owner::IDLE
    } else if task.is_kernel_thread() {
        Owner::KERNEL
    } else {
        owner
    }
}

/// Stores who had the CPU at a random instant of the window.
#[inline(never)]
pub fn pick(thread: &Thread, window: &Window, picked: &mut Owner) -> Option<()> {
    let chance = u64::from(random() >> 16);
    let before_end = |length: u64| window.end - ((length * chance) >> 16);
    let mut instant = before_end(window.length);
    let cpu = if instant < thread.migrated_at { u32::from(thread.waited_on) } else { window.cpu };
    let occupancy = &CPUS.entry(cpu)?.occupancy;
    if instant < occupancy.horizon() {
        // Forgotten, so let the remembered part of the wait stand for all of it.
        instant = before_end(window.end.saturating_sub(occupancy.horizon()));
    }
    *picked = match occupancy.at(instant) {
        // That CPU hasn't switched since the agent started.
        Owner::UNKNOWN => culprit(window.occupant, Owner::of(window.occupant.cgroup_id())),
        owner => owner,
    };
    Some(())
}

#[inline(never)]
pub fn charge(thread: &Thread, victim: Owner, window: &Window) -> Option<()> {
    let mut key = Blame { victim, culprit: Owner::UNKNOWN };
    pick(thread, window, &mut key.culprit)?;
    let weight = window.length.max(QUANTUM);
    // A sweep may take the entry at any moment, so it is looked up once, or made with its weight.
    if let Some(total) = BLAME.entry(key) {
        add(total, weight);
    } else if BLAME.insert(key, weight, BPF_NOEXIST.into()).is_err() {
        // Unless another CPU has just made it, there is no room.
        match BLAME.entry(key) {
            Some(total) => add(total, weight),
            None => lose(Loss::BlameFull),
        }
    }
    Some(())
}
