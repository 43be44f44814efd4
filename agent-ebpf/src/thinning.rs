//! Which switches the off-CPU programs look at while the agent is short of its budget.
//!
//! They take every long wait, and a sample of the others. The scheduler's own counters then give
//! running and runnable time, and the sample only has to divide the rest.

use crate::{account::LONG_CPU_WAIT, shared::Shared};

/// A CPU's occupant is noted at each multiple of 2 to this power in nanoseconds, or 0.26 ms.
pub const GRID_BITS: u32 = 18;

/// A wait this long stands for no others, so that one can't fill a whole profile.
const RARE_WAIT: u64 = 1_000_000_000;

crate::shared_struct! {
    /// The agent changes this while the programs run.
    pub struct Thinning {
        /// One in this many short waits is looked at. A power of two.
        pub stride: u32,
        /// The hook is attached for one part in this many of the time.
        pub duty: u32,
        /// Since when it has been, or `u64::MAX` while it is detached; and when it is due to go again.
        pub attached_at: u64,
        pub attached_until: u64,
        /// Since when every switch has been looked at, or `u64::MAX`.
        pub complete_since: u64,
        /// Waits this long always keep their stack.
        pub stack_threshold: u64,
        /// One in this many of the waits that are [`Repeats`] keeps its stack.
        pub repeat_stride: u64,
    }
}

impl Shared<Thinning> {
    /// How many waits of this `length` end for each that does so with the hook attached.
    #[inline(always)]
    pub fn duty_at(&self, now: u64, length: u64) -> u64 {
        // An agent that is stopped or starved leaves the hook on.
        if now < self.attached_until.get() && length < RARE_WAIT {
            self.duty.get().into()
        } else {
            1
        }
    }
}

/// A wait is blamed when it ends, on an instant at which the hook was attached. With the hook
/// attached for `part` at a time, an instant `before_end` is the less likely to be seen the earlier
/// it is. This makes up for that, in 256ths, so that whoever runs last isn't blamed too much.
#[inline(always)]
pub fn position_weight(part: u64, before_end: u64) -> u64 {
    (part << 8) / part.saturating_sub(before_end).max(part / 8 + 1)
}

/// Whether the wait that follows a thread's `run`th time on a CPU is in the sample. The answer is
/// the same at both of its ends, and no rhythm of the thread's lines up with it.
#[inline(always)]
pub fn is_sampled(tid: u32, run: u32, stride: u32) -> bool {
    let mixed = (u64::from(tid) << 32 | u64::from(run)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93);
    (mixed >> 40) as u32 & stride.wrapping_sub(1) == 0
}

/// How many waits one stands for that ends `cycle` nanoseconds after the thread last got a CPU. 0 if
/// it is passed over.
#[inline(always)]
pub fn weight(cycle: u64, is_sampled: bool, stride: u32) -> u32 {
    if cycle >= LONG_CPU_WAIT { 1 } else { stride * u32::from(is_sampled) }
}

/// A digest of where a thread's last waits for work were, and in the low byte how many in a row.
/// Most stacks of a calm node are those of threads that wait at the same place again and again.
pub struct Repeats(pub u32);

impl Repeats {
    /// The first of a run are all kept, so that the start of an incident is seen exactly.
    const ALWAYS_KEPT: u32 = 4;
    /// A longer wait stands for no others, so that one can't outweigh a period.
    pub const LONGEST: u64 = 2_000_000_000;

    /// Notes a wait in this state with this stack pointer, and returns whether it is a mere repeat.
    #[inline(always)]
    pub fn note(&mut self, state: u8, stack_pointer: u64) -> bool {
        let place = (crate::scramble(stack_pointer ^ u64::from(state)) >> 32) as u32 & !0xff;
        let earlier = if self.0 & !0xff == place { self.0 & 0xff } else { 0 };
        self.0 = place | (earlier + 1).min(Self::ALWAYS_KEPT);
        earlier >= Self::ALWAYS_KEPT
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_phase_of_a_thread_s_rhythm_gets_its_share_of_the_sample() {
        for (stride, rhythm) in [(2, 2), (8, 3), (32, 32), (32, 7)] {
            for phase in 0..rhythm {
                let runs = (0..100_000).map(|turn| turn * rhythm + phase);
                let estimate: u32 =
                    runs.map(|run| weight(1000, is_sampled(4242, run, stride), stride)).sum();
                assert!(estimate.abs_diff(100_000) < 7000, "{estimate} at {stride}, {rhythm}");
            }
        }
    }

    #[test]
    fn a_wait_at_a_new_place_is_no_repeat_and_neither_are_the_next_few() {
        let mut repeats = Repeats(0);
        let waits = [[(6, 0x7ffd_1000); 6], [(6, 0x7ffd_1010); 6], [(7, 0x7ffd_1010); 6]];
        for run in waits {
            let found = run.map(|(state, pointer)| repeats.note(state, pointer));
            assert_eq!(found, [false, false, false, false, true, true]);
        }
    }

    #[test]
    fn both_halves_of_a_wait_weigh_the_same_wherever_the_hook_is_attached() {
        let (part, wait) = (62_000, 40_000);
        let mut halves = [0, 0];
        for attached_before_end in (0..part).step_by(100) {
            for before_end in (0..wait.min(attached_before_end)).step_by(100) {
                halves[usize::from(before_end >= wait / 2)] += position_weight(part, before_end);
            }
        }
        assert!(halves[0].abs_diff(halves[1]) < halves[0] / 50, "{halves:?}");
    }

    #[test]
    fn a_long_wait_is_always_taken_and_stands_for_itself() {
        assert_eq!([true, false].map(|sampled| weight(LONG_CPU_WAIT, sampled, 32)), [1, 1]);
    }
}
