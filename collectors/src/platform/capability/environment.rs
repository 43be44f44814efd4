//! What procfs and sysfs say about the host.

use std::path::PathBuf;

use procfs::ProcessCGroups;
use serde::Serialize;

use super::{
    pmu::{Pmu, Processor},
    privileges::Namespace,
};
use crate::platform::Host;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CgroupMode {
    V1,
    Hybrid,
    V2,
}

impl CgroupMode {
    fn of(ProcessCGroups(memberships): ProcessCGroups) -> Self {
        let has_v2 = memberships.iter().any(|cgroup| cgroup.controllers.is_empty());
        let mut controllers = memberships.iter().flat_map(|cgroup| &cgroup.controllers);
        let has_v1 = controllers.any(|name| !name.starts_with("name="));
        match (has_v1, has_v2) {
            (true, true) => Self::Hybrid,
            (false, true) => Self::V2,
            (_, false) => Self::V1,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Environment {
    pub release: Option<String>,
    pub cgroups: Option<CgroupMode>,
    /// `none`, `integrity` or `confidentiality`; `unknown` where securityfs isn't mounted, as in a pod.
    pub lockdown: String,
    pub tracefs: Option<PathBuf>,
    pub has_kprobes: bool,
    pub pmus: Vec<Pmu>,
    pub(super) processor: Processor,
    pub perf_event_paranoid: Option<i32>,
    /// The inode of the agent's PID namespace, unless that is the kernel's first.
    pub pid_namespace: Option<u32>,
}

impl Environment {
    /// Whether its release is at least this. Only for what BTF can't show, such as a bug's fix.
    pub fn is_at_least(&self, wanted: [u32; 2]) -> bool {
        let parts = self.release.iter().flat_map(|release| release.split(['.', '-']));
        parts.take(2).map(|part| part.parse().unwrap_or(0)).ge(wanted)
    }

    pub(super) fn read(host: &Host) -> Self {
        let lockdown = host.sys_text("kernel/security/lockdown");
        let has_securityfs = host.sys_text("kernel/security/lsm").is_some();
        let tracefs = ["kernel/tracing", "kernel/debug/tracing"].map(|path| host.sysfs.join(path));
        let is_tracefs = |path: &PathBuf| {
            nix::sys::statfs::statfs(path)
                .is_ok_and(|mount| mount.filesystem_type() == nix::sys::statfs::TRACEFS_MAGIC)
        };
        let sources = host.sysfs.join("bus/event_source/devices");
        Self {
            release: host.proc_text("sys/kernel/osrelease"),
            cgroups: host.parse("self/cgroup").map(CgroupMode::of),
            lockdown: lockdown
                .as_deref()
                .and_then(|modes| modes.split(['[', ']']).nth(1))
                .unwrap_or(if has_securityfs { "none" } else { "unknown" })
                .to_owned(),
            tracefs: tracefs.into_iter().find(is_tracefs),
            has_kprobes: sources.join("kprobe").exists(),
            pmus: Pmu::all(host),
            processor: Processor::read(host),
            perf_event_paranoid: host
                .proc_text("sys/kernel/perf_event_paranoid")
                .and_then(|text| text.parse().ok()),
            pid_namespace: Namespace::Pid.own(host),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_named_v1_hierarchy_does_not_make_a_host_hybrid() {
        assert_eq!(
            CgroupMode::of(
                procfs::FromRead::from_read("1:name=systemd:/\n0::/a:b".as_bytes()).unwrap()
            ),
            CgroupMode::V2
        );
        assert_eq!(
            CgroupMode::of(
                procfs::FromRead::from_read("2:cpu,cpuacct:/\n0::/".as_bytes()).unwrap()
            ),
            CgroupMode::Hybrid
        );
        assert_eq!(
            CgroupMode::of(
                procfs::FromRead::from_read("2:cpu,cpuacct:/\n1:name=systemd:/".as_bytes())
                    .unwrap()
            ),
            CgroupMode::V1
        );
    }

    #[test]
    fn lockdown_and_pmus_are_read_under_the_configured_root() {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("kernel/security/lockdown", "none [integrity] confidentiality\n"),
            ("bus/event_source/devices/cpu_core/cpus", "0-7\n"),
            ("bus/event_source/devices/cpu_core/caps/branches", "32\n"),
            ("bus/event_source/devices/software/type", "1\n"),
        ] {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let found = Environment::read(&Host {
            procfs: root.path().into(),
            sysfs: root.path().into(),
            ..Host::default()
        });
        assert_eq!(found.lockdown, "integrity");
        let pmus: Vec<_> =
            found.pmus.iter().map(|pmu| (pmu.name.as_str(), pmu.branch_depth)).collect();
        assert_eq!(pmus, [("cpu_core", Some(32))]);
    }
}
