//! The table that drives the system-call programs, and the records that they send.
//!
//! A record is a [`Head`], then an [`Exit`] and an [`Entry`] if its flags say so, then [`Item`]s.

use bytemuck::{Pod, Zeroable};

use crate::{
    shared::Shared,
    workload::{Caller, HasCaller, WorkloadId},
};

mod settings;
pub use settings::{Loss, Mode, Settings, is_restart};

/// The size of each ABI's table. Its last row stands for every number from there on.
pub const CALLS: usize = 512;
/// The most bytes in one item, which is `PATH_MAX`.
pub const ITEM_BYTES: usize = 4096;
/// Whatever would end after this many bytes of a record is cut.
pub const RECORD_BYTES: usize = 16 << 10;
/// The most elements of a list that are copied.
pub const LIST_ITEMS: usize = 32;
/// The most names and mounts that are followed from a descriptor towards the root.
pub const PATH_STEPS: usize = 32;

/// A call's row in the tables: the native calls, then the 32-bit ones.
#[inline(always)]
pub fn row(number: i32, is_compat: bool) -> usize {
    (number as u32 as usize).min(CALLS - 1) + usize::from(is_compat) * CALLS
}

/// What the programs know of a call besides its [`Plan`].
pub mod nature {
    pub const SELECTED: u8 = 1;
    /// It waits for work or for time to pass, so it is never slow.
    pub const IDLE: u8 = 2;
    /// If it succeeds, the memory that held its arguments is gone.
    pub const EXEC: u8 = 4;
    /// It returns a second time, with 0, in a new thread.
    pub const FORK: u8 = 8;
    /// It doesn't return, or what it returns is no result of its own.
    pub const NO_RESULT: u8 = 16;
}

/// A number that a [`Step`] needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Operand {
    /// An argument from 0 to 5, [`Self::RESULT`] or [`Self::ONE`].
    pub source: u8,
    /// 0 takes the source itself. 4 or 8 take the word of that size at the source plus `offset`.
    pub width: u8,
    pub offset: u16,
}

impl Operand {
    pub const RESULT: u8 = 6;
    pub const ONE: u8 = 7;
}

/// When a [`Step`] runs. A step with none of these is unused.
pub mod when {
    pub const ENTRY: u8 = 1;
    pub const SUCCESS: u8 = 2;
    pub const FAILURE: u8 = 4;
    /// Like `ENTRY`, but never made up for at exit, when it would give something else.
    pub const ENTRY_ONLY: u8 = 8;
}

/// One thing to copy from the caller. A null `pointer` gives no item, unless it is a descriptor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Step {
    /// If not 0, the step runs only if this has bit `argument[command] & command_mask`.
    pub commands: u64,
    pub command_mask: u32,
    pub pointer: Operand,
    pub count: Operand,
    /// The size of what `count` counts or, in a list, of a pointer. 0 copies a C string.
    pub unit: u16,
    /// The most bytes to copy, up to [`ITEM_BYTES`]. In a list, for each element.
    pub limit: u16,
    pub when: u8,
    pub command: u8,
    /// In a list: 0 for strings up to a null pointer, 1 for the data of `count` iovecs.
    pub is_iovecs: u8,
    pub padding: [u8; 5],
}

/// What to copy for one call. A step's place says what kind of thing it copies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Plan {
    pub steps: [Step; Plan::STEPS],
}

impl Plan {
    /// Strings, structs and buffers.
    pub const COPIES: core::ops::Range<usize> = 0..6;
    /// Descriptors, which `pointer` gives. One that is negative or not open gives no item.
    pub const DESCRIPTORS: core::ops::Range<usize> = 6..9;
    /// An item for each element. After a success, iovecs give no more bytes than the result.
    pub const LIST: usize = 9;
    pub const STEPS: usize = 10;
}

crate::shared_struct! {
    /// A thread, and the call that it is in.
    #[derive(Debug, Default)]
    pub struct Thread {
        pub caller: Caller,
        /// 0 outside a selected call.
        pub start: u64,
        pub arguments: [u64; 6],
        pub number: i32,
        pub is_compat: u8,
        pub was_sent: u8,
        /// A bit for each step that met a page which wasn't resident.
        pub unreadable: u16,
    }
}

impl HasCaller for Thread {
    #[inline(always)]
    fn caller(thread: &Shared<Self>) -> &Shared<Caller> {
        &thread.caller
    }
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Head {
    /// As the call began, in the agent's PID namespace.
    pub tid: u32,
    pub flags: u32,
}

impl Head {
    pub const HAS_ENTRY: u32 = 1;
    pub const HAS_EXIT: u32 = 2;
    pub const COMPAT: u32 = 4;
    /// The call's entry was sent, and its result fails the filter.
    pub const WITHDRAWN: u32 = 8;
    /// No call, but a [`ThreadExit`].
    pub const GONE: u32 = 16;
    /// The thread was found in this call when tracing began.
    pub const FOUND: u32 = 32;
    /// With `GONE`: an exec in another thread ended it.
    pub const REPLACED: u32 = 64;
}

/// The end of a thread.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct ThreadExit {
    pub head: Head,
    pub time: u64,
    pub pid: u32,
    /// As `wait` gives it.
    pub status: i32,
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Exit {
    pub end: u64,
    /// Sign-extended for a 32-bit call.
    pub result: i64,
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Entry {
    /// When the call began, or 0 if that wasn't seen.
    pub start: u64,
    pub pid: u32,
    pub number: i32,
    /// Zero-extended for a 32-bit call.
    pub arguments: [u64; 6],
    pub workload_id: WorkloadId,
    pub name: [u8; 16],
}

/// What one step copied. `length` bytes follow it, with no padding.
///
/// A step that was unreadable at entry runs again at exit. Where a filter on results applies, the
/// entry steps run only then.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Item {
    /// Its place in [`Plan::steps`].
    pub step: u8,
    pub flags: u8,
    pub length: u16,
}

impl Item {
    pub const AT_EXIT: u8 = 1;
    /// There was more than the step's limit, or than the record had room for.
    pub const CUT: u8 = 2;
    pub const UNREADABLE: u8 = 4;
    /// An empty item that ends a list. With `CUT` or `UNREADABLE`, elements are missing.
    pub const END: u8 = 8;
    /// A descriptor's item is a [`Socket`], then a Unix socket's `sun_path`.
    pub const SOCKET: u8 = 16;
    /// A descriptor's item is an [`Unlinked`], then its name, such as `[eventfd]` or `memfd:x`.
    /// With neither flag, it is the names of its path, last first, each ended by a zero.
    pub const UNLINKED: u8 = 32;
    /// The file at that path has been removed.
    pub const DELETED: u8 = 64;
}

/// A file that has no path, such as a pipe.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Unlinked {
    pub inode: u64,
    /// Its file system's, as `statfs` gives it.
    pub magic: u64,
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Socket {
    pub inode: u64,
    /// For `AF_INET`, the first four bytes.
    pub local: [u8; 16],
    pub remote: [u8; 16],
    /// In host order, as is `remote_port`.
    pub local_port: u16,
    pub remote_port: u16,
    pub family: u16,
    pub protocol: u16,
}
