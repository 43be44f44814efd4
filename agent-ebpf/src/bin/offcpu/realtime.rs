//! Real-time and deadline tasks, which the scheduler holds back while they count as runnable.

use stallscope_ebpf::{
    classify::Call, kernel::Task, layout::Field, offcpu::Interval, shared::Shared,
    state::ThreadState,
};

use crate::{
    context::Switch,
    maps::{Account, RealTimeThrottle},
    sleeper::kind_of,
};

const FIRST_ORDINARY_PRIORITY: i32 = 100;

#[inline(always)]
pub fn includes(task: Task) -> bool {
    task.priority() < FIRST_ORDINARY_PRIORITY
}

#[inline(always)]
pub fn is_deadline(task: Task) -> bool {
    task.priority() < 0
}

/// `migration/N`, which runs during a throttle too: for the lockup watchdog, and to move tasks.
#[inline(always)]
fn is_stopper(task: Task) -> bool {
    task.priority() == 0 && task.is_kernel_thread()
}

#[inline(always)]
fn queue_of(task: Task) -> u64 {
    task.0.read_or_zero(Field::TaskRealTimeQueue)
}

/// For such a task that leaves its CPU although it is runnable.
#[inline(never)]
pub fn on_preemption(switch: &Switch, thread: &Account) {
    let task = switch.prev;
    let throttle = &switch.cpu.real_time;
    if is_deadline(task) {
        note_yield(task, thread);
    } else if switch.next.priority() > task.priority() {
        // Only throttling lets a lower priority go first. Since 6.12 that is the fair server's turn.
        throttle.queue.set(queue_of(task));
        throttle.start.set(switch.now);
        throttle.end.set(u64::MAX);
    }
}

/// A periodic deadline task yields to say that it is done until its next period.
#[inline(always)]
pub fn note_yield(task: Task, thread: &Account) {
    if kind_of(task.system_call()) == Call::Yield {
        thread.state.set(ThreadState::Sleep as u8);
        thread.untimed.set(1);
    }
}

#[inline(never)]
pub fn on_arrival(switch: &Switch, thread: &Account, interval: &mut Interval) {
    let task = switch.next;
    let throttle = &switch.cpu.real_time;
    if throttle.end.get() == u64::MAX
        && !is_deadline(task)
        && !is_stopper(task)
        && throttle.queue.get() == queue_of(task)
    {
        throttle.end.set(switch.now);
    }
    correct(task, thread, throttle, interval, switch.cpu_clock);
}

/// Takes out of the queueing in a wait what no other task is to blame for.
#[inline(never)]
pub fn correct(
    task: Task,
    thread: &Account,
    throttle: &Shared<RealTimeThrottle>,
    interval: &mut Interval,
    cpu_clock: u64,
) {
    let runnable = interval.throttled + interval.queued;
    if is_deadline(task) {
        let period_start = task
            .0
            .read::<u64>(Field::TaskDeadline)
            .wrapping_sub(task.0.read(Field::TaskRelativeDeadline));
        let in_period = if task.0.bit(Field::TaskAwaitsPeriod) {
            0
        } else {
            cpu_clock.saturating_sub(period_start)
        };
        interval.queued = runnable.min(in_period);
    } else {
        let now = thread.since.get() + interval.length();
        let start = throttle.start.get().max(now - runnable);
        let throttled = throttle.end.get().min(now).saturating_sub(start);
        // A CPU quota doesn't apply to it, although it has a queue that may be throttled.
        interval.queued =
            runnable - if throttle.queue.get() == queue_of(task) { throttled } else { 0 };
    }
    interval.throttled = runnable - interval.queued;
}
