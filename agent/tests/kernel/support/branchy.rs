//! Work that stays in one function of its own, and takes branches that no CPU can predict.

use std::hint::black_box;
use std::time::Duration;

use anyhow::Result;
use nix::time::ClockId;

pub const FUNCTION: &str = "kernel::support::branchy::toss_coins+0x";

/// Until this thread has had this much more CPU time.
pub fn run(seconds: f64) -> Result<()> {
    let used = || ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from);
    let (end, mut state) = (used()? + Duration::from_secs_f64(seconds), 1);
    while used()? < end {
        state = toss_coins(state);
    }
    Ok(())
}

#[inline(never)]
fn toss_coins(mut state: u64) -> u64 {
    let mut left = 100_000;
    while left > 0 {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        if state >> 63 == 1 {
            black_box(state);
        }
        left -= 1;
    }
    state
}
