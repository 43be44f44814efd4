//! Joins what the agents of several nodes measured. They never talk to each other.

mod incidents;
mod peers;

pub use incidents::merge_diagnosed;
pub use peers::name_peers;

/// Who was behind each address that workloads waited for.
pub type Addresses = rustc_hash::FxHashMap<std::net::SocketAddr, stallscope_model::Backends>;
