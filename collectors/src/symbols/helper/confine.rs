//! What the helper gives up before it reads anything.

use std::{env, fs, io};

use caps::{CapSet, Capability, CapsHashSet, errors::CapsError};
use nix::sys::{
    prctl,
    resource::{Resource, getrlimit, setrlimit},
    signal::Signal,
};

use crate::symbols::wire::Role;

/// Of heap. Mapped files don't count, and the kernel can take their pages back.
const MEMORY_BYTES: u64 = 256 << 20;
const DESCRIPTORS: u64 = 8192;

pub fn confine(role: Role) -> io::Result<()> {
    let _ = prctl::set_name(c"stallscope-sym");
    // Under memory pressure, the helper should go before the agent does.
    let _ = fs::write("/proc/self/oom_score_adj", "1000");
    env::set_current_dir("/")?;
    for (resource, wanted) in [
        (Resource::RLIMIT_DATA, MEMORY_BYTES),
        (Resource::RLIMIT_NOFILE, DESCRIPTORS),
        (Resource::RLIMIT_CORE, 0),
    ] {
        let limit = wanted.min(getrlimit(resource)?.1);
        setrlimit(resource, limit, limit)?;
    }
    prctl::set_no_new_privs()?;
    keep_only(match role {
        Role::Kernel => &[Capability::CAP_SYSLOG],
        Role::Workloads => &[
            Capability::CAP_SYS_PTRACE,
            Capability::CAP_DAC_READ_SEARCH,
            Capability::CAP_CHECKPOINT_RESTORE,
        ],
        Role::Mounts => &[],
    })
    .map_err(|error| io::Error::other(format!("dropping capabilities: {error}")))?;
    // If the agent has died already, the answer to its first request fails instead.
    Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)
}

fn keep_only(wanted: &[Capability]) -> Result<(), CapsError> {
    let mut kept: CapsHashSet = caps::read(None, CapSet::Permitted)?;
    kept.retain(|capability| wanted.contains(capability));
    // This empties the ambient set too.
    caps::clear(None, CapSet::Inheritable)?;
    caps::set(None, CapSet::Effective, &kept)?;
    caps::set(None, CapSet::Permitted, &kept)
}
