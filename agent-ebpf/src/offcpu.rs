//! The off-CPU collector's settings and records. Times are nanoseconds of `CLOCK_MONOTONIC`.

use bytemuck::{Pod, Zeroable};

pub use crate::owner::{Owner, Who};
use crate::{buckets, state::ThreadState};

/// System call numbers from here on are all of no known kind.
pub const CALLS: usize = 512;
pub const KERNEL_FRAMES: usize = 48;
pub const USER_FRAMES: usize = 96;
/// A thread reports after this many run-queue waits, well before a 16-bit bucket can wrap.
pub const WAITS_PER_REPORT: u16 = 1 << 14;
/// Waits in idle states must be this many times longer to be sure of a stack.
pub const IDLE_DISCOUNT: u64 = 16;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Settings {
    /// Waits this long always keep their stack. 0 takes no stacks.
    pub stack_threshold: u64,
    /// A stall this old counts as stuck.
    pub stuck_threshold: u64,
    /// Waits this long are sent to be traced. 0 sends none.
    pub trace_threshold: u64,
    /// A bit for each blocked [`ThreadState`] that counts towards it. Runnable time always does.
    pub traced_states: u64,
    /// A [`UserStacks`].
    pub user_stacks: u32,
    pub wakers: u32,
    /// Whether long waits of the waiting class are reported like stuck threads.
    pub open_waits: u32,
    pub padding: u32,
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

/// The time between two switches of a thread, in the order in which it passed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Interval {
    /// Running, or blocked.
    pub own: u64,
    pub throttled: u64,
    pub queued: u64,
}

impl Interval {
    #[inline(always)]
    pub fn length(&self) -> u64 {
        self.own + self.throttled + self.queued
    }

    /// The state in which a thread is at the end of this interval, and for how long it has been.
    #[inline(always)]
    pub fn last(&self, own: ThreadState) -> (ThreadState, u64) {
        if self.queued != 0 {
            (ThreadState::Runqueue, self.queued)
        } else if self.throttled != 0 {
            (ThreadState::Throttled, self.throttled)
        } else {
            (own, self.own)
        }
    }
}

/// One thread's account. Only its own switches change the totals, so they need no lock.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Thread {
    /// Odd while a switch writes; 0 until the first.
    pub sequence: u32,
    /// The [`ThreadState`] that it entered at `since`.
    pub state: u8,
    /// The state in which it was found, which holds until its first switch.
    pub found: u8,
    /// The [`Call`](crate::classify::Call) that a restarted call goes on with.
    pub last_call: u8,
    /// The scheduler's queue time for this wait includes sleep, and must not be used.
    pub untimed: u8,
    pub since: u64,
    pub owner: Owner,
    /// The scheduler's total of queue time at `since`.
    pub run_delay: u64,
    /// The address of its group's run queue at `since`, and that queue's throttle clock.
    pub queue: u64,
    pub throttle_clock: u64,
    /// With `first_tid`, names the thread for life: ids are reused, and exec changes them.
    pub born: u64,
    pub first_tid: u32,
    pub waits: u16,
    /// The CPU on which it waited until `migrated_at`.
    pub waited_on: u16,
    pub migrated_at: u64,
    /// Waiting before this instant has had its blame.
    pub swept_at: u64,
    /// When its user stack was last taken at switch-out.
    pub unwound_at: u64,
    /// Until when `descriptor` is taken to be what it last was: a socket, or else a pipe.
    pub descriptor_expiry: u64,
    pub descriptor: u32,
    pub descriptor_is_socket: u16,
    /// Whether `state` rests on that.
    pub is_guess: u16,
    /// Finished time, by state.
    pub totals: [u64; ThreadState::COUNT],
    /// Run-queue waits by length. The counts wrap.
    pub buckets: [u16; buckets::COUNT],
}

impl Thread {
    /// The [`ThreadState`] since its last switch, as a number.
    #[inline(always)]
    pub fn current(&self) -> u8 {
        if self.sequence == 0 { self.found } else { self.state }
    }
}

/// The first word of each record in a sweep and in the `REPORTS` ring.
pub mod tag {
    /// A [`Report`](super::Report) of a live thread.
    pub const ALIVE: u32 = 1;
    /// A thread's last [`Report`](super::Report).
    pub const EXIT: u32 = 2;
    pub const MOVE: u32 = 3;
    pub const STUCK: u32 = 4;
}

/// A thread's account at one instant.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Report {
    pub tag: u32,
    /// The [`ThreadState`] of `open.own`.
    pub state: u32,
    /// Ids in the kernel's first PID namespace.
    pub tid: u32,
    pub pid: u32,
    pub time: u64,
    pub owner: Owner,
    /// From `thread.since` to `time`.
    pub open: Interval,
    pub voluntary: u64,
    pub involuntary: u64,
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
    pub owner: Owner,
}

/// A thread whose stall is still going on.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Stuck {
    pub tag: u32,
    pub state: u32,
    pub who: Who,
    pub age: u64,
    /// Whether the stall began before the agent did, so that `age` is a lower bound.
    pub predates_agent: u32,
    /// The file system that it waits for, or 0.
    pub device: u32,
    pub depth: u64,
    pub frames: [u64; KERNEL_FRAMES],
}

/// A finished wait that keeps its stack, or is to be traced. Kernel frames follow it, then user frames.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Wait {
    pub who: Who,
    /// `tid` is 0 if it isn't known.
    pub waker: Who,
    pub end: u64,
    pub interval: Interval,
    /// It was kept with a chance of `score` in [`Settings::stack_threshold`]. 0 if it was sent only
    /// to be traced.
    pub score: u64,
    /// If it is to be traced, the length of its last parts that are; else 0.
    pub traced: u64,
    /// Only then are these set: who had the CPU at a random instant of its queueing, and its
    /// system call, which is negative outside one.
    pub culprit: Owner,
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
}

/// The key of the `BLAME` map, whose values are nanoseconds of run-queue time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Blame {
    pub victim: Owner,
    pub culprit: Owner,
}

/// The states in the `STALLS` map, by index. Run-queue waits are counted per thread.
pub const STALL_STATES: [ThreadState; 4] =
    [ThreadState::Throttled, ThreadState::Memory, ThreadState::Io, ThreadState::Kernel];

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Stalls {
    pub sum: u64,
    pub buckets: [u64; buckets::COUNT],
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
}

impl Loss {
    pub const ALL: [Self; 6] = [
        Self::ThreadsFull,
        Self::ReportsFull,
        Self::BlameFull,
        Self::StacksFull,
        Self::MissedSwitch,
        Self::MissedStack,
    ];

    pub const fn name(self) -> &'static str {
        match self {
            Self::ThreadsFull => "threads_full",
            Self::ReportsFull => "reports_full",
            Self::BlameFull => "blame_full",
            Self::StacksFull => "stacks_full",
            Self::MissedSwitch => "missed_switch",
            Self::MissedStack => "missed_stack",
        }
    }
}

// With the kernel's 64 bytes of overhead, an entry must fit a 512-byte allocation.
const _: () = assert!(size_of::<Thread>() <= 448);
