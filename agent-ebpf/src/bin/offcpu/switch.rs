//! `sched_switch`: closes the interval of the thread that leaves, and of the one that arrives.

use stallscope_ebpf::{
    buckets, classify,
    kernel::{Context, Lookup, Queue, Task, audience::key_of, fence, layout},
    layout::{Field, SwitchOrder},
    offcpu::{Interval, Loss, Owner, Report, STALL_STATES, Thread, WAITS_PER_REPORT, tag},
    opaque,
    state::ThreadState,
};

use crate::{
    blame::{self, QUANTUM, Window},
    lifecycle::describe,
    maps::{CPUS, Cpu, REPORTS, STALLS, is_in_scope, lose, owner_of, thread_at, threads},
    sleeper, stacks, traces, wait,
};

const RUNNING: u8 = ThreadState::Running as u8;

/// What both halves of a switch need.
pub struct Switch {
    pub now: u64,
    pub cpu_clock: u64,
    pub cpu_number: u32,
    pub prev: Task,
}

#[inline(always)]
fn arguments(context: Context) -> Option<(Task, Task, u32)> {
    macro_rules! in_order {
        ($order:ident) => {{
            const AT: (usize, usize, Option<usize>) = SwitchOrder::$order.positions();
            let prev = Task(context.object::<{ AT.0 }>()?);
            let next = Task(context.object::<{ AT.1 }>()?);
            let state = match AT.2 {
                Some(_) => {
                    context.argument::<{ if let Some(at) = AT.2 { at } else { 0 } }>() as u32
                }
                None => prev.state(),
            };
            Some((prev, next, state))
        }};
    }
    match layout(|layout| &layout.switch_order) {
        order if order == SwitchOrder::NoState as u32 => in_order!(NoState),
        order if order == SwitchOrder::StateFirst as u32 => in_order!(StateFirst),
        _ => in_order!(StateLast),
    }
}

#[inline(always)]
pub fn on_switch(context: Context) -> Option<()> {
    let (prev, next, prev_state) = arguments(context)?;
    let preempted = context.argument::<0>() as u8 != 0;
    let task_state = if preempted { 0 } else { prev_state };
    let queue = next.queue()?;
    let scheduler = queue.cpu()?;
    let (cpu_number, cpu_clock) =
        (scheduler.read(Field::CpuNumber), scheduler.read(Field::CpuClock));
    let cpu = CPUS.entry(cpu_number)?;
    // An exit needs the true time, to be put in order with a sweep.
    let now = cpu.now(cpu_clock, task_state & classify::DEAD != 0);
    let switch = Switch { now, cpu_clock, cpu_number, prev };
    stacks::give_up_waiting(cpu);

    if prev.tid() != 0
        && let Some(thread) = thread_at(prev.0.address().as_number(&mut cpu.scratch))
    {
        leave(context, &switch, thread, task_state);
    }
    let owner = if next.tid() != 0
        && let Some(thread) = thread_at(next.0.address().as_number(&mut cpu.scratch))
    {
        arrive(&switch, cpu, next, queue, thread);
        thread.owner
    } else {
        Owner::of(next.cgroup_id())
    };
    cpu.occupancy.enter(blame::culprit(next, owner), switch.now);
    Some(())
}

#[inline(always)]
fn leave(context: Context, switch: &Switch, thread: &mut Thread, task_state: u32) {
    let task = switch.prev;
    if thread.state != RUNNING {
        make_up_for_arrival(switch, thread);
    }
    let ran = Interval { own: switch.now.saturating_sub(thread.since), throttled: 0, queued: 0 };
    let owner = owner_of(task, thread);
    if task_state & classify::DEAD != 0 {
        report(task, thread, owner, &ran, tag::EXIT);
        thread.born = 0;
        threads().remove(key_of(task));
        return;
    }
    if owner != thread.owner {
        report(task, thread, owner, &ran, tag::ALIVE);
    }
    write(thread, |thread| {
        thread.totals[usize::from(RUNNING)] += ran.own;
        thread.since += ran.own;
        thread.owner = owner;
        wait::mark(task, thread, switch.cpu_clock);
        if classify::is_runnable(task_state) {
            thread.state = ThreadState::Runqueue as u8;
        } else {
            sleeper::classify_leaving(task, task_state, thread);
        }
    });
    stacks::on_leave(context, task, thread);
}

