//! A cgroup for a benchmark's load.

use std::fs;
use std::path::{Path, PathBuf};
use std::process;

use anyhow::{Context, Result};

/// The v2 hierarchy of a hybrid host, the CPU controller of a v1 host, and a v2 host's root.
const HIERARCHIES: [&str; 3] = ["/sys/fs/cgroup/unified", "/sys/fs/cgroup/cpu", "/sys/fs/cgroup"];

/// Removed on drop, by when it must be empty.
pub struct Cgroup {
    /// Counted from the cgroup root.
    pub path: String,
    dir: PathBuf,
}

impl Cgroup {
    pub fn create() -> Result<Self> {
        let root = HIERARCHIES
            .into_iter()
            .find(|root| Path::new(root).join("cgroup.procs").exists())
            .context("no cgroup hierarchy is mounted under /sys/fs/cgroup")?;
        let path = format!("/stallscope-bench-{}", process::id());
        let dir = PathBuf::from(format!("{root}{path}"));
        fs::create_dir(&dir).with_context(|| format!("can't create {}", dir.display()))?;
        Ok(Self { path, dir })
    }

    pub fn child(&self, name: &str) -> Result<Self> {
        let (path, dir) = (format!("{}/{name}", self.path), self.dir.join(name));
        fs::create_dir(&dir).with_context(|| format!("can't create {}", dir.display()))?;
        Ok(Self { path, dir })
    }

    pub fn add(&self, pid: u32) -> Result<()> {
        fs::write(self.dir.join("cgroup.procs"), pid.to_string())
            .with_context(|| format!("can't move process {pid} into {}", self.dir.display()))
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir(&self.dir) {
            eprintln!("warning: can't remove {}: {error}", self.dir.display());
        }
    }
}
