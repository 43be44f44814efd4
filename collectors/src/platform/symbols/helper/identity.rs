//! Tells whether a PID still stands for the process and program that a stack came from.

use std::{path::Path, time::Duration};

use nix::time::ClockId;
use procfs::{FromRead, process::Stat};

use crate::platform::{
    clock::ClockOffsets,
    symbols::{Process, wire},
};

/// Where `exec` put the code and the stack. Another `exec` moves them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Layout([u64; 3]);

impl Layout {
    /// A process has none during `exec`, or once its first thread has ended.
    pub fn agrees_with(self, other: Self) -> bool {
        self == other || !self.is_known() || !other.is_known()
    }

    pub fn is_known(self) -> bool {
        // The kernel shows 1 for code addresses that it hides.
        self.0.iter().all(|&address| address > 1)
    }
}

/// `None` if the process has ended, even if another now has its PID.
pub fn layout(procfs: &Path, process: Process) -> Option<Layout> {
    let stat = Stat::from_file(procfs.join(format!("{}/stat", process.pid))).ok()?;
    let has_ended = matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1;
    let is_it = process.start == Process::ANY_START || is_same_start(process.start, stat.starttime);
    (!has_ended && is_it).then_some(Layout([stat.startcode, stat.endcode, stat.startstack]))
}

/// Whether a start on the kernel's monotonic clock can be these `ticks` of procfs's, which also counts
/// time spent suspended and is shifted in a time namespace.
fn is_same_start(start: u64, ticks: u64) -> bool {
    let offsets = ClockOffsets::get();
    let tick = 1_000_000_000 / i128::from(procfs::ticks_per_second());
    // In this order, a delay between the two readings only widens the range.
    let monotonic = wire::now();
    let boot = ClockId::CLOCK_BOOTTIME.now().map_or(monotonic, Duration::from);
    let ahead = boot.as_nanos().cast_signed() - monotonic.as_nanos().cast_signed();
    let earliest = i128::from(start) + offsets.boot;
    let latest = i128::from(start) + offsets.monotonic + ahead;
    (earliest / tick..=latest / tick).contains(&i128::from(ticks))
}
