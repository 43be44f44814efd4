//! The function-latency collector's settings and records, and how returns are paired with entries.

use bytemuck::{Pod, Zeroable};

use crate::{
    opaque,
    shared::Shared,
    tally,
    workload::{Caller, HasCaller, ThreadInfo},
};

pub const MAX_FUNCTIONS: usize = 128;
/// How many probed calls one thread can be in at once.
pub const DEPTH: usize = 16;
pub const STACK_FRAMES: usize = 48;
/// Kernel stacks are at least this large, and aligned to their size.
const STACK_BYTES: u64 = 16 << 10;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Settings {
    /// Calls this long are sent to be traced. 0 sends none.
    pub trace_threshold: u64,
    /// Whether calls that fail are too.
    pub trace_failed: u32,
    /// Whether they get the branches that led to their return.
    pub snapshots: u32,
}

crate::shared_struct! {
    /// The last branches that a CPU took: from, to and flags, newest first.
    pub struct Snapshot {
        /// Where on its stack the probe that took it ran.
        pub taker: u64,
        /// How many bytes of `branches` are filled, or a negative error number.
        pub bytes: i64,
        pub branches: [[u64; 3]; 32],
    }
}

/// What one copy of the programs is for.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Instance {
    pub function: u8,
    /// How many words an fexit program gets before the result.
    pub arguments: u8,
    /// The size of a result that can be an error number: 4 or 8; else 0.
    pub result_bytes: u8,
    pub padding: u8,
}

impl Instance {
    /// The result as a signed number, or 0 if it isn't one.
    #[inline(always)]
    pub fn result(self, register: u64) -> i64 {
        match self.result_bytes {
            4 => (register as i32).into(),
            8 => register as i64,
            _ => 0,
        }
    }
}

/// Which half of a call wasn't seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    Entry,
    Return,
}

impl Missing {
    /// The place of its counter in the `UNMATCHED` map.
    #[inline(always)]
    pub fn place(self, function: u8) -> usize {
        usize::from(function) * 2 + self as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    ThreadsFull,
    CallsFull,
}

/// A call that is to be traced. With snapshots, one follows it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Call {
    pub thread_info: ThreadInfo,
    pub start: u64,
    pub end: u64,
    pub result: i64,
    pub function: u32,
    pub depth: u32,
    pub frames: [u64; STACK_FRAMES],
}

impl Call {
    pub fn errno(&self) -> u32 {
        tally::errno(self.result)
    }
}

crate::shared_struct! {
    /// A call that hasn't returned.
    #[derive(Debug, PartialEq, Eq)]
    pub struct Frame {
        pub start: u64,
        /// The function's number, above the low 56 bits of the stack pointer.
        place: u64,
    }
}

impl Frame {
    #[inline(always)]
    pub fn new(function: u8, stack_pointer: u64, start: u64) -> Self {
        Self { start, place: u64::from(function) << 56 | stack_pointer << 8 >> 8 }
    }

    #[inline(always)]
    pub fn function(&self) -> u8 {
        (self.place >> 56) as u8
    }

    /// Whether the stack has unwound past this call by the time of `later`. A tail call shares its
    /// caller's place, and an interrupt has a stack of its own.
    #[inline(always)]
    fn ended_before(&self, later: &Self) -> bool {
        let own = self.place << 8;
        let other = later.place << 8;
        self.place == later.place || own < other && own ^ other < STACK_BYTES << 8
    }
}

crate::shared_struct! {
    /// A thread, and the probed calls that it is in, outermost first.
    #[derive(Debug)]
    pub struct Thread {
        pub caller: Caller,
        pub scratch: u64,
        pub depth: u64,
        frames: [Frame; DEPTH],
    }
}

impl HasCaller for Thread {
    #[inline(always)]
    fn caller(thread: &Shared<Self>) -> &Shared<Caller> {
        &thread.caller
    }
}

impl Thread {
    pub fn outermost(&self) -> Option<Frame> {
        (self.depth > 0).then_some(self.frames[0])
    }
}

impl Shared<Thread> {
    #[inline(always)]
    fn frame(&self, index: u64) -> &Shared<Frame> {
        &self.frames[opaque(index) as usize % DEPTH]
    }

