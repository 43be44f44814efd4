//! `struct cgroup`.

use super::{Address, Object, Struct, layout};
use crate::{cgroups::CgroupId, layout::Field};

/// A cgroup of the v2 hierarchy, or of the v1 hierarchy that has the CPU controller.
#[derive(Clone, Copy)]
pub struct Cgroup<S = Object> {
    object: S,
    /// [`CgroupId::V1`] or 0.
    hierarchy: u64,
}

impl Cgroup {
    /// Walks towards the root stop after this many steps.
    pub const MAX_DEPTH: usize = 32;

    /// `None` for a cgroup of any other hierarchy.
    #[inline(always)]
    pub fn new(object: Object) -> Option<Self> {
        let root = object.follow(Field::CgroupHierarchy)?;
        if root.read::<u32>(Field::HierarchyId) == 0 {
            return Some(Self { object, hierarchy: 0 });
        }
        let controllers: u32 = root.read(Field::HierarchyControllers);
        (controllers & layout(|layout| &layout.cpu_controller_mask) != 0)
            .then_some(Self { object, hierarchy: CgroupId::V1 })
    }
}

impl Cgroup<Address> {
    /// As one number, for a function that is checked once. Structs are aligned, so bit 0 is free.
    #[inline(always)]
    pub fn pack(self) -> u64 {
        self.object.0 | self.hierarchy >> 63
    }

    #[inline(always)]
    pub fn unpack(packed: u64) -> Self {
        Self { object: Address(packed & !1), hierarchy: packed << 63 }
    }

    #[inline(always)]
    pub fn name(self) -> Address {
        self.object.follow(Field::CgroupNode).follow(Field::NodeName)
    }

    /// Applies `step` to each cgroup from this one up, until it gives a number that is no cgroup.
    #[inline(always)]
    pub fn climb(self, step: extern "C" fn(u64) -> u64) -> u64 {
        let mut next = self.pack();
        for _ in 0..Cgroup::MAX_DEPTH {
            next = step(next);
            // Hidden, or the verifier would follow each turn's bounds.
            if crate::opaque(next) <= 1 {
                return next;
            }
        }
        0
    }
}

impl<S: Struct> Cgroup<S> {
    /// A task's v2 cgroup or, if that is the root, its cgroup under the CPU controller.
    #[inline(always)]
    pub fn of(task: S) -> Option<Self> {
        let set = task.pointee(Field::TaskCgroups)?;
        let unified = Self { object: set.pointee(Field::SetUnified)?, hierarchy: 0 };
        if !unified.is_root() {
            return Some(unified);
        }
        let object = set.pointee(Field::SetCpu)?.pointee(Field::CssCgroup)?;
        Some(Self { object, hierarchy: CgroupId::V1 })
    }

    #[inline(always)]
    pub fn is_root(self) -> bool {
        self.object.field::<u32>(Field::CgroupLevel) == 0
    }

    #[inline(always)]
    pub fn id(self) -> CgroupId {
        if self.is_root() {
            return CgroupId::ROOT;
        }
        match self.object.pointee(Field::CgroupNode) {
            Some(node) => CgroupId(node.field::<u64>(Field::NodeId) | self.hierarchy),
            None => CgroupId::NONE,
        }
    }

    #[inline(always)]
    pub fn parent(self) -> Option<Self> {
        let object = self.object.pointee(Field::CgroupParent)?.pointee(Field::CssCgroup)?;
        Some(Self { object, ..self })
    }
}
