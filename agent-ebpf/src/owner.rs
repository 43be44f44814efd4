//! Whom a measurement belongs to.

use bytemuck::{Pod, Zeroable};

use crate::cgroups::CgroupId;

/// Whom time is charged to, or blamed on: a cgroup, or one of the constants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Owner(pub u64);

impl Owner {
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
