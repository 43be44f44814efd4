//! What holds each workload up, who is to blame, and what to do.

mod case;
mod chain;
mod engine;
mod excerpt;
#[cfg(test)]
mod peer_tests;
#[cfg(test)]
mod resource_tests;
mod rules;
mod settings;
#[cfg(test)]
mod tests;
mod tracker;
mod types;
mod verdict;

pub use engine::{Diagnoses, awaited_addresses, diagnose, diagnose_cluster, possible_causes};
pub use excerpt::{keep_diagnosed, keep_troubled};
pub use tracker::{Change, Tracker};
pub use types::{Confidence, Diagnosis, Kind};
pub use verdict::Verdict;
