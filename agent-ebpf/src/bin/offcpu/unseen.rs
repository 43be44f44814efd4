//! Brings an account up to date after switches that weren't seen: those that thinning passed over,
//! and those that some kernels now and then make without the tracepoint.

use stallscope_ebpf::{
    account::certainty,
    classify,
    kernel::Task,
    layout::Field,
    offcpu::{Interval, Loss},
    shared::Shared,
    state::ThreadState,
    thinning::Thinning,
};

use crate::{
    context::Switch,
    maps::{Account, is_in_scope, lose},
    queueing::count_queueing,
    realtime, wait,
};

/// A CPU that goes idle reads its clock before it pulls a task, which so seems to move after arriving.
const PULL_TIME: u64 = 200_000;

/// Whether thinning can have passed over a switch since the thread's last.
#[inline(always)]
pub fn is_thinned(thread: &Account, thinning: &Shared<Thinning>) -> bool {
    thread.since.get() < thinning.complete_since.get()
}

#[inline(never)]
pub fn count_missed_switch(task: Task, thread: &Account, thinning: &Shared<Thinning>) {
    // The switch that a sweep found underway is no loss.
    let was_running = thread.state.get() == ThreadState::Running as u8;
    let was_seen =
        was_running || thread.is_adopted.get() == 0 || thread.since.get() != thread.born.get();
    if was_seen && !is_thinned(thread, thinning) && is_in_scope(task, thread.workload_id.get()) {
        lose(Loss::MissedSwitch);
    }
}

/// Leaves the time before `since` to the scheduler's counters.
#[inline(always)]
pub fn skip_to(thread: &Account, state: ThreadState, since: u64) {
    thread.gaps.update(|gaps| gaps + 1);
    thread.since.update(|last| last.max(since));
    thread.state.set(state as u8);
    thread.certainty.set(certainty::SURE);
}

/// For a thread that leaves a CPU, and wasn't seen to get it.
#[inline(never)]
pub fn catch_up_with_run(switch: &Switch, thread: &Account) {
    let task = switch.prev;
    count_missed_switch(task, thread, switch.thinning);
    let arrived = task.0.read(Field::TaskLastArrival);
    let since = switch.now.saturating_sub(switch.cpu_clock.saturating_sub(arrived));
    let missed_only_that = task.switches() == thread.switches.get().wrapping_add(1);
    thread.write(|| {
        if !missed_only_that || is_thinned(thread, switch.thinning) {
            skip_to(thread, ThreadState::Running, since);
            return 0;
        }
        // The scheduler's notes tell all about the wait, so only its stack and blame are lost.
        let off = since.saturating_sub(thread.since.get());
        let queued = wait::runnable(task, thread, off, arrived);
        count_queueing(thread, queued, 1);
        thread.end_wait(&Interval { own: off - queued, throttled: 0, queued }, 1)
    });
}

/// For a thread that is off its CPU, and wasn't seen to leave. Its last run can't have taken more
/// than all the CPU time since it was last seen, so the wait is never made longer than it is.
#[inline(never)]
pub fn catch_up_with_wait(task: Task, thread: &Account, now: u64, cpu_clock: u64) {
    let monotonic = |clock: u64| now.saturating_sub(cpu_clock.saturating_sub(clock));
    let arrived: u64 = task.0.read(Field::TaskLastArrival);
    let ran = task.0.read::<u64>(Field::TaskRunTime).wrapping_sub(thread.ran.get());
    // 0 while it sleeps.
    let queued = task.0.read::<u64>(Field::TaskLastQueued).wrapping_sub(1);
    skip_to(thread, ThreadState::Runqueue, monotonic(arrived.wrapping_add(ran).min(queued)));
    // What it waited on another CPU can't be told from its earlier waits, and is left out.
    thread.run_delay.set(task.0.read(Field::TaskRunDelay));
    let moved_after = thread.migrated_at.get().saturating_sub(monotonic(arrived));
    thread.untimed.update(|untimed| untimed & u8::from(moved_after > 0));
    if task.0.read::<u32>(Field::TaskVoluntary) != thread.voluntary.get() {
        // It has slept since it was last seen, though perhaps not now. If it was moved while it
        // was queued, the time before that may have been either, and stays `other`.
        thread.state.set(ThreadState::Other as u8);
        if moved_after < PULL_TIME
            || thread.untimed.get() != 0
            || !classify::is_runnable(task.state())
        {
            thread.certainty.set(certainty::UNSEEN);
        }
    } else if realtime::is_deadline(task) {
        realtime::note_yield(task, thread);
    }
}
