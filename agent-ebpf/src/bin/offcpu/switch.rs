//! `sched_switch`: closes the interval of the thread that leaves, and of the one that arrives.

use stallscope_ebpf::{
    account::WAITS_PER_REPORT,
    buckets, classify,
    kernel::{Context, Lookup, Queue, Task, layout},
    layout::{Field, SwitchOrder},
    offcpu::{Interval, STALL_STATES, WorkloadId, tag},
    opaque,
    state::ThreadState,
    thinning,
    thinning::GRID_BITS,
};

use crate::{
    blame,
    blame::QUANTUM,
    context::Switch,
    lifecycle::{close_account, report},
    maps::{
        Account, CPUS, STALLS, THINNING, is_in_scope, roll, thread_at, time_at, workload_of_task,
    },
    queueing::count_queueing,
    realtime, sleeper, stacks, unseen, wait,
};

const RUNNING: u8 = ThreadState::Running as u8;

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
    let cpu_number: u32 = scheduler.read(Field::CpuNumber);
    let cpu_clock: u64 = scheduler.read(Field::CpuClock);
    let cpu = CPUS.entry(cpu_number)?;
    let thinning = THINNING.entry(0)?;
    stacks::give_up_waiting(cpu);

    let stride = thinning.stride.get();
    let mut sees_prev = prev.tid() != 0;
    let mut weight = u32::from(next.tid() != 0);
    if stride > 1 {
        let is_sampled =
            |task: Task| thinning::is_sampled(task.tid(), task.0.read(Field::TaskRuns), stride);
        // A long run is always seen to end, so a wait's start is known to within a short one.
        let ran_past_grid = (cpu_clock ^ cpu.noted_until.get()) >> GRID_BITS != 0;
        sees_prev &= ran_past_grid
            || is_sampled(prev)
            || !classify::is_usual(task_state)
            || realtime::includes(prev);
        let cycle = cpu_clock.saturating_sub(next.0.read(Field::TaskLastArrival));
        if !realtime::includes(next) {
            weight *= thinning::weight(cycle, is_sampled(next), stride);
        }
        if ran_past_grid {
            blame::note_at_grid(cpu, prev, cpu_clock);
        } else if !sees_prev && weight == 0 {
            return None;
        }
    }
    // Through the map, or the verifier would walk the rest once for each way here.
    cpu.decision.set(u64::from(weight) << 1 | u64::from(sees_prev));

    // An exit needs the true time, to be put in order with a sweep.
    let now = time_at(cpu, cpu_clock, task_state & classify::DEAD != 0);
    let switch = Switch { now, cpu_clock, cpu_number, cpu, thinning, prev, next };
    if cpu.decision.get() & 1 != 0
        && let Some(thread) = thread_at(prev.0.address().as_number(&cpu.scratch))
    {
        leave(context, &switch, thread, task_state);
    }
    let workload_id = if cpu.decision.get() > 1
        && let Some(thread) = thread_at(next.0.address().as_number(&cpu.scratch))
    {
        thread.write(|| arrive(&switch, queue, thread));
        thread.workload_id.get()
    } else {
        WorkloadId::of(next.cgroup_id())
    };
    if thinning.stride.get() <= 1 {
        cpu.occupancy.enter(blame::culprit(next, workload_id), now);
        cpu.noted_until.set(cpu_clock);
    }
    Some(())
}

#[inline(always)]
fn leave(context: Context, switch: &Switch, thread: &Account, task_state: u32) {
    let task = switch.prev;
    if thread.current() != RUNNING || task.switches() != thread.switches.get().wrapping_add(1) {
        unseen::catch_up_with_run(switch, thread);
    }
    let ran =
        Interval { own: switch.now.saturating_sub(thread.since.get()), throttled: 0, queued: 0 };
    let workload_id = workload_of_task(task, thread);
    if task_state & classify::DEAD != 0 {
        return close_account(task, thread, workload_id, &ran);
    }
    if workload_id != thread.workload_id.get() {
        report(task, thread, workload_id, &ran, tag::ALIVE);
    }
    thread.write(|| {
        thread.totals[usize::from(RUNNING)].update(|total| total + ran.own);
        thread.since.update(|since| since + ran.own);
        thread.workload_id.set(workload_id);
        wait::mark(task, thread, switch.cpu_clock);
        if !classify::is_runnable(task_state) {
            sleeper::classify_leaving(task, task_state, thread);
        } else {
            thread.state.set(ThreadState::Runqueue as u8);
            if realtime::includes(task) {
                realtime::on_preemption(switch, thread);
            }
        }
        ran.own
    });
    stacks::on_leave(context, task, thread);
}

