//! What the off-CPU programs find out about waits for disks, memory and locks.

use bytemuck::{Pod, Zeroable};

use crate::{
    cgroups::CgroupId,
    workload::{ThreadInfo, WorkloadId},
};

/// Whose block requests these are. One that a kernel thread made has only its cgroup, if that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Source {
    /// The address of the disk's `struct request_queue`.
    pub queue: u64,
    pub workload_id: WorkloadId,
    /// Under the I/O controller.
    pub cgroup: CgroupId,
}

impl Source {
    /// In place of a workload, for the flushes of the disk's cache.
    pub const FLUSHES: WorkloadId = WorkloadId::IDLE;
}

crate::shared_struct! {
    /// Those that have ended. Times are in nanoseconds.
    #[derive(Debug)]
    pub struct Requests {
        pub count: u64,
        pub read_bytes: u64,
        pub written_bytes: u64,
        pub latency: u64,
        /// The part of it that was for reads.
        pub read_latency: u64,
        /// The disk's time. Each moment in which it has work goes to the request that ends next.
        pub busy: u64,
        /// Of one that had data.
        pub shortest: u64,
        pub disk: [u8; 32],
    }
}

/// Who dirties the page cache of which file system.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Dirtier {
    pub workload_id: WorkloadId,
    /// The kernel's `dev_t`.
    pub device: u64,
}

crate::shared_struct! {
    /// The times that a workload's threads have made room.
    pub struct Reclaimed {
        /// On a CPU, in nanoseconds.
        pub time: u64,
        /// The refaults of its memory cgroup at the first and at the last. Both are 0 on kernels that
        /// show them in every cgroup's `memory.stat`.
        pub first_refaults: u64,
        pub last_refaults: u64,
    }
}

/// Room for a path's names, besides that for the last one.
pub const PATH_BYTES: usize = 512;
pub const NAME_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockKind {
    /// The thread is blocked in the kernel, and on no lock that can be found.
    None,
    File,
    Mutex,
    Semaphore,
}

/// A thread that was seen to wait.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct LockWait {
    pub thread_info: ThreadInfo,
    /// Of a kernel lock, if that has just one.
    pub holder: WorkloadId,
    /// Of a file lock: the address of the open file or of the table of descriptors that holds it.
    /// 0 if that isn't clear.
    pub owner: u64,
    pub inode: u64,
    /// The process that took it, in the kernel's first PID namespace. An OFD lock has none.
    pub taker: u32,
    /// A [`LockKind`].
    pub kind: u16,
    /// A [`ThreadState`](crate::state::ThreadState).
    pub state: u16,
    pub path_length: u32,
    /// Whether `path` goes up to the root.
    pub is_whole: u32,
    /// Names that each end in a zero, the file's own first. Empty if the thread is out of scope.
    pub path: [u8; PATH_BYTES + NAME_BYTES],
}

crate::shared_struct! {
    /// The search for whoever has the `owner` of a [`LockWait`].
    pub struct Holder {
        /// [`WorkloadId::UNKNOWN`] until one is found.
        pub workload_id: WorkloadId,
        pub taker: u32,
        /// The taker still has it, or else: several workloads have.
        pub is_taker: u16,
        pub is_shared: u16,
    }
}
