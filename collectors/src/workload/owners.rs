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
    /// For threads whose cgroup's name was lost. It may be in a namespace that is left out.
    stray: Arc<Workload>,
    shows_all: bool,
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
        let unnamed = Workload::new(Workload::OVERFLOW, None, None);
        let shows_all = services.directory.namespaces.are_all();
        let stray = if shows_all { Arc::clone(&unnamed) } else { Workload::hidden() };
        Ok(Self { cgroups, scope, followed, unnamed, stray, shows_all })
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

    /// Whether a thread's name, stacks and calls may be told.
    pub fn may_tell_of(&self, who: &Who) -> bool {
        // Asked for every stack, and most nodes leave nothing out.
        self.shows_all || self.home_of(who).mentioned().is_some()
    }

    fn home_of(&self, who: &Who) -> Arc<Workload> {
        self.workload(who.owner).unwrap_or_else(|| Arc::clone(&self.stray))
    }

    pub fn thread(&self, who: &Who) -> Thread {
        Thread {
            tid: who.tid,
            pid: who.pid,
            name: to_text(who.name()),
            workload: self.home_of(who),
        }
    }

    /// `None` if there was none, or it must not be named.
    pub fn waker(&self, who: &Who) -> Option<Thread> {
        (who.tid != 0 && self.may_tell_of(who)).then(|| self.thread(who))
    }

    pub fn culprit(&self, owner: Owner) -> Culprit {
        match owner {
            Owner::IDLE => Culprit::Idle,
            Owner::KERNEL => Culprit::Kernel,
            _ => self.workload(owner).map_or(Culprit::Unknown, Culprit::Workload),
        }
    }
}
