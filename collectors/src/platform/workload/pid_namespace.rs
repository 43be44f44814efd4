//! Whether the agent's PID namespace hides threads that it was asked to measure.
//!
//! Having a namespace is no fault: on kind and minikube the whole node is in one.

use std::{fs, path::Path};

use procfs::process::all_processes_with_root;

use super::{Mounts, Scope};
use crate::platform::{Host, Problem, capability::Namespace};

#[derive(Default)]
struct Count {
    visible: usize,
    hidden: usize,
}

impl Count {
    /// Adds a cgroup and its descendants. Version 2 lists a hidden thread as 0, and version 1 not at all.
    fn add(&mut self, cgroup: &Path, file: &str) {
        for id in fs::read_to_string(cgroup.join(file)).unwrap_or_default().lines() {
            *if id == "0" { &mut self.hidden } else { &mut self.visible } += 1;
        }
        let children = fs::read_dir(cgroup).into_iter().flatten().flatten();
        children
            .filter(|child| child.file_type().is_ok_and(|kind| kind.is_dir()))
            .for_each(|child| self.add(&child.path(), file));
    }
}

/// Whether every process that the agent sees is in its own cgroups, as in a container.
fn is_alone() -> bool {
    let procfs = Host::default().procfs;
    let cgroups = |process: &str| fs::read(procfs.join(process).join("cgroup")).ok();
    let own = cgroups("self");
    let mut others = all_processes_with_root(&procfs).into_iter().flatten().flatten();
    others.all(|other| cgroups(&other.pid.to_string()).is_none_or(|other| Some(other) == own))
}

pub fn hidden_threads(host: &Host, scope: &Scope) -> Option<Problem> {
    Namespace::Pid.own(host)?;
    let mounts = Mounts::find(host);
    let mut count = Count::default();
    let is_hidden = match scope {
        Scope::Process { .. } | Scope::ChildrenOf { .. } => false,
        Scope::Node => is_alone(),
        Scope::Cgroups(paths) => {
            for (root, file) in [(&mounts.unified, "cgroup.threads"), (&mounts.cpu, "tasks")] {
                let cgroups = root
                    .iter()
                    .flat_map(|root| paths.iter().map(|path| root.join(&path.as_str()[1..])));
                cgroups.for_each(|cgroup| count.add(&cgroup, file));
            }
            count.hidden > 0 || count.visible == 0 && is_alone()
        }
    };
    is_hidden.then(|| {
        Problem::new(
            "the agent has a PID namespace of its own, and can't measure the threads outside it",
            "Give it the host's: hostPID: true in Kubernetes, or --pid=host with Docker or Podman.",
        )
    })
}
