//! Reports every thread's account with its open interval, so that a wait counts while it lasts.

use stallscope_ebpf::{
    account::NOT_SWITCHED,
    classify,
    kernel::{
        Address, Context, Lookup, Object, Queue, Sequence, Task, cpu_number, identify, now,
        read_once, remote_device_of,
        scope_filter::{is_following, is_scoped},
        user_registers,
    },
    layout::Field,
    offcpu::{Interval, Report, WorkloadId, tag},
    shared::Shared,
    state::{Class, ThreadState},
    unwinding::Registers,
};

use crate::{
    blame::{self, QUANTUM, Window},
    lifecycle::{announce, describe, open_account},
    maps::{
        Account, CPUS, SWEPT_REPORT, SWEPT_STUCK, THINNING, WATCHED, is_in_scope, setting,
        thread_of, workload_of_task,
    },
    realtime,
    sleeper::{self, Blocked},
    stacks::program_of,
    unseen, wait,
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
    let clock_offset = CPUS.entry(cpu_number())?.clock_offset.get();
    if thread_of(task).is_none() {
        adopt(task, now().wrapping_sub(clock_offset));
    }
    let thread = thread_of(task)?;
    let report = SWEPT_REPORT.borrow(0)?;
    for _ in 0..READ_ATTEMPTS {
        // User space bounds the error of a torn copy by the time that really passed.
        if read(report, thread) {
            break;
        }
    }
    // If it has just died, its entry may be another thread's by now.
    if task.state() & classify::DEAD != 0 {
        return None;
    }
    let queue = task.queue()?;
    let cpu_clock = report.time.wrapping_sub(clock_offset);
    settle(report, task, queue.cpu()?, cpu_clock);
    measure(report, task, queue, cpu_clock);
    describe(report, task, workload_of_task(task, thread), tag::ALIVE);
    if report.state == ThreadState::Running as u16 {
        report.ran += uncounted_run_time(task, queue.cpu()?, cpu_clock);
    }
    output.write(report);

    blame_open_wait(report, thread, queue.cpu()?);
    report_if_stuck(output, report, task)
}

/// Returns whether the copy is whole, and was still true at the report's time.
#[inline(never)]
fn read(report: &mut Report, thread: &Account) -> bool {
    thread.copy_to(&mut report.thread);
    report.time = now();
    report.thread.is_whole() && report.thread.since == thread.since.get()
}

#[inline(always)]
fn is_on(cpu: Object, task: Task) -> bool {
    cpu.follow(Field::CpuCurrent).is_some_and(|current| current.address() == task.0.address())
}

/// Opens the account of a thread that is older than the agent.
#[inline(never)]
fn adopt(task: Task, cpu_clock: u64) -> Option<()> {
    // The state is read after the account exists, so any later switch overrides it.
    let thread = open_account(task, cpu_clock, false)?;
    thread.is_adopted.set(1);
    let task_state = task.state();
    if is_on(task.queue()?.cpu()?, task) {
        thread.found.set(ThreadState::Running as u8);
    } else if !classify::is_runnable(task_state) {
        sleeper::classify(task, task_state, &thread.found);
        // It was moved in its sleep, as `on_migrate` would have seen.
        if task.0.read::<u64>(Field::TaskLastQueued) != 0 {
            thread.untimed.set(1);
        }
    }
    if setting(|s| &s.is_short_look) != 0 {
        announce(task, thread);
    }
    Some(())
}

/// Brings the report's copy of the account up to date, and sets the report's state.
#[inline(never)]
fn settle(report: &mut Report, task: Task, cpu: Object, cpu_clock: u64) -> Option<()> {
    let gaps = report.thread.gaps;
    let copy = Shared::from_mut(&mut report.thread);
    if unseen::is_thinned(copy, THINNING.entry(0)?) {
        let was_running = copy.current() == ThreadState::Running as u8;
        let has_switched = task.switches() != copy.switches.get();
        if is_on(cpu, task) {
            if has_switched || !was_running {
                unseen::skip_to(copy, ThreadState::Running, report.time);
            }
        } else if has_switched {
            unseen::catch_up_with_wait(task, copy, report.time, cpu_clock);
        }
    }
    sleeper::confirm(task, copy, report.time);
    report.state = copy.current().into();
    report.is_behind = (copy.gaps.get() != gaps).into();
    Some(())
}

