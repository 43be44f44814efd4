//! Times known only to lie between two clock readings.
//!
//! A scrape or a move between cgroups happens somewhere inside the call that asks for it. Carrying
//! that uncertainty through the arithmetic lets a check be strict on a quiet machine and still hold
//! on a slow one.

use std::iter::Sum;
use std::ops::{Add, Mul, Sub};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

/// How long anything may take before it counts as hung, in seconds.
pub const TIMEOUT: f64 = 30.0;

/// An instant or a length of time, in seconds.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub low: f64,
    pub high: f64,
}

impl Bounds {
    pub const fn between(low: f64, high: f64) -> Self {
        Self { low, high }
    }

    pub const fn exactly(value: f64) -> Self {
        Self::between(value, value)
    }

    pub fn width(self) -> f64 {
        self.high - self.low
    }

    /// Checks `actual` to within the 1% that the agent promises.
    pub fn check(self, what: &str, actual: f64) -> Result<()> {
        self.check_within(0.01, what, actual)
    }

    pub fn check_within(self, tolerance: f64, what: &str, actual: f64) -> Result<()> {
        let Self { low, high } = self;
        ensure!(
            (low * (1.0 - tolerance)..=high * (1.0 + tolerance)).contains(&actual),
            "{what}: got {actual:.4}, expected {low:.4} to {high:.4} within {}%",
            tolerance * 100.0
        );
        Ok(())
    }
}

impl Add for Bounds {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self::between(self.low + other.low, self.high + other.high)
    }
}

/// The time from an earlier instant to a later one.
impl Sub for Bounds {
    type Output = Self;
    fn sub(self, earlier: Self) -> Self {
        Self::between((self.low - earlier.high).max(0.0), self.high - earlier.low)
    }
}

impl Mul<u32> for Bounds {
    type Output = Self;
    fn mul(self, count: u32) -> Self {
        Self::between(self.low * f64::from(count), self.high * f64::from(count))
    }
}

impl Sum for Bounds {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::exactly(0.0), Add::add)
    }
}

pub fn now() -> f64 {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    EPOCH.elapsed().as_secs_f64()
}

/// Runs `action`, and says when it took effect.
pub fn timed<T>(action: impl FnOnce() -> Result<T>) -> Result<(T, Bounds)> {
    let before = now();
    let value = action()?;
    Ok((value, Bounds::between(before, now())))
}

/// Lets time pass that a test measures. To wait for something to happen, use [`wait_for`].
pub fn sleep(seconds: f64) {
    std::thread::sleep(Duration::from_secs_f64(seconds.max(0.0)));
}

/// Sleeps until `seconds` have certainly passed since `instant`.
pub fn sleep_past(instant: Bounds, seconds: f64) {
    sleep(instant.high + seconds - now());
}

/// Polls until `probe` gives a value.
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    wait_at_most(TIMEOUT, what, probe)
}

/// Waits for BPF programs to load, which is the slowest thing in a guest on a busy host.
pub fn wait_for_start(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    wait_at_most(3.0 * TIMEOUT, what, || Ok(holds()?.then_some(())))
}

fn wait_at_most<T>(
    limit: f64,
    what: &str,
    mut probe: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let start = now();
    loop {
        if let Some(value) = probe()? {
            return Ok(value);
        }
        let waited = now() - start;
        if waited > limit {
            bail!("gave up after {limit} s of waiting for {what}");
        }
        sleep((waited / 10.0).clamp(0.001, 0.05));
    }
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    wait_for(what, || Ok(holds()?.then_some(())))
}
