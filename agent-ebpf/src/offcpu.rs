//! The off-CPU collector's settings and records. Times are nanoseconds of `CLOCK_MONOTONIC`.

use bytemuck::{Pod, Zeroable};

pub use crate::{
    account::{Interval, Thread},
    workload::{ThreadInfo, WorkloadId},
};
use crate::{
    buckets, python::PYTHON_FRAMES, state::ThreadState, unwinding::Registers,
    unwinding::USER_FRAMES,
};

/// System call numbers from here on are all of no known kind.
pub const CALLS: usize = 512;
pub const KERNEL_FRAMES: usize = 48;

pub const ALL_FRAMES: usize = KERNEL_FRAMES + USER_FRAMES + PYTHON_FRAMES;
/// Waits in idle states must be this many times longer to be sure of a stack.
pub const IDLE_DISCOUNT: u64 = 16;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Settings {
    /// A stall this old counts as stuck.
    pub stuck_threshold: u64,
    /// Waits this long are sent to be traced. 0 sends none.
    pub trace_threshold: u64,
    /// A bit for each blocked [`ThreadState`] that counts towards it. Runnable time always does.
    pub traced_states: u64,
    /// A [`UserStacks`].
    pub user_stacks: u32,
    pub wakers: u32,
    /// Whether it is a command, which can afford more than the daemon and can't wait for a later look.
    pub is_short_look: u32,
    pub stacks: u32,
    /// Whether user memory may be read in an interrupt of kernel code.
    pub reads_anywhere: u64,
    /// Which of `block_getrq`'s arguments is the bio.
    pub bio_argument: u64,
    /// The [`Call`](crate::classify::Call) of each native and each 32-bit system call.
    pub calls: [[u8; CALLS]; 2],
}

/// When user stacks are taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UserStacks {
    Never,
    /// In a hook that runs in the resumed thread, once the wait's length is known.
    OnResume,
    /// At switch-out under a rate limit, for want of such a hook.
    Early,
}

/// The first word of each record in a sweep and in the `REPORTS` ring.
pub mod tag {
    /// A [`Report`](super::Report) of a live thread.
    pub const ALIVE: u32 = 1;
    /// A thread's last [`Report`](super::Report).
    pub const EXIT: u32 = 2;
    pub const MOVE: u32 = 3;
    pub const STUCK: u32 = 4;
    pub const LONG_QUEUEING: u32 = 5;
    pub const STARTED: u32 = 6;
}

/// A thread's account at one instant.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Report {
    pub tag: u32,
    /// The [`ThreadState`] of `open.own`.
    pub state: u16,
    /// Whether the account was behind the thread, and only this copy has caught up.
    pub is_behind: u8,
    /// Whether the scheduler counts sleep or throttling as queueing, unless the hook sees the wait end.
    pub has_false_delay: u8,
    /// Ids in the kernel's first PID namespace.
    pub tid: u32,
    pub pid: u32,
    pub time: u64,
    pub workload_id: WorkloadId,
    /// From `thread.since` to `time`.
    pub open: Interval,
    pub voluntary: u64,
    pub involuntary: u64,
    /// The scheduler's own totals of running and of runnable time, up to `time`.
    pub ran: u64,
    pub waited: u64,
    pub name: [u8; 16],
    pub thread: Thread,
}

/// A thread, or a whole process, was put into another cgroup.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Move {
    pub tag: u32,
    pub whole_process: u32,
    pub tid: u32,
    pub pid: u32,
    pub time: u64,
    pub workload_id: WorkloadId,
}

/// Run-queue waits that are too long for the buckets of an account.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct LongQueueing {
    pub tag: u32,
    pub bucket: u16,
    pub count: u16,
    pub workload_id: WorkloadId,
}

/// A process is new, or runs another program.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Started {
    pub tag: u32,
    pub pid: u32,
    pub time: u64,
    pub workload_id: WorkloadId,
    pub process_start: u64,
    pub execs: u64,
}

/// A thread whose wait is long, and still going on.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Stuck {
    pub tag: u32,
    pub state: u32,
    pub thread_info: ThreadInfo,
    /// When it had this age.
    pub time: u64,
    pub age: u64,
    /// Whether the stall began before the agent did, so that `age` is a lower bound.
    pub predates_agent: u32,
    /// The file system that it waits for, or 0.
    pub device: u32,
    pub process_start: u64,
    pub execs: u32,
    /// How often it has left a CPU, which tells this wait from its next.
    pub switches: u32,
    /// Zeros in a kernel thread.
    pub registers: Registers,
    pub depth: u64,
    pub frames: [u64; KERNEL_FRAMES],
}

/// A finished wait that keeps its stack or is to be traced, or a sample of a running thread. Kernel
/// frames follow it, then user frames, then Python's. A copy of the stack comes after [`ALL_FRAMES`].
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Wait {
    pub thread_info: ThreadInfo,
    /// `tid` is 0 if it isn't known.
    pub waker: ThreadInfo,
    pub end: u64,
    pub interval: Interval,
    /// It stands for `threshold` ÷ `score` waits like it, and at least for `weight`.
    pub score: u64,
    pub threshold: u64,
    pub weight: u64,
    /// If it is to be traced, the length of its last parts that are; else 0.
    pub traced: u64,
    /// Only then is it known who had the CPU at a random instant of its queueing.
    pub culprit: WorkloadId,
    /// Its system call, which is negative outside one.
    pub call: i32,
    pub is_compat: u16,
    pub is_worker: u16,
    /// With `execs`, tells apart the programs that have had this process id.
    pub process_start: u64,
    pub execs: u32,
    /// The [`ThreadState`] of `interval.own`.
    pub state: u32,
    pub kernel_depth: u32,
    pub user_depth: u32,
    pub python_depth: u32,
    /// One of [`walk`](crate::unwinding::walk).
    pub walk: u32,
    pub stack_pages: u32,
    pub is_on_cpu: u16,
    /// It was running at the last tick too, and hasn't waited for events since.
    pub is_long_run: u16,
    pub registers: Registers,
}

/// The key of the `BLAME` map, whose values are nanoseconds of run-queue time: that of short waits,
/// and that of long ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Blame {
    pub victim: WorkloadId,
    pub culprit: WorkloadId,
}

/// The states in the `STALLS` map, by index. Run-queue waits are counted per thread.
pub const STALL_STATES: [ThreadState; 4] =
    [ThreadState::Throttled, ThreadState::Memory, ThreadState::Io, ThreadState::Kernel];

crate::shared_struct! {
    #[derive(Debug)]
    pub struct Stalls {
        pub sum: u64,
        pub buckets: [u64; buckets::COUNT],
    }
}

/// The indexes of the `LOSSES` map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    ThreadsFull,
    ReportsFull,
    BlameFull,
    StacksFull,
    MissedSwitch,
    MissedStack,
    CausesFull,
}

impl Loss {
    pub const ALL: [Self; 7] = [
        Self::ThreadsFull,
        Self::ReportsFull,
        Self::BlameFull,
        Self::StacksFull,
        Self::MissedSwitch,
        Self::MissedStack,
        Self::CausesFull,
    ];

    pub const fn name(self) -> &'static str {
        match self {
            Self::ThreadsFull => "threads_full",
            Self::ReportsFull => "reports_full",
            Self::BlameFull => "blame_full",
            Self::StacksFull => "stacks_full",
            Self::MissedSwitch => "missed_switch",
            Self::MissedStack => "missed_stack",
            Self::CausesFull => "causes_full",
        }
    }
}
