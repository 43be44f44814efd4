//! System calls that a [`puppet`](super::puppet) makes, with arguments that a test knows.
#![expect(unsafe_code, reason = "makes calls that no wrapper would")]

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{Read, Write, pipe};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Barrier;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::thread;

use anyhow::{Result, bail, ensure};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::unistd::{getpid, gettid};

use super::clock::{sleep, wait_until};
use super::{puppet, sys};

pub const HIDDEN_PATH: &str = "/on/a/page/that/is/not/resident";
pub const SECRET: &str = "sesame-0123456789-0123456789-0123456789";
/// No descriptor has this number.
pub const CLOSED: i64 = 987;

fn call(number: libc::c_long, arguments: [i64; 3]) -> i64 {
    let [a, b, c] = arguments;
    // SAFETY: no call here is given memory to write to.
    unsafe { libc::syscall(number, a, b, c, 0_i64, 0_i64, 0_i64) }
}

fn open(path: *const u8) -> i64 {
    call(libc::SYS_openat, [libc::AT_FDCWD.into(), path as i64, libc::O_RDONLY.into()])
}

fn seek(descriptor: i64, offset: i64) {
    call(libc::SYS_lseek, [descriptor, offset, libc::SEEK_SET.into()]);
}

pub fn make(words: &[&str]) -> Result<()> {
    match *words {
        ["paths", folder] => paths(folder)?,
        ["descriptors", folder] => descriptors(folder)?,
        ["unknown"] => _ = call(999, [1, 2, 3]),
        ["compat"] => compat(),
        ["restart"] => restart()?,
        ["refused"] => refused()?,
        ["seek", count] => (0..count.parse()?).for_each(|offset| seek(CLOSED, offset)),
        ["flood", threads, count] => flood(threads.parse()?, count.parse()?),
        ["open", path, count] => {
            let path = CString::new(path)?;
            for _ in 0..count.parse()? {
                call(libc::SYS_close, [open(path.as_ptr().cast()), 0, 0]);
            }
        }
        ["slow-write", first, second] => slow_write([first.parse()?, second.parse()?])?,
        ["many-errors"] => many_errors(),
        ["bad-exec"] => {
            let failure = std::process::Command::new("/no/such/program").arg(SECRET).spawn();
            ensure!(failure.is_err());
        }
        ["run", order] => {
            ensure!(puppet::command()?.arg(order.replace('_', " ")).status()?.success())
        }
        _ => bail!("unknown calls {words:?}"),
    }
    Ok(())
}

fn paths(folder: &str) -> Result<()> {
    let holder = format!("{folder}/holder");
    fs::write(&holder, format!("{HIDDEN_PATH}\0"))?;
    open(sys::map(&File::open(holder)?)?.as_ptr());
    open(c"/bad\xff\x1b[2J\n\"".as_ptr().cast());
    open(8 as *const u8);
    open(CString::new("x".repeat(5000))?.as_ptr().cast());
    Ok(())
}

/// Seeks each to an offset of its own, by which a test finds it.
fn descriptors(folder: &str) -> Result<()> {
    let file = File::create(format!("{folder}/gone"))?;
    (&file).write_all(SECRET.as_bytes())?;
    fs::remove_file(format!("{folder}/gone"))?;
    let (reader, _writer) = pipe()?;
    let servers = [TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("[::1]:0")?];
    let [v4, v6] = servers.each_ref().map(|server| TcpStream::connect(server.local_addr()?));
    let v4 = v4?;
    let v6 = v6?;
    let unix = UnixListener::bind(format!("{folder}/socket"))?;
    UnixStream::connect(format!("{folder}/socket"))?;
    let deep = format!("{folder}{}", "/d".repeat(40));
    fs::create_dir_all(&deep)?;
    let (mounted, deep) = (File::open("/proc/sys/kernel")?, File::open(deep)?);
    let all: [&dyn AsRawFd; 7] = [&file, &reader, &v4, &v6, &unix, &mounted, &deep];
    all.iter().zip(1001..).for_each(|(open, offset)| seek(open.as_raw_fd().into(), offset));
    let inode = |open: &dyn AsRawFd| fs::read_link(format!("/proc/self/fd/{}", open.as_raw_fd()));
    let facts = [
        inode(&reader)?.display().to_string(),
        format!("{}->{}", v4.local_addr()?, v4.peer_addr()?),
        format!("{}->{}", v6.local_addr()?, v6.peer_addr()?),
    ];
    Ok(fs::write(format!("{folder}/facts"), facts.join("\n"))?)
}

