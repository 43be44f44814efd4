//! A workload, by `/proc/PID/cgroup`.

use procfs::ProcessCGroups;

/// Whether a thread's workload is a v1 cgroup, and its path.
pub fn workload_path(memberships: &ProcessCGroups) -> (bool, &str) {
    let mut below_root = memberships.0.iter().filter(|cgroup| cgroup.pathname != "/");
    if let Some(v2) = below_root.clone().find(|cgroup| cgroup.controllers.is_empty()) {
        return (false, &v2.pathname);
    }
    let cpu = below_root.find(|cgroup| cgroup.controllers.iter().any(|name| name == "cpu"));
    (true, cpu.map_or("/", |cgroup| &cgroup.pathname))
}

#[cfg(test)]
mod tests {
    use procfs::FromRead;

    use super::*;

    #[test]
    fn a_thread_in_the_v2_root_belongs_to_its_cgroup_under_the_cpu_controller() {
        let v1 = "3:cpuset:/set\n2:cpu,cpuacct:/a:b\n1:name=systemd:/unit\n";
        let parse = |text: &str| ProcessCGroups::from_read(text.as_bytes()).unwrap();
        assert_eq!(workload_path(&parse(&format!("{v1}0::/\n"))), (true, "/a:b"));
        assert_eq!(workload_path(&parse(&format!("{v1}0::/c\n"))), (false, "/c"));
        assert_eq!(workload_path(&parse("0::/\n")).1, "/");
    }
}
