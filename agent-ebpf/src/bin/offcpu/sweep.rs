//! Reports every thread's account with its open interval, so that a wait counts while it lasts.

use stallscope_ebpf::{
    classify,
    kernel::{
        Address, Context, Lookup, Object, Queue, Sequence, Task, cpu_number, fence, identify, now,
        read_once, remote_device_of,
    },
    layout::Field,
    offcpu::{Interval, Owner, Report, Thread, tag},
    state::{Class, ThreadState},
};

use crate::{
    blame::{self, QUANTUM, Window},
    lifecycle::{describe, open_account},
    maps::{CPUS, SWEPT_REPORT, SWEPT_STUCK, is_in_scope, owner_of, setting, thread_of},
    sleeper::{self, Blocked},
    wait,
};

const READ_ATTEMPTS: usize = 3;
/// How much of a stuck thread's kernel stack is searched for the file that it waits for.
const STACK_WORDS: usize = 160;

#[inline(always)]
pub fn sweep(context: Context) -> Option<()> {
    let task = Task(context.object::<1>()?);
    let output = context.sequence()?;
    // A zombie has sent its last report, and a task that is being forked is yet to get its account.
    if task.state() & (classify::DEAD | classify::NEW) != 0 {
        return None;
    }
    // An idle CPU's own clock stands still; this one has just switched to the reader.
    let clock_offset = CPUS.entry(cpu_number())?.clock_offset;
    if thread_of(task).is_none() {
        adopt(task, now().wrapping_sub(clock_offset));
    }
    let thread = thread_of(task)?;
    let queue = task.queue()?;
    let owner = owner_of(task, thread);
    let report = SWEPT_REPORT.entry(0)?;
    for _ in 0..READ_ATTEMPTS {
        let sequence = read_once(&thread.sequence);
        fence();
        describe(report, task, thread, owner);
        report.time = now();
        measure(report, task, queue, clock_offset);
        fence();
        // User space bounds the error of a torn read by the time that really passed.
        if sequence.is_multiple_of(2) && sequence == read_once(&thread.sequence) {
            break;
        }
    }
    // If it has just died, its entry may be another thread's by now.
    if task.state() & classify::DEAD != 0 {
        return None;
    }
    sleeper::confirm(task, &mut report.thread, report.time);
    report.state = report.thread.current().into();
    report.tag = tag::ALIVE;
    output.write(report);

    blame_open_wait(report, thread, queue.cpu()?);
    report_if_stuck(output, report, task)
}

/// Opens the account of a thread that is older than the agent.
#[inline(never)]
fn adopt(task: Task, cpu_clock: u64) -> Option<()> {
    // The state is read after the account exists, so any later switch overrides it.
    let thread = open_account(task, cpu_clock, false)?;
    fence();
    let task_state = task.state();
    if task.queue()?.cpu()?.follow(Field::CpuCurrent)?.address() == task.0.address() {
        thread.found = ThreadState::Running as u8;
    } else if !classify::is_runnable(task_state) {
        sleeper::classify(task, task_state, &mut thread.found);
        // It was moved in its sleep, as `on_migrate` would have seen.
        thread.untimed |= u8::from(task.0.read::<u64>(Field::TaskLastQueued) != 0);
    }
    Some(())
}

#[inline(never)]
fn measure(report: &mut Report, task: Task, queue: Queue, clock_offset: u64) {
    let thread = &report.thread;
    let off = report.time.saturating_sub(thread.since);
    let cpu_clock = report.time.wrapping_sub(clock_offset);
    let runnable = match ThreadState::from_number(thread.current()) {
        ThreadState::Running => 0,
        ThreadState::Runqueue => off,
        _ if classify::is_runnable(task.state()) => wait::runnable(task, thread, off, cpu_clock),
        _ => 0,
    };
    let throttled = if queue.is_throttled() {
        runnable
    } else if thread.current() == ThreadState::Runqueue as u8 {
        wait::throttled_since_leaving(thread, queue, queue.throttle_clock(cpu_clock)).min(runnable)
    } else {
        0
    };
    report.open = Interval { own: off - runnable, throttled, queued: runnable - throttled };
}

/// A thread that never gets its CPU must have a culprit too.
#[inline(never)]
fn blame_open_wait(report: &Report, thread: &mut Thread, cpu: Object) -> Option<()> {
    let length = report.open.queued.min(report.time.saturating_sub(thread.swept_at));
    if length < QUANTUM {
        return None;
    }
    thread.swept_at = report.time;
    let occupant = Task(cpu.follow(Field::CpuCurrent)?);
    blame::charge(
        thread,
        report.owner,
        &Window { end: report.time, length, cpu: cpu.read(Field::CpuNumber), occupant },
    )
}

#[inline(never)]
fn report_if_stuck(output: Sequence, report: &Report, task: Task) -> Option<()> {
    let (state, age) = report.open.last(ThreadState::from_number(report.state as u8));
    let is_stall = state.class() == Class::Stalled;
    if !(is_stall || state.class() == Class::Waiting && setting(|s| &s.open_waits) != 0)
        || age < setting(|s| &s.stuck_threshold)
        || report.owner == Owner::UNKNOWN
        || !is_in_scope(task, report.owner)
    {
        return None;
    }
    let stuck = SWEPT_STUCK.entry(0)?;
    stuck.tag = tag::STUCK;
    stuck.state = state as u32;
    stuck.age = age;
    stuck.predates_agent = u32::from(report.thread.sequence == 0);
    identify(&mut stuck.who, task.0.address(), report.owner);
    stuck.depth = task.kernel_stack(&mut stuck.frames) as u64;
    stuck.device = if (ThreadState::Memory as u32..=ThreadState::Kernel as u32)
        .contains(&read_once(&stuck.state))
    {
        device(task)
    } else {
        0
    };
    output.write(stuck);
    Some(())
}

/// The file system that a blocked task waits for, or 0.
#[inline(always)]
fn device(task: Task) -> u32 {
    if let Some(file) = Blocked::new(task).open_file() {
        return file.file_system_device();
    }
    // A page fault or a `stat` leaves no trace of its file in the task, but the functions that are
    // waiting have it on their stack.
    let innermost = Address(task.0.address().read(Field::TaskStackPointer));
    for word in 0..STACK_WORDS {
        let device = remote_device_of(innermost.plus(word * 8).load()) as u32;
        if device != 0 {
            return device;
        }
    }
    0
}
