//! The agent's Linux capabilities.

use std::{fmt, io, os::unix::fs::MetadataExt};

use caps::{CapSet, Capability};
use nix::sys::prctl;

use crate::platform::Host;

/// A Linux capability that some part of the agent uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Privilege {
    Bpf = 39,
    Perfmon = 38,
    Syslog = 34,
    SysPtrace = 19,
    DacReadSearch = 2,
    CheckpointRestore = 40,
    SysResource = 24,
    SysAdmin = 21,
}

impl Privilege {
    pub const ALL: [Self; 8] = [
        Self::Bpf,
        Self::Perfmon,
        Self::Syslog,
        Self::SysPtrace,
        Self::DacReadSearch,
        Self::CheckpointRestore,
        Self::SysResource,
        Self::SysAdmin,
    ];

    /// Its name, and what the agent needs it for.
    pub fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::Bpf => ("CAP_BPF", "loading BPF programs"),
            Self::Perfmon => ("CAP_PERFMON", "attaching them to the kernel"),
            Self::Syslog => ("CAP_SYSLOG", "kernel symbols"),
            Self::SysPtrace => ("CAP_SYS_PTRACE", "user symbols"),
            Self::DacReadSearch => ("CAP_DAC_READ_SEARCH", "user symbols"),
            Self::CheckpointRestore => ("CAP_CHECKPOINT_RESTORE", "symbols of deleted binaries"),
            Self::SysResource => {
                ("CAP_SYS_RESOURCE", "raising the memlock limit before Linux 5.11")
            }
            Self::SysAdmin => ("CAP_SYS_ADMIN", "kprobes where perf_event_paranoid is 3"),
        }
    }
}

impl fmt::Display for Privilege {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.describe().0)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Privileges {
    effective: u64,
    /// Capabilities in a user namespace don't count for tracing.
    pub in_user_namespace: bool,
}

impl Privileges {
    pub(super) fn read(host: &Host) -> Self {
        let effective = caps::read(None, caps::CapSet::Effective).unwrap_or_default();
        Self {
            effective: effective.iter().map(caps::Capability::bitmask).sum(),
            in_user_namespace: Namespace::User.own(host).is_some(),
        }
    }

    /// Whether the agent holds exactly this capability.
    pub fn holds(self, privilege: Privilege) -> bool {
        !self.in_user_namespace && self.effective >> privilege as u32 & 1 != 0
    }

    /// Whether it may do what this capability allows: `CAP_SYS_ADMIN` covers those split from it.
    pub fn allows(self, privilege: Privilege) -> bool {
        let was_split_off =
            matches!(privilege, Privilege::Bpf | Privilege::Perfmon | Privilege::CheckpointRestore);
        self.holds(privilege) || was_split_off && self.holds(Privilege::SysAdmin)
    }
}

/// The values are the fixed inodes of the kernel's first namespaces.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum Namespace {
    User = 0xefff_fffd,
    Pid = 0xefff_fffc,
    Cgroup = 0xefff_fffb,
}

impl Namespace {
    /// The inode of the agent's namespace, unless that is the kernel's first.
    pub(crate) fn own(self, host: &Host) -> Option<u32> {
        let name = match self {
            Self::User => "user",
            Self::Pid => "pid",
            Self::Cgroup => "cgroup",
        };
        // The host's procfs has no `self` for a process outside its PID namespace.
        let inode = |host: &Host| {
            host.procfs.join("self/ns").join(name).metadata().ok().map(|file| file.ino() as u32)
        };
        inode(host).or_else(|| inode(&Host::default())).filter(|&inode| inode != self as u32)
    }
}

/// Gives up the calling thread's other capabilities for good.
pub fn keep_only(wanted: &[Capability]) -> io::Result<()> {
    // Or root would get them all back with the next program that it runs.
    prctl::set_no_new_privs()?;
    let keep = |set| {
        let mut held = caps::read(None, set)?;
        held.retain(|capability| wanted.contains(capability));
        caps::set(None, set, &held)
    };
    let sets = [CapSet::Effective, CapSet::Inheritable, CapSet::Permitted];
    let kept = sets.into_iter().try_for_each(keep);
    kept.map_err(|error| io::Error::other(format!("dropping capabilities: {error}")))
}
