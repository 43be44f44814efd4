//! What the programs and the symbol helper share to get whole user stacks.
//!
//! The helper unwinds a copy of the stack, and says where in it the return addresses were. A later
//! stack that has the same addresses in those places needs no copy.

use bytemuck::{Pod, Zeroable};

use crate::{python::Python, scramble};

pub const USER_FRAMES: usize = 96;

pub const PAGE_BYTES: usize = 4096;
/// From the one that holds the stack pointer. A per-CPU map's value has at most 32 KiB.
pub const STACK_PAGES: usize = 7;
/// Without an arm64 pointer's signature.
pub const ADDRESS_MASK: u64 = (1 << 48) - 1;

/// A thread's, as it left user space.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Registers {
    pub instruction: u64,
    pub stack: u64,
    pub frame: u64,
    /// Only on arm64.
    pub link: u64,
    /// Of thread-local storage.
    pub thread: u64,
}

impl Registers {
    #[inline(always)]
    pub const fn first_page(&self) -> u64 {
        self.stack & !(PAGE_BYTES as u64 - 1)
    }
}

/// How a stack's user frames were found.
pub mod walk {
    pub const POINTERS: u32 = 0;
    /// By frame pointers, where unwinding is known to do no better.
    pub const POINTERS_SUFFICE: u32 = 1;
    pub const UNWOUND_IN_PART: u32 = 2;
    pub const UNWOUND: u32 = 3;
}

crate::shared_struct! {
    /// Where one stack has its return addresses.
    pub struct Recipe {
        /// Of those addresses, by [`digest`].
        pub digest: u64,
        /// One of [`walk`].
        pub walk: u32,
        pub count: u32,
        /// In bytes from the stack pointer, innermost first.
        pub places: [u16; USER_FRAMES],
    }
}

impl Recipe {
    /// The place of an address that is in the link register.
    pub const IN_REGISTER: u16 = u16::MAX;
    /// Stacks that end alike can differ further up, so each key has this many recipes.
    pub const WAYS: u64 = 2;

    /// The first of its `WAYS`. Threads' stacks start at the same place in a page, so they share keys.
    #[inline(always)]
    pub const fn key(program: u64, registers: &Registers) -> u64 {
        digest(digest(program, registers.instruction), registers.stack % PAGE_BYTES as u64)
    }
}

#[inline(always)]
pub const fn digest(so_far: u64, word: u64) -> u64 {
    scramble(so_far ^ word)
}

/// What the helper has found out about a process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Program {
    pub python: Python,
    /// Whether all its code keeps frame pointers, as Go's does.
    pub has_pointers: u64,
}

impl Program {
    #[inline(always)]
    pub const fn key(pid: u32, start: u64, execs: u32) -> u64 {
        digest(scramble(start), (pid as u64) << 32 | execs as u64)
    }
}

/// The indexes of the `PACE` map.
pub mod pace {
    /// The average time between two copies of a stack.
    pub const COPY_GAP: u32 = 0;
    /// Until when that allowance is spent.
    pub const COPIED_UNTIL: u32 = 1;
    /// One tick in so many is a sample.
    pub const TICK_STRIDE: u32 = 2;
    pub const COUNT: u32 = 3;
}

/// Between a CPU's ticks, in nanoseconds. 19 Hz is in step with no usual timer.
pub const TICK: u64 = 1_000_000_000 / 19;
