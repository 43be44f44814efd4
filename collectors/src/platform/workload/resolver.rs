//! Names the workloads that the kernel reports.

use std::sync::Arc;

use stallscope_ebpf::workload::{ThreadInfo, WorkloadId};
use stallscope_model::{Culprit, Identity, Thread};

use super::{Cgroups, Scope, Workload, to_text};
use crate::platform::workload::{Directory, LiveCulprit, LiveThread};

pub struct Resolver {
    pub cgroups: Arc<Cgroups>,
    pub scope: Scope,
    followed: Option<Arc<Workload>>,
    unnamed: Arc<Workload>,
    /// For threads whose cgroup's name was lost. It may be in a namespace that is left out.
    stray: Arc<Workload>,
    /// No namespace is left out.
    pub shows_all: bool,
}

impl Resolver {
    pub fn new(cgroups: Arc<Cgroups>, scope: Scope, directory: &Directory) -> Self {
        let followed = match &scope {
            Scope::Process { name, .. } | Scope::ChildrenOf { name, .. } => {
                Some(Workload::new(name, None, None))
            }
            Scope::Node | Scope::Cgroups(_) => None,
        };
        let unnamed = Workload::new(Identity::OVERFLOW, None, None);
        let shows_all = directory.namespaces.are_all();
        let stray = if shows_all { Arc::clone(&unnamed) } else { Workload::hidden() };
        Self { cgroups, scope, followed, unnamed, stray, shows_all }
    }

    /// `None` if its name was lost, or has been forgotten.
    pub fn workload(&self, workload_id: WorkloadId) -> Option<Arc<Workload>> {
        if workload_id == WorkloadId::FOLLOWED {
            self.followed.clone()
        } else {
            self.cgroups.get(workload_id.cgroup()?)
        }
    }

    pub fn named(&self, workload_id: WorkloadId) -> Arc<Workload> {
        self.workload(workload_id).unwrap_or_else(|| Arc::clone(&self.unnamed))
    }

    /// `None` if the workload is out of scope.
    pub fn in_scope(&self, workload_id: WorkloadId) -> Option<Arc<Workload>> {
        Some(self.named(workload_id)).filter(|workload| {
            workload_id == WorkloadId::FOLLOWED || self.scope.contains_cgroup(&workload.path)
        })
    }

    /// Whether a thread's name, stacks and calls may be told.
    pub fn may_report(&self, thread_info: &ThreadInfo) -> bool {
        self.may_report_on(thread_info.workload_id)
    }

    pub fn may_report_on(&self, workload_id: WorkloadId) -> bool {
        // Asked for every stack, and most nodes leave nothing out.
        self.shows_all || self.or_stray(workload_id).name_unless_hidden().is_some()
    }

    fn or_stray(&self, workload_id: WorkloadId) -> Arc<Workload> {
        self.workload(workload_id).unwrap_or_else(|| Arc::clone(&self.stray))
    }

    pub fn thread(&self, thread_info: &ThreadInfo) -> LiveThread {
        Thread {
            tid: thread_info.tid,
            pid: thread_info.pid,
            name: to_text(thread_info.name()),
            workload: self.or_stray(thread_info.workload_id),
        }
    }

    /// `None` if there was none, or it must not be named.
    pub fn waker(&self, thread_info: &ThreadInfo) -> Option<LiveThread> {
        (thread_info.tid != 0 && self.may_report(thread_info)).then(|| self.thread(thread_info))
    }

    pub fn culprit(&self, workload_id: WorkloadId) -> LiveCulprit {
        match workload_id {
            WorkloadId::IDLE => Culprit::Idle,
            WorkloadId::KERNEL => Culprit::Kernel,
            _ => self.workload(workload_id).map_or(Culprit::Other, Culprit::Workload),
        }
    }
}
