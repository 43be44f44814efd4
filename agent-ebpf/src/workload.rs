//! Whom a measurement belongs to.

use bytemuck::{Pod, Zeroable};

use crate::{cgroups::CgroupId, shared::Shared};

/// Whom time is charged to, or blamed on: a cgroup, or one of the constants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct WorkloadId(pub u64);

impl WorkloadId {
    pub const UNKNOWN: Self = Self(0);
    pub const IDLE: Self = Self(u64::MAX);
    pub const KERNEL: Self = Self(u64::MAX - 1);
    /// The followed process or command, in whichever cgroups it runs.
    pub const FOLLOWED: Self = Self(u64::MAX - 2);

    #[inline(always)]
    pub const fn of(cgroup: CgroupId) -> Self {
        Self(cgroup.0)
    }

    #[inline(always)]
    pub const fn cgroup(self) -> Option<CgroupId> {
        if self.0 == Self::UNKNOWN.0 || self.0 >= Self::FOLLOWED.0 {
            None
        } else {
            Some(CgroupId(self.0))
        }
    }
}

crate::shared_struct! {
    /// A thread as people know it. Its ids are those of the agent's PID namespace.
    #[derive(Debug)]
    pub struct ThreadInfo {
        pub tid: u32,
        pub pid: u32,
        pub workload_id: WorkloadId,
        pub name: [u8; 16],
    }
}

impl ThreadInfo {
    pub fn name(&self) -> &[u8] {
        self.name.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

/// Which threads the user asked about. Nothing private is taken from any other.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct ScopeFilter {
    /// Follow the threads of this process.
    pub follow_process: u32,
    /// Follow the processes that this thread starts, and their descendants.
    pub follow_children_of: u32,
    /// Whether only the cgroups in the `SCOPE` map are in scope.
    pub scoped: u32,
    pub agent_pid: u32,
}

crate::shared_struct! {
    /// What a program that runs in a thread's own context remembers of it, since finding it out takes
    /// many helper calls.
    #[derive(Debug, Default)]
    pub struct Caller {
        pub workload_id: WorkloadId,
        /// The rest holds while the `EPOCH` map's value is this.
        pub epoch: u32,
        pub scope_state: u32,
        /// In the agent's PID namespace.
        pub tid: u32,
        pub pid: u32,
    }
}

impl Caller {
    pub const OUT_OF_SCOPE: u32 = 0;
    pub const IN_SCOPE: u32 = 1;
    /// It is to become the followed command, but still runs the agent's code.
    pub const LAUNCHING: u32 = 2;
}

/// An entry of a table of such threads.
pub trait HasCaller: Pod {
    fn caller(thread: &Shared<Self>) -> &Shared<Caller>;
}
