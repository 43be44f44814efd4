//! Gives up the capabilities that the daemon has no use for.

use caps::Capability;
use stallscope_collectors::platform::capability::{
    Capabilities, Privilege, keep_only, raise_memlock_limit,
};

use crate::config::Config;

/// Certificates and tokens can belong to anyone, and are read again when they change.
const FOR_SERVING: [Capability; 1] = [Capability::CAP_DAC_READ_SEARCH];

/// Keeps what the enabled collectors need, since they can be restarted. Capabilities belong to
/// threads, so this must come before any is started.
pub fn keep_for_collectors(config: &Config) -> anyhow::Result<()> {
    use Capability::*;
    // That is all that CAP_SYS_RESOURCE is for.
    raise_memlock_limit();
    let Capabilities { privileges, environment, .. } = Capabilities::probe(&config.host);
    let mut collectors = config.collectors.all();
    collectors.retain(|collector| collector.is_enabled());
    let mut kept = vec![CAP_BPF, CAP_PERFMON, CAP_SYSLOG];
    let mut split_from_admin = vec![Privilege::Bpf, Privilege::Perfmon];
    if collectors.iter().any(|collector| collector.wants_user_symbols()) {
        kept.extend([CAP_SYS_PTRACE, CAP_CHECKPOINT_RESTORE]);
        split_from_admin.push(Privilege::CheckpointRestore);
    }
    if collectors.iter().any(|collector| collector.can_need_admin(&environment))
        || !split_from_admin.iter().all(|&privilege| privileges.holds(privilege))
    {
        // Kretprobes are made by writing to tracefs, and perf's rings are locked in memory.
        kept.extend([CAP_SYS_ADMIN, CAP_DAC_OVERRIDE, CAP_IPC_LOCK]);
    }
    kept.extend(FOR_SERVING);
    Ok(keep_only(&kept)?)
}

/// For the threads that talk to the network or read its secrets, and those that they start.
pub fn keep_for_serving() -> anyhow::Result<()> {
    Ok(keep_only(&FOR_SERVING)?)
}
