//! A call's entry and exit.

use bytemuck::{Pod, Zeroable};
use stallscope_ebpf::{
    classify::{DEAD, is_runnable, is_worker},
    kernel::{
        Address, SystemCall, Task, call_arguments, count_error, count_latency,
        current_task_address, is_in_compat_call, now, pass_limits, registers_of,
        scope_filter::{identify_caller, key_of},
    },
    layout::Field,
    shared::Shared,
    syscalls::{
        Entry, Exit, Head, Item, Loss, Mode, Plan, Thread, is_restart,
        nature::{EXEC, FORK, NO_RESULT, SELECTED},
        row, when,
    },
    tally::errno,
    workload::Caller,
};

use crate::{
    copies::augment,
    descriptor::copy_descriptor,
    draft::DRAFTS,
    maps::{RECORDS, is_mode, lose, nature_of, or_lose, setting, threads},
};

const ENTRIES: u32 = 0;
const EXITS: u32 = 1;
const FINDS: u32 = 2;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Beginning {
    head: Head,
    entry: Entry,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Ending {
    head: Head,
    exit: Exit,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Whole {
    ending: Ending,
    entry: Entry,
}

/// Whether either ABI's call of this number is selected, which is known without a helper call.
#[inline(always)]
fn may_matter(number: i32) -> bool {
    nature_of(row(number, false)) | nature_of(row(number, true)) != 0
}

#[inline(always)]
fn row_of(thread: &Shared<Thread>) -> usize {
    row(thread.number.get(), thread.is_compat.get() != 0)
}

/// The current thread, with this call noted in it, if both are asked for.
#[inline(always)]
fn begin(number: i32) -> Option<&'static Shared<Thread>> {
    let is_compat = is_in_compat_call();
    let nature = nature_of(row(number, is_compat));
    if nature & SELECTED == 0 {
        return None;
    }
    let thread = threads().current(|thread| thread.start.set(0))?;
    let thread = thread.map_err(|_| lose(Loss::ThreadsFull)).ok()?;
    if thread.caller.scope_state.get() == Caller::LAUNCHING && nature & EXEC == 0 {
        return None;
    }
    if thread.start.get() != 0 {
        lose(Loss::MissedExit);
    }
    thread.number.set(number);
    thread.is_compat.set(is_compat.into());
    thread.was_sent.set(0);
    Some(thread)
}

#[inline(always)]
pub fn enter(number: i32, read: impl FnOnce(bool, &Shared<[u64; 6]>)) -> Option<()> {
    if !may_matter(number) {
        return None;
    }
    let thread = begin(number)?;
    if !is_mode(Mode::Count) {
        read(thread.is_compat.get() != 0, &thread.arguments);
        // Other calls' arguments can wait until they are known to be wanted.
        if is_mode(Mode::Stream) || nature_of(row_of(thread)) & EXEC != 0 {
            return send_entry(thread);
        }
    }
    thread.start.set(now());
    Some(())
}

#[inline(always)]
pub fn exit(number: i32, result: i64) -> Option<()> {
    // `rt_sigreturn` ends with no number.
    if number >= 0 && !may_matter(number) {
        return None;
    }
    let thread = match threads().entry(current_task_address().0) {
        Some(thread) if thread.start.get() != 0 && is_same_call(thread, number) => thread,
        Some(thread) if thread.caller.scope_state.get() == Caller::OUT_OF_SCOPE => return None,
        _ => begin_at_exit(number, result)?,
    };
    finish(thread, result)
}

#[inline(always)]
fn is_same_call(thread: &Shared<Thread>, number: i32) -> bool {
    thread.number.get() == number || nature_of(row_of(thread)) & (EXEC | NO_RESULT) != 0
}

/// The call began before the programs were attached, or seccomp refused it.
#[inline(never)]
fn begin_at_exit(number: i32, result: i64) -> Option<&'static Shared<Thread>> {
    let nature = nature_of(row(number, is_in_compat_call()));
    // A new thread returns from its parent's call, and after an exec the registers are gone.
    if number < 0 || result == 0 && nature & (FORK | EXEC) != 0 {
        return None;
    }
    let thread = begin(number)?;
    thread.start.set(0);
    let regs = registers_of(current_task_address());
    call_arguments(regs, thread.is_compat.get() != 0, &thread.arguments);
    Some(thread)
}

#[inline(always)]
fn finish(thread: &Shared<Thread>, result: i64) -> Option<()> {
    let exit = Exit {
        end: now(),
        result: if thread.is_compat.get() != 0 { i64::from(result as i32) } else { result },
    };
    let row = row_of(thread);
    let workload_id = thread.caller.workload_id.get();
    let nature = nature_of(row);
    let errno = if nature & NO_RESULT != 0 { 0 } else { errno(exit.result) };
    let duration =
        if thread.start.get() != 0 { exit.end.wrapping_sub(thread.start.get()) } else { 0 };
    if is_mode(Mode::Count) || is_mode(Mode::Spans) {
        if thread.start.get() != 0 {
            count_latency(workload_id, row as u32, duration);
        }
        if errno != 0 && !is_restart(errno) {
            count_error(workload_id, row as u32, errno);
        }
    }
    let min = setting(|s| &s.min_duration);
    let failed = setting(|s| &s.failed) != 0;
    // Only user space knows for how long a call has been seen to wait.
    let is_long = duration >= min || thread.start.get() == 0 && is_mode(Mode::Filter);
    let keeps = |mode: Mode| is_mode(mode) && mode.keeps(is_long, failed, nature, errno);
    let is_kept = (keeps(Mode::Stream) || keeps(Mode::Filter) || keeps(Mode::Spans))
        // A failed exec is the agent's search for the command.
        && thread.caller.scope_state.get() != Caller::LAUNCHING;
    if is_kept || thread.was_sent.get() != 0 {
        send_exit(thread, &exit, is_kept);
    }
    thread.start.set(0);
    Some(())
}

