//! A guest's file systems.

use std::fs;
use std::os::unix::fs::symlink;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::mount::MsFlags;
use xtask::Cgroups;

const CGROUP_ROOT: &str = "/sys/fs/cgroup";
const SCRATCH_DISK: &str = "/dev/nvme0n1";

/// Newer kernels are built without some of these.
const OPTIONAL_V1_HIERARCHIES: &[&str] = &[
    "blkio",
    "cpuset",
    "devices",
    "freezer",
    "hugetlb",
    "memory",
    "net_cls,net_prio",
    "perf_event",
    "pids",
];

fn mount(source: &str, kind: &str, target: &str, options: &str) -> Result<()> {
    fs::create_dir_all(target).with_context(|| format!("can't create {target}"))?;
    nix::mount::mount(Some(source), target, Some(kind), MsFlags::empty(), Some(options))
        .with_context(|| format!("can't mount {source} on {target}"))
}

pub fn system() -> Result<()> {
    for (kind, target, options) in [
        ("devtmpfs", "/dev", ""),
        ("devpts", "/dev/pts", "ptmxmode=666"),
        ("tmpfs", "/dev/shm", ""),
        ("proc", "/proc", ""),
        ("sysfs", "/sys", ""),
        ("tracefs", "/sys/kernel/tracing", ""),
        ("tmpfs", "/tmp", ""),
    ] {
        mount(kind, kind, target, options)?;
    }
    Ok(symlink("/proc/self/fd", "/dev/fd")?)
}

pub fn cgroups(layout: Cgroups) -> Result<()> {
    if layout == Cgroups::V2 {
        mount("cgroup2", "cgroup2", CGROUP_ROOT, "nsdelegate,memory_recursiveprot")?;
        let control = format!("{CGROUP_ROOT}/cgroup.subtree_control");
        return fs::write(control, "+cpu +cpuset +memory +io +pids")
            .context("can't enable the cgroup controllers");
    }

    mount("tmpfs", "tmpfs", CGROUP_ROOT, "mode=755")?;
    if layout == Cgroups::Hybrid {
        mount("cgroup2", "cgroup2", &format!("{CGROUP_ROOT}/unified"), "nsdelegate")?;
    }
    mount("cgroup", "cgroup", &format!("{CGROUP_ROOT}/systemd"), "none,name=systemd")?;
    v1_hierarchy("cpu,cpuacct")?;
    for controllers in OPTIONAL_V1_HIERARCHIES {
        match v1_hierarchy(controllers) {
            Err(error) if error.downcast_ref() == Some(&Errno::EINVAL) => {
                fs::remove_dir(format!("{CGROUP_ROOT}/{controllers}"))?;
            }
            result => result?,
        }
    }
    Ok(())
}

fn v1_hierarchy(controllers: &str) -> Result<()> {
    mount("cgroup", "cgroup", &format!("{CGROUP_ROOT}/{controllers}"), controllers)?;
    for alias in controllers.split(',').filter(|name| *name != controllers) {
        symlink(controllers, format!("{CGROUP_ROOT}/{alias}"))?;
    }
    Ok(())
}

pub fn scratch() -> Result<()> {
    // The kernel probes the disk in the background, and its node appears before it can be opened.
    let deadline = Instant::now() + Duration::from_secs(30);
    while fs::File::open(SCRATCH_DISK).is_err() && Instant::now() < deadline {
        sleep(Duration::from_millis(10));
    }
    mount(SCRATCH_DISK, "ext4", "/scratch", "")
}
