//! Divides the time since a thread left its CPU into blocked, throttled and queued.

use stallscope_ebpf::{
    kernel::{Address, Queue, Task, has},
    layout::Field,
    offcpu::Thread,
    state::ThreadState,
};

/// How much of the `off` nanoseconds since its last switch the thread has been runnable.
#[inline(always)]
pub fn runnable(task: Task, thread: &Thread, off: u64, cpu_clock: u64) -> u64 {
    if thread.current() == ThreadState::Runqueue as u8 {
        return off;
    }
    if thread.untimed != 0 {
        return 0;
    }
    // The scheduler adds to `run_delay` when it moves a waiting task to another CPU.
    let elsewhere = task.0.read::<u64>(Field::TaskRunDelay).saturating_sub(thread.run_delay);
    let here = match task.0.read::<u64>(Field::TaskLastQueued) {
        0 => 0,
        queued => cpu_clock.saturating_sub(queued),
    };
    (elsewhere + here).min(off)
}

/// How far the throttle clock of the queue that the thread left has moved since. `clock` is that
/// of the queue that it is on now.
#[inline(always)]
pub fn throttled_since_leaving(thread: &Thread, queue: Queue, clock: u64) -> u64 {
    let clock = if thread.queue == queue.0.address().0 {
        clock
    } else if thread.queue != 0 && has(Field::QueueThrottleClock) {
        Address(thread.queue).read(Field::QueueThrottleClock)
    } else {
        0
    };
    clock.saturating_sub(thread.throttle_clock)
}

/// Notes the kernel's counters at the start of a wait.
#[inline(always)]
pub fn mark(task: Task, thread: &mut Thread, cpu_clock: u64) {
    thread.untimed = 0;
    thread.run_delay = task.0.read(Field::TaskRunDelay);
    if let Some(queue) = task.queue() {
        thread.queue = queue.0.address().0;
        thread.throttle_clock = queue.throttle_clock(cpu_clock);
    }
}
