//! The calls on processes: their lives, identities, scheduling and signals.

use super::terms::*;

/// For `CLONE_PARENT_SETTID` and `CLONE_PIDFD`.
const PARENT_TID: Kind = If(0, 0x10_1000, &Labelled(&Pointer));
/// For `CLONE_SETTLS`.
const TLS: Kind = If(0, 0x8_0000, &Labelled(&Pointer));
/// For `CLONE_CHILD_SETTID` and `CLONE_CHILD_CLEARTID`.
const CHILD_TID: Kind = If(0, 0x120_0000, &Labelled(&Pointer));

/// The options are those of [`PRCTL`].
const PRCTL_SECOND: Kind = switch!(0 {
    1 => Signal,
    2 | 37 => Out(Integer),
    3 | 7 | 21 | 27 | 30 => Unused,
    4 | 8 | 29 | 36 | 38 | 41 => Size,
    15 => Path,
    23 | 24 => Named(&CAPABILITY),
} else Hex);
const PRCTL_REST: Kind = switch!(0 {
    1 | 2 | 3 | 4 | 7 | 8 | 15 | 16 | 21 | 23 | 24 | 27 | 28 | 29 | 30 | 36 | 37 => Unused,
} else Hex);

/// Here alone, `clone` takes the thread's storage last.
#[rustfmt::skip]
pub const X86_64: &[Signature] = calls! {
    clone [] (child_stack @ 1: Labelled(&Pointer), flags @ 0: Labelled(&CloneFlags), parent_tid @ 2: PARENT_TID, tls @ 4: TLS, child_tidptr @ 3: CHILD_TID);
};

