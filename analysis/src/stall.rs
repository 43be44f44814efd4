//! Decides whether a workload's waits did it harm, and which ones.

use std::time::Duration;

use stallscope_model::{ByState, Class, Interval, ThreadState, Usage};

use crate::ratio;

/// A workload is stalled if it is held up for this many seconds each second, and for this share of
/// its active time besides. The first keeps out one that does little, and the second a big one.
/// Postgres that fills two CPUs by itself comes to half of that.
const HELD_UP_FLOOR: f64 = 0.02;
const HELD_UP_SHARE: f64 = 0.1;
/// An interval that has only just begun is held to the floor of one this long.
pub const MIN_INTERVAL: Duration = Duration::from_secs(14);
/// Enough for a diagnosis. A shorter time is held to the floors of one this long.
pub const DECIDING_TIME: Duration = Duration::from_secs(6);
/// With this share of its CPU time taken, a node has no room for a workload to move to.
pub const SATURATED: f64 = 0.9;
/// A neighbour with less of a workload's waiting hardly shares its CPUs.
pub const SHARES_CPUS: f64 = 0.05;
/// A workload that uses fewer CPUs isn't taken for a hog on circumstance alone.
pub const HOG_CPUS: f64 = 0.5;
/// Whoever has a CPU when the hypervisor takes it gets the blame, however little it does.
pub const MUCH_STEAL: f64 = 0.25;

/// Stalled over active time.
pub fn stall_ratio(seconds: &ByState) -> f64 {
    ratio(seconds.in_class(Class::Stalled), seconds.active())
}

/// The share of its time with work to do that it lost.
pub fn severity(usage: &Usage) -> f64 {
    let held_up = usage.held_up.total();
    ratio(held_up, held_up + usage.seconds.in_class(Class::Working))
}

/// Whether it was held up enough, in this much measured time, to be worth a look.
pub fn is_stalled(seconds: &ByState, held_up: &ByState, length: Duration) -> bool {
    held_up.total() > HELD_UP_FLOOR * length.as_secs_f64() + HELD_UP_SHARE * seconds.active()
}

/// The stalled states that it has been in, with the time that each held it up, worst first.
pub fn causes(seconds: &ByState, held_up: &ByState) -> Vec<(ThreadState, f64)> {
    let lock = held_up.iter().filter(|&(state, _)| state == ThreadState::FileLock);
    let states = seconds.longest(Class::Stalled).into_iter().chain(lock);
    let mut causes: Vec<_> = states.map(|(state, _)| (state, held_up[state])).collect();
    causes.sort_by(|a, b| b.1.total_cmp(&a.1));
    causes
}

/// The worst of the intervals in which it was stalled.
pub fn worst_incident(usage: &Usage) -> Option<&Interval> {
    usage.worst_intervals.iter().find(|Interval { span, seconds, held_up }| {
        is_stalled(seconds, held_up, span.length().max(MIN_INTERVAL))
    })
}
