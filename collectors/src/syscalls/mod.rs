//! The system-call collector, and the tracer behind `stallscope trace`.
//!
//! In: `sys_enter` and `sys_exit`; and threads that start, exec, change cgroup or end.
//! Out: the metrics below, and an event with decoded arguments for each slow or failed call.

pub mod catalog;
pub mod decode;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod pairing;
mod programs;
mod session;
mod tracer;

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Deserializer, Serialize, de::Error};
use stallscope_ebpf::layout::Field;

use self::catalog::Selection;
pub use self::{
    pairing::{Call, Ending},
    tracer::{Lost, Request, Seen, Tracer},
};
use crate::platform::{
    Collector, Lean, Services, Session, State,
    capability::{Environment, Needs},
    metric::{Kind, Metric, Subject, Unit},
    timing::Limits,
};

pub const NAME: &str = "syscalls";

pub static DURATION: Metric = Metric {
    name: "stallscope_syscall_duration_seconds",
    help: "How long the workload's system calls took, waiting included.",
    kind: Kind::Histogram,
    unit: Unit::Seconds,
    subject: Subject::Workload,
    labels: &["syscall"],
};

pub static ERRORS: Metric = Metric {
    name: "stallscope_syscall_errors_total",
    help: "System calls that failed. Past 16 pairs of call and error in a workload, errno is `other`.",
    kind: Kind::Counter,
    unit: Unit::Count,
    subject: Subject::Workload,
    labels: &["syscall", "errno"],
};

/// The calls in which a service usually meets a slow disk or a slow peer.
const USUAL_CALLS: [&str; 16] = [
    "read",
    "write",
    "pread64",
    "pwrite64",
    "readv",
    "writev",
    "openat",
    "close",
    "fsync",
    "fdatasync",
    "connect",
    "sendto",
    "recvfrom",
    "sendmsg",
    "recvmsg",
    "execve",
];

/// The `[collectors.syscalls]` section of the config.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
pub struct Config {
    pub enabled: bool,
    #[serde(deserialize_with = "known_calls")]
    pub calls: Vec<String>,
    #[serde(deserialize_with = "crate::platform::bounded::integer::<_, 1, 4_194_304>")]
    pub max_threads: u32,
    #[serde(deserialize_with = "crate::platform::bounded::integer::<_, 1, 262_144>")]
    pub max_series: u32,
    #[serde(with = "crate::platform::bounded::threshold")]
    pub trace_threshold: Duration,
    pub trace_failed: bool,
    #[serde(deserialize_with = "Limits::rate")]
    pub workload_traces_per_second: u32,
    #[serde(deserialize_with = "Limits::rate")]
    pub node_traces_per_second: u32,
    #[serde(deserialize_with = "crate::platform::bounded::integer::<_, 0, 4096>")]
    pub buffer_bytes: u32,
    pub command_lines: bool,
    /// Whether no call becomes an event, whoever wants them.
    #[serde(skip)]
    pub only_counts: bool,
}

fn known_calls<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let words = Vec::<String>::deserialize(deserializer)?;
    Selection::parse(&words).map_err(D::Error::custom)?;
    Ok(words)
}

impl Default for Config {
    fn default() -> Self {
        Self {
            enabled: false,
            calls: USUAL_CALLS.map(String::from).into(),
            max_threads: 65_536,
            max_series: 8192,
            trace_threshold: Limits::DEFAULT_THRESHOLD,
            trace_failed: false,
            workload_traces_per_second: Limits::DEFAULT_WORKLOAD_RATE,
            node_traces_per_second: Limits::DEFAULT_NODE_RATE,
            buffer_bytes: 0,
            command_lines: false,
            only_counts: false,
        }
    }
}

#[rustfmt::skip]
fn needs() -> Needs {
    use Field::*;
    Needs {
        bpf: true,
        tracepoints: &[
            "sys_enter", "sys_exit", "task_newtask", "sched_process_exec", "sched_process_exit",
            "cgroup_attach_task", "cgroup_rmdir",
        ],
        helpers: &["bpf_probe_read_kernel", "bpf_ringbuf_output"],
        fields: &[Needs::CGROUP_FIELDS, Needs::TASK_FIELDS, ("CONFIG_NET, for x86-64 or arm64", &[
            RegsArgument1, RegsArgument2, RegsArgument3, RegsArgument4, RegsArgument5,
            RegsCompatArgument1, RegsCompatArgument3, RegsCompatArgument4, RegsCompatArgument5,
            TaskState, TaskSignals, SignalsExec, TaskExitCode,
            TaskFiles, TaskRoots, RootsRoot, FilesTable, TableSize, TableFiles,
            FileInode, FilePath, FilePrivate, InodeNumber, InodeSuper, SuperMagic,
            MountRoot, MountPublic, MountParent, MountPoint,
            DentryParent, DentryName, DentryHashed, DentryOperations, OperationsName,
            SocketState, SockFamily, SockProtocol, SockLocalPort, SockRemotePort, SockLocal, SockRemote,
        ])],
    }
}

impl Collector for Config {
    fn name(&self) -> &'static str {
        NAME
    }

    fn is_enabled(&self) -> bool {
        self.enabled
    }

    fn needs(&self) -> Needs {
        needs()
    }

    fn metrics(&self) -> Vec<&'static Metric> {
        vec![&DURATION, &ERRORS]
    }

    fn can_need_admin(&self, _: &Environment) -> bool {
        true
    }

    fn lean(&self, services: &Services) -> Option<Lean> {
        let collector = Arc::new(Self { only_counts: true, ..self.clone() });
        services.wants_events.then_some(Lean { collector, lacks: "slow calls and their arguments" })
    }

    fn start(&self, services: &Services) -> Result<Box<dyn Session>, State> {
        Ok(Box::new(session::Syscalls::start(self, services)?))
    }
}
