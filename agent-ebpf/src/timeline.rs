//! What recently happened on one CPU: who had it, and which groups a quota held back.

use crate::{is_below, offcpu::WorkloadId, opaque, shared::Shared};

const SLICE_BITS: u32 = 8;
const SLICES: usize = 1 << SLICE_BITS;

crate::shared_struct! {
    struct Slice {
        start: u64,
        workload_id: WorkloadId,
    }
}

crate::shared_struct! {
    /// The last 256 changes of workload.
    pub struct Occupancy {
        current: WorkloadId,
        pushed: u64,
        slices: [Slice; SLICES],
    }
}

impl Shared<Occupancy> {
    #[inline(always)]
    pub fn enter(&self, workload_id: WorkloadId, start: u64) {
        if self.current.get() != workload_id {
            self.current.set(workload_id);
            let oldest = self.slice(0);
            oldest.start.set(start);
            oldest.workload_id.set(workload_id);
            self.pushed.update(|pushed| pushed + 1);
        }
    }

    #[inline(always)]
    pub fn current(&self) -> WorkloadId {
        self.current.get()
    }

    /// The `age`th slice, counted from the oldest.
    #[inline(always)]
    fn slice(&self, age: usize) -> &Shared<Slice> {
        &self.slices[opaque(self.pushed.get() + age as u64) as usize % SLICES]
    }

    /// The first instant that is still remembered.
    #[inline(always)]
    pub fn horizon(&self) -> u64 {
        self.slice(0).start.get()
    }

    /// Who had the CPU at `instant`; [`WorkloadId::UNKNOWN`] before the first switch that was seen.
    #[inline(always)]
    pub fn at(&self, instant: u64) -> WorkloadId {
        let mut age = 0;
        for bit in (0..SLICE_BITS).rev() {
            // With a branch in each round, the verifier would walk all 256 outcomes.
            let is_earlier =
                opaque(is_below(instant, self.slice(age | 1 << bit).start.get()) as u64);
            age |= (1 - is_earlier as usize) << bit;
        }
        self.slice(age).workload_id.get()
    }
}

crate::shared_struct! {
    struct Throttle {
        queue: u64,
        clock: u64,
        start: u64,
        end: u64,
    }
}

crate::shared_struct! {
    /// The last throttled period of each run queue that has a quota, in a direct-mapped cache.
    ///
    /// A queue's throttle clock also runs while a thread sleeps. This tells how much of it fell
    /// after the thread woke.
    pub struct Throttles {
        slots: [Throttle; 64],
    }
}

impl Shared<Throttles> {
    /// Notes the `clock` of a `queue` whose thread gets the CPU at `now`, and returns how long the
    /// queue was last throttled after `since`. `None` if the queue isn't remembered.
    #[inline(always)]
    pub fn overlap(&self, queue: u64, clock: u64, since: u64, now: u64) -> Option<u64> {
        let slot = opaque(queue.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58) as usize;
        let last = &self.slots[slot % 64];
        let last_clock = last.clock.get();
        last.clock.set(clock);
        if last.queue.get() != queue || clock < last_clock {
            last.queue.set(queue);
            last.end.set(0);
            return None;
        }
        if clock > last_clock {
            // The first thread to run after a throttle marks its end.
            last.start.set(now.saturating_sub(clock - last_clock));
            last.end.set(now);
        }
        Some(last.end.get().saturating_sub(last.start.get().max(since)))
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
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
            let occupancy = Shared::from_mut(&mut occupancy);
            let mut now = 0;
            let mut history = Vec::new();
            for (length, workload_id) in slices {
                now += length;
                occupancy.enter(WorkloadId(workload_id), now);
                history.push((now, WorkloadId(workload_id)));
            }
            let instant = occupancy.horizon() + pick % (now + 10 - occupancy.horizon());
            let scanned = history.iter().rev().find(|(start, _)| *start <= instant);
            prop_assert_eq!(occupancy.at(instant), scanned.map_or(WorkloadId::UNKNOWN, |slice| slice.1));
        }
    }

    #[test]
    fn a_throttle_that_ended_before_the_wakeup_does_not_count() {
        let mut throttles = Throttles::zeroed();
        let throttles = Shared::from_mut(&mut throttles);
        assert_eq!(throttles.overlap(7, 50, 90, 100), None);
        // Throttled from 120 to 200, and woken at 170.
        assert_eq!(throttles.overlap(7, 130, 170, 200), Some(30));
        // A second thread, queued since 110, and a third that woke at 205.
        assert_eq!(throttles.overlap(7, 130, 110, 204), Some(80));
        assert_eq!(throttles.overlap(7, 130, 205, 209), Some(0));
    }
}
