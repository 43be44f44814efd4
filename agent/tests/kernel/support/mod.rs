//! What the tests are built from. Whatever owns a process or a cgroup removes it when dropped.

pub mod agent;
pub mod cgroup;
pub mod client;
pub mod clock;
pub mod fault;
pub mod machine;
pub mod process;
pub mod puppet;
pub mod scrape;
pub mod sys;
pub mod workload;
