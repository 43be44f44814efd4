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

    /// Of the quotas of a cgroup and its ancestors, the one that has throttled the most. That need
    /// not be the tightest, since siblings can use up a parent's.
    pub fn quota(&self, cgroup: &str) -> Option<Quota> {
        let quotas =
            Path::new(cgroup).ancestors().filter_map(|cgroup| self.own_quota(cgroup.to_str()?));
        quotas.max_by_key(|quota| self.throttled_time(&quota.cgroup))
    }

    fn throttled_time(&self, cgroup: &str) -> Option<u64> {
        let name = if self.is_v1 { "throttled_time " } else { "throttled_usec " };
        self.read(cgroup, "cpu.stat")?
            .lines()
            .find_map(|line| line.strip_prefix(name)?.parse().ok())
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

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_quota_that_throttles_is_named_although_another_is_tighter() {
        let sysfs = tempfile::tempdir().unwrap();
        let root = sysfs.path().join("fs/cgroup");
        fs::create_dir_all(root.join("parent/child")).unwrap();
        for (file, text) in [
            ("cgroup.controllers", "cpu"),
            ("parent/cpu.max", "30000 100000"),
            ("parent/cpu.stat", "nr_throttled 44\nthrottled_usec 3000000"),
            ("parent/child/cpu.max", "25000 100000"),
            ("parent/child/cpu.stat", "nr_throttled 0\nthrottled_usec 0"),
        ] {
            fs::write(root.join(file), text).unwrap();
        }
        let controls = CpuControls::new(&Host { sysfs: sysfs.path().into(), ..Host::default() });
        assert_eq!(
            controls.quota("/parent/child"),
            Some(Quota { cpus: 0.3, period_seconds: 0.1, cgroup: "/parent".into() })
        );
    }
}
