//! The files of one cgroup controller.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use procfs::{ProcessCGroup, ProcessCGroups};
use stallscope_model::CgroupPath;

use super::Mounts;
use crate::platform::{Host, host::trimmed};

pub struct Controller {
    host: Host,
    /// On v1.
    name: &'static str,
    root: Option<PathBuf>,
    pub is_v1: bool,
    mounts: Mounts,
}

/// A cgroup under a controller.
#[derive(Clone)]
pub struct Folder {
    pub cgroup: String,
    directory: PathBuf,
    /// How many of its ancestors are mounted.
    depth: usize,
}

impl Folder {
    pub fn read(&self, file: &str) -> Option<String> {
        trimmed(self.directory.join(file))
    }

    pub fn number(&self, file: &str) -> Option<u64> {
        self.read(file)?.parse().ok()
    }

    /// Itself first, and without the root.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> {
        let all = Path::new(&self.cgroup).ancestors().zip(self.directory.ancestors());
        all.zip((0..=self.depth).rev()).filter_map(|((cgroup, directory), depth)| {
            let cgroup = cgroup.to_str().filter(|cgroup| *cgroup != "/")?.into();
            Some(Self { cgroup, directory: directory.into(), depth })
        })
    }

    pub fn id(&self) -> Option<u64> {
        Some(self.directory.metadata().ok()?.ino())
    }
}

/// In a file with a name and a number on each line.
pub fn counter(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

impl Controller {
    pub fn cpu(host: &Host) -> Self {
        Self::new(host, "cpu", |mounts| &mounts.cpu)
    }

    pub fn memory(host: &Host) -> Self {
        Self::new(host, "memory", |mounts| &mounts.memory)
    }

    pub fn io(host: &Host) -> Self {
        Self::new(host, "blkio", |mounts| &mounts.blkio)
    }

    fn new(host: &Host, name: &'static str, on_v1: fn(&Mounts) -> &Option<PathBuf>) -> Self {
        let mounts = Mounts::find(host);
        let root = on_v1(&mounts).clone().or(mounts.unified.clone());
        Self { host: host.clone(), name, root, is_v1: on_v1(&mounts).is_some(), mounts }
    }

    /// The cgroup with this path, if it exists.
    pub fn folder(&self, cgroup: &str) -> Option<Folder> {
        self.folder_under(self.root.as_ref()?, cgroup)
    }

    /// The same, or else its nearest ancestor that does: it may have just been removed.
    pub fn nearest(&self, cgroup: &str) -> Option<Folder> {
        CgroupPath::ancestors(cgroup).find_map(|cgroup| self.folder(cgroup))
    }

    /// On a node that is a container, what is mounted as the root is the container's cgroup.
    fn folder_under(&self, root: &Path, cgroup: &str) -> Option<Folder> {
        let tops = if self.mounts.in_namespace { usize::MAX } else { 1 };
        let mut below = cgroup.match_indices('/').take(tops).map(|(at, _)| &cgroup[at + 1..]);
        let below = below.find(|below| root.join(below).is_dir())?;
        let depth = Path::new(below).components().count();
        Some(Folder { cgroup: cgroup.into(), directory: root.join(below), depth })
    }

    /// The cgroup under which it has a process. A cgroup namespace hides that.
    pub fn cgroup_of(&self, pid: u32) -> Option<String> {
        let memberships: ProcessCGroups =
            self.host.parse(format!("{pid}/cgroup")).filter(|_| !self.mounts.in_namespace)?;
        let has_controller = |cgroup: &ProcessCGroup| match self.is_v1 {
            true => cgroup.controllers.iter().any(|name| name == self.name),
            false => cgroup.controllers.is_empty(),
        };
        memberships.into_iter().find(has_controller).map(|cgroup| cgroup.pathname)
    }

    /// Where it has a workload's processes. On v1, that can be under another path.
    pub fn folder_of(&self, workload: &str) -> Option<Folder> {
        self.folder(workload).or_else(|| {
            let mut roots = [&self.mounts.unified, &self.mounts.cpu].into_iter().flatten();
            let pid = roots.find_map(|root| {
                let members = self.folder_under(root, workload)?.read("cgroup.procs")?;
                members.lines().next()?.parse().ok()
            })?;
            self.folder(&self.cgroup_of(pid)?)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn on_v1_a_workload_is_found_under_another_path_through_one_of_its_processes() {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("fs/cgroup/unified/cgroup.controllers", ""),
            ("fs/cgroup/unified/system.slice/db.service/cgroup.procs", "41\n42\n"),
            ("fs/cgroup/memory/memory.limit_in_bytes", "0"),
            ("fs/cgroup/memory/databases/small/memory.limit_in_bytes", "4096"),
            ("41/cgroup", "4:memory:/databases/small\n0::/system.slice/db.service\n"),
        ] {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let (procfs, sysfs) = (root.path().into(), root.path().into());
        let memory = Controller::memory(&Host { procfs, sysfs, ..Host::default() });
        let found = memory.folder_of("/system.slice/db.service").unwrap();
        assert_eq!(found.number("memory.limit_in_bytes"), Some(4096));
        let cgroups: Vec<_> = found.ancestors().map(|folder| folder.cgroup).collect();
        assert_eq!(cgroups, ["/databases/small", "/databases"]);
    }
}
