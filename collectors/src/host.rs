//! Where the host's file systems are mounted.

use std::{fmt::Display, fs, path::PathBuf};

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

    /// A field of the `status` of a process, which is named as in procfs.
    pub fn status(&self, process: impl Display, field: &str) -> Option<String> {
        let status = self.proc_text(&format!("{process}/status"))?;
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.map(|value| value.trim().to_owned())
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
