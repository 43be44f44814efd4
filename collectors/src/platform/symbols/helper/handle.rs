//! References to a workload's files.

use std::{
    fs::{File, Metadata, OpenOptions},
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    fcntl::{OFlag, OpenHow, ResolveFlag, openat2},
};

/// Keeps a file within reach without opening it, which could block on a FIFO or wake a device.
pub struct Handle(File);

/// Tells apart files, and versions of one file.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Stamp {
    device: u64,
    inode: u64,
    size: u64,
    modified: (i64, i64),
}

impl Handle {
    /// For the links in procfs.
    pub fn follow(link: &Path) -> Option<Self> {
        OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(link).ok().map(Self)
    }

    /// Resolves a path as if this directory were the root, so that no link leads out of it.
    pub fn inside(&self, path: &Path) -> Option<Self> {
        let how = OpenHow::new()
            .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
            .resolve(ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_MAGICLINKS);
        // The kernel gives up on `..` if anything is renamed or mounted meanwhile.
        let mut attempts = (0..4).map(|_| openat2(&self.0, path, how));
        let opened = attempts.find(|result| !matches!(result, Err(Errno::EAGAIN)))?;
        opened.ok().map(|descriptor| Self(descriptor.into()))
    }

    /// `None` unless it is a regular file.
    pub fn metadata(&self) -> Option<Metadata> {
        self.0.metadata().ok().filter(Metadata::is_file)
    }

    pub fn stamp(&self) -> Option<Stamp> {
        self.metadata().map(|file| Stamp {
            device: file.dev(),
            inode: file.ino(),
            size: file.size(),
            modified: (file.mtime(), file.mtime_nsec()),
        })
    }

    /// `None` unless it is a regular file.
    pub fn open(&self) -> Option<File> {
        self.metadata()?;
        // A lease would otherwise hold this up.
        OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(self.path()).ok()
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }
}
