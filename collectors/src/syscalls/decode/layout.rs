//! The sizes and members of structs, which both copying and printing need.

use stallscope_ebpf::syscalls::LIST_ITEMS;

use super::kernel_types::KernelTypes;
use crate::syscalls::catalog::{
    Abi,
    signature::{AbiSizes, Value},
};

/// The most `pollfd`s that are copied.
pub const POLLS: usize = LIST_ITEMS;
/// The size of the C library's `fd_set`.
pub const SET_BYTES: usize = 128;

/// The size of `sockaddr_storage`.
pub const ADDRESS_BYTES: usize = 128;

pub const SOL_SOCKET: u64 = 1;
pub const TCP_FASTOPEN_KEY: u64 = 33;

/// The members of `msghdr`, each of which takes a word.
pub mod header {
    pub const NAME: usize = 0;
    pub const NAME_LENGTH: usize = 1;
    pub const IOVECS: usize = 2;
    pub const IOVEC_COUNT: usize = 3;
    pub const CONTROL: usize = 4;
    pub const CONTROL_LENGTH: usize = 5;
    pub const FLAGS: usize = 6;
    /// Only in `mmsghdr`.
    pub const LENGTH: usize = 7;

    pub fn words(is_batch: bool) -> usize {
        LENGTH + usize::from(is_batch)
    }
}

/// A member's offset and width.
pub type Member = (usize, usize);

/// `st_mode`, `st_rdev` and `st_size`, which is the last of them.
pub fn stat_members(value: Value, abi: Abi) -> [Member; 3] {
    match (abi, value) {
        (Abi::X86_64, _) => [(24, 4), (40, 8), (48, 8)],
        (Abi::Arm64, _) | (Abi::Arm, Value::Stat64) => [(16, 4), (32, 8), (48, 8)],
        (Abi::X86, Value::Stat64) => [(16, 4), (32, 8), (44, 8)],
        (Abi::X86 | Abi::Arm, _) => [(8, 2), (16, 4), (20, 4)],
    }
}

/// `l_start`, after which come `l_len` and `l_pid`.
pub fn lock_start(value: Value, abi: Abi) -> Member {
    match (abi, value) {
        (Abi::X86 | Abi::Arm, Value::Flock) => (4, 4),
        (Abi::X86, _) => (4, 8),
        _ => (8, 8),
    }
}

/// x86 packs `epoll_event`.
pub fn epoll_data(abi: Abi) -> usize {
    if abi.is_arm() { 8 } else { 4 }
}

/// The bytes up to the last member that is printed. 0 for a struct that BTF doesn't describe.
pub fn size(value: Value, abi_sizes: AbiSizes, types: &KernelTypes) -> usize {
    let AbiSizes { abi, word, time, id } = abi_sizes;
    match value {
        Value::Integer | Value::WaitStatus => 4,
        Value::Word => word,
        Value::Wide | Value::SigSet => 8,
        Value::UserId => id,
        Value::Timespec => 2 * time,
        Value::Timespec64 => 16,
        Value::Timeval => 2 * word,
        Value::Itimerspec | Value::Timespecs => 4 * time,
        Value::Itimerval | Value::Timevals => 4 * word,
        Value::Stat | Value::Stat64 => {
            let [.., (offset, width)] = stat_members(value, abi);
            offset + width
        }
        Value::Statx => 48,
        Value::Flock | Value::Flock64 => {
            let (offset, width) = lock_start(value, abi);
            offset + 2 * width + 4
        }
        Value::EpollEvent => epoll_data(abi) + 8,
        Value::SigAction => 3 * word + 8,
        Value::SigInfo => 28,
        Value::SigStack => 3 * word,
        Value::Kernel(name) => types.size(abi, name),
    }
}
