//! The expected lines are adapted from the output of strace 6.1 with `-yy` on x86-64.

use stallscope_ebpf::syscalls::{Item, Socket, Unlinked};

use super::*;

const MINUS_ONE: u64 = u64::MAX;
const LOOPBACK_6: [u8; 16] = std::net::Ipv6Addr::LOCALHOST.octets();

fn process() -> Process {
    Process::new(Abi::X86_64, EVERYTHING)
}

fn unlinked(inode: u64, magic: u64, name: &str) -> Vec<u8> {
    [bytemuck::bytes_of(&Unlinked { inode, magic }), name.as_bytes()].concat()
}

#[test]
#[rustfmt::skip]
fn files() {
    let p = &mut process();
    let empty = p.put("");
    let passwd = p.put("/etc/passwd");
    let odd = p.put("x<\n>\"\\é");
    p.open(12, 0, "x<\n>\"\\é\0tmp\0");
    p.open(13, 0, "");
    p.check(&[AT_FDCWD, odd, 0o102, 0o600], 12, r#"openat(AT_FDCWD, "x<\n>\"\\\303\251", O_RDWR|O_CREAT, 0600) = 12</tmp/x\74\n\76\"\\\303\251>"#);
    p.check(&[MINUS_ONE, empty, 0x41_0002, 0], -2, r#"openat(-1, "", O_RDWR|O_TMPFILE, 000) = -1 ENOENT (No such file or directory)"#);
    p.check(&[MINUS_ONE, empty, 0xffff_ffff, 0o644], -2, r#"openat(-1, "", O_ACCMODE|O_CREAT|O_EXCL|O_NOCTTY|O_TRUNC|O_APPEND|O_NONBLOCK|O_SYNC|O_DIRECT|O_LARGEFILE|O_NOFOLLOW|O_NOATIME|O_CLOEXEC|O_PATH|O_TMPFILE|FASYNC|0xff80003c, 0644) = -1 ENOENT (No such file or directory)"#);
    let root = p.put("/");
    p.check(&[AT_FDCWD, root, 0o200_000, 0o777], 13, r#"openat(AT_FDCWD, "/", O_RDONLY|O_DIRECTORY) = 13</>"#);
    p.check(&[empty, 0xffff_ffff], -22, r#"access("", R_OK|W_OK|X_OK|0xfffffff8) = -1 EINVAL (Invalid argument)"#);
    let statx = p.gets(words(&[0x17ff, 0, 0, 0o100_644 << 32, 0, 1221]));
    p.check(&[AT_FDCWD, passwd, 0, 0x7ff, statx], 0, r#"statx(AT_FDCWD, "/etc/passwd", AT_STATX_SYNC_AS_STAT, STATX_BASIC_STATS, {stx_mask=STATX_BASIC_STATS|STATX_MNT_ID, stx_attributes=0, stx_mode=S_IFREG|0644, stx_size=1221, ...}) = 0"#);
    let (null, stat) = (p.put("/dev/null"), p.gets(words(&[0, 0, 0, 0o20_666, 0, 0x103, 0])));
    p.check(&[AT_FDCWD, null, stat, 0], 0, r#"newfstatat(AT_FDCWD, "/dev/null", {st_mode=S_IFCHR|0666, st_rdev=makedev(0x1, 0x3), ...}, 0) = 0"#);
    p.check(&[AT_FDCWD, empty, 0o24_644, 0x103], -2, r#"mknodat(AT_FDCWD, "", S_IFCHR|S_ISUID|0644, makedev(0x1, 0x3)) = -1 ENOENT (No such file or directory)"#);
    let cwd = p.gets("/tmp\0");
    p.check(&[cwd, 99], 5, r#"getcwd("/tmp", 99) = 5"#);
    p.check(&[0o22], 0o22, "umask(022) = 022");
    p.check(&[empty, MINUS_ONE, 0], -2, r#"chown("", -1, 0) = -1 ENOENT (No such file or directory)"#);
}

#[test]
#[rustfmt::skip]
fn descriptors() {
    let p = &mut process();
    for number in [5, 6] {
        p.open(number, Item::UNLINKED, unlinked(32314, 0x5049_5045, ""));
    }
    p.open(7, Item::UNLINKED, unlinked(9, 0x0904_1934, "[eventpoll]\0"));
    p.open(8, Item::DELETED, "x\0tmp\0");
    p.open(13, Item::UNLINKED, unlinked(9, libc::TMPFS_MAGIC as u64, "memfd:m"));
    let pair = p.gets(ints(&[5, 6]));
    p.check(&[pair, 0], 0, "pipe2([5<pipe:[32314]>, 6<pipe:[32314]>], 0) = 0");
    p.check(&[0o2_000_000], 7, "epoll_create1(EPOLL_CLOEXEC) = 7<anon_inode:[eventpoll]>");
    p.check(&[13], 0, "close(13</memfd:m>(deleted)) = 0");
    p.check(&[8, MINUS_ONE, 2], -22, "lseek(8</tmp/x>(deleted), -1, SEEK_END) = -1 EINVAL (Invalid argument)");
    p.check(&[3, 1, 77], 1, "fcntl(3, F_GETFD) = 0x1 (flags FD_CLOEXEC)");
    p.check(&[3, 3], 2, "fcntl(3, F_GETFL) = 0x2 (flags O_RDWR)");
    p.check(&[3, 4, 0o4000], 0, "fcntl(3, F_SETFL, O_RDONLY|O_NONBLOCK) = 0");
    p.check(&[5, 1030, 6], 6, "fcntl(5<pipe:[32314]>, F_DUPFD_CLOEXEC, 6) = 6<pipe:[32314]>");
    let lock = p.put(words(&[1, 0, 5, 0]));
    p.check(&[3, 6, lock], 0, "fcntl(3, F_SETLK, {l_type=F_WRLCK, l_whence=SEEK_SET, l_start=0, l_len=5}) = 0");
    let count = p.gets(ints(&[2]));
    p.check(&[3, 0x541b, count], 0, "ioctl(3, FIONREAD, [2]) = 0");
    p.check(&[3, 0xc010_7799, 0x10], -25, "ioctl(3, _IOC(_IOC_READ|_IOC_WRITE, 0x77, 0x99, 0x10), 0x10) = -1 ENOTTY (Inappropriate ioctl for device)");
    let iovecs = words(&[p.gets("abcd"), 4, p.gets("ef"), 100]);
    let iovecs = p.put(iovecs);
    p.check(&[11, iovecs, 2], 6, r#"readv(11, [{iov_base="abcd", iov_len=4}, {iov_base="ef", iov_len=100}], 2) = 6"#);
}

#[test]
#[rustfmt::skip]
fn sockets() {
    let p = &mut process();
    let mut socket = Socket { inode: 32309, family: 2, protocol: 6, ..Socket::default() };
    p.open(3, Item::SOCKET, bytemuck::bytes_of(&socket));
    p.check(&[2, 0o2_004_001, 0], 3, "socket(AF_INET, SOCK_STREAM|SOCK_CLOEXEC|SOCK_NONBLOCK, IPPROTO_IP) = 3<TCP:[32309]>");
    let address = p.put([2, 0, 0, 80, 127, 0, 0, 1]);
    p.check(&[3, address, 16], -115, r#"connect(3<TCP:[32309]>, {sa_family=AF_INET, sin_port=htons(80), sin_addr=inet_addr("127.0.0.1")}, 16) = -1 EINPROGRESS (Operation now in progress)"#);
    socket.local[..4].copy_from_slice(&[127, 0, 0, 1]);
    socket = Socket { local_port: 1, remote: socket.local, remote_port: 2, ..socket };
    p.open(3, Item::SOCKET, bytemuck::bytes_of(&socket));
    p.check(&[3], 0, "close(3<TCP:[127.0.0.1:1->127.0.0.1:2]>) = 0");

    socket = Socket { family: 10, local: LOOPBACK_6, local_port: 38147, remote_port: 0, ..socket };
    p.open(8, Item::SOCKET, bytemuck::bytes_of(&socket));
    let address = p.gets([&[10, 0, 149, 3, 0, 0, 0, 0], &LOOPBACK_6[..]].concat());
    let length = p.changes(ints(&[128]), ints(&[28]));
    p.check(&[8, address, length], 0, r#"getsockname(8<TCPv6:[[::1]:38147]>, {sa_family=AF_INET6, sin6_port=htons(38147), sin6_flowinfo=htonl(0), inet_pton(AF_INET6, "::1", &sin6_addr), sin6_scope_id=0}, [128 => 28]) = 0"#);
    let option = p.put(ints(&[1, 2]));
    p.check(&[4, 6, 1, option, 4], 0, "setsockopt(4, SOL_TCP, TCP_NODELAY, [1], 4) = 0");
    p.check(&[4, 1, 13, option, 8], 0, "setsockopt(4, SOL_SOCKET, SO_LINGER, {l_onoff=1, l_linger=2}, 8) = 0");
    let (error, length) = (p.gets(ints(&[0])), p.put(ints(&[4])));
    p.check(&[4, 1, 4, error, length], 0, "getsockopt(4, SOL_SOCKET, SO_ERROR, [0], [4]) = 0");
    let data = p.put(b"a\x011\x01a\x1b\xff\x0b\x0c\r\x07");
    p.check(&[MINUS_ONE, data, 11, 0x4040, 0, 0], -9, r#"sendto(-1, "a\0011\1a\33\377\v\f\r\7", 11, MSG_DONTWAIT|MSG_NOSIGNAL, NULL, 0) = -1 EBADF (Bad file descriptor)"#);

    let iovecs = words(&[p.put("ab"), 2, p.put("cde"), 3]);
    let iovecs = p.put(iovecs);
    let header = p.put(words(&[0, 0, iovecs, 2]));
    p.check(&[9, header, 0], 5, r#"sendmsg(9, {msg_name=NULL, msg_namelen=0, msg_iov=[{iov_base="ab", iov_len=2}, {iov_base="cde", iov_len=3}], msg_iovlen=2, msg_controllen=0, msg_flags=0}, 0) = 5"#);
    let name = p.gets(b"\x01\0\0abs");
    let header = p.changes(words(&[name, 110, iovecs, 1]), words(&[name, 6]));
    p.check(&[11, header, 0], 2, r#"recvmsg(11, {msg_name={sa_family=AF_UNIX, sun_path=@"abs"}, msg_namelen=110 => 6, msg_iov=[{iov_base="ab", iov_len=2}], msg_iovlen=1, msg_controllen=0, msg_flags=0}, 0) = 2"#);
}

#[test]
#[rustfmt::skip]
fn polling() {
    let p = &mut process();
    p.open(5, Item::UNLINKED, unlinked(32314, 0x5049_5045, ""));
    let polls = p.changes(ints(&[5, 1, 6, 1, !0, 1]), ints(&[5, 0x41_0001]));
    p.check(&[polls, 3, 0], 1, "poll([{fd=5<pipe:[32314]>, events=POLLIN}, {fd=6, events=POLLIN}, {fd=-1}], 3, 0) = 1 ([{fd=5, revents=POLLIN|POLLRDNORM}])");
    p.check(&[polls + 8, 1, 0], 0, "poll([{fd=6, events=POLLIN}], 1, 0) = 0 (Timeout)");
    let (set, mask) = (p.changes([0x60], [0x20]), p.put(words(&[2 | 1 << 34])));
    let (time, pair) = (p.changes(words(&[1, 5]), words(&[0, 999_996_139])), p.put(words(&[mask, 8])));
    p.check(&[9, set, 0, 0, time, pair], 1, "pselect6(9, [5 6], NULL, NULL, {tv_sec=1, tv_nsec=5}, {sigmask=[INT RT_3], sigsetsize=8}) = 1 (in [5], left {tv_sec=0, tv_nsec=999996139})");
    let event = p.gets(ints(&[1, 7, 0]));
    p.check(&[7, event, 1, MINUS_ONE], 1, "epoll_wait(7, [{events=EPOLLIN, data={u32=7, u64=7}}], 1, -1) = 1");
    p.check(&[0x10, 129, 1, 9, 9, 9], 0, "futex(0x10, FUTEX_WAKE_PRIVATE, 1) = 0");
    p.check(&[0x10, 393, 5, time, 9, MINUS_ONE], -11, "futex(0x10, FUTEX_WAIT_BITSET_PRIVATE|FUTEX_CLOCK_REALTIME, 5, {tv_sec=0, tv_nsec=999996139}, FUTEX_BITSET_MATCH_ANY) = -1 EAGAIN (Resource temporarily unavailable)");
    p.check(&[0x10, 132, 1, 2, 0x20, 3], 0, "futex(0x10, FUTEX_CMP_REQUEUE_PRIVATE, 1, 2, 0x20, 3) = 0");
    let left = p.gets(words(&[0, 7]));
    p.check(&[0, 0, time, left], -516, "clock_nanosleep(CLOCK_REALTIME, 0, {tv_sec=0, tv_nsec=999996139}, {tv_sec=0, tv_nsec=7}) = ? ERESTART_RESTARTBLOCK (Interrupted by signal)");
}

#[test]
#[rustfmt::skip]
fn processes() {
    let p = &mut process();
    p.check(&[0x120_0011, 0, 0, 0x7f10], 16340, "clone(child_stack=NULL, flags=CLONE_CHILD_CLEARTID|CLONE_CHILD_SETTID|SIGCHLD, child_tidptr=0x7f10) = 16340");
    let status = p.gets(ints(&[3 << 8, 9]));
    p.check(&[MINUS_ONE, status, 0, 0], 16340, "wait4(-1, [{WIFEXITED(s) && WEXITSTATUS(s) == 3}], 0, NULL) = 16340");
    p.check(&[MINUS_ONE, status + 4, 0, 0], 16341, "wait4(-1, [{WIFSIGNALED(s) && WTERMSIG(s) == SIGKILL}], 0, NULL) = 16341");
    let (action, old) = (p.put(words(&[1, 0x1400_0000, 0x7f50, 2 | 1 << 34])), p.gets([]));
    p.check(&[10, action, old, 8], 0, "rt_sigaction(SIGUSR1, {sa_handler=SIG_IGN, sa_mask=[INT RT_3], sa_flags=SA_RESTORER|SA_RESTART, sa_restorer=0x7f50}, {sa_handler=SIG_DFL, sa_mask=[], sa_flags=0}, 8) = 0");
    let set = p.changes(words(&[!(3 << 31)]), words(&[0]));
    p.check(&[0, set, set, 8], 0, "rt_sigprocmask(SIG_BLOCK, ~[RTMIN RT_1], [], 8) = 0");
    let (name, cpus) = (p.put("x"), p.gets([3]));
    p.check(&[0, 128, cpus], 32, "sched_getaffinity(0, 128, [0 1]) = 32");
    p.check(&[15, name, 9, 9, 9], 0, r#"prctl(PR_SET_NAME, "x") = 0"#);
    p.check(&[38, 1], 0, "prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) = 0");
    p.check(&[0, 8192, 3, 0x22, MINUS_ONE, 0], 0x7f00_0000, "mmap(NULL, 8192, PROT_READ|PROT_WRITE, MAP_PRIVATE|MAP_ANONYMOUS, -1, 0) = 0x7f000000");
    p.check(&[0], -4, "exit_group(0) = ?");
}
