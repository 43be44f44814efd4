//! Mutexes and read-write semaphores.
//!
//! Few kernels note which lock a task waits for. But the functions that are waiting have its address
//! on their stack, and it is the lock whose queue leads back to that stack.

use stallscope_ebpf::{
    causes::LockKind,
    checked_once,
    classify::PF_KTHREAD,
    kernel::{Address, has},
    layout::Field,
    workload::WorkloadId,
};

use super::LOCK_DRAFT;
use crate::maps::thread_at;

const STACK_WORDS: usize = 64;
const MAX_WAITERS: usize = 64;
/// The most that a kernel stack takes.
const STACK_BYTES: u64 = 64 << 10;
/// Of an owner's address.
const FLAG_BITS: u64 = 7;
/// Then the address is that of any reader, which may be long gone.
const HELD_BY_READERS: u64 = 1;

#[inline(always)]
fn is_on_stack_of(task: Address, address: u64) -> bool {
    address.wrapping_sub(task.follow(Field::TaskStack).0) < STACK_BYTES
}

checked_once! {
    pub fn describe_kernel_lock(task: u64) {
        // Semaphores first: from its second word on, one looks like a mutex.
        let found = has(Field::SemaphoreQueue) && search_stack(task, LockKind::Semaphore as u64) != 0
            || has(Field::MutexQueue) && search_stack(task, LockKind::Mutex as u64) != 0;
        found.then_some(())
    }

    fn search_stack(task: u64, kind: u64) {
        let innermost = Address(Address(task).read(Field::TaskStackPointer));
        (0..STACK_WORDS).any(|word| try_lock(innermost.plus(word * 8).load(), task, kind) != 0).then_some(())
    }

    fn try_lock(lock: u64, task: u64, kind: u64) {
        (!is_on_stack_of(Address(task), lock)).then_some(())?;
        let is_mutex = kind == LockKind::Mutex as u64;
        let lock = Address(lock);
        let (queue, owner) = match is_mutex {
            true => (lock.at(Field::MutexQueue), lock.at(Field::MutexOwner)),
            false => (lock.at(Field::SemaphoreQueue), lock.at(Field::SemaphoreOwner)),
        };
        let mut waiter: u64 = queue.load();
        for _ in 0..MAX_WAITERS {
            waiter = next_waiter(waiter, task);
            if stallscope_ebpf::opaque(waiter) <= 1 {
                break;
            }
        }
        (waiter == 1).then_some(())?;
        let wait = &mut LOCK_DRAFT.borrow(0)?.wait;
        wait.kind = kind as u16;
        let owner: u64 = owner.load();
        let holder = Address(owner & !FLAG_BITS);
        if (is_mutex || owner & HELD_BY_READERS == 0) && holder.0 != task && let Some(thread) = thread_at(holder.0) {
            let is_kernel = holder.read::<u32>(Field::TaskFlags) & PF_KTHREAD != 0;
            wait.holder = if is_kernel { WorkloadId::KERNEL } else { thread.workload_id.get() };
        }
        Some(())
    }

    /// 1 if this is the task's own place in a queue, and 0 if it is nobody's. Both kinds of lock have
    /// the same start: the links, and then the task.
    fn next_waiter(waiter: u64, task: u64) -> u64 {
        let waiting = Address(waiter).follow(Field::WaiterTask);
        match is_on_stack_of(waiting, waiter) {
            false => 0,
            true if waiting.0 == task => 1,
            true => Address(waiter).load(),
        }
    }
}
