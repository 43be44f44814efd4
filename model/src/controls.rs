//! The CPU weights and limits that were in force while workloads were held up.

use std::{collections::BTreeMap, sync::Arc};

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use crate::{CgroupPath, Identity, Selector};

/// The file that holds weights, whose scale differs between cgroup v1 and v2.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum WeightFile {
    #[default]
    #[serde(rename = "cpu.weight")]
    Weight,
    #[serde(rename = "cpu.shares")]
    Shares,
}

impl WeightFile {
    pub fn name(self) -> &'static str {
        match self {
            Self::Weight => "cpu.weight",
            Self::Shares => "cpu.shares",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quota {
    pub cpus: f64,
    pub period_seconds: f64,
    /// The cgroup that has it: the workload's, or an ancestor.
    pub cgroup: String,
}

/// A workload that is a process or a command, and the cgroup whose settings apply to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub name: Arc<str>,
    pub cgroup: Option<Arc<str>>,
}

/// Of each setting, the last that was read counts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Controls {
    pub weight_file: WeightFile,
    /// By cgroup: those of victims and their culprits, and the ancestors of both. `None` for one
    /// that was looked at, and has no weight.
    pub weights: BTreeMap<Arc<str>, Option<u64>>,
    /// By the cgroup of the workload that was throttled.
    pub quotas: BTreeMap<Arc<str>, Quota>,
    #[serde(default)]
    pub process: Option<Process>,
}

impl Controls {
    fn as_process(&self, workload: &Identity) -> Option<&Process> {
        self.process.as_ref().filter(|process| *process.name == **workload)
    }

    pub fn is_process(&self, workload: &Identity) -> bool {
        self.as_process(workload).is_some()
    }

    pub fn cgroup_of<'a>(&'a self, workload: &'a Identity) -> Option<&'a str> {
        self.as_process(workload).map_or(workload.cgroup(), |process| process.cgroup.as_deref())
    }

    /// A process or a command is selected by the cgroup that it is in.
    pub fn is_selected(&self, workload: &Identity, selector: &Selector) -> bool {
        match self.as_process(workload).and_then(|process| process.cgroup.as_deref()) {
            Some(cgroup) => selector.contains(&cgroup.into()),
            None => selector.contains(workload),
        }
    }

    pub fn add(&mut self, later: &Self) {
        if !later.weights.is_empty() {
            self.weight_file = later.weight_file;
        }
        self.weights.extend(later.weights.iter().map(|(path, weight)| (Arc::clone(path), *weight)));
        self.quotas.extend(later.quotas.clone());
        self.process = later.process.clone().or(self.process.take());
    }

    /// Keeps the settings that bear on these cgroups.
    pub(crate) fn retain<'a>(&mut self, cgroups: impl Iterator<Item = &'a str>) {
        if self.weights.is_empty() && self.quotas.is_empty() {
            return;
        }
        let process = self.process.as_ref().and_then(|process| process.cgroup.clone());
        let mut wanted: FxHashSet<&str> =
            cgroups.collect::<FxHashSet<_>>().into_iter().flat_map(CgroupPath::ancestors).collect();
        wanted.extend(process.as_deref().into_iter().flat_map(CgroupPath::ancestors));
        self.weights.retain(|path, _| wanted.contains(&**path));
        self.quotas.retain(|path, _| wanted.contains(&**path));
    }
}
