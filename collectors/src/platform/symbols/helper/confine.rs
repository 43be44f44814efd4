//! What the helper gives up before it reads anything.

use std::{env, fs, io};

use caps::Capability;
use nix::sys::{
    prctl,
    resource::{Resource, getrlimit, setrlimit},
    signal::Signal,
};

use crate::platform::{capability::keep_only, symbols::wire::Role};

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
    keep_only(match role {
        Role::Kernel => &[Capability::CAP_SYSLOG],
        Role::Workloads => &[
            Capability::CAP_SYS_PTRACE,
            Capability::CAP_DAC_READ_SEARCH,
            Capability::CAP_CHECKPOINT_RESTORE,
        ],
        Role::Mounts => &[],
    })?;
    // If the agent has died already, the answer to its first request fails instead.
    Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)
}
