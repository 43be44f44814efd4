//! Samples the thread that has a CPU, from that CPU's clock.
//!
//! Before Linux 6.1 such a program may use only preallocated maps, which `THREADS` isn't.

use bytemuck::Zeroable;
use stallscope_ebpf::{
    classify::PF_KTHREAD,
    kernel::{
        Address, Cgroup, Context, Lookup, cpu_number, current_task_address, identify, now, random,
        read_once,
        scope_filter::{is_following, scope_filter},
        take_interrupted_stack, visible_id,
    },
    layout::Field,
    offcpu::{KERNEL_FRAMES, UserStacks, Wait, WorkloadId},
    state::ThreadState,
    table::Key,
    unwinding::{TICK, pace},
};

use crate::{
    maps::{
        CPUS, LAST_TICK, PACE, SAMPLE, THINNING, THREAD_PLACES, THREADS_FRONT, WATCHED,
        gives_stacks, setting,
    },
    stacks::{identify_program, send},
    user_stack,
};

/// A tick can interrupt the program that has the first.
const ENTRY: u32 = 1;

#[inline(always)]
pub fn on_tick(context: Context) -> Option<()> {
    let task = current_task_address();
    let last = LAST_TICK.entry(0)?;
    let mark = poll_mark(task);
    let is_long_run = last.task.get() == task.0 && last.mark.get() == mark;
    last.task.set(task.0);
    last.mark.set(mark);
    // The idle tasks have no id.
    if visible_id(task) == 0 {
        return None;
    }
    let workload_id = workload_of(task)?;
    let is_all = is_long_run && WATCHED.entry(workload_id).is_some();
    let stride = if is_all { 1 } else { PACE.entry(pace::TICK_STRIDE)?.get().max(1) };
    if u64::from(random()) % stride != 0 {
        return None;
    }
    let sample = SAMPLE.borrow(ENTRY)?;
    let wait = &mut sample.wait;
    *wait = Wait::zeroed();
    wait.is_long_run = is_long_run.into();
    wait.weight = stride;
    if !gives_stacks(task.0, workload_id) {
        return None;
    }
    identify(&mut wait.thread_info, task, workload_id);
    identify_program(wait, task);
    wait.end = now();
    wait.interval.own = TICK;
    wait.is_on_cpu = 1;
    wait.call = -1;
    let frames = sample.frames.first_chunk_mut::<KERNEL_FRAMES>()?;
    let depth = take_interrupted_stack(context, frames)?;
    wait.kernel_depth = depth as u32;
    if setting(|s| &s.user_stacks) != UserStacks::Never as u32
        && task.read::<u32>(Field::TaskFlags) & PF_KTHREAD == 0
    {
        // From 5.19 to 6.4, reading user memory takes a lock that interrupted kernel code may hold.
        user_stack::take(context, ENTRY, depth == 0 || setting(|s| &s.reads_anywhere) != 0);
    }
    send(SAMPLE.borrow(ENTRY)?);
    Some(())
}

#[inline(never)]
fn workload_of(task: Address) -> Option<WorkloadId> {
    let is_followed = is_following()
        && (CPUS.entry(cpu_number())?.occupancy.current() == WorkloadId::FOLLOWED
            || visible_id(task.follow(Field::TaskLeader)) == scope_filter(|a| &a.follow_process));
    Some(if is_followed { WorkloadId::FOLLOWED } else { WorkloadId::of(Cgroup::of(task)?.id()) })
}

/// Changes whenever the thread has waited for events. Where that isn't known, any wait changes it.
#[inline(never)]
fn poll_mark(task: Address) -> u64 {
    match THREADS_FRONT.entry(task.0.place(read_once(&THREAD_PLACES))) {
        Some(slot)
            if slot.key.get() == task.0
                && THINNING.entry(0).is_some_and(|t| t.stride.get() <= 1) =>
        {
            slot.value.totals[ThreadState::Poll as usize].get()
        }
        _ => task.read(Field::TaskVoluntary),
    }
}