#[inline(always)]
fn head(thread: &Shared<Thread>, flags: u32) -> Head {
    Head {
        tid: thread.caller.tid.get(),
        flags: flags | (u32::from(thread.is_compat.get()) * Head::COMPAT),
    }
}

#[inline(always)]
fn describe(entry: &mut Entry, thread: &Shared<Thread>, task: Address) {
    entry.start = thread.start.get();
    entry.pid = thread.caller.pid.get();
    entry.number = thread.number.get();
    entry.arguments = thread.arguments.get();
    entry.workload_id = thread.caller.workload_id.get();
    entry.name = task.read(Field::TaskName);
}

#[inline(never)]
fn send_entry(thread: &Shared<Thread>) -> Option<()> {
    let draft = DRAFTS.borrow(ENTRIES)?;
    draft.begin(thread, row_of(thread), size_of::<Beginning>());
    draft.when = when::ENTRY | when::ENTRY_ONLY;
    draft.item_flags = 0;
    draft.redo = 0;
    augment(ENTRIES);
    let draft = DRAFTS.borrow(ENTRIES)?;
    // Late, so that copying doesn't count as part of the call.
    thread.start.set(now());
    thread.unreadable.set(draft.unreadable);
    let record: &mut Beginning = draft.front()?;
    record.head = head(thread, Head::HAS_ENTRY);
    describe(&mut record.entry, thread, current_task_address());
    // If this fails, the exit's record gets another chance.
    thread.was_sent.set(draft.send().is_some().into());
    if thread.was_sent.get() == 0 && nature_of(row_of(thread)) & NO_RESULT != 0 {
        thread.start.set(0);
        lose(Loss::Call);
    }
    Some(())
}

#[inline(never)]
fn send_exit(thread: &Shared<Thread>, exit: &Exit, is_kept: bool) -> Option<()> {
    let severity =
        || exit.end.wrapping_sub(thread.start.get()).checked_div(setting(|s| &s.min_duration));
    let is_kept = is_kept
        && (!is_mode(Mode::Spans)
            || pass_limits(
                thread.caller.workload_id.get(),
                if thread.start.get() != 0 { severity()? } else { 1 },
                exit.end,
            )
            .is_some());
    let was_sent = thread.was_sent.get() != 0;
    if !is_kept {
        let ending = Ending { head: head(thread, Head::HAS_EXIT | Head::WITHDRAWN), exit: *exit };
        return was_sent
            .then(|| or_lose(RECORDS.send(&ending, size_of::<Ending>()), Loss::Result))?;
    }
    let draft = DRAFTS.borrow(EXITS)?;
    let row = row_of(thread);
    draft.begin(thread, row, if was_sent { size_of::<Ending>() } else { size_of::<Whole>() });
    let record: &mut Whole = draft.front()?;
    let flags = if was_sent { Head::HAS_EXIT } else { Head::HAS_EXIT | Head::HAS_ENTRY };
    record.ending = Ending { head: head(thread, flags), exit: *exit };
    if !was_sent {
        describe(&mut record.entry, thread, current_task_address());
    }
    let outcome = if errno(exit.result) == 0 { when::SUCCESS } else { when::FAILURE };
    draft.when = if was_sent { outcome } else { outcome | when::ENTRY };
    draft.redo = if was_sent { thread.unreadable.get() } else { 0 };
    draft.item_flags = Item::AT_EXIT;
    draft.set_result(exit.result);
    // After an exec, the same addresses hold another program's memory.
    if nature_of(row) & EXEC == 0 || outcome == when::FAILURE {
        augment(EXITS);
    }
    if DRAFTS.borrow(EXITS)?.send().is_none() {
        lose(if was_sent { Loss::Result } else { Loss::Call });
    }
    Some(())
}

/// Sends the call in which a task sleeps. Of its memory nothing can be read from here.
#[inline(always)]
pub fn find(task: Task) -> Option<()> {
    let address = Address(key_of(task));
    let call = SystemCall::of(address);
    let row = row(call.number, call.is_compat);
    if is_runnable(task.state()) || task.state() & DEAD != 0 || is_worker(task.flags()) {
        return None;
    }
    let caller = identify_caller(address);
    if call.number < 0 || nature_of(row) & SELECTED == 0 || caller.scope_state != Caller::IN_SCOPE {
        return None;
    }
    let mut thread = Thread {
        caller,
        number: call.number,
        is_compat: call.is_compat.into(),
        ..Thread::default()
    };
    let thread = Shared::from_mut(&mut thread);
    call_arguments(registers_of(address), call.is_compat, &thread.arguments);
    let draft = DRAFTS.borrow(FINDS)?;
    draft.begin(thread, row, size_of::<Beginning>());
    draft.task = address;
    draft.item_flags = 0;
    for place in Plan::DESCRIPTORS {
        let draft = DRAFTS.borrow(FINDS)?;
        let step = draft.step(place as u32);
        if let Some(step) = step.filter(|step| step.when == when::ENTRY && step.pointer.width == 0)
        {
            copy_descriptor(FINDS, place as u32, draft.source(step.pointer.source) as u32);
        }
    }
    let draft = DRAFTS.borrow(FINDS)?;
    let record: &mut Beginning = draft.front()?;
    record.head = head(thread, Head::HAS_ENTRY | Head::FOUND);
    describe(&mut record.entry, thread, address);
    or_lose(draft.send(), Loss::Call)
}
