//! Divides time that wasn't seen by the waits that have lately been seen to end.

use std::ops::Range;

use stallscope_ebpf::state::{Class, ThreadState};

use super::{Times, times::fit};

/// What was seen this many nanoseconds ago counts half.
const HALF_LIFE: f32 = 5e9;
/// A state gets no more than this many times its estimate: what is missing is likely a longer wait.
const MAX_SCALE: f32 = 2.0;

/// An estimate of a thread's recent time by state, and of the part of it in long stalls.
#[derive(Default)]
pub struct WaitMix {
    times: [f32; ThreadState::COUNT],
    long: [f32; ThreadState::COUNT],
}

impl WaitMix {
    /// One in `duty` waits was `seen`.
    pub fn learn(&mut self, seen: &Times, long: &Times, elapsed: u64, duty: u32) {
        let kept = HALF_LIFE / (HALF_LIFE + elapsed as f32);
        for state in 0..ThreadState::COUNT {
            self.times[state] = self.times[state] * kept + seen[state] as f32 * duty as f32;
            self.long[state] = self.long[state] * kept + long[state] as f32 * duty as f32;
        }
    }

    pub fn long_part(&self, times: &Times) -> Times {
        std::array::from_fn(|state| {
            let scale = (times[state] as f32 / self.times[state].max(1.0)).min(MAX_SCALE);
            (self.long[state] * scale) as u64
        })
    }

    /// Gives these `states` what was `seen` of them, and the rest of `total` by the recent mix. What nothing
    /// speaks for goes to `otherwise`.
    pub fn divide(
        &self,
        total: u64,
        seen: &Times,
        states: Range<usize>,
        otherwise: ThreadState,
    ) -> Times {
        let mut times = Times::default();
        states.clone().for_each(|state| times[state] = seen[state].min(total));
        let unseen = total.saturating_sub(times.iter().sum()) as f32;
        let scale = unseen / self.times[states.clone()].iter().sum::<f32>().max(1.0);
        for state in states {
            // Any harmless guess says more than `other`.
            let takes_the_rest = otherwise == ThreadState::Other
                && ThreadState::ALL[state].class() != Class::Stalled;
            let scale = if takes_the_rest { scale } else { scale.min(MAX_SCALE) };
            times[state] += (self.times[state] * scale) as u64;
        }
        let left = total.saturating_sub(times.iter().sum());
        // Less is rounding, for which a workload shouldn't get a series.
        if left > total / 1000 {
            times[otherwise as usize] += left;
        }
        fit(times, total)
    }
}
