//! stallscope's collectors, and what they share: the capability layer, workload identity, and the
//! neutral model into which they write.

pub mod bounded;
mod bpf;
pub mod capability;
mod collector;
pub mod duration;
pub mod funclat;
mod host;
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
