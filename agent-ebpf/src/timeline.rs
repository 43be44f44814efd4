//! What recently happened on one CPU: who had it, and which groups a quota held back.

use bytemuck::{Pod, Zeroable};

use crate::{is_below, offcpu::Owner, opaque};

const SLICE_BITS: u32 = 8;
const SLICES: usize = 1 << SLICE_BITS;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Slice {
    start: u64,
    owner: Owner,
}

/// The last 256 changes of owner.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Occupancy {
    current: Owner,
    pushed: u64,
    slices: [Slice; SLICES],
}

impl Occupancy {
    #[inline(always)]
    pub fn enter(&mut self, owner: Owner, now: u64) {
        if self.current != owner {
            self.current = owner;
            self.slices[self.pushed as usize % SLICES] = Slice { start: now, owner };
            self.pushed += 1;
        }
    }

    /// The `age`th slice, counted from the oldest.
    #[inline(always)]
    fn slice(&self, age: usize) -> &Slice {
        &self.slices[opaque(self.pushed + age as u64) as usize % SLICES]
    }

    /// The first instant that is still remembered.
    #[inline(always)]
    pub fn horizon(&self) -> u64 {
        self.slice(0).start
    }

    /// Who had the CPU at `instant`; [`Owner::UNKNOWN`] before the first switch that was seen.
    #[inline(always)]
    pub fn at(&self, instant: u64) -> Owner {
        let mut age = 0;
        for bit in (0..SLICE_BITS).rev() {
            // With a branch in each round, the verifier would walk all 256 outcomes.
            let is_earlier = opaque(is_below(instant, self.slice(age | 1 << bit).start) as u64);
            age |= (1 - is_earlier as usize) << bit;
        }
        self.slice(age).owner
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Throttle {
    queue: u64,
    clock: u64,
    start: u64,
    end: u64,
}

/// The last throttled period of each run queue that has a quota, in a direct-mapped cache.
///
/// A queue's throttle clock also runs while a thread sleeps. This tells how much of it fell after
/// the thread woke.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Throttles([Throttle; 64]);

impl Throttles {
    /// Notes the `clock` of a `queue` whose thread gets the CPU at `now`, and returns how long the
    /// queue was last throttled after `since`. `None` if the queue isn't remembered.
    #[inline(always)]
    pub fn overlap(&mut self, queue: u64, clock: u64, since: u64, now: u64) -> Option<u64> {
        let slot = opaque(queue.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58) as usize;
        let last = &mut self.0[slot % 64];
        if last.queue != queue || clock < last.clock {
            *last = Throttle { queue, clock, start: 0, end: 0 };
            return None;
        }
        if clock > last.clock {
            // The first thread to run after a throttle marks its end.
            *last =
                Throttle { queue, clock, start: now.saturating_sub(clock - last.clock), end: now };
        }
        Some(last.end.saturating_sub(last.start.max(since)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_search_finds_who_a_scan_finds(
            slices in prop::collection::vec((1..1000_u64, 10..14_u64), 1..900),
            pick: u64,
        ) {
            let mut occupancy = Occupancy::zeroed();
            let mut now = 0;
            let mut history = Vec::new();
            for (length, owner) in slices {
                now += length;
                occupancy.enter(Owner(owner), now);
                history.push((now, Owner(owner)));
            }
            let instant = occupancy.horizon() + pick % (now + 10 - occupancy.horizon());
            let scanned = history.iter().rev().find(|(start, _)| *start <= instant);
            prop_assert_eq!(occupancy.at(instant), scanned.map_or(Owner::UNKNOWN, |slice| slice.1));
        }
    }

    #[test]
    fn a_throttle_that_ended_before_the_wakeup_does_not_count() {
        let mut throttles = Throttles::zeroed();
        assert_eq!(throttles.overlap(7, 50, 90, 100), None);
        // Throttled from 120 to 200, and woken at 170.
        assert_eq!(throttles.overlap(7, 130, 170, 200), Some(30));
        // A second thread, queued since 110, and a third that woke at 205.
        assert_eq!(throttles.overlap(7, 130, 110, 204), Some(80));
        assert_eq!(throttles.overlap(7, 130, 205, 209), Some(0));
    }
}
