//! Every system call's classes and signature, in each ABI.

mod calls;
pub(super) mod names;
mod selection;
pub(super) mod signature;

use stallscope_ebpf::syscalls::nature::{EXEC, FORK, IDLE, NO_RESULT};

pub(super) use self::calls::{abi_sizes, signature, signatures};
pub use self::selection::Selection;
use self::signature::class;
pub(super) use crate::platform::abi::errno;
pub use crate::platform::abi::{Abi, errno_label, errno_name, name};

/// The call's bits of [`stallscope_ebpf::syscalls::nature`], other than `SELECTED`.
pub fn nature(name: &str) -> u8 {
    let idle = if calls::classes(name) & class::IDLE == 0 { 0 } else { IDLE };
    idle | match name {
        "execve" | "execveat" => EXEC,
        "fork" | "vfork" | "clone" | "clone3" => FORK,
        "exit" | "exit_group" | "sigreturn" | "rt_sigreturn" | "uretprobe" => NO_RESULT,
        _ => 0,
    }
}

/// The arguments whose descriptors may stand for other files once the call returns.
pub(super) fn closed_arguments(name: &str) -> std::ops::Range<u8> {
    match name {
        "close" | "close_range" => 0..2,
        "dup2" | "dup3" => 1..2,
        _ => 0..0,
    }
}

#[cfg(test)]
mod tests;
