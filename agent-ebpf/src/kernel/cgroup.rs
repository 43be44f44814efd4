//! `struct cgroup`.

use super::{Address, Object, layout};
use crate::{cgroups::CgroupId, layout::Field};

/// A cgroup of the v2 hierarchy, or of the v1 hierarchy that has the CPU controller.
#[derive(Clone, Copy)]
pub struct Cgroup {
    object: Object,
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

    /// A task's v2 cgroup or, if that is the root, its cgroup under the CPU controller.
    #[inline(always)]
    pub(super) fn of(task: Object) -> Option<Self> {
        let set = task.follow(Field::TaskCgroups)?;
        let unified = Self { object: set.follow(Field::SetUnified)?, hierarchy: 0 };
        if !unified.is_root() {
            return Some(unified);
        }
        let object = set.follow(Field::SetCpu)?.follow(Field::CssCgroup)?;
        Some(Self { object, hierarchy: CgroupId::V1 })
    }

    #[inline(always)]
    pub fn is_root(self) -> bool {
        self.object.read::<u32>(Field::CgroupLevel) == 0
    }

    #[inline(always)]
    pub fn id(self) -> CgroupId {
        if self.is_root() {
            return CgroupId::ROOT;
        }
        match self.object.follow(Field::CgroupNode) {
            Some(node) => CgroupId(node.read::<u64>(Field::NodeId) | self.hierarchy),
            None => CgroupId::NONE,
        }
    }

    #[inline(always)]
    pub fn parent(self) -> Option<Self> {
        let object = self.object.follow(Field::CgroupParent)?.follow(Field::CssCgroup)?;
        Some(Self { object, ..self })
    }

    #[inline(always)]
    pub fn name(self) -> Address {
        self.object.address().follow(Field::CgroupNode).follow(Field::NodeName)
    }
}