/// Gives what it added to the thread's totals.
#[inline(always)]
fn arrive(switch: &Switch, queue: Queue, thread: &Account) -> u64 {
    let task = switch.next;
    if thread.state.get() == RUNNING || task.switches() != thread.switches.get() {
        unseen::count_missed_switch(task, thread, switch.thinning);
        unseen::catch_up_with_wait(task, thread, switch.now, switch.cpu_clock);
    }
    sleeper::confirm(task, thread, switch.now);
    let off = switch.now.saturating_sub(thread.since.get());
    let runnable = wait::runnable(task, thread, off, switch.cpu_clock);
    let throttled = throttled(switch, queue, thread, runnable);
    let mut interval = Interval { own: off - runnable, throttled, queued: runnable - throttled };
    if realtime::includes(task) {
        realtime::on_arrival(switch, thread, &mut interval);
    }
    let weight = switch.cpu.decision.get() >> 1;
    let count = weight * switch.thinning.duty_at(switch.now, off);
    let workload_id = workload_of_task(task, thread);
    let waits = thread.waits.get().wrapping_add(count as u16);
    if workload_id != thread.workload_id.get() || waits ^ thread.waits.get() >= WAITS_PER_REPORT {
        report(task, thread, workload_id, &interval, tag::ALIVE);
    }
    thread.waits.set(waits);
    if thread.untimed.get() != 0 {
        wait::note_false_delay(task, thread, &interval, switch.cpu_clock);
    }

    let unblamed = interval.queued.min(switch.now.saturating_sub(thread.swept_at.get()));
    if u64::from(roll(switch.cpu)) % QUANTUM < unblamed {
        blame::charge(thread, workload_id, &switch.window(unblamed), interval.queued, count);
    }
    let state = thread.current();
    if interval.throttled != 0
        || (ThreadState::Memory as u8..=ThreadState::Kernel as u8).contains(&state)
    {
        count_stalls(task, workload_id, state, &interval, count);
    }
    thread.workload_id.set(workload_id);
    count_queueing(thread, interval.queued, count as u16);
    stacks::on_arrive(switch, thread, &interval, count);
    thread.end_wait(&interval, weight)
}

/// The part of the `runnable` time that just ended in which a quota held the thread back.
#[inline(always)]
fn throttled(switch: &Switch, queue: Queue, thread: &Account, runnable: u64) -> u64 {
    let has_moved = thread.queue.get() != queue.0.address().0;
    let clock = queue.throttle_clock(switch.cpu_clock);
    let never_slept = thread.current() == ThreadState::Runqueue as u8;
    let since_leaving = if never_slept || !has_moved {
        wait::throttled_since_leaving(thread, queue, clock)
    } else {
        0
    };
    let since_waking = match clock {
        0 => None,
        _ => {
            let key = queue.0.address().as_number(&switch.cpu.scratch);
            switch.cpu.throttles.overlap(key, clock, switch.now - runnable, switch.now)
        }
    };
    let throttled = match since_waking {
        Some(recent) if !never_slept => recent,
        Some(recent) if has_moved => recent.max(since_leaving),
        _ => since_leaving,
    };
    throttled.min(runnable)
}

#[inline(never)]
fn count_stalls(task: Task, workload_id: WorkloadId, state: u8, interval: &Interval, count: u64) {
    if !is_in_scope(task, workload_id) {
        return;
    }
    let first = STALL_STATES[0] as u32;
    for (index, length) in
        [(u32::from(state).wrapping_sub(first), interval.own), (0, interval.throttled)]
    {
        if length != 0
            && let Some(stalls) = STALLS.entry(index)
            && let Some(bucket) = stalls.buckets.at(opaque(buckets::index(length) as u64) as usize)
        {
            bucket.update(|sum| sum + count);
            stalls.sum.update(|sum| sum + length * count);
        }
    }
}
