//! The CPU controller's weights and quotas.

use std::path::{Path, PathBuf};

use super::Mounts;
use crate::{Host, host::trimmed};

#[derive(Clone, Debug, PartialEq)]
pub struct Quota {
    pub cpus: f64,
    pub period_seconds: f64,
    /// The cgroup that has it: the one asked about, or an ancestor.
    pub cgroup: String,
}

/// Reads the settings as they are now. Each is `None` where the controller doesn't show it.
pub struct CpuControls {
    host: Host,
    root: Option<PathBuf>,
    is_v1: bool,
}

impl CpuControls {
    pub fn new(host: &Host) -> Self {
        let Mounts { cpu, unified, .. } = Mounts::find(host);
        Self { host: host.clone(), is_v1: cpu.is_some(), root: cpu.or(unified) }
    }

    fn read(&self, cgroup: &str, file: &str) -> Option<String> {
        trimmed(self.root.as_ref()?.join(cgroup.strip_prefix('/')?).join(file))
    }

    /// The cgroup under which the controller has a process.
    pub fn cgroup_of(&self, pid: u32) -> Option<String> {
        let memberships = self.host.proc_text(&format!("{pid}/cgroup"))?;
        let wanted = if self.is_v1 { "cpu" } else { "" };
        memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            controllers.split(',').any(|name| name == wanted).then(|| path.to_owned())
        })
    }

    /// The name of the file that holds weights, whose scale differs between v1 and v2.
    pub fn weight_file(&self) -> &'static str {
        if self.is_v1 { "cpu.shares" } else { "cpu.weight" }
    }

    pub fn weight(&self, cgroup: &str) -> Option<u64> {
        // The root has such a file on v1, but nothing to be weighed against.
        self.read(Some(cgroup).filter(|cgroup| *cgroup != "/")?, self.weight_file())?.parse().ok()
    }

    /// The tightest quota of a cgroup and its ancestors.
    pub fn quota(&self, cgroup: &str) -> Option<Quota> {
        let quotas =
            Path::new(cgroup).ancestors().filter_map(|cgroup| self.own_quota(cgroup.to_str()?));
        quotas.min_by(|a, b| a.cpus.total_cmp(&b.cpus))
    }

    fn own_quota(&self, cgroup: &str) -> Option<Quota> {
        let text = if self.is_v1 {
            format!(
                "{} {}",
                self.read(cgroup, "cpu.cfs_quota_us")?,
                self.read(cgroup, "cpu.cfs_period_us")?
            )
        } else {
            self.read(cgroup, "cpu.max")?
        };
        // "max" and -1 mean none, and don't parse.
        let (quota, period) = text.split_once(' ')?;
        let (quota, period) =
            (quota.parse::<u64>().ok()? as f64, period.parse::<u64>().ok()?.max(1) as f64);
        Some(Quota { cpus: quota / period, period_seconds: period / 1e6, cgroup: cgroup.into() })
    }
}
