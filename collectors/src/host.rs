//! Where the host's file systems are mounted.

use std::{fs, path::PathBuf};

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

    /// The trimmed text of a file under sysfs, if it can be read.
    pub(crate) fn sys_text(&self, path: &str) -> Option<String> {
        trimmed(self.sysfs.join(path))
    }
}

pub(crate) fn trimmed(path: PathBuf) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).trim().to_owned())
}
