//! Notes the weights and quotas that bear on a batch's stalls, since they may change before anyone asks.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use stallscope_model::{Controls, Identity, Process, ThreadState};

use crate::platform::{
    BlameEntry, Host, WorkloadTimes,
    workload::{CpuControls, Scope},
};

pub struct ControlsReader {
    files: CpuControls,
    last: Controls,
}

impl ControlsReader {
    pub fn new(host: &Host, scope: &Scope) -> Self {
        let files = CpuControls::new(host);
        let process = match scope {
            Scope::Process { pid, name } => Some((*pid, name)),
            // A command starts in our own cgroup.
            Scope::ChildrenOf { name, .. } => Some((std::process::id(), name)),
            Scope::Node | Scope::Cgroups(_) => None,
        };
        let process = process.map(|(pid, name)| Process {
            name: name.as_str().into(),
            cgroup: files.cgroup_of(pid).map(Arc::from),
        });
        Self { files, last: Controls { process, ..Controls::default() } }
    }

    /// Reads no file for a workload that is neither held up nor throttled.
    pub fn read(&mut self, workloads: &[WorkloadTimes], blame: &[BlameEntry]) -> Controls {
        let process = self.last.process.clone();
        let mut controls = Controls { process, ..Controls::default() };
        let cgroup_of = |workload: &Identity| self.last.cgroup_of(workload).map(Arc::<str>::from);
        let mut victims = FxHashSet::default();
        for WorkloadTimes { workload, seconds, held_up, .. } in workloads {
            if seconds[ThreadState::Throttled] > 0.0
                && let Some(cgroup) = cgroup_of(&workload.identity())
            {
                controls.quotas.extend(self.files.quota(&cgroup).map(|quota| (cgroup, quota)));
            }
            if held_up.total() > 0.0
                && let Some(cgroup) = cgroup_of(&workload.identity())
            {
                self.files.read_weights(&cgroup, &mut controls, &self.last);
                victims.insert(Arc::as_ptr(workload));
            }
        }
        for entry in blame.iter().filter(|entry| victims.contains(&Arc::as_ptr(&entry.victim))) {
            let culprit =
                entry.blame.culprit.workload().and_then(|culprit| culprit.name_unless_hidden());
            if let Some(cgroup) = culprit.as_ref().and_then(|name| self.last.cgroup_of(name)) {
                self.files.read_weights(cgroup, &mut controls, &self.last);
            }
        }
        self.last = controls.clone();
        controls
    }
}
