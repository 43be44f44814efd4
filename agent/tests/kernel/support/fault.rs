//! A stall of a chosen length: a page fault that userfaultfd holds back.
#![expect(unsafe_code, reason = "nix doesn't wrap userfaultfd")]

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};
use std::{ptr, thread};

use anyhow::{Result, anyhow, ensure};
use nix::errno::Errno;

use super::clock::sleep;

const UFFDIO_API: libc::Ioctl = 0xc018_aa3f_u32 as _;
const UFFDIO_REGISTER: libc::Ioctl = 0xc020_aa00_u32 as _;
const API_VERSION: u64 = 0xaa;
const MODE_MISSING: u64 = 1;
/// A whole number of pages, whatever their size.
const LENGTH: usize = 1 << 16;

pub fn open() -> Result<File> {
    // SAFETY: the call takes no pointers.
    let descriptor = Errno::result(unsafe { libc::syscall(libc::SYS_userfaultfd, 0) })
        .map_err(|error| anyhow!("needs userfaultfd: {error}"))?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { File::from_raw_fd(descriptor as _) })
}

/// Keeps the calling thread in one page fault for at least `seconds`.
pub fn stall(seconds: f64) -> Result<()> {
    let mut faults = open()?;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: a new mapping, at an address that the kernel chooses. It is never unmapped.
    let page = unsafe { libc::mmap(ptr::null_mut(), LENGTH, libc::PROT_READ, flags, -1, 0) };
    ensure!(page != libc::MAP_FAILED, "mmap failed");
    for (request, mut argument) in [
        (UFFDIO_API, [API_VERSION, 0, 0, 0]),
        (UFFDIO_REGISTER, [page as u64, LENGTH as u64, MODE_MISSING, 0]),
    ] {
        // SAFETY: each request reads and writes at most the four words of `argument`.
        Errno::result(unsafe { libc::ioctl(faults.as_raw_fd(), request, argument.as_mut_ptr()) })?;
    }
    let holder = thread::spawn(move || {
        faults.read_exact(&mut [0; 32])?;
        sleep(seconds);
        // Closing the descriptor lets the fault go on.
        io::Result::Ok(())
    });
    // SAFETY: the page is mapped and readable.
    unsafe { page.cast::<u8>().read_volatile() };
    Ok(holder.join().map_err(|_| anyhow!("a thread panicked"))??)
}
