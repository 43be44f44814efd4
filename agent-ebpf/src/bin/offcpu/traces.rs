//! Chooses the waits that become traces.

use stallscope_ebpf::{
    classify,
    kernel::pass_limits,
    offcpu::{Interval, Wait, WorkloadId},
};

use crate::{
    blame,
    context::Switch,
    maps::{Account, setting},
};

/// The length of those parts of a wait that count for a trace, if that is enough for one; else 0.
#[inline(always)]
pub fn length(thread: &Account, interval: &Interval) -> u64 {
    let threshold = setting(|s| &s.trace_threshold);
    if threshold == 0 {
        return 0;
    }
    let counts = setting(|s| &s.traced_states) >> (thread.current() & 63) & 1;
    let length = interval.own * counts + interval.throttled + interval.queued;
    if length >= threshold { length } else { 0 }
}

/// Fills in what only a trace needs. `None` if a rate limit stops it.
#[inline(never)]
pub fn admit(switch: &Switch, wait: &mut Wait, thread: &Account) -> Option<()> {
    let severity = wait.traced.checked_div(setting(|s| &s.trace_threshold))?;
    pass_limits(thread.workload_id.get(), severity, switch.now)?;
    let call = switch.next.system_call();
    wait.call = call.number;
    wait.is_compat = call.is_compat.into();
    wait.is_worker = classify::is_worker(switch.next.flags()).into();
    wait.culprit = WorkloadId::UNKNOWN;
    blame::pick(thread, &switch.window(wait.interval.queued), &mut wait.culprit);
    Some(())
}
