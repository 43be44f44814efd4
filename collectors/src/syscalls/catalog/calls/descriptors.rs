//! The calls that move data through descriptors, or control them.

use super::terms::*;

/// The commands are those of [`FCNTL`].
const FCNTL_ARGUMENT: Kind = switch!(1 {
    1 | 3 | 9 | 11 | 1025 | 1032 | 1034 => Unused,
    0 | 8 | 1030 | 1031 => Int,
    2 => Named(&DESCRIPTOR),
    4 => Named(&OPEN),
    5 => Out(Flock),
    6 | 7 => In(Flock),
    10 => Signal,
    12 | 36 => Out(Flock64),
    13 | 14 | 37 | 38 => In(Flock64),
    1024 => Named(&LOCK_TYPE),
    1027 => Fd,
    1033 => Named(&SEALS),
} else Hex);
const FCNTL_RESULT: Kind = switch!(1 {
    0 | 1030 => Fd,
    1 => Flags(&DESCRIPTOR),
    3 => Flags(&OPEN),
} else Long);
/// The requests are those of [`IOCTL`].
const IOCTL_ARGUMENT: Kind = switch!(1 {
    0x540f | 0x5411 | 0x541b => Out(Integer),
    0x5410 | 0x5421 | 0x5452 => In(Integer),
    0x5413 => Out(Kernel("winsize")),
    0x5414 => In(Kernel("winsize")),
    0x5422 | 0x5450 | 0x5451 => Unused,
    0x4004_9409 => Int,
} else Hex);

#[rustfmt::skip]
pub const CALLS: &[Signature] = calls! {
    read [DESC] (fd: Fd, buf: DataOut, count: Size);
    write [DESC] (fd: Fd, buf: Data, count: Size);
    pread64 [DESC] (fd: Fd, buf: DataOut, count: Size, offset: Offset);
    pwrite64 [DESC] (fd: Fd, buf: Data, count: Size, offset: Offset);
    readv [DESC] (fd: Fd, iov: Iovecs(FromKernel), iovcnt: Size);
    writev [DESC] (fd: Fd, iov: Iovecs(ToKernel), iovcnt: Size);
    preadv [DESC] (fd: Fd, iov: Iovecs(FromKernel), iovcnt: Size, offset: Position);
    pwritev [DESC] (fd: Fd, iov: Iovecs(ToKernel), iovcnt: Size, offset: Position);
    preadv2 [DESC] (fd: Fd, iov: Iovecs(FromKernel), iovcnt: Size, offset: Position, flags: Named(&READ_WRITE));
    pwritev2 [DESC] (fd: Fd, iov: Iovecs(ToKernel), iovcnt: Size, offset: Position, flags: Named(&READ_WRITE));
    lseek [DESC] (fd: Fd, offset: Long, whence: Named(&WHENCE));
    getdents [DESC] (fd: Fd, dirp: Pointer, count: Uint);
    getdents64 [DESC] (fd: Fd, dirp: Pointer, count: Uint);
    sendfile [DESC NETWORK] (out_fd: Fd, in_fd: Fd, offset: InOut(Word), count: Size);
    copy_file_range [DESC] (fd_in: Fd, off_in: In(Wide), fd_out: Fd, off_out: In(Wide), len: Size, flags: Bits);
    splice [DESC] (fd_in: Fd, off_in: In(Wide), fd_out: Fd, off_out: In(Wide), len: Size, flags: Named(&SPLICE));
    tee [DESC] (fd_in: Fd, fd_out: Fd, len: Size, flags: Named(&SPLICE));
    // Which way its data goes depends on the pipe's end.
    vmsplice [DESC] (fd: Fd, iov: Iovecs(Neither), nr_segs: Size, flags: Named(&SPLICE));

    close [DESC] (fd: Fd);
    close_range [] (first: Uint, last: Uint, flags: Named(&CLOSE_RANGE));
    dup [DESC] (oldfd: Fd) -> Fd;
    dup2 [DESC] (oldfd: Fd, newfd: Fd) -> Fd;
    dup3 [DESC] (oldfd: Fd, newfd: Fd, flags: Named(&STATUS)) -> Fd;
    pipe [DESC] (pipefd: FdPair);
    pipe2 [DESC] (pipefd: FdPair, flags: Named(&STATUS));
    eventfd [DESC] (initval: Uint) -> Fd;
    eventfd2 [DESC] (initval: Uint, flags: Named(&EVENTFD)) -> Fd;
    fcntl [DESC] (fd: Fd, cmd: Named(&FCNTL), arg: FCNTL_ARGUMENT) -> FCNTL_RESULT;
    ioctl [DESC] (fd: Fd, request: Request, arg: IOCTL_ARGUMENT);
    flock [DESC] (fd: Fd, operation: Named(&FLOCK));

    ftruncate [DESC] (fd: Fd, length: Long);
    fallocate [DESC] (fd: Fd, mode: Named(&FALLOCATE), offset: Offset, len: Offset);
    fadvise64 [DESC] (fd: Fd, offset: Offset, len: Size, advice: Named(&FILE_ADVICE));
    readahead [DESC] (fd: Fd, offset: Offset, count: Size);
    cachestat [DESC] (fd: Fd, range: In(Kernel("cachestat_range")), cstat: Out(Kernel("cachestat")), flags: Bits);
    sync [SYNC] ();
    syncfs [DESC SYNC] (fd: Fd);
    fsync [DESC SYNC] (fd: Fd);
    fdatasync [DESC SYNC] (fd: Fd);
    sync_file_range [DESC SYNC] (fd: Fd, offset: Offset, nbytes: Offset, flags: Named(&SYNC_RANGE));

    io_setup [MEMORY] (nr_events: Uint, ctx_idp: Pointer);
    io_destroy [MEMORY] (ctx_id: Hex);
    io_submit [] (ctx_id: Hex, nr: Long, iocbpp: Pointer);
    io_cancel [] (ctx_id: Hex, iocb: Pointer, result: Pointer);
    io_getevents [IDLE] (ctx_id: Hex, min_nr: Long, nr: Long, events: Pointer, timeout: In(Timespec));
    io_pgetevents [IDLE] (ctx_id: Hex, min_nr: Long, nr: Long, events: Pointer, timeout: In(Timespec), usig: Pointer);
    io_uring_setup [DESC] (entries: Uint, params: Out(Kernel("io_uring_params"))) -> Fd;
    io_uring_enter [DESC SIGNAL IDLE] (fd: Fd, to_submit: Uint, min_complete: Uint, flags: Named(&URING_ENTER), arg: Pointer, argsz: Size);
    io_uring_register [DESC MEMORY] (fd: Fd, opcode: Enum("io_uring_register_op"), arg: Pointer, nr_args: Uint);
};
