//! Chooses the waits that become traces.

use stallscope_ebpf::{
    classify,
    kernel::{Task, pass_limits},
    offcpu::{Interval, Owner, Thread, Wait},
};

use crate::{
    blame::{self, Window},
    maps::{is_in_scope, setting},
    switch::Switch,
};

#[inline(always)]
pub fn are_on() -> bool {
    setting(|s| &s.trace_threshold) != 0
}

/// Sets `wait.traced`, and if that isn't 0, what only a trace needs.
#[inline(always)]
pub fn choose(switch: &Switch, wait: &mut Wait, task: Task, thread: &Thread, interval: &Interval) {
    if !are_on() {
        return;
    }
    let counts = setting(|s| &s.traced_states) >> (thread.current() & 63) & 1;
    wait.traced = interval.own * counts + interval.throttled + interval.queued;
    wait.interval = *interval;
    if wait.traced < setting(|s| &s.trace_threshold) || pass(switch, wait, task, thread).is_none() {
        wait.traced = 0;
    }
}

#[inline(never)]
fn pass(switch: &Switch, wait: &mut Wait, task: Task, thread: &Thread) -> Option<()> {
    if !is_in_scope(task, thread.owner) {
        return None;
    }
    let severity = wait.traced.checked_div(setting(|s| &s.trace_threshold))?;
    pass_limits(thread.owner, severity, switch.now)?;
    let call = task.system_call();
    (wait.call, wait.is_compat) = (call.number, call.is_compat.into());
    wait.is_worker = classify::is_worker(task.flags()).into();
    let window = Window {
        end: switch.now,
        length: wait.interval.queued,
        cpu: switch.cpu_number,
        occupant: switch.prev,
    };
    wait.culprit = Owner::UNKNOWN;
    blame::pick(thread, &window, &mut wait.culprit);
    Some(())
}
