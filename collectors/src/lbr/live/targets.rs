//! Narrows sampling to the scope in the kernel, as far as perf events can.

use std::{os::unix::fs::MetadataExt, path::PathBuf};

use procfs::{CGroupController, CGroupControllers, process::Process};
use stallscope_model::CgroupPath;

use crate::platform::{
    Host,
    capability::Namespace,
    workload::{Mounts, Scope},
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
    let is_on_v2 = |controller: &CGroupController| {
        controller.name == "perf_event" && controller.hierarchy == 0 && controller.enabled
    };
    host.parse("cgroups").is_some_and(|CGroupControllers(all)| all.iter().any(is_on_v2))
}

pub fn of(scope: &Scope, host: &Host) -> Vec<Target> {
    match scope {
        Scope::Node => vec![Target::Everyone],
        Scope::Cgroups(roots) => cgroups(roots, host).unwrap_or_else(|| vec![Target::Everyone]),
        Scope::ChildrenOf { tid, .. } => vec![Target::ChildrenOf(*tid)],
        Scope::Process { pid, .. } => {
            let threads =
                Process::new(*pid as i32).and_then(|process| process.tasks()).into_iter().flatten();
            threads.flatten().map(|thread| Target::Thread(thread.tid as u32)).collect()
        }
    }
}

/// `None` unless events on v2 cgroups see the whole scope.
fn cgroups(roots: &[CgroupPath], host: &Host) -> Option<Vec<Target>> {
    let mounts = Mounts::find(host);
    let folder = |root: &PathBuf, top: &CgroupPath| root.join(&top.as_str()[1..]);
    let is_on_v1 = |top| mounts.cpu.as_ref().is_some_and(|cpu| folder(cpu, top).exists());
    if roots.len() > MAX_CGROUPS
        || !is_perf_on_v2(host)
        || Namespace::Cgroup.own(host).is_some()
        || roots.iter().any(is_on_v1)
    {
        return None;
    }
    let unified = mounts.unified.as_ref()?;
    let mut targets = Vec::new();
    for top in roots {
        // A thread under two events would be sampled twice.
        let is_nested = roots.iter().any(|other| other != top && other.contains(top.as_str()));
        let folder = folder(unified, top);
        let target = folder.metadata().map(|found| Target::Cgroup { folder, inode: found.ino() });
        targets.extend(target.ok().filter(|target| !is_nested && !targets.contains(target)));
    }
    Some(targets)
}
