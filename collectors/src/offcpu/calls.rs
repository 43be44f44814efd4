//! Tells the program what each system call waits for.

use stallscope_ebpf::{classify::Call, offcpu::CALLS};

use crate::platform::{abi, abi::Abi};

/// By name, which is the same on every architecture that has the call.
fn kind(name: &str) -> Call {
    match name.trim_end_matches("_time64") {
        "read" | "write" | "readv" | "writev" | "pread64" | "pwrite64" | "preadv" | "pwritev"
        | "preadv2" | "pwritev2" | "sendfile" | "sendfile64" | "splice" | "copy_file_range"
        | "ioctl" | "getdents" | "getdents64" | "ftruncate" | "ftruncate64" | "fallocate"
        | "lseek" | "_llseek" | "fstat" | "fstat64" | "fstatfs" | "fchmod" | "fchown"
        | "fgetxattr" | "fsetxattr" | "flistxattr" | "readahead" | "fadvise64" => Call::Descriptor,
        "open" | "openat" | "openat2" | "creat" => Call::Open,
        "close" | "close_range" | "dup2" | "dup3" => Call::Close,
        "stat" | "stat64" | "lstat" | "lstat64" | "newfstatat" | "fstatat64" | "statx"
        | "statfs" | "statfs64" | "access" | "faccessat" | "faccessat2" | "readlink"
        | "readlinkat" | "chdir" | "mkdir" | "mkdirat" | "rmdir" | "unlink" | "unlinkat"
        | "rename" | "renameat" | "renameat2" | "link" | "linkat" | "symlink" | "symlinkat"
        | "mknod" | "mknodat" | "chmod" | "fchmodat" | "fchmodat2" | "chown" | "lchown"
        | "fchownat" | "truncate" | "utimensat" | "getxattr" | "lgetxattr" | "setxattr"
        | "lsetxattr" | "listxattr" | "llistxattr" | "execve" | "execveat" => Call::Path,
        "fsync" | "fdatasync" | "syncfs" | "sync" | "msync" | "sync_file_range"
        | "sync_file_range2" => Call::Sync,
        "futex" | "futex_waitv" | "futex_wait" | "futex_wake" | "futex_requeue" => Call::Futex,
        "flock" | "fcntl" | "fcntl64" => Call::FileLock,
        "connect" | "send" | "recv" | "sendto" | "recvfrom" | "sendmsg" | "recvmsg"
        | "sendmmsg" | "recvmmsg" | "shutdown" | "socketcall" => Call::Socket,
        "tee" | "vmsplice" => Call::Pipe,
        "poll" | "ppoll" | "select" | "_newselect" | "pselect6" | "epoll_wait" | "epoll_pwait"
        | "epoll_pwait2" | "accept" | "accept4" => Call::Poll,
        "io_submit" => Call::AioSubmit,
        "io_getevents" | "io_pgetevents" => Call::AioWait,
        "io_uring_enter" => Call::RingWait,
        "sched_yield" => Call::Yield,
        "nanosleep" | "clock_nanosleep" | "pause" | "sigsuspend" | "rt_sigsuspend"
        | "rt_sigtimedwait" => Call::Sleep,
        "wait4" | "waitid" | "waitpid" => Call::Child,
        "exit" | "exit_group" => Call::Exit,
        "restart_syscall" => Call::Restart,
        _ => Call::Other,
    }
}

/// `None` for a number that no call has.
pub fn name(number: usize, is_compat: bool) -> Option<&'static str> {
    abi::name(Abi::of(is_compat), number.try_into().ok()?)
}

/// The native table, then the 32-bit one.
pub fn tables() -> [[u8; CALLS]; 2] {
    [false, true].map(|is_compat| {
        std::array::from_fn(|number| name(number, is_compat).map_or(Call::Other, kind) as u8)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_native_table_follows_the_c_library_s_numbers() {
        let [native, _] = tables();
        for (number, call) in [
            (libc::SYS_read, Call::Descriptor),
            (libc::SYS_futex, Call::Futex),
            (libc::SYS_epoll_pwait, Call::Poll),
            (libc::SYS_newfstatat, Call::Path),
            (libc::SYS_getpid, Call::Other),
        ] {
            assert_eq!(native[number as usize], call as u8, "call {number}");
        }
    }
}
