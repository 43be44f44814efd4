//! The programs' state. User space sizes the maps that have one entry here.

use aya_ebpf::{
    bindings::BPF_F_NO_PREALLOC,
    maps::{Array, HashMap, LruHashMap, PerCpuArray},
};
use bytemuck::{Pod, Zeroable};
use stallscope_ebpf::{
    declare,
    kernel::{
        Lookup, Ring, Task, add,
        audience::{is_following, is_in_subtrees, is_scoped, key_of},
        now, read_once,
    },
    offcpu::{
        Blame, KERNEL_FRAMES, Loss, Owner, Report, STALL_STATES, Settings, Stalls, Stuck, Thread,
        USER_FRAMES, Wait, Who,
    },
    thread_table,
    timeline::{Occupancy, Throttles},
};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Cpu {
    /// `CLOCK_MONOTONIC` less the scheduler's clock, when the latter read `calibrated`.
    pub clock_offset: u64,
    calibrated: u64,
    pub random: u64,
    pub scratch: u64,
    /// Whether `sample` awaits the user stack of the thread that is being switched in.
    pub awaits_user_stack: u64,
    pub occupancy: Occupancy,
    pub throttles: Throttles,
    pub sample: Sample,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Sample {
    pub wait: Wait,
    pub frames: [u64; KERNEL_FRAMES + USER_FRAMES],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct EarlyStack {
    pub taken_at: u64,
    pub depth: u64,
    pub frames: [u64; USER_FRAMES],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Wakeup {
    /// The start of the wait that it ended.
    pub since: u64,
    pub waker: Who,
}

// Switches write under the run queue's lock; a sweep checks `sequence`. Entries are never made in
// `sched_switch`, where allocating could deadlock.
thread_table!(Thread, BPF_F_NO_PREALLOC);

declare! {
    global SETTINGS: Settings;
    global BLANK_STACK: EarlyStack;

    /// By CPU number. Each CPU writes its own; others only read `occupancy`, for an estimate.
    map CPUS: Array<Cpu> = Array::with_max_entries(1, 0);
    map REPORTS: Ring = Ring::new(2 << 20);
    /// Added to atomically, and emptied by user space.
    map BLAME: HashMap<Blame, u64> = HashMap::with_max_entries(1, 0);
    map STALLS: PerCpuArray<Stalls> = PerCpuArray::with_max_entries(STALL_STATES.len() as u32, 0);
    /// Added to atomically.
    map LOSSES: Array<u64> = Array::with_max_entries(Loss::ALL.len() as u32, 0);
    map WAITS: Ring = Ring::new(1);
    /// By task address, as are `WAKEUPS`.
    map EARLY_STACKS: LruHashMap<u64, EarlyStack> = LruHashMap::with_max_entries(1, 0);
    map WAKEUPS: LruHashMap<u64, Wakeup> = LruHashMap::with_max_entries(1, 0);
    /// Too large for the stack. There is one sweep at a time.
    map SWEPT_REPORT: Array<Report> = Array::with_max_entries(1, 0);
    map SWEPT_STUCK: Array<Stuck> = Array::with_max_entries(1, 0);
}

#[inline(always)]
pub fn setting<T: Copy>(pick: impl FnOnce(&Settings) -> &T) -> T {
    read_once(pick(&SETTINGS))
}

#[inline(always)]
pub fn thread_of(task: Task) -> Option<&'static mut Thread> {
    thread_at(key_of(task))
}

#[inline(always)]
pub fn thread_at(address: u64) -> Option<&'static mut Thread> {
    threads().entry(address).filter(|thread| thread.born != 0)
}

#[inline(always)]
pub fn lose(what: Loss) {
    if let Some(count) = LOSSES.entry(what as u32) {
        add(count, 1);
    }
}

/// Whom the thread's time is charged to now.
#[inline(always)]
pub fn owner_of(task: Task, thread: &Thread) -> Owner {
    if is_following() && thread.owner == Owner::FOLLOWED {
        Owner::FOLLOWED
    } else {
        Owner::of(task.cgroup_id())
    }
}

/// Whether the user asked about this thread. Nothing private is taken from any other.
#[inline(never)]
pub fn is_in_scope(task: Task, owner: Owner) -> bool {
    if is_following() {
        return owner == Owner::FOLLOWED;
    }
    !is_scoped() || is_in_subtrees(key_of(task)) != 0
}

/// In this many nanoseconds, the two clocks drift apart by well under a microsecond.
const CALIBRATION_GAP: u64 = 200_000;

impl Cpu {
    /// `CLOCK_MONOTONIC` at a switch. The scheduler has just read its own clock, and reading
    /// another would cost an eighth of the whole program.
    #[inline(always)]
    pub fn now(&mut self, cpu_clock: u64, must_be_exact: bool) -> u64 {
        if must_be_exact || cpu_clock.wrapping_sub(self.calibrated) > CALIBRATION_GAP {
            self.calibrated = cpu_clock;
            self.clock_offset = now().wrapping_sub(cpu_clock);
        }
        cpu_clock.wrapping_add(self.clock_offset)
    }

    /// A linear congruential generator: a helper call would cost more than the work it saves.
    #[inline(always)]
    pub fn roll(&mut self) -> u32 {
        self.random = self
            .random
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (self.random >> 32) as u32
    }
}
