//! Gives the classifier its facts about a blocked task.

use stallscope_ebpf::{
    account::{LONG_BLOCKED_WAIT, certainty},
    classify::{self, Call, FileKind, Sleeper},
    kernel::{
        Lookup, OpenFile, SystemCall, Task, read_once, scope_filter::key_of, waits_on_socket,
    },
    layout::Field,
    offcpu::CALLS,
    opaque,
    shared::Shared,
    state::ThreadState,
};

use crate::{
    asynchronous,
    maps::{Account, SETTINGS, THINNING},
};

/// Telling a pipe from a socket takes three helper calls, a quarter of a switch's cost. So a thread
/// that blocks on one descriptor again and again has it looked up once in this many nanoseconds,
/// and for every wait that turns out longer.
const GUESS_LIFE: u64 = 200_000;

pub struct Blocked {
    task: Task,
    call: Call,
    descriptor: u32,
    /// In place of what the descriptor says.
    known: Option<FileKind>,
}

#[inline(always)]
pub fn kind_of(call: SystemCall) -> Call {
    let number = opaque(u64::from(call.number as u32));
    if number < CALLS as u64 {
        Call::from_number(read_once(&SETTINGS.calls[usize::from(call.is_compat)][number as usize]))
    } else if call.number < 0 {
        Call::None
    } else {
        Call::Other
    }
}

impl Blocked {
    #[inline(always)]
    pub fn new(task: Task) -> Self {
        let call = task.system_call();
        Self { task, call: kind_of(call), descriptor: call.first_argument, known: None }
    }

    #[inline(always)]
    pub fn is_in(&self, call: Call) -> bool {
        self.call == call
    }

    #[inline(always)]
    pub fn open_file(&self) -> Option<OpenFile> {
        match self.call {
            Call::Descriptor | Call::Sync => self.task.open_file(self.descriptor),
            Call::Open | Call::Path => self.task.looked_up_file(),
            _ => None,
        }
    }
}

impl Sleeper for Blocked {
    #[inline(always)]
    fn flags(&self) -> u32 {
        self.task.flags()
    }

    #[inline(always)]
    fn in_iowait(&self) -> bool {
        self.task.0.bit(Field::TaskInIowait)
    }

    #[inline(always)]
    fn in_memory_stall(&self) -> bool {
        // The first is never set while pressure-stall accounting is off.
        self.task.0.bit(Field::TaskInMemstall) || self.task.0.follow(Field::TaskReclaim).is_some()
    }

    #[inline(always)]
    fn is_frozen(&self) -> bool {
        self.task.0.bit(Field::TaskFrozen)
    }

    #[inline(always)]
    fn call(&self) -> Call {
        self.call
    }

    #[inline(always)]
    fn file(&self) -> FileKind {
        match self.known {
            Some(kind) => kind,
            None => self.open_file().map_or(FileKind::Other, |file| classify::file_kind(&file)),
        }
    }
}

/// Sets the state of a task that leaves its CPU at `thread.since`.
#[inline(always)]
pub fn classify_leaving(task: Task, task_state: u32, thread: &Account) {
    let mut blocked = Blocked::new(task);
    let last_call = Call::from_number(thread.last_call.get());
    if blocked.call != Call::Restart {
        thread.last_call.set(blocked.call as u8);
    } else if matches!(last_call, Call::Futex | Call::Poll) {
        blocked.call = last_call;
    }
    let is_on_descriptor = blocked.call == Call::Descriptor;
    if is_on_descriptor
        && blocked.descriptor == thread.descriptor.get()
        && thread.since.get() < thread.descriptor_expiry.get()
    {
        let is_socket = thread.descriptor_is_socket.get() != 0;
        blocked.known = Some(if is_socket { FileKind::Socket } else { FileKind::Pipe });
    }
    let state = classify::blocked_state(task_state, &blocked);
    thread.state.set(state as u8);
    if !is_on_descriptor || !matches!(state, ThreadState::Socket | ThreadState::Pipe) {
        let call = Call::from_number(thread.last_call.get());
        if call == Call::Close
            && task_state & classify::INTERRUPTIBLE != 0
            && thread.state.get() == ThreadState::Io as u8
        {
            thread.certainty.set(certainty::PENDING);
        }
        asynchronous::refine(task, call, thread);
    } else if blocked.known.is_some() {
        thread.certainty.set(certainty::GUESSED);
    } else {
        thread.descriptor.set(blocked.descriptor);
        thread.descriptor_is_socket.set((state == ThreadState::Socket).into());
        thread.descriptor_expiry.set(thread.since.get() + GUESS_LIFE);
    }
}

/// Settles a state that isn't sure. The task is off its CPU, and still in its system call.
#[inline(always)]
pub fn confirm(task: Task, thread: &Account, now: u64) {
    let certainty = thread.certainty.get();
    let length = now.saturating_sub(thread.since.get());
    if certainty > certainty::GUESSED || certainty == certainty::GUESSED && length > GUESS_LIFE {
        reclassify(task, thread, length);
    }
}

#[inline(never)]
fn reclassify(task: Task, thread: &Account, length: u64) -> Option<()> {
    let task_state = match task.state() {
        state if !classify::is_runnable(state) => state,
        _ if task.0.bit(Field::TaskSleptUninterruptibly) => classify::UNINTERRUPTIBLE,
        _ => classify::INTERRUPTIBLE,
    };
    classify(task, task_state, &thread.state);
    if thread.certainty.get() != certainty::UNSEEN {
        return None;
    }
    // A preempted thread seems to have left a little early, since CPU time leaves out steal. And
    // one that was stopped while the hook was detached looks like one in a page fault.
    let blocked = Blocked::new(task);
    let state = thread.state.get();
    let may_have_been_stopped = state == ThreadState::Memory as u8
        && !task.0.bit(Field::TaskSleptUninterruptibly)
        && THINNING.entry(0)?.duty.get() > 1;
    if (state == ThreadState::Memory as u8 || state == ThreadState::Kernel as u8)
        && classify::is_runnable(task.state())
        && !(blocked.in_iowait() || blocked.in_memory_stall())
        && (length < LONG_BLOCKED_WAIT || may_have_been_stopped)
    {
        thread.state.set(ThreadState::Other as u8);
    }
    asynchronous::refine(task, blocked.call, thread);
    Some(())
}

/// Stores the state of a task that is off its CPU. If it were returned, the verifier would walk the
/// rest of the program once for each state.
#[inline(never)]
pub fn classify(task: Task, task_state: u32, state: &Shared<u8>) {
    let mut blocked = Blocked::new(task);
    if blocked.call == Call::Close && waits_on_socket(key_of(task)) != 0 {
        blocked.known = Some(FileKind::Socket);
    }
    state.set(classify::blocked_state(task_state, &blocked) as u8);
}
