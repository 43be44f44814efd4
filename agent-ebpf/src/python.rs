//! Walks CPython's frames. The programs do so for a thread that runs, and the symbol helper for one
//! that is blocked.

use bytemuck::{Pod, Zeroable};

pub const PYTHON_FRAMES: usize = 64;
/// How many of a process's threads are searched, the newest first.
const THREADS: usize = 256;
/// `pthread_self` is the thread pointer on x86-64, and a little below it on arm64.
const THREAD_BYTES: u64 = 4096;

/// Where one process's interpreter keeps things. All but the first are offsets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Python {
    /// The address of the pointer to the newest interpreter. 0 if the process has none.
    pub interpreter: u64,
    pub first_thread: u32,
    pub next_thread: u32,
    pub thread_id: u32,
    pub frame: u32,
    /// In 3.11 and 3.12, `frame` leads to a struct that has the frame here.
    pub inner_frame: u32,
    pub has_inner_frame: u32,
    pub caller: u32,
    pub code: u32,
}

#[inline(always)]
fn at(base: u64, offset: u32) -> u64 {
    base.wrapping_add(offset.into())
}

impl Python {
    /// The state of the thread that has this thread pointer.
    #[inline(always)]
    pub fn thread(&self, pointer: u64, read: impl Fn(u64) -> Option<u64>) -> Option<u64> {
        let mut thread = read(at(read(self.interpreter)?, self.first_thread))?;
        for _ in 0..THREADS {
            if thread == 0 {
                break;
            }
            if pointer.wrapping_sub(read(at(thread, self.thread_id))?) < THREAD_BYTES {
                return Some(thread);
            }
            thread = read(at(thread, self.next_thread))?;
        }
        None
    }

    /// Gives `keep` the depth and the code object of each of a thread's frames, innermost first.
    #[inline(always)]
    pub fn frames(
        &self,
        thread: u64,
        read: impl Fn(u64) -> Option<u64>,
        mut keep: impl FnMut(usize, u64),
    ) -> Option<()> {
        let mut frame = read(at(thread, self.frame))?;
        if self.has_inner_frame != 0 {
            frame = read(at(frame, self.inner_frame))?;
        }
        for depth in 0..PYTHON_FRAMES {
            if frame == 0 {
                break;
            }
            // Since 3.14, the low bits are tags.
            keep(depth, read(at(frame, self.code))? & !7);
            frame = read(at(frame, self.caller))?;
        }
        Some(())
    }
}