#[inline(always)]
fn arrive(switch: &Switch, cpu: &mut Cpu, task: Task, queue: Queue, thread: &mut Thread) {
    if thread.current() == RUNNING && thread.sequence != 0 {
        count_missed_switch(task, thread);
    }
    sleeper::confirm(task, thread, switch.now);
    let off = switch.now.saturating_sub(thread.since);
    let runnable = wait::runnable(task, thread, off, switch.cpu_clock);
    let throttled = throttled(switch, cpu, queue, thread, runnable);
    let interval = Interval { own: off - runnable, throttled, queued: runnable - throttled };
    let owner = owner_of(task, thread);
    if owner != thread.owner || thread.waits % WAITS_PER_REPORT == WAITS_PER_REPORT - 1 {
        report(task, thread, owner, &interval, tag::ALIVE);
    }

    let unblamed = interval.queued.min(switch.now.saturating_sub(thread.swept_at));
    if u64::from(cpu.roll()) % QUANTUM < unblamed {
        let window = Window {
            end: switch.now,
            length: unblamed,
            cpu: switch.cpu_number,
            occupant: switch.prev,
        };
        blame::charge(thread, owner, &window);
    }
    let state = thread.current();
    if throttled != 0 || (ThreadState::Memory as u8..=ThreadState::Kernel as u8).contains(&state) {
        count_stalls(task, owner, state, &interval);
    }
    traces::choose(switch, &mut cpu.sample.wait, task, thread, &interval);
    stacks::on_arrive(cpu, task, thread, owner, &interval);

    end_wait(thread, &interval);
    thread.owner = owner;
}

#[inline(always)]
fn end_wait(thread: &mut Thread, interval: &Interval) {
    let state = opaque(thread.current().into()) as usize;
    let bucket = opaque(buckets::index(interval.queued) as u64) as usize;
    write(thread, |thread| {
        if let Some(total) = thread.totals.get_mut(state) {
            *total += interval.own;
        }
        thread.totals[ThreadState::Throttled as usize] += interval.throttled;
        thread.totals[ThreadState::Runqueue as usize] += interval.queued;
        if let Some(count) = thread.buckets.get_mut(bucket) {
            *count = count.wrapping_add(1);
        }
        thread.waits = thread.waits.wrapping_add(1);
        thread.since += interval.length();
        thread.state = RUNNING;
        thread.is_guess = 0;
    });
}

/// Some kernels now and then switch without the tracepoint. The scheduler's own notes tell when
/// the thread really got its CPU, so only the wait's stack and blame are lost.
#[inline(never)]
fn make_up_for_arrival(switch: &Switch, thread: &mut Thread) {
    let task = switch.prev;
    count_missed_switch(task, thread);
    let arrived = task.0.read(Field::TaskLastArrival);
    let off = switch
        .now
        .saturating_sub(thread.since)
        .saturating_sub(switch.cpu_clock.saturating_sub(arrived));
    let queued = wait::runnable(task, thread, off, arrived);
    end_wait(thread, &Interval { own: off - queued, throttled: 0, queued });
}

#[inline(always)]
fn count_missed_switch(task: Task, thread: &Thread) {
    if is_in_scope(task, thread.owner) {
        lose(Loss::MissedSwitch);
    }
}

/// The part of the `runnable` time that just ended in which a quota held the thread back.
#[inline(always)]
fn throttled(switch: &Switch, cpu: &mut Cpu, queue: Queue, thread: &Thread, runnable: u64) -> u64 {
    let address = queue.0.address().0;
    let clock = queue.throttle_clock(switch.cpu_clock);
    let never_slept = thread.current() == ThreadState::Runqueue as u8;
    let since_leaving = if never_slept || thread.queue == address {
        wait::throttled_since_leaving(thread, queue, clock)
    } else {
        0
    };
    let since_waking = match clock {
        0 => None,
        _ => {
            let key = queue.0.address().as_number(&mut cpu.scratch);
            cpu.throttles.overlap(key, clock, switch.now - runnable, switch.now)
        }
    };
    let throttled = match since_waking {
        Some(recent) if !never_slept => recent,
        Some(recent) if thread.queue != address => recent.max(since_leaving),
        _ => since_leaving,
    };
    throttled.min(runnable)
}

/// Changes the account so that a sweep on another CPU can tell whether it read a whole one.
#[inline(always)]
fn write(thread: &mut Thread, change: impl FnOnce(&mut Thread)) {
    let sequence = thread.sequence;
    thread.sequence = sequence.wrapping_add(1);
    fence();
    change(thread);
    fence();
    // 0 stands for "never switched".
    thread.sequence = sequence.wrapping_add(2).max(2);
}

#[inline(never)]
fn report(task: Task, thread: &Thread, owner: Owner, open: &Interval, tag: u32) {
    let sent = REPORTS.send_with(|report: &mut Report| {
        describe(report, task, thread, owner);
        report.tag = tag;
        report.open = *open;
        report.time = thread.since + open.length();
        if tag == tag::EXIT {
            report.state = RUNNING.into();
        }
    });
    if sent.is_none() {
        lose(Loss::ReportsFull);
    }
}

#[inline(never)]
fn count_stalls(task: Task, owner: Owner, state: u8, interval: &Interval) {
    if !is_in_scope(task, owner) {
        return;
    }
    let first = STALL_STATES[0] as u32;
    for (index, length) in
        [(u32::from(state).wrapping_sub(first), interval.own), (0, interval.throttled)]
    {
        if length != 0
            && let Some(stalls) = STALLS.entry(index)
            && let Some(count) =
                stalls.buckets.get_mut(opaque(buckets::index(length) as u64) as usize)
        {
            *count += 1;
            stalls.sum += length;
        }
    }
}
