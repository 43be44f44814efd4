//! Reads the clocks as BPF programs do, whatever the agent's time namespace.

use std::{
    fs,
    sync::LazyLock,
    time::{Duration, SystemTime},
};

use stallscope_model::{Clocks, Moment};

/// How many nanoseconds this process's clocks are ahead of the kernel's own.
#[derive(Clone, Copy, Default)]
pub struct ClockOffsets {
    pub monotonic: i128,
    pub boot: i128,
}

impl ClockOffsets {
    /// They can't change once a process is in the namespace.
    pub fn get() -> Self {
        static OFFSETS: LazyLock<ClockOffsets> = LazyLock::new(ClockOffsets::read);
        *OFFSETS
    }

    fn read() -> Self {
        // The file is about the children's namespace, which older kernels don't enter at an exec.
        let namespace = |name| fs::read_link(format!("/proc/self/ns/{name}")).ok();
        if namespace("time") != namespace("time_for_children") {
            return Self::default();
        }
        let text = fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
        let offset = |clock: &str| {
            let line = text.lines().find_map(|line| line.strip_prefix(clock))?;
            let mut numbers = line.split_whitespace().map(|number| number.parse::<i128>().ok());
            Some(numbers.next()?? * 1_000_000_000 + numbers.next()??)
        };
        Self { monotonic: offset("monotonic").unwrap_or(0), boot: offset("boottime").unwrap_or(0) }
    }
}

pub fn now() -> Moment {
    // Linux always has this clock.
    let own = nix::time::ClockId::CLOCK_MONOTONIC.now().map_or(Duration::ZERO, Duration::from);
    Moment::from_nanos((own.as_nanos().cast_signed() - ClockOffsets::get().monotonic).max(0) as u64)
}

/// The CPU time that this thread has used.
pub fn thread_time() -> Duration {
    nix::time::ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(Duration::ZERO, Duration::from)
}

pub fn both() -> Clocks {
    Clocks { monotonic: now(), wall: SystemTime::now() }
}
