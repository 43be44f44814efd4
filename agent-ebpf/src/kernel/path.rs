//! `struct path`, and the way from one towards the root.

use bytemuck::{Pod, Zeroable};

use super::Address;
use crate::layout::Field;

#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Path {
    /// A `struct vfsmount`.
    mount: Address,
    dentry: Address,
}

/// One step towards the root.
pub enum PathStep {
    /// Out of a file or folder of this name.
    Name(Address),
    Mount,
    /// There was nothing above.
    Top,
}

impl Path {
    #[inline(always)]
    pub fn of(file: Address) -> Self {
        file.read(Field::FilePath)
    }

    #[inline(always)]
    pub fn root_of(task: Address) -> Self {
        task.follow(Field::TaskRoots).read(Field::RootsRoot)
    }

    #[inline(always)]
    pub fn name(self) -> Address {
        self.dentry.follow(Field::DentryName)
    }

    /// Whether its file system makes up a name for it, as for a pipe.
    #[inline(always)]
    pub fn is_unlinked(self) -> bool {
        let operations = self.dentry.follow(Field::DentryOperations);
        operations.0 != 0
            && operations.follow(Field::OperationsName).0 != 0
            && self.dentry != self.mount.follow(Field::MountRoot)
    }

    #[inline(always)]
    pub fn is_deleted(self) -> bool {
        self.dentry.follow(Field::DentryHashed).0 == 0
            && self.dentry != self.dentry.follow(Field::DentryParent)
    }

    #[inline(always)]
    pub fn climb(&mut self) -> PathStep {
        if self.dentry == self.mount.follow(Field::MountRoot) {
            let mount = self.mount.container(Field::MountPublic);
            let parent = mount.follow(Field::MountParent);
            self.mount = parent.at(Field::MountPublic);
            self.dentry = mount.follow(Field::MountPoint);
            return if parent == mount { PathStep::Top } else { PathStep::Mount };
        }
        let name = self.name();
        let parent = self.dentry.follow(Field::DentryParent);
        if core::mem::replace(&mut self.dentry, parent) == parent {
            PathStep::Top
        } else {
            PathStep::Name(name)
        }
    }
}
