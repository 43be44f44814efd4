//! Gives the classifier its facts about a blocked task.

use stallscope_ebpf::{
    classify::{self, Call, FileKind, Sleeper},
    kernel::{OpenFile, SystemCall, Task, read_once},
    layout::Field,
    offcpu::{CALLS, Thread},
    opaque,
};

use crate::maps::SETTINGS;

pub struct Blocked {
    task: Task,
    call: Call,
    descriptor: u32,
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
        Self { task, call: kind_of(call), descriptor: call.first_argument }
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
        self.open_file().map_or(FileKind::Other, |file| classify::file_kind(&file))
    }
}

/// Stores the number of the state of a task that is off its CPU.
///
/// Not returned: the verifier would walk the rest of the program once for each constant.
#[inline(never)]
pub fn classify(task: Task, task_state: u32, thread: &mut Thread, found: bool) {
    let mut blocked = Blocked::new(task);
    if blocked.call != Call::Restart {
        thread.last_call = blocked.call as u8;
    } else if matches!(Call::from_number(thread.last_call), Call::Futex | Call::Poll) {
        blocked.call = Call::from_number(thread.last_call);
    }
    let state = classify::blocked_state(task_state, &blocked) as u8;
    if found {
        thread.found = state;
    } else {
        thread.state = state;
    }
}