#[inline(never)]
fn measure(report: &mut Report, task: Task, queue: Queue, cpu_clock: u64) -> Option<()> {
    let thread = Shared::from_mut(&mut report.thread);
    let off = report.time.saturating_sub(thread.since.get());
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
    if realtime::includes(task) {
        let cpu = CPUS.entry(queue.cpu()?.read(Field::CpuNumber))?;
        realtime::correct(task, thread, &cpu.real_time, &mut report.open, cpu_clock);
    }
    Some(())
}

/// The scheduler adds to a running task's time only at each tick.
#[inline(never)]
fn uncounted_run_time(task: Task, cpu: Object, cpu_clock: u64) -> u64 {
    let since_tick = cpu_clock.saturating_sub(cpu.read(Field::CpuClock));
    let task_clock = cpu.read::<u64>(Field::CpuTaskClock) + since_tick;
    if is_on(cpu, task) {
        task_clock.saturating_sub(task.0.read(Field::TaskRunTimeUntil))
    } else {
        0
    }
}

/// A thread that never gets its CPU must have a culprit too.
#[inline(never)]
fn blame_open_wait(report: &Report, thread: &Account, cpu: Object) -> Option<()> {
    let length = report.open.queued.min(report.time.saturating_sub(thread.swept_at.get()));
    // With the hook detached, all that is known is who has the CPU now. On this one, that is the agent.
    let is_unknown = THINNING.entry(0)?.attached_at.get() == u64::MAX
        && cpu.read::<u32>(Field::CpuNumber) == cpu_number();
    if length < QUANTUM || is_unknown {
        return None;
    }
    thread.swept_at.set(report.time);
    let occupant = Task(cpu.follow(Field::CpuCurrent)?);
    blame::charge(
        thread,
        report.workload_id,
        &Window { end: report.time, length, cpu: cpu.read(Field::CpuNumber), occupant },
        report.open.queued,
        1,
    )
}

#[inline(never)]
fn report_if_stuck(output: Sequence, report: &Report, task: Task) -> Option<()> {
    let (state, age) = report.open.last(ThreadState::from_number(report.state as u8));
    if age < setting(|s| &s.stuck_threshold)
        || report.workload_id == WorkloadId::UNKNOWN
        || !is_wanted(task, report.workload_id, state)
    {
        return None;
    }
    let stuck = SWEPT_STUCK.borrow(0)?;
    stuck.tag = tag::STUCK;
    stuck.state = state as u32;
    stuck.time = report.time;
    stuck.age = age;
    stuck.predates_agent =
        u32::from(report.thread.is_adopted != 0 && report.thread.state == NOT_SWITCHED);
    identify(&mut stuck.thread_info, task.0.address(), report.workload_id);
    (stuck.process_start, stuck.execs) = program_of(task.0.address());
    stuck.switches = task.switches();
    user_registers(task.0.address(), &mut stuck.registers);
    if task.is_kernel_thread() {
        stuck.registers = Registers::default();
    }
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

/// A node's idle threads are too many to unwind at each sweep.
#[inline(never)]
fn is_wanted(task: Task, workload_id: WorkloadId, state: ThreadState) -> bool {
    let has_stacks = setting(|s| &s.stacks) != 0;
    let is_short_look = has_stacks && setting(|s| &s.is_short_look) != 0;
    let is_shown = match state.class() {
        Class::Working => return false,
        Class::Stalled => true,
        Class::Waiting => is_short_look || state == ThreadState::FileLock,
        Class::Idle => is_short_look && (is_scoped() || is_following()),
    };
    is_shown && is_in_scope(task, workload_id) || has_stacks && WATCHED.entry(workload_id).is_some()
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
