//! A workload's memory: a copy of a stack, or the process itself. It holds secrets, so only
//! addresses of code and names of functions ever leave the helper.

use std::{cell::RefCell, io::IoSliceMut};

use nix::{
    sys::uio::{RemoteIoVec, process_vm_readv},
    unistd::Pid,
};
use stallscope_ebpf::unwinding::PAGE_BYTES;

/// The pages that one request may read of a process.
const MAX_PAGES: usize = 512;
/// As far as a recipe reaches.
const CONTINUED_BYTES: usize = 64 << 10;

pub trait Memory {
    fn page<T>(&self, start: u64, read: impl FnOnce(&[u8]) -> T) -> Option<T>;

    fn read(&self, mut address: u64, mut bytes: &mut [u8]) -> Option<()> {
        while !bytes.is_empty() {
            let within = address as usize % PAGE_BYTES;
            let (part, rest) = bytes.split_at_mut(bytes.len().min(PAGE_BYTES - within));
            self.page(address - within as u64, |page| {
                part.copy_from_slice(&page[within..][..part.len()]);
            })?;
            (address, bytes) = (address.checked_add(part.len() as u64)?, rest);
        }
        Some(())
    }

    fn word(&self, address: u64) -> Option<u64> {
        let mut word = [0; 8];
        self.read(address, &mut word).map(|()| u64::from_le_bytes(word))
    }
}

/// Whole pages.
pub struct Copied<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

impl Memory for Copied<'_> {
    fn page<T>(&self, start: u64, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        let offset = usize::try_from(start.checked_sub(self.start)?).ok()?;
        self.bytes.get(offset..)?.get(..PAGE_BYTES).map(read)
    }
}

/// A copy of a stack's innermost part, and the process for what lies just beyond it. Outer frames
/// last long, and if these have changed since, no caller is found in them.
pub struct Continued<'a>(pub Copied<'a>, pub &'a Live);

impl Memory for Continued<'_> {
    fn page<T>(&self, start: u64, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        match usize::try_from(start.checked_sub(self.0.start)?).ok()? {
            offset if offset < self.0.bytes.len() => self.0.page(start, read),
            ..CONTINUED_BYTES => self.1.page(start, read),
            _ => None,
        }
    }
}

/// Only the pages that are asked for are read, since a read can make the workload's kernel fetch one.
pub struct Live {
    /// `None` once the process has ended, since another can get its id.
    thread: Option<Pid>,
    pages: RefCell<Vec<(u64, Vec<u8>)>>,
}

impl Live {
    /// Through any of the process's threads.
    pub fn new(thread: Option<u32>) -> Self {
        let thread = thread.map(|id| Pid::from_raw(id.cast_signed()));
        Self { thread, pages: RefCell::default() }
    }

    pub fn touch(&self, address: u64) -> Option<()> {
        self.word(address).map(drop)
    }
}

impl Memory for Live {
    fn page<T>(&self, start: u64, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        let mut pages = self.pages.borrow_mut();
        if let Some((_, page)) = pages.iter().rfind(|(known, _)| *known == start) {
            return Some(read(page));
        }
        (pages.len() < MAX_PAGES).then_some(())?;
        let mut page = vec![0; PAGE_BYTES];
        let remote = RemoteIoVec { base: usize::try_from(start).ok()?, len: PAGE_BYTES };
        process_vm_readv(self.thread?, &mut [IoSliceMut::new(&mut page)], &[remote]).ok()?;
        Some(read(&pages.push_mut((start, page)).1))
    }
}
