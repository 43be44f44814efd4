//! The CPU controller's weights and quotas.

use std::path::{Path, PathBuf};

use procfs::{ProcessCGroup, ProcessCGroups};
use stallscope_model::{CgroupPath, Controls, Quota, WeightFile};

use super::Mounts;
use crate::platform::{Host, host::trimmed};

/// Reads the settings as they are now. Each is `None` where the controller doesn't show it.
pub struct CpuControls {
    host: Host,
    root: Option<PathBuf>,
    is_v1: bool,
    in_namespace: bool,
}

impl CpuControls {
    pub fn new(host: &Host) -> Self {
        let Mounts { cpu, unified, in_namespace, .. } = Mounts::find(host);
        Self { host: host.clone(), is_v1: cpu.is_some(), root: cpu.or(unified), in_namespace }
    }

    /// The ancestor of a cgroup that is mounted as the root: on a node that is a container, its own.
    fn top<'a>(&self, cgroup: &'a str) -> &'a str {
        let Some(root) = self.root.as_ref().filter(|_| self.in_namespace) else { return "" };
        let mut steps = cgroup.match_indices('/').map(|(at, _)| at);
        &cgroup[..steps.find(|at| root.join(&cgroup[at + 1..]).is_dir()).unwrap_or(0)]
    }

    fn read(&self, top: &str, cgroup: &str, file: &str) -> Option<String> {
        let below = cgroup.strip_prefix(top)?.trim_start_matches('/');
        trimmed(self.root.as_ref()?.join(below).join(file))
    }

    /// The cgroup under which the controller has a process. A cgroup namespace hides that.
    pub fn cgroup_of(&self, pid: u32) -> Option<String> {
        let memberships: ProcessCGroups =
            self.host.parse(format!("{pid}/cgroup")).filter(|_| !self.in_namespace)?;
        let has_controller = |cgroup: &ProcessCGroup| match self.is_v1 {
            true => cgroup.controllers.iter().any(|name| name == "cpu"),
            false => cgroup.controllers.is_empty(),
        };
        memberships.into_iter().find(has_controller).map(|cgroup| cgroup.pathname)
    }

    fn weight_file(&self) -> WeightFile {
        if self.is_v1 { WeightFile::Shares } else { WeightFile::Weight }
    }

    /// Adds the weights of a workload's cgroup and of its ancestors. Paths that `earlier` has are shared with it.
    pub fn read_weights(&self, workload: &str, controls: &mut Controls, earlier: &Controls) {
        controls.weight_file = self.weight_file();
        for cgroup in CgroupPath::ancestors(workload) {
            if controls.weights.contains_key(cgroup) {
                break;
            }
            let path = earlier
                .weights
                .get_key_value(cgroup)
                .map_or_else(|| cgroup.into(), |(path, _)| path.clone());
            controls.weights.insert(path, self.weight(cgroup, workload));
        }
    }

    /// That of `cgroup`, which is `workload` or one of its ancestors.
    fn weight(&self, cgroup: &str, workload: &str) -> Option<u64> {
        // The root has such a file on v1, but nothing to be weighed against.
        let cgroup = Some(cgroup).filter(|cgroup| *cgroup != "/")?;
        self.read(self.top(workload), cgroup, self.weight_file().name())?.parse().ok()
    }

    /// Of the quotas of a cgroup and its ancestors, the one that has throttled the most. That need
    /// not be the tightest, since siblings can use up a parent's.
    pub fn quota(&self, cgroup: &str) -> Option<Quota> {
        let top = self.top(cgroup);
        let ancestors = Path::new(cgroup).ancestors();
        let mut quotas: Vec<_> =
            ancestors.filter_map(|cgroup| self.own_quota(top, cgroup.to_str()?)).collect();
        // This reads nothing if there is only one. `cpu.stat` is dear on a big node.
        quotas.sort_by_cached_key(|quota| self.throttled_time(top, &quota.cgroup));
        quotas.pop()
    }

    fn throttled_time(&self, top: &str, cgroup: &str) -> Option<u64> {
        let name = if self.is_v1 { "throttled_time " } else { "throttled_usec " };
        self.read(top, cgroup, "cpu.stat")?
            .lines()
            .find_map(|line| line.strip_prefix(name)?.parse().ok())
    }

    fn own_quota(&self, top: &str, cgroup: &str) -> Option<Quota> {
        let read = |file| self.read(top, cgroup, file);
        let text = if self.is_v1 {
            format!("{} {}", read("cpu.cfs_quota_us")?, read("cpu.cfs_period_us")?)
        } else {
            read("cpu.max")?
        };
        // "max" and -1 mean none, and don't parse.
        let (quota, period) = text.split_once(' ')?;
        let quota = quota.parse::<u64>().ok()? as f64;
        let period = period.parse::<u64>().ok()?.max(1) as f64;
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
        assert_eq!(nested.weight("/docker/node/parent", child), Some(7));
    }
}
