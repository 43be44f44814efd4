//! What all collectors share: the capability layer, the BPF loader, workload identity, symbols and
//! branch records, and the interface between a collector and the agent.

pub mod abi;
mod batch;
pub mod bounded;
pub(crate) mod bpf;
pub mod branches;
pub mod capability;
pub mod clock;
mod collector;
mod cpus;
pub mod duration;
mod event;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub(crate) mod host;
mod last_branches;
pub mod metric;
pub(crate) mod perf;
mod problem;
mod services;
pub mod symbols;
pub(crate) mod timing;
pub(crate) mod watched;
pub(crate) mod windows;
pub mod workload;

pub use batch::{Batch, BlameEntry, Point, Share, ThreadFigures, WorkloadTimes};
pub use bpf::{Costs, ProgramTimes};
pub use collector::{Collector, Lean, Priority, Sampling, Session};
pub use cpus::CpuSet;
pub use event::{Attribute, Event, OpenCall, Side, WaitDetails};
pub use host::Host;
pub use last_branches::{LastBranches, Step};
pub use problem::{Problem, State};
pub use services::Services;

/// Locks data that stays usable even if a thread panicked while holding it.
pub fn lock<T>(data: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    data.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Waits about this long. `sleep`'s calls would show in the misses of a probe on `do_nanosleep`.
pub fn pause(time: std::time::Duration) {
    std::thread::park_timeout(time);
}

/// Lets serde read these types through their `FromStr`.
#[macro_export]
macro_rules! from_text {
    ($($type:ty),*) => {$(
        impl TryFrom<String> for $type {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }
    )*};
}

/// Reports that a test can't run here. With `CI=true` that is a failure.
#[cfg(test)]
pub(crate) fn skip<T>(reason: &str) -> Option<T> {
    use std::io::Write;
    assert!(std::env::var("CI").as_deref() != Ok("true"), "{reason}");
    // Unlike `eprintln!`, this gets past the harness's capture.
    let _ = writeln!(std::io::stderr(), "skipped: {reason}");
    None
}
