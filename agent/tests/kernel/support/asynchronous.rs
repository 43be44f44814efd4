//! The ways in which a [`puppet`](super::puppet) waits in AIO or io_uring. Each uses the disk at least once.
#![expect(unsafe_code, reason = "hands buffers to the kernel")]

use std::convert::Infallible;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::ptr;

use anyhow::{Result, bail, ensure};
use io_uring::{IoUring, opcode, squeue, types};
use nix::errno::Errno;

use super::clock::sleep;
use super::waits::repeat;

pub const BLOCK_BYTES: usize = 256 << 10;

/// Aligned for direct I/O.
#[repr(align(4096))]
struct Block([u8; BLOCK_BYTES]);

static mut BLOCK: Block = Block([0; BLOCK_BYTES]);

/// Only the kernel looks into it.
fn block() -> *mut u8 {
    // SAFETY: this makes no reference.
    unsafe { (&raw mut BLOCK.0).cast() }
}

pub fn forever(way: &str, path: &str) -> Result<Infallible> {
    let file = File::options().read(true).custom_flags(libc::O_DIRECT).open(path)?;
    let (socket, _silent_peer) = UnixStream::pair()?;
    match way.split_once('-') {
        Some(("aio", what)) => Aio::new()?.forever(what, &file, &socket),
        Some(("ring", what)) => ring_forever(what, &file, &socket),
        _ => bail!("unknown way to wait {way:?}"),
    }
}

struct Aio(u64);

impl Aio {
    const READ: u64 = 0;
    const POLL: u64 = 5;

    fn new() -> Result<Self> {
        let mut context = 0_u64;
        // SAFETY: the kernel writes one word.
        Errno::result(unsafe { libc::syscall(libc::SYS_io_setup, 8, &raw mut context) })?;
        Ok(Self(context))
    }

    fn submit(&self, command: u64, target: &impl AsRawFd, buffer: u64, bytes: usize) -> Result<()> {
        let request =
            [0, 0, command | (target.as_raw_fd() as u64) << 32, buffer, bytes as u64, 0, 0, 0];
        // SAFETY: this is a little-endian iocb, whose buffer is static.
        Errno::result(unsafe {
            libc::syscall(libc::SYS_io_submit, self.0, 1, [request.as_ptr()].as_ptr())
        })?;
        Ok(())
    }

    fn wait(&self, timeout: Option<&libc::timespec>) -> Result<()> {
        let (mut event, timeout) = ([0_i64; 4], timeout.map_or(ptr::null(), ptr::from_ref));
        // SAFETY: there is room for one io_event.
        Errno::result(unsafe {
            libc::syscall(libc::SYS_io_getevents, self.0, 1, 1, event.as_mut_ptr(), timeout)
        })?;
        ensure!(event[2] >= 0, "the request failed with {}", event[2]);
        Ok(())
    }

    fn forever(&self, what: &str, file: &File, socket: &UnixStream) -> Result<Infallible> {
        let read = || self.submit(Self::READ, file, block() as u64, BLOCK_BYTES);
        match what {
            "disk" => repeat(|| read().and_then(|()| self.wait(None))),
            // As InnoDB's threads do.
            "idle" => {
                read()?;
                self.wait(None)?;
                repeat(|| self.wait(Some(&libc::timespec { tv_sec: 0, tv_nsec: 500_000_000 })))
            }
            // As Seastar does. The read is over before it waits.
            "socket" => {
                self.submit(Self::POLL, socket, libc::POLLIN as u64, 0)?;
                read()?;
                sleep(0.2);
                self.wait(None)?;
                repeat(|| self.wait(None))
            }
            _ => bail!("unknown way to wait {what:?}"),
        }
    }
}

fn ring_forever(what: &str, file: &File, socket: &UnixStream) -> Result<Infallible> {
    static TIME: types::Timespec = types::Timespec::new().sec(600);
    let mut ring = IoUring::new(8)?;
    let read = opcode::Read::new(types::Fd(file.as_raw_fd()), block(), BLOCK_BYTES as u32).build();
    let mut carry_out = |requests: &[squeue::Entry]| {
        // SAFETY: the buffers are static, and the descriptors are never closed.
        unsafe { ring.submission().push_multiple(requests)? };
        ring.submit_and_wait(requests.len())?;
        ensure!(ring.completion().all(|done| done.result() >= 0), "a request failed");
        Ok(())
    };
    // In one batch with a read, after which the wait goes on.
    let idle = match what {
        "disk" => return repeat(|| carry_out(&[read.clone(), read.clone()])),
        "socket" => opcode::Recv::new(types::Fd(socket.as_raw_fd()), block(), 1).build(),
        "timer" => opcode::Timeout::new(&TIME).build(),
        _ => bail!("unknown way to wait {what:?}"),
    };
    repeat(|| carry_out(&[read.clone(), idle.clone()]))
}

/// Sends a byte and receives one, with no system call that names the socket.
pub fn exchange(socket: i32) -> Result<()> {
    let mut ring = IoUring::new(2)?;
    let send = opcode::Send::new(types::Fd(socket), block(), 1).build();
    let receive = opcode::Recv::new(types::Fd(socket), block(), 1).build();
    for entry in [send, receive] {
        // SAFETY: the buffer is static.
        unsafe { ring.submission().push(&entry)? };
        ring.submit_and_wait(1)?;
        ensure!(ring.completion().next().is_some_and(|done| done.result() == 1), "no byte went");
    }
    Ok(())
}
