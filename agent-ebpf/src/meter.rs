//! A program's own account of its run time. The kernel's statistics take `CAP_SYS_ADMIN`, and
//! would slow every program on the node.

use crate::shared::Shared;

/// What the loader replaces with the number of the program's meter.
pub const MARK: i32 = 0x5ca1_ab1f;
/// What it replaces with the number of programs in the object. Each has a meter on each CPU.
pub const COUNT_MARK: i32 = 0x5ca1_ab20;
/// Runs are timed about this often, in nanoseconds, however frequent they are.
const GAP: u64 = 1 << 21;
const LONGEST_STRIDE: u64 = 1024;
/// A run that took longer was interrupted, or lost its virtual CPU.
const LONGEST_RUN: u64 = 200_000;

crate::shared_struct! {
    /// A cache line long, so that no two CPUs share one.
    #[derive(Default)]
    pub struct Meter {
        pub nanoseconds: u64,
        /// The number that the loader gave the program.
        pub program: u64,
        /// Runs to pass over before the next is timed.
        pub skip: u64,
        /// When the run that is being timed began, or 0.
        pub began: u64,
        /// How many runs were passed over before it.
        skipped: u64,
        stride: u64,
        last: u64,
        /// Up to the last that was timed.
        pub runs: u64,
    }
}

impl Shared<Meter> {
    /// Ends the run that is being timed, which stands for those passed over too.
    #[inline(always)]
    pub fn end(&self, now: u64, random: u32) {
        let length = now.wrapping_sub(self.began.get()).min(LONGEST_RUN);
        self.nanoseconds.update(|sum| sum + length * (self.skipped.get() + 1));
        self.runs.update(|runs| runs + self.skipped.get() + 1);
        self.stride.update(|stride| match now.wrapping_sub(self.last.get()) {
            ..GAP => (stride * 2 + 1).min(LONGEST_STRIDE),
            gap if gap > 8 * GAP => stride / 8,
            _ => stride - stride.div_ceil(4),
        });
        // At random, or a load with a rhythm could have the same kind of run timed every time.
        let skip = (u64::from(random >> 16) * (2 * self.stride.get() + 1)) >> 16;
        self.skipped.set(skip);
        self.skip.set(skip);
        self.began.set(0);
        self.last.set(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The estimate over the truth, and the share of runs that were timed.
    fn measure(runs: u64, apart: u64, length: impl Fn(u64) -> u64) -> (f64, f64) {
        let mut meter = Meter::default();
        let mut random = 1_u32;
        let mut timed = 0;
        for run in 1..=runs {
            if meter.skip > 0 {
                meter.skip -= 1;
                continue;
            }
            random = random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            (meter.began, timed) = (run * apart, timed + 1);
            Shared::from_mut(&mut meter).end(run * apart + length(run), random);
        }
        let truth: u64 = (1..=runs).map(length).sum();
        (meter.nanoseconds as f64 / truth as f64, f64::from(timed) / runs as f64)
    }

    #[test]
    fn a_storm_with_a_rhythm_is_estimated_from_few_runs() {
        let (estimate, timed) = measure(5_000_000, 2000, |run| [100, 500][run as usize % 2]);
        assert!((0.95..1.05).contains(&estimate) && timed < 0.002, "{estimate}, {timed}");
    }

    #[test]
    fn rare_runs_are_all_timed() {
        assert_eq!(measure(100, 50_000_000, |run| run * 100), (1.0, 1.0));
    }
}
