//! Cgroup identities, and the record that names one.

use bytemuck::{Pod, Zeroable};

/// A cgroup's kernel id, with the hierarchy that it belongs to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct CgroupId(pub u64);

impl CgroupId {
    pub const NONE: Self = Self(0);
    /// The root of every hierarchy.
    pub const ROOT: Self = Self(1);
    /// Marks an id from the v1 CPU hierarchy, whose numbers overlap those of v2.
    pub const V1: u64 = 1 << 63;
}

pub const NAME_BYTES: usize = 256;

/// Sent when a cgroup first holds a thread, followed by its name; and when it is removed.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Notice {
    pub id: CgroupId,
    /// [`CgroupId::NONE`] when the cgroup was removed.
    pub parent: CgroupId,
}
