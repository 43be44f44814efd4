//! The programs' state. User space sizes the maps that have one entry here.

use aya_ebpf::{
    bindings::BPF_F_NO_PREALLOC,
    maps::{Array, HashMap, LruHashMap, PerCpuArray},
};
use bytemuck::{Pod, Zeroable};
use stallscope_ebpf::{
    declare,
    kernel::{
        Lookup, Ring, Scratch, Task, add, now, random, read_once,
        scope_filter::{is_following, is_in_subtrees, is_scoped, key_of},
    },
    offcpu::{
        ALL_FRAMES, Blame, Loss, Report, STALL_STATES, Settings, Stalls, Stuck, Thread, ThreadInfo,
        Wait, WorkloadId,
    },
    shared::Shared,
    shared_struct,
    thinning::Thinning,
    thread_table,
    timeline::{Occupancy, Throttles},
    unwinding::{PAGE_BYTES, Program, Recipe, STACK_PAGES, USER_FRAMES, pace},
};

shared_struct! {
    pub struct Cpu {
        /// `CLOCK_MONOTONIC` less the scheduler's clock, when the latter read `calibrated`.
        pub clock_offset: u64,
        calibrated: u64,
        random: u64,
        pub scratch: u64,
        /// Of the present switch: twice the weight of the wait that ends, and 1 if the run that ends counts.
        pub decision: u64,
        /// Whether `SAMPLE` awaits the user stack of the thread that is being switched in.
        pub awaits_user_stack: u64,
        /// How far `occupancy` goes, by the scheduler's clock.
        pub noted_until: u64,
        pub occupancy: Occupancy,
        pub throttles: Throttles,
        pub real_time: RealTimeThrottle,
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Sample {
    pub wait: Wait,
    pub frames: [u64; ALL_FRAMES],
    pub stack: [[u8; PAGE_BYTES]; STACK_PAGES],
}

shared_struct! {
    pub struct Tick {
        pub task: u64,
        pub mark: u64,
    }
}

shared_struct! {
    pub struct EarlyStack {
        pub taken_at: u64,
        pub depth: u64,
        pub frames: [u64; USER_FRAMES],
    }
}

shared_struct! {
    pub struct Wakeup {
        /// The start of the wait that it ended.
        pub since: u64,
        pub waker: ThreadInfo,
    }
}

// Switches write under the run queue's lock; a sweep checks its copy. Entries are never made in
// `sched_switch`, where allocating could deadlock.
thread_table!(Thread, BPF_F_NO_PREALLOC);

declare! {
    global SETTINGS: Settings;
    global BLANK_STACK: EarlyStack;

    /// By CPU number. Each CPU writes its own; others only read `occupancy`, for an estimate.
    map CPUS: Array<Cpu> = Array::with_max_entries(1, 0);
    map THINNING: Array<Thinning> = Array::with_max_entries(1, 0);
    /// The first is filled at a switch, and finished in the thread that it switches to.
    map SAMPLE: Scratch<Sample> = Scratch::new(1);
    /// User space fills these two with what the symbol helper finds.
    map RECIPES: LruHashMap<u64, Recipe> = LruHashMap::with_max_entries(1, 0);
    map PROGRAMS: LruHashMap<u64, Program> = LruHashMap::with_max_entries(1, 0);
    /// CPUs that race only let an extra copy through.
    map PACE: Array<u64> = Array::with_max_entries(pace::COUNT, 0);
    /// Workloads that answer slowly, which get a closer look.
    map WATCHED: HashMap<WorkloadId, u8> = HashMap::with_max_entries(1024, 0);
    map LAST_TICK: PerCpuArray<Tick> = PerCpuArray::with_max_entries(1, 0);
    map REPORTS: Ring = Ring::new(2 << 20);
    /// Added to atomically, and emptied by user space.
    map BLAME: HashMap<Blame, [u64; 2]> = HashMap::with_max_entries(1, 0);
    map STALLS: PerCpuArray<Stalls> = PerCpuArray::with_max_entries(STALL_STATES.len() as u32, 0);
    /// Added to atomically.
    map LOSSES: Array<u64> = Array::with_max_entries(Loss::ALL.len() as u32, 0);
    map WAITS: Ring = Ring::new(1);
    /// By task address, as are `WAKEUPS`.
    map EARLY_STACKS: LruHashMap<u64, EarlyStack> = LruHashMap::with_max_entries(1, 0);
    map WAKEUPS: LruHashMap<u64, Wakeup> = LruHashMap::with_max_entries(1, 0);
    /// A sweep's program runs with migration off, and there is one sweep at a time.
    map SWEPT_REPORT: Scratch<Report> = Scratch::new(1);
    map SWEPT_STUCK: Scratch<Stuck> = Scratch::new(1);
}

pub type Account = Shared<Thread>;

#[inline(always)]
pub fn setting<T: Copy>(pick: impl FnOnce(&Settings) -> &T) -> T {
    read_once(pick(&SETTINGS))
}

#[inline(always)]
pub fn thread_of(task: Task) -> Option<&'static Account> {
    thread_at(key_of(task))
}

#[inline(always)]
pub fn thread_at(address: u64) -> Option<&'static Account> {
    threads().entry(address).filter(|thread| thread.born.get() != 0)
}