/// `access("/compat", R_OK)` by its 32-bit number, with junk in a register's upper half.
#[cfg(target_arch = "x86_64")]
fn compat() {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_32BIT;
    // SAFETY: the new page is written within its size. The call changes only the registers listed.
    unsafe {
        let page = libc::mmap(
            std::ptr::null_mut(),
            4096,
            libc::PROT_READ | libc::PROT_WRITE,
            flags,
            -1,
            0,
        );
        page.cast::<[u8; 8]>().write(*b"/compat\0");
        std::arch::asm!(
            "xchg rbx, {path}", "int 0x80", "xchg rbx, {path}",
            path = inout(reg) page as u64 | 0xdead << 32 => _,
            inout("eax") 33 => _, in("ecx") libc::R_OK,
            out("r8") _, out("r9") _, out("r10") _, out("r11") _,
        );
    }
}

/// 64-bit code can't make a 32-bit call there.
#[cfg(not(target_arch = "x86_64"))]
fn compat() {}

/// A `read` of 3 bytes that a signal interrupts. The handler supplies them.
fn restart() -> Result<()> {
    static WRITER: AtomicI32 = AtomicI32::new(-1);
    extern "C" fn supply(_: i32) {
        call(libc::SYS_write, [WRITER.load(SeqCst).into(), c"abc".as_ptr() as i64, 3]);
    }
    let (mut reader, writer) = pipe()?;
    WRITER.store(writer.as_raw_fd(), SeqCst);
    let action = SigAction::new(SigHandler::Handler(supply), SaFlags::SA_RESTART, SigSet::empty());
    // SAFETY: the handler only makes a system call.
    unsafe { sigaction(Signal::SIGUSR1, &action) }?;
    let tid = gettid();
    let interrupter = thread::spawn(move || {
        wait_until("the read to block", || {
            let state = fs::read_to_string(format!("/proc/self/task/{tid}/syscall"))?;
            Ok(state.starts_with(&format!("{} ", libc::SYS_read)))
        })?;
        call(libc::SYS_tgkill, [getpid().as_raw(), tid.as_raw(), libc::SIGUSR1].map(i64::from));
        anyhow::Ok(())
    });
    reader.read_exact(&mut [0; 3])?;
    ensure!(interrupter.join().is_ok_and(|outcome| outcome.is_ok()));
    Ok(())
}

/// `fchdir(CLOSED)`, to which seccomp answers `EXDEV`.
fn refused() -> Result<()> {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, libc::SYS_fchdir as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EXDEV as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    nix::sys::prctl::set_no_new_privs()?;
    let mode = libc::SECCOMP_SET_MODE_FILTER.into();
    ensure!(call(libc::SYS_seccomp, [mode, 0, (&raw const filter) as i64]) == 0);
    call(libc::SYS_fchdir, [CLOSED, 0, 0]);
    Ok(())
}

fn flood(threads: usize, count: i64) {
    let everyone = Barrier::new(threads);
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                everyone.wait();
                (0..count).for_each(|offset| seek(CLOSED, offset));
                // Or the scheduler may run them one after another, and few are known at a time.
                everyone.wait();
            });
        }
    });
}

/// One `write` that waits twice for room in a pipe, for these times.
fn slow_write(waits: [f64; 2]) -> Result<()> {
    const PIPEFUL: usize = 1 << 16;
    let (mut reader, mut writer) = pipe()?;
    let (data, tid) = (SECRET.repeat(PIPEFUL), gettid());
    let drainer = thread::spawn(move || {
        wait_until("the write to block", || {
            let state = fs::read_to_string(format!("/proc/self/task/{tid}/syscall"))?;
            Ok(state.starts_with(&format!("{} ", libc::SYS_write)))
        })?;
        for seconds in waits {
            sleep(seconds);
            reader.read_exact(&mut [0; PIPEFUL])?;
        }
        anyhow::Ok(reader)
    });
    writer.write_all(&data.as_bytes()[..3 * PIPEFUL])?;
    ensure!(drainer.join().is_ok_and(|outcome| outcome.is_ok()));
    Ok(())
}

/// How many different calls `many-errors` makes.
pub const FAILING_CALLS: usize = 20;

fn many_errors() {
    use libc::*;
    let calls: [_; FAILING_CALLS] = [
        SYS_read,
        SYS_write,
        SYS_close,
        SYS_fstat,
        SYS_ioctl,
        SYS_pread64,
        SYS_pwrite64,
        SYS_readv,
        SYS_writev,
        SYS_dup,
        SYS_connect,
        SYS_shutdown,
        SYS_listen,
        SYS_fcntl,
        SYS_fsync,
        SYS_fdatasync,
        SYS_ftruncate,
        SYS_fchdir,
        SYS_fchmod,
        SYS_fchown,
    ];
    calls.into_iter().for_each(|number| _ = call(number, [CLOSED, 0, 0]));
}
