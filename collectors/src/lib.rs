//! stallscope's collectors, and what they share: the capability layer, workload identity, and the
//! neutral model into which they write.

pub mod bounded;
mod bpf;
pub mod branches;
pub mod capability;
mod collector;
pub mod duration;
pub mod funclat;
mod host;
pub mod lbr;
pub mod model;
pub mod offcpu;
pub mod pressure;
mod registry;
pub mod schedstat;
pub mod symbols;
pub mod syscalls;
mod timing;
pub mod workload;

pub use collector::{Collector, Problem, Services, Session, State};
pub use host::Host;
pub use registry::Registry;

/// Reports that a test can't run here. With `CI=true` that is a failure.
#[cfg(test)]
fn skip<T>(reason: &str) -> Option<T> {
    use std::io::Write;
    assert!(std::env::var("CI").as_deref() != Ok("true"), "{reason}");
    // Unlike `eprintln!`, this gets past the harness's capture.
    let _ = writeln!(std::io::stderr(), "skipped: {reason}");
    None
}