#[inline(always)]
pub fn lose(what: Loss) {
    if let Some(count) = LOSSES.entry(what as u32) {
        add(count, 1);
    }
}

/// Whom the thread's time is charged to now.
#[inline(always)]
pub fn workload_of_task(task: Task, thread: &Account) -> WorkloadId {
    if is_following() && thread.workload_id.get() == WorkloadId::FOLLOWED {
        WorkloadId::FOLLOWED
    } else {
        WorkloadId::of(task.cgroup_id())
    }
}

#[inline(always)]
fn is_asked_about(task: impl FnOnce() -> u64, workload_id: WorkloadId) -> bool {
    if is_following() {
        return workload_id == WorkloadId::FOLLOWED;
    }
    !is_scoped() || is_in_subtrees(task()) != 0
}

/// Whether the user asked about this thread.
#[inline(never)]
pub fn is_in_scope(task: Task, workload_id: WorkloadId) -> bool {
    is_asked_about(|| key_of(task), workload_id)
}

/// Stacks are private, so they are taken only of the scope, and of slow workloads that it waits for.
#[inline(never)]
pub fn gives_stacks(task: u64, workload_id: WorkloadId) -> bool {
    is_asked_about(|| task, workload_id) || WATCHED.entry(workload_id).is_some()
}

/// In this many nanoseconds, the two clocks drift apart by well under a microsecond.
const CALIBRATION_GAP: u64 = 200_000;

/// `CLOCK_MONOTONIC` at a switch. The scheduler has just read its own clock, and reading another
/// would cost an eighth of the whole program.
#[inline(always)]
pub fn time_at(cpu: &Shared<Cpu>, cpu_clock: u64, must_be_exact: bool) -> u64 {
    if must_be_exact || cpu_clock.wrapping_sub(cpu.calibrated.get()) > CALIBRATION_GAP {
        cpu.calibrated.set(cpu_clock);
        cpu.clock_offset.set(now().wrapping_sub(cpu_clock));
        // This seeds it, so that no two CPUs or runs draw the same numbers.
        cpu.random.update(|state| state ^ u64::from(random()));
    }
    cpu_clock.wrapping_add(cpu.clock_offset.get())
}

/// A linear congruential generator: a helper call would cost more than the work it saves.
#[inline(always)]
pub fn roll(cpu: &Shared<Cpu>) -> u32 {
    let state = cpu
        .random
        .get()
        .wrapping_mul(6_364_136_223_846_793_005)
        .wrapping_add(1_442_695_040_888_963_407);
    cpu.random.set(state);
    (state >> 32) as u32
}

shared_struct! {
    /// The last time that a CPU's real-time tasks had used up their share.
    pub struct RealTimeThrottle {
        /// Their run queue, where groups have their own.
        pub queue: u64,
        pub start: u64,
        /// `u64::MAX` while it lasts.
        pub end: u64,
    }
}
