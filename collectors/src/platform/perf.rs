//! Perf events, and the ring in which the kernel writes their records.
#![expect(unsafe_code, reason = "makes system calls, and reads memory that the kernel writes")]

use std::{
    fs::File,
    io,
    mem::offset_of,
    os::fd::{AsRawFd, FromRawFd},
    sync::atomic::{AtomicU64, Ordering},
};

use memmap2::{MmapOptions, MmapRaw};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use perf_event_open_sys::{
    bindings::{PERF_FLAG_FD_CLOEXEC, PERF_FLAG_PID_CGROUP, perf_event_attr, perf_event_mmap_page},
    ioctls, perf_event_open,
};

/// Whose time on a CPU an event sees.
#[derive(Clone, Copy)]
pub enum EventTarget<'a> {
    Everyone,
    /// The folder of a cgroup, which stands for its descendants too.
    Cgroup(&'a File),
    Thread(u32),
}

pub fn open(mut event: perf_event_attr, target: EventTarget, cpu: u32) -> io::Result<File> {
    event.size = size_of_val(&event) as u32;
    let (target, flag) = match target {
        EventTarget::Everyone => (-1, 0),
        EventTarget::Cgroup(folder) => (folder.as_raw_fd(), PERF_FLAG_PID_CGROUP),
        EventTarget::Thread(tid) => (tid.cast_signed(), 0),
    };
    let flags = (flag | PERF_FLAG_FD_CLOEXEC).into();
    loop {
        // SAFETY: the size is the struct's, and the kernel writes to nothing else.
        let opened = unsafe { perf_event_open(&mut event, target, cpu.cast_signed(), -1, flags) };
        if opened >= 0 {
            // SAFETY: the descriptor is new.
            return Ok(unsafe { File::from_raw_fd(opened) });
        }
        let error = io::Error::last_os_error();
        match getrlimit(Resource::RLIMIT_NOFILE)? {
            (soft, hard) if soft < hard && error.raw_os_error() == Some(libc::EMFILE) => {
                setrlimit(Resource::RLIMIT_NOFILE, hard, hard)?;
            }
            _ => return Err(error),
        }
    }
}

pub struct Ring {
    pub event_fd: File,
    /// A page for the positions, then the records.
    memory: MmapRaw,
    page: usize,
}

impl Ring {
    /// The size of a ring that holds at least this much.
    pub fn size_for(bytes: usize) -> usize {
        bytes.max(procfs::page_size() as usize).next_power_of_two()
    }

    pub fn map(event_fd: File, bytes: usize) -> io::Result<Self> {
        let page = procfs::page_size() as usize;
        let memory = MmapOptions::new().len(page + Self::size_for(bytes)).map_raw(&event_fd)?;
        Ok(Self { event_fd, memory, page })
    }

    /// Has another event of the same CPU write here.
    pub fn receive(&self, event: &File) -> io::Result<()> {
        // SAFETY: the request takes no pointer.
        match unsafe { ioctls::SET_OUTPUT(event.as_raw_fd(), self.event_fd.as_raw_fd()) } {
            ..0 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }

    /// Appends the new records to `out`, with one that wraps made whole, and frees their room.
    pub fn take(&mut self, out: &mut Vec<u8>) {
        let base = self.memory.as_mut_ptr();
        // SAFETY: both are aligned words in the first page, which the kernel accesses atomically.
        let [head, tail] = [
            offset_of!(perf_event_mmap_page, data_head),
            offset_of!(perf_event_mmap_page, data_tail),
        ]
        .map(|offset| unsafe { AtomicU64::from_ptr(base.add(offset).cast()) });
        let end = head.load(Ordering::Acquire);
        let start = tail.load(Ordering::Relaxed);
        let size = self.memory.len() - self.page;
        let first = start as usize % size;
        let length = (end.wrapping_sub(start) as usize).min(size);
        let before_wrap = length.min(size - first);
        for (offset, length) in [(first, before_wrap), (0, length - before_wrap)] {
            // SAFETY: it is inside the mapping, and the kernel leaves it alone until the tail moves.
            let part = unsafe { std::slice::from_raw_parts(base.add(self.page + offset), length) };
            out.extend_from_slice(part);
        }
        tail.store(end, Ordering::Release);
    }
}
