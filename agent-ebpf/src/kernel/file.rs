//! `struct file` and `struct inode`.

use super::{Address, Struct};
use crate::{
    classify::{File, is_remote},
    layout::Field,
};

const O_DSYNC: u32 = 0o10_000;

/// An inode, and the open file through which it was reached, if any.
#[derive(Clone, Copy)]
pub struct OpenFile {
    pub file: Address,
    pub inode: Address,
}

impl OpenFile {
    #[inline(always)]
    pub fn of(task: impl Struct, descriptor: u32) -> Option<Self> {
        let table = task.pointee(Field::TaskFiles)?.pointee(Field::FilesTable)?;
        if descriptor >= table.field(Field::TableSize) {
            return None;
        }
        // Older verifiers can't follow a pointer to a pointer.
        let files = Address(table.field(Field::TableFiles));
        let file = Address(files.plus(descriptor as usize * 8).load());
        (file.0 != 0).then(|| Self { file, inode: file.follow(Field::FileInode) })
    }

    #[inline(always)]
    fn file_system(&self) -> Address {
        self.inode.follow(Field::InodeSuper)
    }

    #[inline(always)]
    pub fn file_system_device(&self) -> u32 {
        self.file_system().read(Field::SuperDevice)
    }
}

impl File for OpenFile {
    #[inline(always)]
    fn mode(&self) -> u16 {
        self.inode.read(Field::InodeMode)
    }

    #[inline(always)]
    fn device(&self) -> u32 {
        self.inode.read(Field::InodeDevice)
    }

    #[inline(always)]
    fn file_system_magic(&self) -> u32 {
        self.file_system().read(Field::SuperMagic)
    }

    #[inline(always)]
    fn file_system_is_frozen(&self) -> bool {
        self.file_system().read::<u16>(Field::SuperFrozen) != 0
    }

    #[inline(always)]
    fn is_synchronous(&self) -> bool {
        self.file.0 != 0 && self.file.read::<u32>(Field::FileFlags) & O_DSYNC != 0
    }
}

crate::checked_once! {
    /// If `pointer` is an inode, a file or a dentry of a remote file system, that one's device; else 0.
    pub fn remote_device_of(pointer: u64) -> u64 {
        let pointer = Address(pointer);
        let as_inode = pointer.follow(Field::InodeSuper);
        let as_file = pointer.follow(Field::FileInode).follow(Field::InodeSuper);
        let as_dentry = pointer.follow(Field::DentrySuper);
        for file_system in [as_inode, as_file, as_dentry] {
            if is_remote(file_system.read(Field::SuperMagic)) {
                return file_system.read::<u32>(Field::SuperDevice).into();
            }
        }
        0
    }
}
