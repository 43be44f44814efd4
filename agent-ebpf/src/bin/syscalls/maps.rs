//! The programs' state. User space sizes the maps that have one entry here.

use aya_ebpf::{bindings::BPF_F_NO_PREALLOC, maps::Array};
use stallscope_ebpf::{
    declare,
    kernel::{Constants, Lookup, Ring, add, read_once},
    opaque,
    syscalls::{CALLS, Loss, Mode, Plan, Settings, Thread},
    thread_table,
};

// Only a thread itself writes its entry, once it runs.
thread_table!(Thread, BPF_F_NO_PREALLOC);

declare! {
    global SETTINGS: Settings;

    /// By row.
    map PLANS: Constants<Plan> = Constants::new(1);
    map RECORDS: Ring = Ring::new(1);
    /// Added to atomically.
    map LOSSES: Array<u64> = Array::with_max_entries(Loss::COUNT as u32, 0);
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

#[inline(always)]
pub fn or_lose(sent: Option<()>, what: Loss) -> Option<()> {
    if sent.is_none() {
        lose(what);
    }
    sent
}
