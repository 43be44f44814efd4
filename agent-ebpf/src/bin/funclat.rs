//! Times kernel functions. Each function gets its own copy of a pair of programs.
//!
//! In: fentry and fexit, or a kprobe and a kretprobe; and threads that start, exec, change cgroup
//! or are freed.
//! Out: latencies and errors by workload, counts of unmatched calls, and slow calls with their stacks.
#![no_std]
#![no_main]

use aya_ebpf::maps::{Array, PerCpuArray};
use bytemuck::{Pod, Zeroable};
use stallscope_ebpf::{
    checked_once, declare,
    funclat::{Call, Frame, Instance, Loss, MAX_FUNCTIONS, Missing, Settings, Snapshot, Thread},
    kernel::{
        Context, Lookup, Ring, Task, add, count_error, count_latency, current_task_address,
        identify, instance, now, pass_limits, read_once,
        scope_filter::{key_of, outdate_callers},
        take_branches, take_kernel_stack,
    },
    layout::Field,
    programs,
    shared::Shared,
    tally::errno,
    thread_table,
    workload::{Caller, WorkloadId},
};

// Allocated ahead, since a probed function may be the allocator's own. Only a thread itself, and the
// interrupts that it takes, write its entry once it runs.
thread_table!(Thread, 0);

// Counters are added to atomically.
declare! {
    global SETTINGS: Settings;

    /// By function: since when both of its programs are attached, or 0.
    map ATTACHED: Array<u64> = Array::with_max_entries(MAX_FUNCTIONS as u32, 0);
    map UNMATCHED: Array<u64> = Array::with_max_entries(2 * MAX_FUNCTIONS as u32, 0);
    map LOSSES: Array<u64> = Array::with_max_entries(2, 0);
    /// A probe that interrupts another can overwrite it, which `taker` then shows.
    map SNAPSHOT: PerCpuArray<Snapshot> = PerCpuArray::with_max_entries(1, 0);
    map CALLS: Ring = Ring::new(1);
}

programs! {
    "fentry/function" => fentry,
    "fexit/function" => fexit,
    "kprobe/function" => kprobe,
    "kretprobe/function" => kretprobe,
    "tp_btf/task_newtask" => on_new_task,
    "tp_btf/sched_process_exec" => on_exec,
    "tp_btf/cgroup_attach_task" => on_cgroup_move,
    "tp_btf/sched_process_free" => on_task_free,
}

#[inline(always)]
fn this() -> Instance {
    let [function, arguments, result_bytes, padding] = instance().to_le_bytes();
    Instance { function, arguments, result_bytes, padding }
}

#[inline(always)]
fn lose(what: Loss) {
    LOSSES.entry(what as u32).into_iter().for_each(|count| add(count, 1));
}

checked_once! {
    /// Counts half a call in its `place`, unless it began while only one program was attached.
    fn unmatched(place: u32, start: u64) {
        let attached = ATTACHED.entry(place / 2)?.get();
        if attached != 0 && start >= attached {
            add(UNMATCHED.entry(place)?, 1);
        }
        Some(())
    }
}

#[inline(always)]
fn never_returned(frame: &Frame) {
    unmatched(Missing::Return.place(frame.function()) as u32, frame.start);
}

/// Before all else, since each branch of the probe's own pushes out one of the function's.
#[inline(always)]
fn take_snapshot(context: Context) {
    if read_once(&SETTINGS.snapshots) != 0
        && let Some(snapshot) = SNAPSHOT.entry(0)
    {
        snapshot.taker.set(context.address().0);
        snapshot.bytes.set(take_branches(&snapshot.branches));
    }
}

// A trampoline keeps the arguments on the stack, in one place for both programs.
fn fentry(context: Context) -> Option<()> {
    enter(|thread| context.address().as_number(&thread.scratch))
}

fn fexit(context: Context) -> Option<()> {
    take_snapshot(context);
    macro_rules! word_after {
        ($($count:literal)*) => {
            match this().arguments {
                _ if this().result_bytes == 0 => 0,
                $($count => context.argument::<$count>(),)*
                _ => 0,
            }
        };
    }
    let result = word_after!(0 1 2 3 4 5 6 7 8 9 10 11 12);
    leave(context, |thread| context.address().as_number(&thread.scratch), result)
}

