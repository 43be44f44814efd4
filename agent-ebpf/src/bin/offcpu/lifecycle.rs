//! Threads that start, end, change cgroup or change CPU.

use stallscope_ebpf::{
    account::NOT_SWITCHED,
    kernel::{
        Cgroup, Context, Lookup, Task, cpu_number, current_task_address, now,
        scope_filter::{is_launch, key_of, scope_filter},
    },
    layout::Field,
    offcpu::{Interval, Loss, Move, Report, Started, UserStacks, WorkloadId, tag},
    state::ThreadState,
};

use crate::{
    asynchronous,
    maps::{
        Account, BLANK_THREAD, CPUS, REPORTS, is_in_scope, lose, setting, thread_at, thread_of,
        threads, workload_of_task,
    },
    realtime,
    stacks::program_of,
    unseen, wait,
};

/// Makes an account, replacing any that a dead task left at the same address.
#[inline(always)]
pub fn open_account(task: Task, cpu_clock: u64, followed: bool) -> Option<&'static Account> {
    // A sweep would never find a task outside the agent's PID namespace.
    if task.visible_tid() == 0 {
        return None;
    }
    let key = key_of(task);
    let Some(thread) = threads().entry(key).or_else(|| threads().insert(key)) else {
        lose(Loss::ThreadsFull);
        return None;
    };
    thread.copy_from(&BLANK_THREAD.value);
    let process = scope_filter(|a| &a.follow_process);
    let followed = followed || process != 0 && task.visible_pid() == process;
    let born = now();
    thread.write(|| {
        thread.since.set(born);
        thread.state.set(NOT_SWITCHED);
        0
    });
    thread.first_tid.set(task.tid());
    thread.found.set(ThreadState::Runqueue as u8);
    thread.workload_id.set(if followed {
        WorkloadId::FOLLOWED
    } else {
        WorkloadId::of(task.cgroup_id())
    });
    asynchronous::mark(task, thread);
    wait::mark(task, thread, cpu_clock);
    // Last, since switches on other CPUs use the account from here on. Should one see it without
    // the rest, the count of switches is off, and it starts afresh.
    thread.born.set(born);
    Some(thread)
}

/// `ran` is the thread's last time on a CPU.
#[inline(always)]
pub fn close_account(task: Task, thread: &Account, workload_id: WorkloadId, ran: &Interval) {
    report(task, thread, workload_id, ran, tag::EXIT);
    thread.born.set(0);
    threads().remove(key_of(task));
}

/// Fills in a report that has its account, its state and its open interval.
#[inline(always)]
pub fn describe(report: &mut Report, task: Task, workload_id: WorkloadId, tag: u32) {
    report.tag = tag;
    report.tid = task.tid();
    report.pid = task.pid();
    report.name = task.0.address().read(Field::TaskName);
    report.workload_id = workload_id;
    report.voluntary = task.0.read(Field::TaskVoluntary);
    report.involuntary = task.0.read(Field::TaskInvoluntary);
    report.has_false_delay = report.thread.untimed | u8::from(realtime::is_deadline(task));
    report.ran = task.0.read(Field::TaskRunTime);
    let waited = if report.state == ThreadState::Running as u16 {
        task.0.read(Field::TaskRunDelay)
    } else {
        report.thread.run_delay + report.open.throttled + report.open.queued
    };
    report.waited = waited.saturating_sub(report.thread.false_delay);
}

#[inline(never)]
pub fn report(task: Task, thread: &Account, workload_id: WorkloadId, open: &Interval, tag: u32) {
    let sent = REPORTS.send_with(|report: &mut Report| {
        thread.copy_to(&mut report.thread);
        report.state = thread.current().into();
        report.is_behind = 0;
        report.open = *open;
        report.time = report.thread.since + open.length();
        describe(report, task, workload_id, tag);
    });
    if sent.is_none() {
        lose(Loss::ReportsFull);
    }
}

/// Closes the account of a thread whose last switch wasn't seen.
#[inline(always)]
pub fn on_task_free(context: Context) -> Option<()> {
    let task = Task(context.object::<0>()?);
    let thread = thread_of(task)?;
    let before_last_run = task.0.read::<u64>(Field::TaskEarlierRunTime).max(thread.ran.get());
    let ran = task.0.read::<u64>(Field::TaskRunTime).saturating_sub(before_last_run);
    let left = task.0.read::<u64>(Field::TaskLastArrival).wrapping_add(ran);
    let ended = left.wrapping_add(CPUS.entry(cpu_number())?.clock_offset.get()).min(now());
    unseen::skip_to(thread, ThreadState::Running, ended);
    close_account(task, thread, thread.workload_id.get(), &Interval::default());
    Some(())
}

#[inline(always)]
pub fn on_new_task(context: Context) -> Option<()> {
    let task = Task(context.object::<0>()?);
    let followed = scope_filter(|a| &a.follow_children_of) != 0 && {
        let parent = thread_at(current_task_address().0);
        parent.is_some_and(|parent| parent.workload_id.get() == WorkloadId::FOLLOWED)
            || is_launch(task)
    };
    announce(task, open_account(task, 0, followed)?)
}

#[inline(always)]
pub fn on_exec(context: Context) -> Option<()> {
    let task = Task(context.object::<0>()?);
    announce(task, thread_of(task)?)
}

/// Has a process's mappings read while it lives. It may exit right after its first long wait.
#[inline(never)]
pub fn announce(task: Task, thread: &Account) -> Option<()> {
    let workload_id = workload_of_task(task, thread);
    if setting(|s| &s.user_stacks) == UserStacks::Never as u32
        || task.tid() != task.pid()
        || task.is_kernel_thread()
        || !is_in_scope(task, workload_id)
    {
        return None;
    }
    let (process_start, execs) = program_of(task.0.address());
    let pid = task.visible_tid();
    let record = Started {
        tag: tag::STARTED,
        pid,
        time: now(),
        workload_id,
        process_start,
        execs: execs.into(),
    };
    REPORTS.announce(&record, setting(|s| &s.is_short_look) != 0)
}

/// Gives user space the instant of a move, which a sleeping thread's account doesn't show.
#[inline(always)]
pub fn on_cgroup_move(context: Context) -> Option<()> {
    Cgroup::new(context.object::<0>()?)?;
    let task = Task(context.object::<2>()?);
    let record = Move {
        tag: tag::MOVE,
        whole_process: u32::from(context.argument::<3>() as u8),
        tid: task.tid(),
        pid: task.pid(),
        time: now(),
        workload_id: WorkloadId::of(task.cgroup_id()),
    };
    if REPORTS.send(&record, size_of::<Move>()).is_none() {
        lose(Loss::ReportsFull);
    }
    Some(())
}

#[inline(always)]
pub fn on_migrate(context: Context) -> Option<()> {
    let task = Task(context.object::<0>()?);
    // Most migrations only place a waking task, which hasn't waited anywhere yet.
    if task.0.read::<u8>(Field::TaskOnQueue) == 0 {
        return None;
    }
    let thread = thread_of(task)?;
    // Since 6.12 a task can stay queued while it sleeps. Moving one makes the scheduler count the
    // rest of that sleep as queue time.
    if task.0.read_or_zero::<u8>(Field::TaskDelayed) != 0 {
        thread.untimed.set(1);
    }
    thread.waited_on.set(task.queue()?.cpu()?.read::<u32>(Field::CpuNumber) as u16);
    thread.migrated_at.set(now());
    Some(())
}
