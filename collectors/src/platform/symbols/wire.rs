//! What the agent and its helpers say to each other, as one line of JSON each. A copy of a stack
//! follows its request as it is.

use std::{ffi::OsString, time::Duration};

use nix::time::ClockId;
use serde::{Deserialize, Serialize};
use stallscope_model::Mount;

use super::Process;

pub const KERNEL_DEPTH: usize = 128;
/// A user stack of this many frames was cut.
pub const USER_DEPTH: usize = stallscope_ebpf::unwinding::USER_FRAMES;
/// With Python's frames.
pub const NAMED_DEPTH: usize = USER_DEPTH + stallscope_ebpf::python::PYTHON_FRAMES;
pub const NAME_BYTES: usize = 256;
pub const UNKNOWN: &str = "[unknown]";

/// What a helper is for, which decides the capabilities that it keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Role {
    Kernel,
    /// User stacks and mounts.
    Workloads,
    Mounts,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// The first request, and only the first.
    Start {
        role: Role,
        procfs: OsString,
    },
    Kernel(Box<[u64]>),
    /// `asked` is a time by [`now`] at which the stack had already been captured.
    User {
        process: Process,
        stack: UserStack,
        asked: Duration,
        avoid: Vec<Hazard>,
    },
    /// Like `User`, before the process has a stack.
    Introduce {
        process: Process,
        asked: Duration,
        avoid: Vec<Hazard>,
    },
    KernelPlaces(Box<[u64]>),
    /// Like `User`, for addresses that aren't a stack.
    UserPlaces {
        process: Process,
        addresses: Box<[u64]>,
        asked: Duration,
        avoid: Vec<Hazard>,
    },
    Mount {
        pid: u32,
        device: u32,
    },
    /// Lets go of what is no longer needed.
    Sweep,
}

#[derive(Serialize, Deserialize)]
pub struct UserStack {
    pub addresses: Box<[u64]>,
    /// How they were found, as in [`walk`](stallscope_ebpf::unwinding::walk).
    pub walk: u32,
    /// Addresses of code objects.
    pub python: Box<[u64]>,
    /// If it is to be unwound: the thread's [`Registers`](stallscope_ebpf::unwinding::Registers).
    pub source: Option<([u64; 5], Source)>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Source {
    /// So many bytes follow.
    Copy(usize),
    Thread(u32),
}

/// What spares later stacks some work.
#[derive(Default, Serialize, Deserialize)]
pub struct Findings {
    pub lesson: Option<Lesson>,
    /// The bytes of a [`Program`](stallscope_ebpf::unwinding::Program).
    pub program: Option<Vec<u8>>,
}

/// The parts of a [`Recipe`](stallscope_ebpf::unwinding::Recipe).
#[derive(Default, Serialize, Deserialize)]
pub struct Lesson {
    pub places: Vec<u16>,
    pub digest: u64,
    pub walk: u32,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// Not yet the answer: says what is to blame if none comes.
    Touching(Hazard),
    Done,
    Failed(String),
    Names(Names),
    User(Names, Findings),
    Places(Vec<Located>),
    Mount {
        mount: Mount,
        daemon_cgroup: Option<String>,
    },
}

/// A function or a `[FILE]`, and the offset in it.
pub type Located = (String, Option<u64>);

pub fn nowhere() -> Located {
    (UNKNOWN.into(), None)
}

#[derive(Default, Serialize, Deserialize)]
pub struct Names {
    pub functions: Vec<String>,
    pub is_incomplete: bool,
    /// Asking again later may give more.
    pub is_provisional: bool,
}

/// Something that can hang or crash a helper.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Hazard {
    Process(Process),
    File { device: u32, inode: u64 },
    Device(u32),
}

/// A clock that both sides share.
pub fn now() -> Duration {
    ClockId::CLOCK_MONOTONIC.now().map(Duration::from).unwrap_or_default()
}

/// Cuts a name to [`NAME_BYTES`], and replaces control characters.
pub fn tidy(name: &str) -> String {
    let is_long = name.len() > NAME_BYTES;
    let end = if is_long { name.floor_char_boundary(NAME_BYTES - 3) } else { name.len() };
    name[..end].replace(char::is_control, "?") + if is_long { "..." } else { "" }
}
