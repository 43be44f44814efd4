//! The calls that poll, wait on futexes, sleep, or tell the time.

use super::terms::*;

// The operations are those of `FUTEX`, without their flags.
const FUTEX_VALUE: Kind = switch!(1 & 0x7f { 6 | 7 | 8 | 13 => Unused } else Uint);
const FUTEX_TIMEOUT: Kind = switch!(1 & 0x7f {
    0 | 6 | 9 | 11 | 13 => In(Timespec),
    3 | 4 | 5 | 12 => Uint,
} else Unused);
const FUTEX_SECOND: Kind = switch!(1 & 0x7f { 3 | 4 | 5 | 11 | 12 => Pointer } else Unused);
const FUTEX_THIRD: Kind = switch!(1 & 0x7f {
    4 | 12 => Uint,
    5 => Bits,
    9 | 10 => Named(&FUTEX_BITSET),
} else Unused);
/// `EPOLL_CTL_DEL` takes no event.
const EPOLL_CHANGE: Kind = switch!(1 { 1 | 3 => In(EpollEvent) } else Pointer);

#[rustfmt::skip]
pub const CALLS: &[Signature] = calls! {
    poll [DESC POLL IDLE] (fds: Polls, nfds: Uint, timeout: Int) -> Ready;
    ppoll [DESC POLL IDLE] (fds: Polls, nfds: Uint, tmo_p: Timeout(Timespec), sigmask: In(SigSet), sigsetsize: Size) -> Ready;
    select [DESC POLL IDLE] (nfds: Int, readfds: FdSet("in"), writefds: FdSet("out"), exceptfds: FdSet("except"), timeout: Timeout(Timeval)) -> Ready;
    pselect6 [DESC POLL IDLE] (nfds: Int, readfds: FdSet("in"), writefds: FdSet("out"), exceptfds: FdSet("except"), timeout: Timeout(Timespec), sigmask: MaskAndSize) -> Ready;
    epoll_create [DESC POLL] (size: Int) -> Fd;
    epoll_create1 [DESC POLL] (flags: Named(&EPOLL_CREATE)) -> Fd;
    epoll_ctl [DESC POLL] (epfd: Fd, op: Named(&EPOLL_CONTROL), fd: Fd, event: EPOLL_CHANGE);
    epoll_wait [DESC POLL IDLE] (epfd: Fd, events: Events, maxevents: Int, timeout: Int);
    epoll_pwait [DESC POLL IDLE] (epfd: Fd, events: Events, maxevents: Int, timeout: Int, sigmask: In(SigSet), sigsetsize: Size);
    epoll_pwait2 [DESC POLL IDLE] (epfd: Fd, events: Events, maxevents: Int, timeout: In(Timespec64), sigmask: In(SigSet), sigsetsize: Size);

    futex [IDLE] (uaddr: Pointer, futex_op: Named(&FUTEX), val: FUTEX_VALUE, timeout: FUTEX_TIMEOUT, uaddr2: FUTEX_SECOND, val3: FUTEX_THIRD);
    futex_wait [IDLE] (uaddr: Pointer, val: Size, mask: Hex, flags: Named(&FUTEX2), timeout: In(Timespec64), clockid: Named(&CLOCK));
    futex_waitv [IDLE] (waiters: Pointer, nr_futexes: Uint, flags: Bits, timeout: In(Timespec64), clockid: Named(&CLOCK));
    futex_wake [] (uaddr: Pointer, mask: Hex, nr: Int, flags: Named(&FUTEX2));
    futex_requeue [] (waiters: Pointer, flags: Bits, nr_wake: Int, nr_requeue: Int);

    nanosleep [IDLE] (req: In(Timespec), rem: Remaining(Timespec));
    clock_nanosleep [IDLE] (clockid: Named(&CLOCK), flags: Named(&TIMER), request: In(Timespec), remain: Remaining(Timespec));
    restart_syscall [IDLE] ();

    time [] (tloc: Out(Word));
    gettimeofday [] (tv: Out(Timeval), tz: Out(Kernel("timezone")));
    settimeofday [] (tv: In(Timeval), tz: In(Kernel("timezone")));
    clock_gettime [] (clockid: Named(&CLOCK), tp: Out(Timespec));
    clock_settime [] (clockid: Named(&CLOCK), tp: In(Timespec));
    clock_getres [] (clockid: Named(&CLOCK), res: Out(Timespec));
    adjtimex [] (buf: Out(Kernel("__kernel_timex")));
    clock_adjtime [] (clk_id: Named(&CLOCK), buf: Out(Kernel("__kernel_timex")));

    alarm [] (seconds: Uint);
    getitimer [] (which: Named(&ITIMER), curr_value: Out(Itimerval));
    setitimer [] (which: Named(&ITIMER), new_value: In(Itimerval), old_value: Out(Itimerval));
    timer_create [] (clockid: Named(&CLOCK), sevp: Pointer, timerid: Out(Integer));
    timer_settime [] (timerid: Int, flags: Named(&TIMER), new_value: In(Itimerspec), old_value: Out(Itimerspec));
    timer_gettime [] (timerid: Int, curr_value: Out(Itimerspec));
    timer_getoverrun [] (timerid: Int);
    timer_delete [] (timerid: Int);
    timerfd_create [DESC] (clockid: Named(&CLOCK), flags: Named(&TIMERFD)) -> Fd;
    timerfd_settime [DESC] (fd: Fd, flags: Named(&TIMERFD), new_value: In(Itimerspec), old_value: Out(Itimerspec));
    timerfd_gettime [DESC] (fd: Fd, curr_value: Out(Itimerspec));
};
