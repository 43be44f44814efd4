//! Walks that find the threads which wait for a lock, and who holds it. Taking a lock runs no hook,
//! so one that is older than the agent is found like any other.

mod file;
mod kernel;

pub use file::find_holders;
use stallscope_ebpf::{
    causes::{LockKind, LockWait},
    classify::{self, Call},
    declare,
    kernel::{Context, Path, Scratch, Task, identify, scope_filter::key_of},
    layout::Field,
    shared::Shared,
    state::ThreadState,
    workload::WorkloadId,
};

use crate::{
    maps::{is_in_scope, thread_of, workload_of_task},
    sleeper::{self, Blocked},
};

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Draft {
    wait: LockWait,
    /// How far the path has been climbed, and where that ends.
    path: Path,
    root: Path,
    state: [u8; 8],
}

declare! {
    /// A walk's program runs with migration off, and there is one walk at a time.
    map LOCK_DRAFT: Scratch<Draft> = Scratch::new(1);
}

pub fn find_lock_waits(context: Context) -> Option<()> {
    let task = Task(context.object::<1>()?);
    let output = context.sequence()?;
    let task_state = task.state();
    // Most threads sleep in some other call.
    let may_wait = task_state & classify::UNINTERRUPTIBLE != 0
        || task_state & classify::INTERRUPTIBLE != 0 && Blocked::new(task).is_in(Call::FileLock);
    may_wait.then_some(())?;
    let workload_id = workload_of_task(task, thread_of(task)?);
    let draft = LOCK_DRAFT.borrow(0)?;
    let state = Shared::from_mut(&mut draft.state[0]);
    sleeper::classify(task, task_state, state);
    let state = ThreadState::from_number(state.get());
    identify(&mut draft.wait.thread_info, task.0.address(), workload_id);
    draft.wait.kind = LockKind::None as u16;
    draft.wait.state = state as u16;
    draft.wait.holder = WorkloadId::UNKNOWN;
    draft.wait.owner = 0;
    draft.wait.path_length = 0;
    match state {
        ThreadState::FileLock => {
            let descriptor = task.system_call().first_argument;
            let with_path = is_in_scope(task, workload_id).into();
            (file::describe_file_lock(key_of(task), descriptor, with_path) != 0).then_some(())?;
        }
        // A wait for a lock in a page fault, or a killable one on a path, is taken for the other two.
        ThreadState::Kernel | ThreadState::Memory | ThreadState::Io
            if !task.0.bit(Field::TaskInIowait) =>
        {
            kernel::describe_kernel_lock(key_of(task));
        }
        // It counts in the sample of its state.
        ThreadState::Kernel | ThreadState::Memory => {}
        _ => return None,
    }
    output.write(&LOCK_DRAFT.borrow(0)?.wait);
    Some(())
}
