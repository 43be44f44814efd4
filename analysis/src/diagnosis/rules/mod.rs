//! A rule for each kind of diagnosis. Their thresholds come from the scoreboard's real programs.

mod app_lock;
mod busy_thread;
mod calls;
mod child;
mod connect;
mod cpu_neighbour;
mod cpu_own_threads;
mod cpu_quota;
mod disk_limit;
mod disk_neighbour;
mod disk_slow;
mod disks;
mod dns;
mod file_lock;
mod gc;
mod kernel_lock;
mod memory;
mod mount_hung;
mod network;
mod slow_peer;

use stallscope_model::Waits;

use super::{case::Case, types::Diagnosis};

pub type Rule = fn(&Case) -> Option<Diagnosis>;
type StackRule = fn(&Case, &[Waits]) -> Option<Diagnosis>;

/// Those that judge rates, which a long period would dilute.
pub const OF_EPISODES: &[Rule] = &[
    cpu_neighbour::rule,
    cpu_own_threads::rule,
    cpu_quota::rule,
    disk_neighbour::rule,
    disk_limit::rule,
    disk_slow::rule,
    memory::limit_rule,
    memory::node_rule,
    file_lock::rule,
    kernel_lock::rule,
];
/// Those that judge waits for peers, which have episodes of their own. Each peer can give one.
pub const OF_CALLS: &[fn(&Case) -> Vec<Diagnosis>] =
    &[slow_peer::rule, dns::rule, connect::rule, network::rule, child::rule];
/// Those that judge a workload's stacks, the longest first. They too have episodes of their own.
pub const OF_STACKS: &[StackRule] = &[app_lock::rule, gc::rule, busy_thread::rule];
/// Those that judge single waits.
pub const OF_WHOLE_PERIODS: &[Rule] = &[mount_hung::rule];
