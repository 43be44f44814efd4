//! A period as people and their tools read it. `explain`, the debug routes and the plugin share these.

pub mod branches;
pub mod cluster;
mod flame;
mod formats;
pub mod page;
mod palette;
mod plain;
mod pprof;
mod replicas;
mod verdict;

pub use formats::{Format, States, render};
