//! Tells whether a wait in `io_getevents` or `io_uring_enter` is for a disk.
//!
//! It is if the thread itself has asked a disk for something since its last such wait, and the
//! context has nothing else to wait for. In any doubt it is idle, as a false stall is worse.

use stallscope_ebpf::{
    checked_once,
    classify::Call,
    kernel::{Address, AioContext, IoRing, Task, has, registers_of, scope_filter::key_of},
    layout::Field,
    state::ThreadState,
};

use crate::maps::Account;

/// Notes what the thread has asked of disks so far.
#[inline(always)]
pub fn mark(task: Task, thread: &Account) {
    thread.disk_bytes.set(disk_bytes(task));
    thread.dirtied.set(task.0.read(Field::TaskDirtied));
}

/// The count wraps.
#[inline(always)]
fn disk_bytes(task: Task) -> u32 {
    let read: u32 = task.0.read_or_zero(Field::TaskDiskReads);
    read.wrapping_add(task.0.read_or_zero(Field::TaskDiskWrites))
}

/// Corrects the state that a blocked thread has just been given.
#[inline(always)]
pub fn refine(task: Task, call: Call, thread: &Account) {
    let state = thread.state.get();
    if matches!(call, Call::AioWait | Call::RingWait) {
        if state == ThreadState::Poll as u8 && has(Field::TaskDiskReads) {
            look_for_disk_requests(task, call == Call::RingWait, thread);
        }
    } else if (state == ThreadState::Io as u8 || state == ThreadState::Memory as u8)
        && call != Call::AioSubmit
    {
        // It waits for these right here.
        mark(task, thread);
    }
}

#[inline(never)]
fn look_for_disk_requests(task: Task, is_ring: bool, thread: &Account) {
    let address = key_of(task);
    let bytes = disk_bytes(task);
    // Dirtying a cached page counts as a disk write, although nobody waits for it.
    let dirtied: u16 = task.0.read(Field::TaskDirtied);
    let submitted = if is_ring { ring_submissions(address) as u16 } else { 0 };
    let has_submitted = submitted != thread.submitted.get();
    let has_used_disk = bytes != thread.disk_bytes.get();
    let has_asked = has_used_disk && dirtied == thread.dirtied.get();
    thread.disk_bytes.set(bytes);
    thread.dirtied.set(dirtied);
    thread.submitted.set(submitted);
    // One batch of requests can take several waits.
    let goes_on = thread.awaited_disk.get() != 0 && !has_used_disk && !has_submitted;
    let awaits_disk = if is_ring {
        (has_asked && has_submitted || goes_on) && ring_has_only_transfers(address) != 0
    } else {
        // AIO doesn't show whether any request is left, but a thread that sets no timeout expects one.
        let is_untimed = registers_of(Address(address)).read::<u64>(Field::RegsArgument4) == 0;
        (has_asked || goes_on && is_untimed) && aio_has_no_polls(address) != 0
    };
    thread.awaited_disk.set(awaits_disk.into());
    if awaits_disk {
        thread.state.set(ThreadState::Io as u8);
    }
}

checked_once! {
    fn ring_submissions(task: u64) -> u64 {
        IoRing::of(Address(task)).map_or(0, |ring| ring.submitted().into())
    }

    fn ring_has_only_transfers(task: u64) {
        IoRing::of(Address(task))?.has_only_transfers().then_some(())
    }

    fn aio_has_no_polls(task: u64) {
        (!AioContext::of(Address(task))?.polls()).then_some(())
    }
}
