//! Gives the classifier its facts about a blocked task.

use stallscope_ebpf::{
    classify::{self, Call, FileKind, Sleeper},
    kernel::{OpenFile, SystemCall, Task, read_once},
    layout::Field,
    offcpu::{CALLS, Thread},
    opaque,
    state::ThreadState,
};

use crate::maps::SETTINGS;

/// Telling a pipe from a socket takes three helper calls, a quarter of a switch's cost. So a thread
/// that blocks on one descriptor again and again has it looked up once in this many nanoseconds,
/// and for every wait that turns out longer.
const GUESS_LIFE: u64 = 200_000;

pub struct Blocked {
    task: Task,
    call: Call,
    descriptor: u32,
    guess: Option<FileKind>,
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
        Self { task, call: kind_of(call), descriptor: call.first_argument, guess: None }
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
        match self.guess {
            Some(kind) => kind,
            None => self.open_file().map_or(FileKind::Other, |file| classify::file_kind(&file)),
        }
    }
}

/// Sets the state of a task that leaves its CPU at `thread.since`.
#[inline(always)]
pub fn classify_leaving(task: Task, task_state: u32, thread: &mut Thread) {
    let mut blocked = Blocked::new(task);
    if blocked.call != Call::Restart {
        thread.last_call = blocked.call as u8;
    } else if matches!(Call::from_number(thread.last_call), Call::Futex | Call::Poll) {
        blocked.call = Call::from_number(thread.last_call);
    }
    let is_on_descriptor = blocked.call == Call::Descriptor;
    if is_on_descriptor
        && blocked.descriptor == thread.descriptor
        && thread.since < thread.descriptor_expiry
    {
        blocked.guess =
            Some(if thread.descriptor_is_socket != 0 { FileKind::Socket } else { FileKind::Pipe });
    }
    let state = classify::blocked_state(task_state, &blocked);
    thread.state = state as u8;
    if !is_on_descriptor || !matches!(state, ThreadState::Socket | ThreadState::Pipe) {
        return;
    }
    if blocked.guess.is_some() {
        thread.is_guess = 1;
    } else {
        thread.descriptor = blocked.descriptor;
        thread.descriptor_is_socket = (state == ThreadState::Socket).into();
        thread.descriptor_expiry = thread.since + GUESS_LIFE;
    }
}

/// Checks a guessed state, if the wait has lasted. The task is still in its system call.
#[inline(always)]
pub fn confirm(task: Task, thread: &mut Thread, now: u64) {
    if thread.is_guess != 0 && now > thread.since + GUESS_LIFE {
        classify(task, classify::INTERRUPTIBLE, &mut thread.state);
    }
}

/// Stores the state of a task that is off its CPU. If it were returned, the verifier would walk the
/// rest of the program once for each state.
#[inline(never)]
pub fn classify(task: Task, task_state: u32, state: &mut u8) {
    *state = classify::blocked_state(task_state, &Blocked::new(task)) as u8;
}
