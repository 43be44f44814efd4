//! Finds the daemon behind a FUSE mount, among the processes that have `/dev/fuse` open. It reads
//! links and `fdinfo`, neither of which asks a file system.

use std::{
    collections::BTreeSet,
    fs,
    io::ErrorKind,
    path::Path,
    time::{Duration, Instant},
};

use crate::platform::{Host, workload::workload_path};

/// Many processes get stuck on one mount, and one search serves them all.
const LIFETIME: Duration = Duration::from_secs(10);
const SEARCH_TIME: Duration = Duration::from_secs(1);

struct Holder {
    cgroup: String,
    /// The mount's device, which only newer kernels tell.
    device: Option<u32>,
}

#[derive(Default)]
pub struct Daemons {
    searched: Option<Instant>,
    holders: Vec<Holder>,
    /// Whether every process was looked at.
    is_complete: bool,
}

impl Daemons {
    /// `None` unless only one cgroup can be meant.
    pub fn cgroup_of(&mut self, procfs: &Path, device: u32) -> Option<String> {
        if self.searched.is_none_or(|searched| searched.elapsed() > LIFETIME) {
            *self = Self { is_complete: true, ..Self::default() };
            self.search(procfs);
            self.searched = Some(Instant::now());
        }
        let tells_devices = self.holders.iter().any(|holder| holder.device.is_some());
        let may_serve = |holder: &&Holder| match tells_devices {
            true => holder.device == Some(device),
            false => self.is_complete,
        };
        let mut cgroups: BTreeSet<_> =
            self.holders.iter().filter(may_serve).map(|holder| &holder.cgroup).collect();
        cgroups.pop_first().filter(|_| cgroups.is_empty()).cloned()
    }

    fn search(&mut self, procfs: &Path) {
        let began = Instant::now();
        for process in fs::read_dir(procfs).into_iter().flatten().flatten() {
            let Ok(pid) = process.file_name().to_string_lossy().parse::<u32>() else { continue };
            let descriptors = fs::read_dir(process.path().join("fd"));
            let is_denied = |error: &std::io::Error| error.kind() == ErrorKind::PermissionDenied;
            self.is_complete &= !descriptors.as_ref().is_err_and(is_denied);
            for descriptor in descriptors.into_iter().flatten().flatten() {
                if began.elapsed() > SEARCH_TIME {
                    // What was found so far may only hold a copy of the descriptor.
                    return self.holders.clear();
                }
                match descriptor.path().read_link() {
                    Ok(file) if file == Path::new("/dev/fuse") => {
                        let info = process.path().join("fdinfo").join(descriptor.file_name());
                        self.holders.extend(holder(procfs, pid, &info));
                    }
                    link => self.is_complete &= !link.as_ref().is_err_and(is_denied),
                }
            }
        }
    }
}

fn holder(procfs: &Path, pid: u32, fdinfo: &Path) -> Option<Holder> {
    let host = Host { procfs: procfs.into(), ..Host::default() };
    let memberships = host.parse(format!("{pid}/cgroup"))?;
    let info = fs::read_to_string(fdinfo).ok()?;
    let device = info.lines().find_map(|line| line.strip_prefix("fuse_connection:"));
    Some(Holder {
        cgroup: workload_path(&memberships).1.into(),
        device: device.and_then(|number| number.trim().parse().ok()),
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    /// Each holder has a cgroup, and the last line of its `fdinfo`.
    fn daemon(holders: &[(&str, &str)]) -> Option<String> {
        let procfs = tempfile::tempdir().unwrap();
        for (pid, (cgroup, line)) in holders.iter().enumerate() {
            let process = procfs.path().join(pid.to_string());
            for folder in ["fd", "fdinfo"] {
                fs::create_dir_all(process.join(folder)).unwrap();
            }
            symlink("/dev/fuse", process.join("fd/3")).unwrap();
            fs::write(process.join("fdinfo/3"), format!("pos:\t0\n{line}\n")).unwrap();
            fs::write(process.join("cgroup"), format!("0::{cgroup}\n")).unwrap();
        }
        Daemons::default().cgroup_of(procfs.path(), 51)
    }

    #[test]
    fn a_daemon_is_named_only_if_no_other_can_be_meant() {
        let [ours, theirs] = ["fuse_connection:\t51", "fuse_connection:\t52"];
        assert_eq!(daemon(&[("/a", theirs), ("/b", ours)]).unwrap(), "/b");
        assert_eq!(daemon(&[("/a", ""), ("/a", "")]).unwrap(), "/a");
        assert_eq!(daemon(&[("/a", ""), ("/b", "")]), None);
        assert_eq!(daemon(&[("/a", theirs)]), None);
        assert_eq!(daemon(&[("/a", ours), ("/b", ours)]), None);
    }
}
