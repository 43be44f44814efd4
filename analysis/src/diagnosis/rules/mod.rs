//! A rule for each kind of diagnosis. Their thresholds come from the scoreboard's real programs.

mod cpu_neighbour;
mod cpu_own_threads;
mod cpu_quota;
mod mount_hung;

use super::{case::Case, types::Diagnosis};

pub type Rule = fn(&Case) -> Option<Diagnosis>;

/// Those that judge rates, which a long period would dilute.
pub const OF_EPISODES: &[Rule] = &[cpu_neighbour::rule, cpu_own_threads::rule, cpu_quota::rule];
/// Those that judge single waits.
pub const OF_WHOLE_PERIODS: &[Rule] = &[mount_hung::rule];