#[rustfmt::skip]
pub const CALLS: &[Signature] = calls! {
    fork [PROCESS] ();
    vfork [PROCESS IDLE] ();
    clone [PROCESS] (child_stack @ 1: Labelled(&Pointer), flags @ 0: Labelled(&CloneFlags), parent_tid @ 2: PARENT_TID, tls: TLS, child_tidptr: CHILD_TID);
    clone3 [PROCESS] (cl_args: Versioned("clone_args", NextArgument), size: Size);
    // The environment is never read.
    execve [FILE PROCESS] (pathname: Path, argv: Argv, envp: Pointer);
    execveat [FILE DESC PROCESS] (dirfd: Dir, pathname: Path, argv: Argv, envp: Pointer, flags: Named(&AT));
    exit [PROCESS] (status: Int);
    exit_group [PROCESS] (status: Int);
    wait4 [PROCESS IDLE] (pid: Int, wstatus: Reaped(WaitStatus), options: Named(&WAIT), rusage: Reaped(Kernel("rusage")));
    waitid [PROCESS IDLE] (idtype: Named(&WAIT_FOR), id: Int, infop: Out(SigInfo), options: Named(&WAIT), rusage: Out(Kernel("rusage")));
    unshare [] (flags: Named(&CLONE));
    setns [DESC] (fd: Fd, nstype: Named(&CLONE));
    listns [] (req: Versioned("ns_id_req", AtOffset(0)), ns_ids: Pointer, nr_ns_ids: Size, flags: Bits);
    pidfd_open [DESC] (pid: Int, flags: Named(&PIDFD)) -> Fd;
    pidfd_getfd [DESC] (pidfd: Fd, targetfd: Int, flags: Bits) -> Fd;
    kcmp [] (pid1: Int, pid2: Int, type: Enum("kcmp_type"), idx1: Size, idx2: Hex);
    ptrace [] (request: Named(&PTRACE), pid: Int, addr: Pointer, data: Hex);
    prctl [] (option: Named(&PRCTL), arg2: PRCTL_SECOND, arg3: PRCTL_REST, arg4: PRCTL_REST, arg5: PRCTL_REST);
    arch_prctl [] (code: Named(&ARCH_PRCTL), addr: Hex);
    personality [] (persona: Bits) -> Hex;
    set_tid_address [] (tidptr: Pointer);
    set_robust_list [] (head: Pointer, len: Size);
    get_robust_list [] (pid: Int, head_ptr: Pointer, len_ptr: Out(Word));
    set_thread_area [] (u_info: Pointer);
    get_thread_area [] (u_info: Pointer);
    modify_ldt [] (func: Int, ptr: Pointer, bytecount: Size);
    rseq [] (rseq: Pointer, rseq_len: Bits, flags: Bits, sig: Bits);
    rseq_slice_yield [] ();

    getpid [] ();
    getppid [] ();
    gettid [] ();
    getpgrp [] ();
    getpgid [] (pid: Int);
    setpgid [] (pid: Int, pgid: Int);
    getsid [] (pid: Int);
    setsid [] ();
    getuid [] () -> Uint;
    geteuid [] () -> Uint;
    getgid [] () -> Uint;
    getegid [] () -> Uint;
    setuid [] (uid: Id);
    setgid [] (gid: Id);
    setfsuid [] (fsuid: Id) -> Uint;
    setfsgid [] (fsgid: Id) -> Uint;
    setreuid [] (ruid: Id, euid: Id);
    setregid [] (rgid: Id, egid: Id);
    setresuid [] (ruid: Id, euid: Id, suid: Id);
    setresgid [] (rgid: Id, egid: Id, sgid: Id);
    getresuid [] (ruid: Out(UserId), euid: Out(UserId), suid: Out(UserId));
    getresgid [] (rgid: Out(UserId), egid: Out(UserId), sgid: Out(UserId));
    getgroups [] (size: Int, list: Pointer);
    setgroups [] (size: Int, list: Pointer);
    capget [] (hdrp: In(Kernel("__user_cap_header_struct")), datap: Pointer);
    capset [] (hdrp: In(Kernel("__user_cap_header_struct")), datap: Pointer);

    getrlimit [] (resource: Named(&RESOURCE), rlim: Out(Kernel("rlimit")));
    setrlimit [] (resource: Named(&RESOURCE), rlim: In(Kernel("rlimit")));
    prlimit64 [] (pid: Int, resource: Named(&RESOURCE), new_limit: In(Kernel("rlimit64")), old_limit: Out(Kernel("rlimit64")));
    getrusage [] (who: Named(&USAGE_OF), usage: Out(Kernel("rusage")));
    times [] (buf: Out(Kernel("tms")));
    getpriority [] (which: Named(&PRIORITY_OF), who: Int);
    setpriority [] (which: Named(&PRIORITY_OF), who: Int, prio: Int);
    ioprio_get [] (which: Named(&IO_PRIORITY_OF), who: Int);
    ioprio_set [] (which: Named(&IO_PRIORITY_OF), who: Int, ioprio: Int);
    getcpu [] (cpu: Out(Integer), node: Out(Integer), tcache: Pointer);
    sched_yield [] ();
    sched_setparam [] (pid: Int, param: In(Integer));
    sched_getparam [] (pid: Int, param: Out(Integer));
    sched_setscheduler [] (pid: Int, policy: Named(&POLICY), param: In(Integer));
    sched_getscheduler [] (pid: Int);
    sched_get_priority_max [] (policy: Named(&POLICY));
    sched_get_priority_min [] (policy: Named(&POLICY));
    sched_rr_get_interval [] (pid: Int, tp: Out(Timespec));
    sched_setaffinity [] (pid: Int, cpusetsize: Uint, mask: Cpus);
    sched_getaffinity [] (pid: Int, cpusetsize: Uint, mask: CpusOut);
    sched_setattr [] (pid: Int, attr: Versioned("sched_attr", AtOffset(0)), flags: Bits);
    sched_getattr [] (pid: Int, attr: VersionedOut("sched_attr"), size: Uint, flags: Bits);

    kill [SIGNAL PROCESS] (pid: Int, sig: Signal);
    tkill [SIGNAL PROCESS] (tid: Int, sig: Signal);
    tgkill [SIGNAL PROCESS] (tgid: Int, tid: Int, sig: Signal);
    pidfd_send_signal [DESC SIGNAL PROCESS] (pidfd: Fd, sig: Signal, info: In(SigInfo), flags: Bits);
    rt_sigqueueinfo [SIGNAL PROCESS] (tgid: Int, sig: Signal, info: In(SigInfo));
    rt_tgsigqueueinfo [SIGNAL PROCESS] (tgid: Int, tid: Int, sig: Signal, info: In(SigInfo));
    rt_sigaction [SIGNAL] (signum: Signal, act: In(SigAction), oldact: Out(SigAction), sigsetsize: Size);
    rt_sigprocmask [SIGNAL] (how: Named(&MASK_CHANGE), set: In(SigSet), oldset: Out(SigSet), sigsetsize: Size);
    rt_sigpending [SIGNAL] (set: Out(SigSet), sigsetsize: Size);
    rt_sigsuspend [SIGNAL IDLE] (mask: In(SigSet), sigsetsize: Size);
    rt_sigtimedwait [SIGNAL IDLE] (set: In(SigSet), info: Out(SigInfo), timeout: In(Timespec), sigsetsize: Size);
    rt_sigreturn [SIGNAL] ();
    sigaltstack [SIGNAL] (ss: In(SigStack), old_ss: Out(SigStack));
    signalfd [DESC SIGNAL] (fd: Fd, mask: In(SigSet), sizemask: Size) -> Fd;
    signalfd4 [DESC SIGNAL] (fd: Fd, mask: In(SigSet), sizemask: Size, flags: Named(&SIGNALFD)) -> Fd;
    pause [SIGNAL IDLE] ();
};
