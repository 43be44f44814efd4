//! Finds a sample's workload, and whether that is in scope.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use stallscope_ebpf::cgroups::CgroupId;
use stallscope_model::Identity;

use super::{Lost, targets::is_perf_on_v2};
use crate::{
    lbr::Sample,
    platform::{
        Host, Problem, Services, State,
        capability::{CgroupMode, Namespace},
        workload::{Cgroups, Scope, Workload, workload_path},
    },
};

pub enum Attribution {
    /// One workload. With a PID, its events also see the processes that it starts.
    Followed(Arc<Workload>, Option<u32>),
    Cgroups(Box<ByCgroup>),
}

pub struct ByCgroup {
    cgroups: Arc<Cgroups>,
    scope: Scope,
    unnamed: Arc<Workload>,
    /// Samples carry the id of their v2 cgroup.
    reads_ids: bool,
    has_v1: bool,
    /// Then procfs counts paths from another root.
    in_namespace: bool,
    by_id: FxHashMap<u64, Option<Arc<Workload>>>,
    by_thread: FxHashMap<u32, Option<Arc<Workload>>>,
    by_path: FxHashMap<(bool, String), Option<Arc<Workload>>>,
}

impl Attribution {
    pub fn new(services: &Services) -> Result<Self, State> {
        let followed = |name: &str, pid| Self::Followed(Workload::new(name, None, None), pid);
        Ok(match &services.scope {
            Scope::Process { pid, name } => followed(name, Some(*pid)),
            Scope::ChildrenOf { name, .. } => followed(name, None),
            scope => Self::Cgroups(Box::new(ByCgroup {
                cgroups: services.cgroups()?,
                scope: scope.clone(),
                unnamed: Workload::new(Identity::OVERFLOW, None, None),
                reads_ids: is_perf_on_v2(&services.host),
                has_v1: services.capabilities.environment.cgroups != Some(CgroupMode::V2),
                in_namespace: Namespace::Cgroup.own(&services.host).is_some(),
                by_id: FxHashMap::default(),
                by_thread: FxHashMap::default(),
                by_path: FxHashMap::default(),
            })),
        })
    }

    pub fn reads_ids(&self) -> bool {
        matches!(self, Self::Cgroups(by) if by.reads_ids)
    }

    pub fn in_scope(&mut self, sample: &Sample, lost: &mut Lost) -> Option<Arc<Workload>> {
        match self {
            Self::Followed(workload, pid) => {
                pid.is_none_or(|pid| pid == sample.pid).then(|| Arc::clone(workload))
            }
            // The idle task, or a thread outside the agent's PID namespace.
            Self::Cgroups(_) if sample.pid == 0 => None,
            Self::Cgroups(by) => match by.workload(sample) {
                Some(workload) => by
                    .scope
                    .contains_cgroup(&workload.path)
                    .then_some(workload)
                    .filter(|workload| workload.name_unless_hidden().is_some()),
                None if matches!(by.scope, Scope::Node) => Some(Arc::clone(&by.unnamed)),
                None => {
                    lost.unattributed += 1;
                    None
                }
            },
        }
    }

    /// Threads move, so what was found is good only for a moment.
    pub fn forget(&mut self) {
        if let Self::Cgroups(by) = self {
            by.by_id.clear();
            by.by_thread.clear();
            by.by_path.clear();
        }
    }

    pub fn limitation(&self) -> Option<Problem> {
        matches!(self, Self::Cgroups(by) if by.has_v1 && by.in_namespace).then(|| {
            Problem::new(
                "in a cgroup namespace on a host with v1 cgroups, some samples get no workload",
                "Run the agent in the host's cgroup namespace.",
            )
        })
    }
}

impl ByCgroup {
    fn workload(&mut self, sample: &Sample) -> Option<Arc<Workload>> {
        let id = CgroupId(sample.cgroup);
        if self.reads_ids && !(id == CgroupId::ROOT && self.has_v1) {
            return self.by_id.entry(id.0).or_insert_with(|| self.cgroups.get(id)).clone();
        }
        if !self.by_thread.contains_key(&sample.tid) {
            let workload = self.ask_procfs(sample.tid);
            self.by_thread.insert(sample.tid, workload);
        }
        self.by_thread.get(&sample.tid)?.clone()
    }

    /// Unlike most of a process's entries, this one takes no lock that the process can hold.
    fn ask_procfs(&mut self, tid: u32) -> Option<Arc<Workload>> {
        // Our own procfs, which numbers threads as samples do.
        let memberships =
            Host::default().parse(format!("{tid}/cgroup")).filter(|_| !self.in_namespace)?;
        let (is_v1, path) = workload_path(&memberships);
        let find = || match path {
            "/" => self.cgroups.get(CgroupId::ROOT),
            _ => {
                let ids = self.cgroups.find_if_changed(&[path.parse().ok()?], &mut None)?;
                self.cgroups.get(ids.into_iter().find(|id| (id.0 & CgroupId::V1 != 0) == is_v1)?)
            }
        };
        self.by_path.entry((is_v1, path.into())).or_insert_with(find).clone()
    }
}
