//! The cgroup file systems.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use stallscope_ebpf::cgroups::CgroupId;
use stallscope_model::CgroupPath;

use crate::platform::{Host, capability::Namespace};

/// Where the two hierarchies that name workloads are mounted.
#[derive(Clone, Debug)]
pub struct Mounts {
    base: PathBuf,
    pub unified: Option<PathBuf>,
    /// The CPU controller, if it is on v1.
    pub cpu: Option<PathBuf>,
    /// These two name no workloads.
    pub(super) memory: Option<PathBuf>,
    pub(super) blkio: Option<PathBuf>,
    pub(super) in_namespace: bool,
}

impl Mounts {
    pub fn find(host: &Host) -> Self {
        let base = host.sysfs.join("fs/cgroup");
        let first_with = |file, names: &[&str]| {
            names.iter().map(|name| base.join(name)).find(|root| root.join(file).exists())
        };
        Self {
            unified: first_with("cgroup.controllers", &["", "unified"]),
            cpu: first_with("cpu.shares", &["cpu", "cpu,cpuacct", "cpuacct,cpu"]),
            memory: first_with("memory.limit_in_bytes", &["memory"]),
            blkio: first_with("tasks", &["blkio"]),
            in_namespace: Namespace::Cgroup.own(host).is_some(),
            base,
        }
    }

    /// Counts a path from the cgroup root, if it was given under a mount point.
    pub fn relative(&self, path: &CgroupPath) -> CgroupPath {
        let is_v2_only = self.unified.as_deref() == Some(&self.base);
        let under = |base: &Path| Path::new(path.as_str()).strip_prefix(base).ok();
        let Some(rest) = under(&self.base).or_else(|| under(Path::new("/sys/fs/cgroup"))) else {
            return path.clone();
        };
        // With v1, the first step names the hierarchy.
        let rest: PathBuf = rest.iter().skip(usize::from(!is_v2_only)).collect();
        format!("/{}", rest.display()).parse().unwrap_or_else(|_| path.clone())
    }

    /// The cgroups with this path. A cgroup's id is its inode, but in a cgroup namespace the same
    /// path may lead to another.
    pub(crate) fn ids(&self, path: &CgroupPath) -> impl Iterator<Item = CgroupId> {
        let roots = [(&self.unified, 0), (&self.cpu, CgroupId::V1)]
            .into_iter()
            .filter(|_| !self.in_namespace);
        roots.filter_map(|(root, hierarchy)| {
            Some(CgroupId(
                root.as_ref()?.join(&path.as_str()[1..]).metadata().ok()?.ino() | hierarchy,
            ))
        })
    }

    /// Whether the cgroup surely doesn't exist. In a cgroup namespace, the mounts may hide it.
    pub fn lacks(&self, path: &CgroupPath) -> bool {
        let mut roots = [&self.unified, &self.cpu].into_iter().flatten().peekable();
        !self.in_namespace
            && roots.peek().is_some()
            && !roots.any(|root| root.join(&path.as_str()[1..]).is_dir())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn relative(files: &[&str], path: &str) -> String {
        let sysfs = tempfile::tempdir().unwrap();
        for file in files {
            let file = sysfs.path().join("fs/cgroup").join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        let mounts = Mounts::find(&Host { sysfs: sysfs.path().into(), ..Host::default() });
        mounts.relative(&path.parse().unwrap()).to_string()
    }

    #[test]
    fn a_path_under_a_mount_point_is_understood_in_every_mode() {
        let hybrid = ["unified/cgroup.controllers", "cpu/cpu.shares"];
        assert_eq!(relative(&["cgroup.controllers"], "/sys/fs/cgroup/cpu/a"), "/cpu/a");
        assert_eq!(relative(&hybrid, "/sys/fs/cgroup/unified/a"), "/a");
        assert_eq!(relative(&hybrid, "/sys/fs/cgroup/cpu,cpuacct/a/b"), "/a/b");
        assert_eq!(relative(&hybrid, "/cpu/a"), "/cpu/a");
    }
}
