//! The programs' state. User space sizes the maps that have one entry here.

use aya_ebpf::{
    bindings::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC},
    maps::{Array, HashMap, PerCpuArray},
};
use stallscope_ebpf::{
    declare,
    kernel::{Lookup, Ring, Table, add, read_once},
    opaque,
    syscalls::{CALLS, Loss, Mode, Plan, Settings, Thread},
    table::Slot,
};

use crate::draft::Draft;

const PLACES: u32 = 4096;

declare! {
    global SETTINGS: Settings;
    global BLANK_THREAD: Slot<u64, Thread>;

    /// Only a thread itself writes its entry, once it runs.
    map THREADS_FRONT: Array<Slot<u64, Thread>> = Array::with_max_entries(PLACES, BPF_F_MMAPABLE);
    map THREADS: HashMap<u64, Slot<u64, Thread>> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);
    /// By row.
    map PLANS: Array<Plan> = Array::with_max_entries(1, 0);
    /// One for entries and one for exits. Either program can be preempted by the other, but the
    /// kernel never runs one twice on a CPU.
    map DRAFTS: PerCpuArray<Draft> = PerCpuArray::with_max_entries(2, 0);
    map RECORDS: Ring = Ring::new(1);
    /// Added to atomically.
    map LOSSES: Array<u64> = Array::with_max_entries(Loss::COUNT as u32, 0);
}

#[inline(always)]
pub fn threads() -> Table<u64, Thread, PLACES> {
    Table { front: &THREADS_FRONT, spill: &THREADS, blank: &BLANK_THREAD }
}

#[inline(always)]
pub fn setting<T: Copy>(pick: impl FnOnce(&Settings) -> &T) -> T {
    read_once(pick(&SETTINGS))
}

#[inline(always)]
pub fn is_mode(mode: Mode) -> bool {
    setting(|s| &s.mode) == mode as u32
}

#[inline(always)]
pub fn nature_of(row: usize) -> u8 {
    setting(|s| &s.natures[opaque(row as u64) as usize % (2 * CALLS)])
}

#[inline(always)]
pub fn lose(what: Loss) {
    if let Some(count) = LOSSES.entry(what as u32) {
        add(count, 1);
    }
}
