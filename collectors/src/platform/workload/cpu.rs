//! The CPU controller's weights and quotas.

use stallscope_model::{CgroupPath, Controls, Quota, WeightFile};

use super::{Controller, Folder, counter};
use crate::platform::Host;

/// Reads the settings as they are now. Each is `None` where the controller doesn't show it.
pub struct CpuControls(Controller);

impl CpuControls {
    pub fn new(host: &Host) -> Self {
        Self(Controller::cpu(host))
    }

    pub fn cgroup_of(&self, pid: u32) -> Option<String> {
        self.0.cgroup_of(pid)
    }

    /// Adds the weights of a workload's cgroup and of its ancestors. Paths that `earlier` has are shared with it.
    pub fn read_weights(&self, workload: &str, controls: &mut Controls, earlier: &Controls) {
        controls.weight_file = if self.0.is_v1 { WeightFile::Shares } else { WeightFile::Weight };
        let own = self.0.nearest(workload);
        for cgroup in CgroupPath::ancestors(workload) {
            if controls.weights.contains_key(cgroup) {
                break;
            }
            let path = earlier
                .weights
                .get_key_value(cgroup)
                .map_or_else(|| cgroup.into(), |(path, _)| path.clone());
            let folder = own.iter().flat_map(Folder::ancestors).find(|one| one.cgroup == cgroup);
            let weight = folder.and_then(|folder| folder.number(controls.weight_file.name()));
            controls.weights.insert(path, weight);
        }
    }

    /// Of the quotas of a cgroup and its ancestors, the one that has throttled the most. That need
    /// not be the tightest, since siblings can use up a parent's.
    pub fn quota(&self, cgroup: &str) -> Option<Quota> {
        let own = self.0.nearest(cgroup)?;
        let mut quotas: Vec<_> =
            own.ancestors().filter_map(|folder| Some((self.own_quota(&folder)?, folder))).collect();
        let name = if self.0.is_v1 { "throttled_time" } else { "throttled_usec" };
        // This reads nothing if there is only one. `cpu.stat` is dear on a big node.
        quotas.sort_by_cached_key(|(_, folder)| counter(&folder.read("cpu.stat")?, name));
        quotas.pop().map(|(quota, _)| quota)
    }

    fn own_quota(&self, folder: &Folder) -> Option<Quota> {
        let text = if self.0.is_v1 {
            format!("{} {}", folder.read("cpu.cfs_quota_us")?, folder.read("cpu.cfs_period_us")?)
        } else {
            folder.read("cpu.max")?
        };
        // "max" and -1 mean none, and don't parse.
        let (quota, period) = text.split_once(' ')?;
        let quota = quota.parse::<u64>().ok()? as f64;
        let period = period.parse::<u64>().ok()?.max(1) as f64;
        let cgroup = folder.cgroup.clone();
        Some(Quota { cpus: quota / period, period_seconds: period / 1e6, cgroup })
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
            ("parent/cpu.weight", "7"),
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

        // As on kind, where the node's own cgroup is all that is mounted.
        fs::create_dir_all(sysfs.path().join("self/ns/cgroup")).unwrap();
        let (procfs, sysfs) = (sysfs.path().into(), sysfs.path().into());
        let nested = CpuControls::new(&Host { procfs, sysfs, ..Host::default() });
        let child = "/docker/node/parent/child";
        assert_eq!(nested.quota(child).unwrap().cgroup, "/docker/node/parent");
        let mut found = Controls::default();
        nested.read_weights(child, &mut found, &Controls::default());
        assert_eq!(found.weights["/docker/node/parent"], Some(7));
    }
}
