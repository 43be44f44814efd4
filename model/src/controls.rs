//! The CPU weights and limits that were in force while workloads were held up.

use std::{collections::BTreeMap, sync::Arc};

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use crate::{Identity, Selector};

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

/// Of each setting, the last that was read counts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Controls {
    pub weight_file: WeightFile,
    /// By cgroup: those of victims and their culprits, and the ancestors of both. `None` for one
    /// that was looked at, and has no weight.
    pub weights: BTreeMap<Arc<str>, Option<u64>>,
    /// By the cgroup of the workload that was throttled.
    pub quotas: BTreeMap<Arc<str>, Quota>,
    /// Where the one workload is a process or a command, its cgroup.
    pub process_cgroup: Option<Arc<str>>,
}

impl Controls {
    /// A cgroup's path, then its parent's, and so on. The root is only its own ancestor.
    pub fn ancestors(cgroup: &str) -> impl Iterator<Item = &str> {
        std::iter::successors(Some(cgroup), |path| {
            path.rsplit_once('/').map(|(parent, _)| parent).filter(|parent| !parent.is_empty())
        })
    }

    /// That of a workload which has figures.
    pub fn cgroup_of<'a>(&'a self, workload: &'a Identity) -> Option<&'a str> {
        self.process_cgroup.as_deref().or(workload.cgroup())
    }

    /// A process or a command is selected by the cgroup that it is in.
    pub fn is_selected(&self, workload: &Identity, selector: &Selector) -> bool {
        match (selector, &self.process_cgroup) {
            (Selector::Cgroup(top), Some(cgroup)) => top.contains(cgroup),
            _ => selector.contains(workload),
        }
    }

    pub fn add(&mut self, later: &Self) {
        if !later.weights.is_empty() {
            self.weight_file = later.weight_file;
        }
        self.weights.extend(later.weights.iter().map(|(path, weight)| (Arc::clone(path), *weight)));
        self.quotas.extend(later.quotas.clone());
        self.process_cgroup = later.process_cgroup.clone().or(self.process_cgroup.take());
    }

    /// Keeps the settings that bear on these cgroups.
    pub(crate) fn retain<'a>(&mut self, cgroups: impl Iterator<Item = &'a str>) {
        if self.weights.is_empty() && self.quotas.is_empty() {
            return;
        }
        let process = self.process_cgroup.clone();
        let mut wanted: FxHashSet<&str> =
            cgroups.collect::<FxHashSet<_>>().into_iter().flat_map(Self::ancestors).collect();
        wanted.extend(process.as_deref().into_iter().flat_map(Self::ancestors));
        self.weights.retain(|path, _| wanted.contains(&**path));
        self.quotas.retain(|path, _| wanted.contains(&**path));
    }
}