    /// Takes off the innermost calls for as long as `is_over`, and gives each to `lost`.
    #[inline(always)]
    pub fn unwind(&self, is_over: impl Fn(u64, &Frame) -> bool, mut lost: impl FnMut(&Frame)) {
        for _ in 0..DEPTH {
            let Some(top) = self.depth.get().checked_sub(1) else { break };
            let frame = self.frame(top);
            let frame = Frame { start: frame.start.get(), place: frame.place.get() };
            if !is_over(top, &frame) {
                break;
            }
            self.depth.set(top);
            lost(&frame);
        }
    }

    /// Begins a call. Those whose returns were missed go to `lost`.
    #[inline(always)]
    pub fn enter(&self, call: Frame, lost: impl FnMut(&Frame)) {
        self.unwind(|_, frame| frame.ended_before(&call), lost);
        // When all are taken, the innermost gives way, since it may be one that was lost.
        let index = self.depth.get().min(DEPTH as u64 - 1);
        // Twice, since an interrupt in between uses the same place.
        self.frame(index).set(call);
        self.depth.set(index + 1);
        self.frame(index).set(call);
    }

    /// Ends a call, and gives its start. On x86 the return has moved the stack pointer by a word.
    #[inline(always)]
    pub fn leave(&self, call: Frame, lost: impl FnMut(&Frame)) -> Option<u64> {
        let mut index = self.depth.get();
        (0..DEPTH).find_map(|_| {
            let Some(below) = index.checked_sub(1) else { return Some(None) };
            index = below;
            (call.place.wrapping_sub(self.frame(index).place.get()) <= 8).then_some(Some(()))
        })??;
        self.unwind(|top, _| top > index, lost);
        let start = self.frame(index).start.get();
        self.depth.set(index);
        Some(start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TASK: u64 = 0xffff_c900_0001_3f00;
    const INTERRUPT: u64 = 0xffff_c900_0001_7f00;

    /// Each step is an entry at a time, or a return. Gives the starts that returns found, and
    /// those of the calls that were given up.
    fn play(steps: &[(u8, u64, Option<u64>)]) -> (Vec<Option<u64>>, Vec<u64>) {
        let mut thread = Thread::zeroed();
        let mut found = Vec::new();
        let mut lost = Vec::new();
        let thread = Shared::from_mut(&mut thread);
        for &(function, stack, time) in steps {
            let (call, note) = (Frame::new(function, stack, time.unwrap_or(0)), |frame: &Frame| {
                lost.push(frame.start)
            });
            match time {
                Some(_) => thread.enter(call, note),
                None => found.push(thread.leave(call, note)),
            }
        }
        thread.unwind(|_, _| true, |frame| lost.push(frame.start));
        (found, lost)
    }

    #[test]
    fn recursion_tail_calls_and_interrupts_each_find_their_own_start() {
        let calls = [(0, TASK), (0, TASK - 64), (1, TASK - 64), (0, INTERRUPT)];
        let entries =
            calls.iter().zip(1..).map(|(&(function, stack), at)| (function, stack, Some(at)));
        let returns = calls.iter().rev().map(|&(function, stack)| (function, stack + 8, None));
        let (found, lost) = play(&entries.chain(returns).collect::<Vec<_>>());
        assert_eq!((found, lost), (vec![Some(4), Some(3), Some(2), Some(1)], vec![]));
    }

    #[test]
    fn a_missed_return_is_counted_and_never_lends_its_start() {
        let inner = [(0, TASK, Some(1)), (0, TASK - 64, Some(2)), (0, TASK, None)];
        assert_eq!(play(&inner), (vec![Some(1)], vec![2]));
        let again = [(0, TASK, Some(1)), (0, TASK, Some(2)), (0, TASK, None)];
        assert_eq!(play(&again), (vec![Some(2)], vec![1]));
    }

    #[test]
    fn a_missed_entry_does_not_take_the_outer_call_s_start() {
        let steps = [(0, TASK, Some(1)), (0, TASK - 64, None), (0, TASK, None)];
        assert_eq!(play(&steps), (vec![None, Some(1)], vec![]));
    }

    #[test]
    fn past_the_depth_calls_go_unmatched_and_the_rest_stay_right() {
        let entries = (1..=20).map(|level| (0, TASK - 64 * level, Some(level)));
        let returns = (1..=20).rev().map(|level| (0, TASK - 64 * level, None));
        let (found, lost) = play(&entries.chain(returns).collect::<Vec<_>>());
        let kept = (1..=20).rev().map(|level| (level == 20 || level < 16).then_some(level));
        assert_eq!((found, lost), (kept.collect(), vec![]));
    }
}
