//! Where the host's file systems are mounted.

use std::{
    fs,
    path::{Path, PathBuf},
};

use procfs::FromRead;
use serde::{Deserialize, Serialize};

/// The `[host]` section of the config.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
pub struct Host {
    pub procfs: PathBuf,
    pub sysfs: PathBuf,
    pub rootfs: PathBuf,
}

impl Default for Host {
    fn default() -> Self {
        Self { procfs: "/proc".into(), sysfs: "/sys".into(), rootfs: "/".into() }
    }
}

impl Host {
    /// The trimmed text of a file under procfs, if it can be read.
    pub(crate) fn proc_text(&self, path: &str) -> Option<String> {
        trimmed(self.procfs.join(path))
    }

    /// A file under procfs, as the procfs crate reads it. Workloads' names need not be UTF-8.
    pub fn parse<T: FromRead>(&self, path: impl AsRef<Path>) -> Option<T> {
        let bytes = fs::read(self.procfs.join(path)).ok()?;
        T::from_read(String::from_utf8_lossy(&bytes).as_bytes()).ok()
    }

    /// In a pod, this is the pod's.
    pub fn name(&self) -> Option<String> {
        self.proc_text("sys/kernel/hostname")
    }

    /// The trimmed text of a file under sysfs, if it can be read.
    pub(crate) fn sys_text(&self, path: &str) -> Option<String> {
        trimmed(self.sysfs.join(path))
    }
}

pub(crate) fn trimmed(path: PathBuf) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).trim().to_owned())
}
