//! What is asked of the kernel, and what its refusals mean.

use std::io;

use perf_event_open_sys::bindings::*;

use super::Filter;
use crate::platform::{
    Problem, State,
    capability::{BranchHardware, Capabilities, Pmu, Privilege},
};

pub type Attributes = perf_event_attr;

/// Retired taken branches, the only event with which BRS records.
const BRS_EVENT: u64 = 0xc4;
/// BRS takes no frequency, so its period is set for a CPU that takes this many branches a second.
const BRANCHES_PER_SECOND: u64 = 500_000_000;

/// An event that counts nothing, and only says for how long it has been on its CPU.
pub fn dummy() -> Attributes {
    let mut event = Attributes::default();
    event.type_ = PERF_TYPE_SOFTWARE;
    event.config = PERF_COUNT_SW_DUMMY.into();
    event.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED.into();
    event.set_exclude_kernel(1);
    event
}

/// Samples with the branch records of `pmu`; or without one, on a timer and with none.
pub fn sampling(pmu: Option<&Pmu>, filter: Filter, frequency: u32) -> Attributes {
    let mut event = Attributes::default();
    event.sample_freq = frequency.into();
    event.set_freq(1);
    event.set_exclude_user((!filter.has_user()).into());
    event.set_exclude_kernel((!filter.has_kernel()).into());
    event.set_exclude_hv((!filter.has_user() || !filter.has_kernel()).into());
    // A guest's addresses would be taken for those of the process that runs it.
    event.set_exclude_guest(1);
    let Some(pmu) = pmu else {
        event.type_ = PERF_TYPE_SOFTWARE;
        event.config = PERF_COUNT_SW_CPU_CLOCK.into();
        return event;
    };
    event.sample_type = PERF_SAMPLE_BRANCH_STACK.into();
    event.branch_sample_type = filter.bits();
    if pmu.branch_hardware == Some(BranchHardware::AmdBrs) {
        event.type_ = PERF_TYPE_RAW;
        event.config = BRS_EVENT;
        event.sample_period = BRANCHES_PER_SECOND / u64::from(frequency.max(1));
        event.set_freq(0);
    } else {
        // Where there can be several PMUs, the upper half says whose cycles are meant.
        let which = pmu.cpus.as_ref().map_or(0, |_| u64::from(pmu.kind) << 32);
        event.type_ = PERF_TYPE_HARDWARE;
        event.config = which | u64::from(PERF_COUNT_HW_CPU_CYCLES);
    }
    event
}

/// The state in which a failure to open an event leaves its user.
pub fn refusal(error: &io::Error, found: &Capabilities) -> State {
    let level = found.environment.perf_event_paranoid;
    let privileges = found.privileges;
    let problem = |cause: &str, remedy: &str| Problem::new(format!("{cause}: {error}"), remedy);
    State::Unsupported(match error.raw_os_error().unwrap_or(0) {
        libc::EACCES | libc::EPERM => denial(
            level.unwrap_or(2),
            privileges.allows(Privilege::Perfmon),
            privileges.holds(Privilege::SysAdmin),
        ),
        libc::ENOENT | libc::EOPNOTSUPP | libc::ENOSYS => problem(
            "the kernel can't sample this event",
            "Try the filter `any`. In a virtual machine, have the hypervisor pass the PMU through.",
        ),
        libc::EBUSY => problem(
            "something else has the PMU's branch records to itself",
            "Stop whatever traces with Intel PT or BTS, and try again.",
        ),
        libc::EMFILE => {
            return State::Failed(problem(
                "there are too few descriptors for an event on each CPU",
                "Raise the limit (ulimit -n), or sample a cgroup in place of a process with many threads.",
            ));
        }
        _ => return State::Failed(Problem::unexpected("opening a perf event", error)),
    })
}

fn denial(level: i32, has_perfmon: bool, has_admin: bool) -> Problem {
    // Above 2 is a patch of Debian's and Ubuntu's, which CAP_PERFMON doesn't get past.
    if level > 2 && !has_admin {
        Problem::new(
            format!("kernel.perf_event_paranoid is {level}, and the agent lacks CAP_SYS_ADMIN"),
            "Run it as root; or grant it CAP_PERFMON, and run `sysctl kernel.perf_event_paranoid=2`.",
        )
    } else if level > 0 && !has_perfmon {
        Problem::new(
            format!("kernel.perf_event_paranoid is {level}, and the agent lacks CAP_PERFMON"),
            "Run it as root, or grant it CAP_PERFMON. Without, `lbr sample --filter u` can sample your own processes.",
        )
    } else {
        Problem::new(
            "permission to open a perf event was denied",
            "Check whether a seccomp, AppArmor or SELinux policy forbids perf_event_open(2). Another user's process takes CAP_PERFMON.",
        )
    }
}

#[cfg(test)]
mod tests;
