//! Times system calls, and copies their arguments as a table says.
//!
//! In: `sys_enter` and `sys_exit`, as BTF tracepoints or as perf events; and threads that start,
//! exec, change cgroup or end.
//! Out: latencies and errors by workload, and a record of each call that is asked for.
#![no_std]
#![no_main]

mod call;
mod copies;
mod descriptor;
mod draft;
mod maps;

use stallscope_ebpf::{
    kernel::{
        Context, Task, call_arguments, current_task_address, now, scope_filter::outdate_callers,
        visible_id,
    },
    layout::Field,
    syscalls::{Head, Loss, Mode, ThreadExit},
    workload::Caller,
};

use crate::maps::{RECORDS, is_mode, lose, or_lose, threads};

stallscope_ebpf::programs! {
    // One of these two pairs is loaded.
    "tp_btf/sys_enter" => call_enter,
    "tp_btf/sys_exit" => call_exit,
    "tracepoint/raw_syscalls/sys_enter" => event_enter,
    "tracepoint/raw_syscalls/sys_exit" => event_exit,
    "tp_btf/task_newtask" => on_new_task,
    "tp_btf/sched_process_exec" => on_exec,
    "tp_btf/cgroup_attach_task" => on_cgroup_move,
    "tp_btf/sched_process_exit" => on_thread_exit,
    "iter/task" => find_calls,
}

fn call_enter(context: Context) -> Option<()> {
    let regs = context.object::<0>()?;
    call::enter(context.argument::<1>() as i32, |is_compat, arguments| {
        call_arguments(regs, is_compat, arguments)
    })
}

fn call_exit(context: Context) -> Option<()> {
    call::exit(context.object::<0>()?.read(Field::RegsCall), context.argument::<1>() as i64)
}

/// An event is a common header, the call's number, and its arguments or result.
fn event_enter(context: Context) -> Option<()> {
    call::enter(context.argument::<1>() as i32, |is_compat, arguments| {
        let mask = if is_compat { u32::MAX.into() } else { u64::MAX };
        arguments[0].set(context.argument::<2>() & mask);
        arguments[1].set(context.argument::<3>() & mask);
        arguments[2].set(context.argument::<4>() & mask);
        arguments[3].set(context.argument::<5>() & mask);
        arguments[4].set(context.argument::<6>() & mask);
        arguments[5].set(context.argument::<7>() & mask);
    })
}

fn event_exit(context: Context) -> Option<()> {
    call::exit(context.argument::<1>() as i32, context.argument::<2>() as i64)
}

fn find_calls(context: Context) -> Option<()> {
    call::find(Task(context.object::<1>()?))
}

fn on_new_task(context: Context) -> Option<()> {
    let adopted = threads().adopt(Task(context.object::<0>()?), |thread| thread.start.set(0));
    adopted.map_err(|_| lose(Loss::ThreadsFull)).ok()
}

fn on_exec(_: Context) -> Option<()> {
    threads().note_exec()
}

fn on_cgroup_move(_: Context) -> Option<()> {
    outdate_callers()
}

fn on_thread_exit(_: Context) -> Option<()> {
    let task = current_task_address();
    let scope_state = threads().entry(task.0)?.caller.scope_state.get();
    threads().remove(task.0);
    if scope_state != Caller::IN_SCOPE || !is_mode(Mode::Stream) && !is_mode(Mode::Filter) {
        return None;
    }
    let status = task.read(Field::TaskExitCode);
    // Old kernels set this for a core dump too.
    let is_replaced =
        status == 0 && task.follow(Field::TaskSignals).follow(Field::SignalsExec).0 != 0;
    let gone = ThreadExit {
        head: Head {
            tid: visible_id(task),
            flags: Head::GONE | (u32::from(is_replaced) * Head::REPLACED),
        },
        time: now(),
        pid: visible_id(task.follow(Field::TaskLeader)),
        status,
    };
    or_lose(RECORDS.send(&gone, size_of::<ThreadExit>()), Loss::Result)
}
