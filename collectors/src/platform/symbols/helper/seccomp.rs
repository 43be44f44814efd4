//! The system calls that a helper may make. Any other fails with `EPERM`.
//!
//! So one that a workload's files have taken over can't run a program, open a socket, signal or
//! trace a process, or write anywhere but to the agent.

use std::{collections::BTreeMap, env::consts::ARCH, error::Error, io};

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen::Dword, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule,
};

use super::sys;
use crate::platform::symbols::wire::Role;

const WITH_ANY_ARGUMENTS: &[i64] = &[
    libc::SYS_brk,
    libc::SYS_clock_gettime,
    libc::SYS_exit_group,
    libc::SYS_fstat,
    libc::SYS_futex,
    libc::SYS_getdents64,
    libc::SYS_getpid,
    libc::SYS_getrandom,
    libc::SYS_lseek,
    libc::SYS_madvise,
    libc::SYS_mremap,
    libc::SYS_munmap,
    libc::SYS_newfstatat,
    libc::SYS_pread64,
    libc::SYS_read,
    libc::SYS_readlinkat,
    libc::SYS_restart_syscall,
    libc::SYS_rt_sigaction,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_sigaltstack,
    libc::SYS_statx,
];
/// Those that some C libraries use in place of the `at` forms.
#[cfg(target_arch = "x86_64")]
const OLDER: &[i64] = &[libc::SYS_lstat, libc::SYS_readlink, libc::SYS_stat];
#[cfg(not(target_arch = "x86_64"))]
const OLDER: &[i64] = &[];
const FOR_WORKLOADS: &[i64] = &[libc::SYS_openat2, libc::SYS_process_vm_readv];
const WRITING: i32 = libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC;

pub fn apply(role: Role) -> io::Result<()> {
    let applied = filter(role).and_then(|filter| Ok(sys::install_filter(&filter)?));
    applied.map_err(|error| io::Error::other(format!("confining it with seccomp: {error}")))
}

fn filter(role: Role) -> Result<BpfProgram, Box<dyn Error>> {
    let is = |index, test, value: i32| SeccompCondition::new(index, Dword, test, value as u64);
    let lacks = |index, bits: i32| is(index, SeccompCmpOp::MaskedEq(bits as u64), 0);
    // Each call has the conditions of one or more rules.
    let limited = [
        (libc::SYS_write, vec![vec![is(0, SeccompCmpOp::Eq, 1)?]]),
        // Or another file could take the place of standard output.
        (libc::SYS_close, vec![vec![is(0, SeccompCmpOp::Ne, 1)?]]),
        // musl's allocator needs it.
        (libc::SYS_mprotect, vec![vec![lacks(2, libc::PROT_EXEC)?]]),
        (libc::SYS_openat, vec![vec![lacks(2, WRITING)?]]),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_open, vec![vec![lacks(1, WRITING)?]]),
        (
            libc::SYS_fcntl,
            vec![
                vec![is(1, SeccompCmpOp::Eq, libc::F_GETFD)?],
                vec![is(1, SeccompCmpOp::Eq, libc::F_SETFD)?],
            ],
        ),
        (
            libc::SYS_mmap,
            vec![
                vec![lacks(2, libc::PROT_EXEC | libc::PROT_WRITE)?],
                vec![lacks(2, libc::PROT_EXEC)?, lacks(3, libc::MAP_SHARED)?],
            ],
        ),
    ];
    let own = if role == Role::Workloads { FOR_WORKLOADS } else { &[] };
    let free = [WITH_ANY_ARGUMENTS, OLDER, own].concat();
    let mut calls: BTreeMap<_, _> = free.into_iter().map(|call| (call, Vec::new())).collect();
    for (call, rules) in limited {
        calls.insert(call, rules.into_iter().map(SeccompRule::new).collect::<Result<_, _>>()?);
    }
    let refusal = SeccompAction::Errno(libc::EPERM as u32);
    Ok(SeccompFilter::new(calls, refusal, SeccompAction::Allow, ARCH.try_into()?)?.try_into()?)
}

#[cfg(test)]
mod tests {
    use std::{fs, io::Write, net::UdpSocket, process::Command, sync::mpsc, thread};

    use nix::{sys::signal::kill, unistd::Pid};

    use super::*;

    #[test]
    fn a_helper_can_read_and_do_little_else() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let path = file.path().to_owned();
        let (sender, answers) = mpsc::channel();
        let mut attempt = move || {
            [
                fs::read(&path).is_ok(),
                fs::write(&path, "text").is_ok(),
                file.write_all(b"text").is_ok(),
                UdpSocket::bind("127.0.0.1:0").is_ok(),
                kill(Pid::this(), None).is_ok(),
                Command::new("true").status().is_ok(),
            ]
        };
        assert_eq!(attempt(), [true; 6]);
        // The filter is that thread's alone. It can't exit under it, so it stays parked.
        thread::spawn(move || {
            apply(Role::Workloads).unwrap();
            sender.send((attempt(), attempt)).unwrap();
            loop {
                thread::park();
            }
        });
        assert_eq!(answers.recv().unwrap().0, [true, false, false, false, false, false]);
    }
}
