//! Threads that start, change cgroup or change CPU.

use stallscope_ebpf::{
    kernel::{
        Cgroup, Context, Task,
        audience::{audience, is_launch, key_of},
        copy, current_task_address, fence, now,
    },
    layout::Field,
    offcpu::{Loss, Move, Owner, Report, Thread, tag},
    state::ThreadState,
};

use crate::{
    maps::{BLANK_THREAD, REPORTS, lose, thread_at, thread_of, threads},
    wait,
};

/// Makes an account, replacing any that a dead task left at the same address.
#[inline(always)]
pub fn open_account(task: Task, cpu_clock: u64, followed: bool) -> Option<&'static mut Thread> {
    // A sweep would never find a task outside the agent's PID namespace.
    if task.visible_tid() == 0 {
        return None;
    }
    let key = key_of(task);
    let Some(thread) = threads().entry(key).or_else(|| threads().insert(key)) else {
        lose(Loss::ThreadsFull);
        return None;
    };
    copy(thread, &BLANK_THREAD.value);
    let process = audience(|a| &a.follow_process);
    let followed = followed || process != 0 && task.visible_pid() == process;
    thread.since = now();
    thread.first_tid = task.tid();
    thread.found = ThreadState::Runqueue as u8;
    thread.owner = if followed { Owner::FOLLOWED } else { Owner::of(task.cgroup_id()) };
    wait::mark(task, thread, cpu_clock);
    // Last, since switches on other CPUs use the account from here on.
    fence();
    thread.born = thread.since;
    Some(thread)
}

/// Fills in all of a report but its tag and its open interval.
#[inline(always)]
pub fn describe(report: &mut Report, task: Task, thread: &Thread, owner: Owner) {
    copy(&mut report.thread, thread);
    report.state = report.thread.current().into();
    report.tid = task.tid();
    report.pid = task.pid();
    report.owner = owner;
    report.voluntary = task.0.read(Field::TaskVoluntary);
    report.involuntary = task.0.read(Field::TaskInvoluntary);
}

#[inline(always)]
pub fn on_new_task(context: Context) -> Option<()> {
    let task = Task(context.object::<0>()?);
    let followed = audience(|a| &a.follow_children_of) != 0 && {
        let parent = thread_at(current_task_address().0);
        parent.is_some_and(|parent| parent.owner == Owner::FOLLOWED) || is_launch(task)
    };
    open_account(task, 0, followed).map(drop)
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
        owner: Owner::of(task.cgroup_id()),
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
        thread.untimed = 1;
    }
    thread.waited_on = task.queue()?.cpu()?.read::<u32>(Field::CpuNumber) as u16;
    thread.migrated_at = now();
    Some(())
}
