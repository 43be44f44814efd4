//! The calls that only 32-bit programs have, or that differ there by more than their sizes.

use super::terms::*;

/// These take 16-bit ids. Each has a twin for 32-bit ids, whose name ends in `32`.
#[rustfmt::skip]
pub const NARROW_IDS: [&str; 19] = [
    "chown", "fchown", "lchown", "getuid", "getgid", "geteuid", "getegid", "setuid", "setgid",
    "setreuid", "setregid", "setresuid", "setresgid", "getresuid", "getresgid", "setfsuid",
    "setfsgid", "getgroups", "setgroups",
];

/// For a call that takes 64-bit times, its older twin.
pub fn with_narrow_times(name: &str) -> Option<&str> {
    let is_of_time = name.starts_with("clock_") || name.starts_with("timer");
    name.strip_suffix("_time64").or_else(|| name.strip_suffix("64").filter(|_| is_of_time))
}

/// The call whose signature this one shares.
pub fn original(name: &str) -> Option<&str> {
    match name {
        "_newselect" => Some("select"),
        "fcntl64" => Some("fcntl"),
        "ugetrlimit" => Some("getrlimit"),
        _ => with_narrow_times(name).or_else(|| name.strip_suffix("32")),
    }
}

#[rustfmt::skip]
pub const CALLS: &[Signature] = calls! {
    _llseek [DESC] (fd: Fd, offset: Halves, result: Out(Wide), whence: Named(&WHENCE));
    arm_fadvise64_64 [DESC] (fd: Fd, advice: Named(&FILE_ADVICE), offset: Offset, len: Offset);
    fadvise64_64 [DESC] (fd: Fd, offset: Offset, len: Offset, advice: Named(&FILE_ADVICE));
    fstat64 [DESC] (fd: Fd, statbuf: Out(Stat64));
    fstatat64 [FILE DESC] (dirfd: Dir, pathname: Path, statbuf: Out(Stat64), flags: Named(&AT));
    fstatfs64 [DESC] (fd: Fd, size: Size, buf: Pointer);
    ftruncate64 [DESC] (fd: Fd, length: Offset);
    ipc [IPC] (call: Uint, first: Int, second: Hex, third: Hex, ptr: Pointer, fifth: Hex);
    lstat64 [FILE] (pathname: Path, statbuf: Out(Stat64));
    mmap2 [DESC MEMORY] (addr: Pointer, length: Size, prot: Named(&PROTECTION), flags: Named(&MAP), fd: Fd, offset: Pages) -> Hex;
    nice [] (inc: Int);
    oldfstat [DESC] (fd: Fd, statbuf: Pointer);
    oldlstat [FILE] (pathname: Path, statbuf: Pointer);
    oldolduname [] (buf: Pointer);
    oldstat [FILE] (pathname: Path, statbuf: Pointer);
    olduname [] (buf: Pointer);
    readdir [DESC] (fd: Fd, dirp: Pointer, count: Uint);
    recv [NETWORK] (sockfd: Fd, buf: DataOut, len: Size, flags: Named(&MESSAGE));
    send [NETWORK] (sockfd: Fd, buf: Data, len: Size, flags: Named(&MESSAGE));
    sendfile64 [DESC NETWORK] (out_fd: Fd, in_fd: Fd, offset: InOut(Wide), count: Size);
    sgetmask [SIGNAL] () -> Hex;
    sigaction [SIGNAL] (signum: Signal, act: Pointer, oldact: Pointer);
    signal [SIGNAL] (signum: Signal, handler: Hex) -> Hex;
    sigpending [SIGNAL] (set: Pointer);
    sigprocmask [SIGNAL] (how: Named(&MASK_CHANGE), set: Pointer, oldset: Pointer);
    sigreturn [SIGNAL] ();
    sigsuspend [SIGNAL IDLE] (mask @ 2: Hex);
    socketcall [DESC NETWORK] (call: Named(&SOCKET_CALL), args: Pointer);
    ssetmask [SIGNAL] (newmask: Hex) -> Hex;
    stat64 [FILE] (pathname: Path, statbuf: Out(Stat64));
    statfs64 [FILE] (path: Path, size: Size, buf: Pointer);
    stime [] (t: In(Word));
    sync_file_range2 [DESC SYNC] (fd: Fd, flags: Named(&SYNC_RANGE), offset: Offset, nbytes: Offset);
    truncate64 [FILE] (path: Path, length: Offset);
    umount [FILE] (target: Path);
    waitpid [PROCESS IDLE] (pid: Int, wstatus: Reaped(WaitStatus), options: Named(&WAIT));
};

/// The oldest forms, which take their arguments in a struct.
#[rustfmt::skip]
pub const X86: &[Signature] = calls! {
    mmap [] (args: Pointer) -> Hex;
    select [] (args: Pointer);
};
