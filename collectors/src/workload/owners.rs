//! Names the owners that the kernel reports.

use std::sync::Arc;

use stallscope_ebpf::owner::{Owner, Who};

use super::{Cgroups, Scope, Workload, to_text};
use crate::{
    Services, State,
    model::{Culprit, Thread},
};

pub struct Owners {
    pub cgroups: Arc<Cgroups>,
    pub scope: Scope,
    followed: Option<Arc<Workload>>,
    unnamed: Arc<Workload>,
}

impl Owners {
    pub fn new(services: &Services) -> Result<Self, State> {
        let (cgroups, scope) = (services.cgroups()?, services.scope.clone());
        let followed = match &scope {
            Scope::Process { name, .. } | Scope::ChildrenOf { name, .. } => {
                Some(Workload::new(name, None, None))
            }
            Scope::Node | Scope::Cgroups(_) => None,
        };
        Ok(Self {
            cgroups,
            scope,
            followed,
            unnamed: Workload::new(Workload::OVERFLOW, None, None),
        })
    }

    /// `None` if its name was lost, or has been forgotten.
    pub fn workload(&self, owner: Owner) -> Option<Arc<Workload>> {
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
            owner == Owner::FOLLOWED || self.scope.contains_cgroup(&workload.path)
        })
    }

    pub fn thread(&self, who: &Who) -> Thread {
        Thread {
            tid: who.tid,
            pid: who.pid,
            name: to_text(who.name()),
            workload: self.named(who.owner),
        }
    }

    /// `None` if there was none, or it must not be named.
    pub fn waker(&self, who: &Who) -> Option<Thread> {
        let thread = (who.tid != 0).then(|| self.thread(who));
        thread.filter(|thread| thread.workload.mentioned().is_some())
    }

    pub fn culprit(&self, owner: Owner) -> Culprit {
        match owner {
            Owner::IDLE => Culprit::Idle,
            Owner::KERNEL => Culprit::Kernel,
            _ => self.workload(owner).map_or(Culprit::Unknown, Culprit::Workload),
        }
    }
}