fn kprobe(context: Context) -> Option<()> {
    enter(|_| context.address().read(Field::RegsStack))
}

fn kretprobe(context: Context) -> Option<()> {
    take_snapshot(context);
    let regs = context.address();
    leave(context, |_| regs.read(Field::RegsStack), regs.read(Field::RegsResult))
}

#[inline(always)]
fn enter(stack_pointer: impl FnOnce(&Shared<Thread>) -> u64) -> Option<()> {
    let thread = threads().current(|thread| thread.depth.set(0))?;
    let thread = thread.map_err(|_| lose(Loss::ThreadsFull)).ok()?;
    let call = Frame::new(this().function, stack_pointer(thread), now());
    thread.enter(call, never_returned);
    Some(())
}

#[inline(always)]
fn leave(
    context: Context,
    stack_pointer: impl FnOnce(&Shared<Thread>) -> u64,
    result: u64,
) -> Option<()> {
    let thread = threads().entry(current_task_address().0)?;
    if thread.depth.get() == 0 && thread.caller.scope_state.get() == Caller::OUT_OF_SCOPE {
        return None;
    }
    let function = this().function;
    let end = now();
    let call = Frame::new(function, stack_pointer(thread), end);
    let Some(start) = thread.leave(call, never_returned) else {
        unmatched(Missing::Entry.place(function) as u32, end);
        return None;
    };
    let workload_id = thread.caller.workload_id.get();
    if thread.caller.scope_state.get() != Caller::IN_SCOPE {
        return None;
    }
    let duration = end.wrapping_sub(start);
    let result = this().result(result);
    count_latency(workload_id, function.into(), duration);
    let errno = errno(result);
    if errno != 0 {
        count_error(workload_id, function.into(), errno);
    }
    let threshold = read_once(&SETTINGS.trace_threshold);
    let is_traced = duration >= threshold || errno != 0 && read_once(&SETTINGS.trace_failed) != 0;
    if threshold != 0 && is_traced {
        pass_limits(workload_id, duration / threshold, end)?;
        send(context, workload_id, [start, end], result);
    }
    Some(())
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct CallWithSnapshot(Call, Snapshot);

#[inline(always)]
fn send(context: Context, workload_id: WorkloadId, [start, end]: [u64; 2], result: i64) {
    let describe = |call: &mut Call| {
        identify(&mut call.thread_info, current_task_address(), workload_id);
        call.start = start;
        call.end = end;
        call.result = result;
        call.function = this().function.into();
        call.depth = take_kernel_stack(context, &mut call.frames) as u32;
    };
    let sent = match read_once(&SETTINGS.snapshots) {
        0 => CALLS.send_with(describe),
        _ => CALLS.send_with(|CallWithSnapshot(call, snapshot)| {
            snapshot.bytes = 0;
            if let Some(taken) = SNAPSHOT.entry(0) {
                taken.copy_to(snapshot);
                if taken.taker.get()
                    != context.address().as_number(Shared::from_mut(&mut snapshot.taker))
                {
                    snapshot.bytes = 0;
                }
            }
            describe(call);
        }),
    };
    if sent.is_none() {
        lose(Loss::CallsFull);
    }
}

fn on_new_task(context: Context) -> Option<()> {
    let adopted = threads().adopt(Task(context.object::<0>()?), |thread| thread.depth.set(0));
    adopted.map_err(|_| lose(Loss::ThreadsFull)).ok()
}

fn on_exec(_: Context) -> Option<()> {
    threads().note_exec()
}

fn on_cgroup_move(_: Context) -> Option<()> {
    outdate_callers()
}

/// Later than its exit, after which a task still calls functions.
fn on_task_free(context: Context) -> Option<()> {
    let key = key_of(Task(context.object::<0>()?));
    threads().entry(key)?.unwind(|_, _| true, never_returned);
    threads().remove(key)
}
