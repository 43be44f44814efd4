//! Names the owners that the kernel reports.

use std::sync::Arc;

use stallscope_ebpf::offcpu::{Owner, Who};

use crate::{
    model::{Culprit, Thread},
    workload::{Cgroups, Scope, Workload, to_text},
};

pub struct Owners {
    pub cgroups: Arc<Cgroups>,
    pub scope: Scope,
    followed: Option<Arc<Workload>>,
    unnamed: Arc<Workload>,
}

impl Owners {
    pub fn new(cgroups: Arc<Cgroups>, scope: Scope) -> Self {
        let followed = match &scope {
            Scope::Process { name, .. } | Scope::ChildrenOf { name, .. } => {
                Some(Workload::new(name, None, None))
            }
            Scope::Node | Scope::Cgroups(_) => None,
        };
        Self { cgroups, scope, followed, unnamed: Workload::new(Workload::OVERFLOW, None, None) }
    }

    fn workload(&self, owner: Owner) -> Option<Arc<Workload>> {
        if owner == Owner::FOLLOWED {
            self.followed.clone()
        } else {
            self.cgroups.get(owner.cgroup()?)
        }
    }

    pub fn named(&self, owner: Owner) -> Arc<Workload> {
        self.workload(owner).unwrap_or_else(|| Arc::clone(&self.unnamed))
    }

    /// `None` if the owner is out of scope.
    pub fn in_scope(&self, owner: Owner) -> Option<Arc<Workload>> {
        Some(self.named(owner)).filter(|workload| {
            owner == Owner::FOLLOWED || self.scope.contains_cgroup(&workload.name)
        })
    }

    pub fn thread(&self, who: &Who) -> Thread {
        let name = who.name.split(|&byte| byte == 0).next().unwrap_or_default();
        Thread { tid: who.tid, pid: who.pid, name: to_text(name), workload: self.named(who.owner) }
    }

    pub fn culprit(&self, owner: Owner) -> Culprit {
        match owner {
            Owner::IDLE => Culprit::Idle,
            Owner::KERNEL => Culprit::Kernel,
            _ => self.workload(owner).map_or(Culprit::Unknown, Culprit::Workload),
        }
    }
}
