//! Narrows sampling to the scope in the kernel, as far as perf events can.

use std::{fs, os::unix::fs::MetadataExt, path::PathBuf};

use crate::{
    Host,
    capability::Namespace,
    workload::{CgroupPath, Mounts, Scope},
};

/// Each takes an event on every CPU.
const MAX_CGROUPS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Everyone,
    /// The inode tells a cgroup from a later one of the same name.
    Cgroup {
        folder: PathBuf,
        inode: u64,
    },
    /// With the threads and processes that it starts.
    Thread(u32),
    /// The processes that this thread starts, each from its exec on.
    ChildrenOf(u32),
}

/// Whether the `perf_event` controller exists, and no v1 hierarchy has taken it.
pub fn is_perf_on_v2(host: &Host) -> bool {
    let controllers = host.proc_text("cgroups").unwrap_or_default();
    controllers.lines().any(|line| line.starts_with("perf_event\t0\t") && line.ends_with("\t1"))
}

pub fn of(scope: &Scope, host: &Host) -> Vec<Target> {
    match scope {
        Scope::Node => vec![Target::Everyone],
        Scope::Cgroups(tops) => cgroups(tops, host).unwrap_or_else(|| vec![Target::Everyone]),
        Scope::ChildrenOf { tid, .. } => vec![Target::ChildrenOf(*tid)],
        Scope::Process { pid, .. } => {
            let threads = fs::read_dir(Host::default().procfs.join(format!("{pid}/task")));
            let names = threads.into_iter().flatten().flatten().map(|thread| thread.file_name());
            names.filter_map(|name| name.to_str()?.parse().ok().map(Target::Thread)).collect()
        }
    }
}

/// `None` unless events on v2 cgroups see the whole scope.
fn cgroups(tops: &[CgroupPath], host: &Host) -> Option<Vec<Target>> {
    let mounts = Mounts::find(host);
    let folder = |root: &PathBuf, top: &CgroupPath| root.join(&top.as_str()[1..]);
    let is_on_v1 = |top| mounts.cpu.as_ref().is_some_and(|cpu| folder(cpu, top).exists());
    if tops.len() > MAX_CGROUPS
        || !is_perf_on_v2(host)
        || Namespace::Cgroup.own(host).is_some()
        || tops.iter().any(is_on_v1)
    {
        return None;
    }
    let (unified, mut targets) = (mounts.unified.as_ref()?, Vec::new());
    for top in tops {
        // A thread under two events would be sampled twice.
        let is_nested = tops.iter().any(|other| other != top && other.contains(top.as_str()));
        let folder = folder(unified, top);
        let target = folder.metadata().map(|found| Target::Cgroup { folder, inode: found.ino() });
        targets.extend(target.ok().filter(|target| !is_nested && !targets.contains(target)));
    }
    Some(targets)
}
