//! stallscope's collectors, and what they share: the capability layer, workload identity, and the
//! neutral model into which they write.

pub mod abi;
pub mod bounded;
mod bpf;
pub mod branches;
pub mod capability;
mod collector;
pub mod duration;
pub mod funclat;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod host;
pub mod lbr;
pub mod model;
pub mod offcpu;
mod perf;
pub mod pressure;
mod registry;
pub mod schedstat;
mod services;
pub mod symbols;
pub mod syscalls;
mod timing;
pub mod workload;

pub use bpf::{Costs, ProgramTimes};
pub use collector::{Collector, Lean, Problem, Session, State, Worth};
pub use host::Host;
pub use registry::Registry;
pub use services::Services;

/// Locks data that stays usable even if a thread panicked while holding it.
pub fn lock<T>(data: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    data.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Reports that a test can't run here. With `CI=true` that is a failure.
#[cfg(test)]
fn skip<T>(reason: &str) -> Option<T> {
    use std::io::Write;
    assert!(std::env::var("CI").as_deref() != Ok("true"), "{reason}");
    // Unlike `eprintln!`, this gets past the harness's capture.
    let _ = writeln!(std::io::stderr(), "skipped: {reason}");
    None
}
