//! The off-CPU collector: where every thread's time goes.
//!
//! In: `sched_switch`; the rarer `task_newtask`, `sched_process_free`, `sched_migrate_task` and
//! `cgroup_attach_task`; and a sweep over all tasks. For stacks, a hook in the resumed thread, each
//! CPU's clock and `sched_process_exec`; for wakers, `sched_waking`. For [`causes`], block requests, reclaim, and walks over waits for locks.
//! Out: the metrics in [`metrics`], stack samples, and stuck threads.

mod attention;
mod calls;
mod causes;
mod controls;
mod cpu_times;
mod ledger;
pub mod metrics;
mod newcomers;
mod open_stacks;
mod programs;
mod records;
mod session;
mod shares;
mod spans;
mod stacks;
mod thinner;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use stallscope_ebpf::layout::Field;
use stallscope_model::ThreadState;

use crate::platform::{
    Collector, Priority, Services, Session, State,
    capability::{Environment, Needs},
    duration,
    metric::Metric,
    timing::Limits,
};

pub const NAME: &str = "offcpu";

/// The model's state for a number that a program gave.
fn model_state(number: u32) -> ThreadState {
    ThreadState::ALL.get(number as usize).copied().unwrap_or(ThreadState::Other)
}

/// The `[collectors.offcpu]` section of the config.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
pub struct Config {
    pub enabled: bool,
    #[serde(deserialize_with = "crate::platform::bounded::integer::<_, 1, 4_194_304>")]
    pub max_threads: u32,
    #[serde(with = "duration")]
    pub stuck_threshold: Duration,
    pub stacks: bool,
    #[serde(with = "crate::platform::bounded::threshold")]
    pub stack_threshold: Duration,
    #[serde(with = "crate::platform::bounded::threshold")]
    pub trace_threshold: Duration,
    pub trace_waiting: bool,
    #[serde(deserialize_with = "Limits::rate")]
    pub workload_traces_per_second: u32,
    #[serde(deserialize_with = "Limits::rate")]
    pub node_traces_per_second: u32,
    pub user_stacks: bool,
    pub on_cpu: bool,
    pub wakers: bool,
    pub disks: bool,
    pub memory: bool,
    pub locks: bool,
    /// Whether it is for a command, which can afford the stack of every wait that hasn't ended, and
    /// more samples than the daemon.
    #[serde(skip)]
    pub is_short_look: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            enabled: true,
            max_threads: 65_536,
            stuck_threshold: Duration::from_secs(1),
            stacks: true,
            stack_threshold: Duration::from_millis(20),
            trace_threshold: Limits::DEFAULT_THRESHOLD,
            trace_waiting: false,
            workload_traces_per_second: Limits::DEFAULT_WORKLOAD_RATE,
            node_traces_per_second: Limits::DEFAULT_NODE_RATE,
            user_stacks: true,
            on_cpu: true,
            wakers: false,
            disks: true,
            memory: true,
            locks: true,
            is_short_look: false,
        }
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
        use Field::*;
        Needs {
            bpf: true,
            tracepoints: &[
                "sched_switch",
                "sched_migrate_task",
                "sched_process_exec",
                "sched_process_free",
                "task_newtask",
                "cgroup_attach_task",
                "cgroup_rmdir",
            ],
            helpers: &["bpf_probe_read_kernel", "bpf_ringbuf_output", "bpf_get_task_stack"],
            fields: &[
                (
                    "CONFIG_SCHED_INFO, which CONFIG_SCHEDSTATS and CONFIG_TASK_DELAY_ACCT each select",
                    &[TaskRunDelay, TaskLastQueued, TaskLastArrival, TaskRuns],
                ),
                ("CONFIG_FAIR_GROUP_SCHED", &[TaskQueue, QueueCpu]),
                Needs::CGROUP_FIELDS,
                Needs::TASK_FIELDS,
                (
                    "CONFIG_SMP, for x86-64 or arm64",
                    &[
                        TaskState,
                        TaskStartTime,
                        TaskExecs,
                        TaskOnQueue,
                        TaskRunTime,
                        TaskEarlierRunTime,
                        TaskRunTimeUntil,
                        TaskPriority,
                        TaskDeadline,
                        TaskRelativeDeadline,
                        TaskAwaitsPeriod,
                        TaskDirtied,
                        TaskMemory,
                        RegsArgument3,
                        RegsArgument4,
                        FilePrivate,
                        CpuTaskClock,
                        TaskVoluntary,
                        TaskInvoluntary,
                        TaskReclaim,
                        TaskStackPointer,
                        TaskThreadPointer,
                        RegsInstruction,
                        RegsStack,
                        RegsFrame,
                        RegsLink,
                        TaskFiles,
                        TaskLookup,
                        CpuClock,
                        CpuNumber,
                        CpuCurrent,
                        FilesTable,
                        TableSize,
                        TableFiles,
                        FileInode,
                        FileFlags,
                        DentryInode,
                        DentrySuper,
                        InodeMode,
                        InodeDevice,
                        InodeSuper,
                        SuperMagic,
                        SuperDevice,
                        SuperFrozen,
                    ],
                ),
            ],
        }
    }

    fn metrics(&self) -> Vec<&'static Metric> {
        metrics::ALL.into()
    }

    fn wants_user_symbols(&self) -> bool {
        self.stacks && self.user_stacks
    }

    /// For the kprobe in resumed threads, and for the CPUs' clocks.
    fn can_need_admin(&self, environment: &Environment) -> bool {
        self.stacks
            && (self.user_stacks || self.on_cpu)
            && environment.perf_event_paranoid.is_none_or(|level| level > 2)
    }

    fn priority(&self) -> Priority {
        Priority::Essential
    }

    fn thinning_steps(&self) -> u8 {
        thinner::STEPS
    }

    fn start(&self, services: &Services) -> Result<Box<dyn Session>, State> {
        Ok(Box::new(session::OffCpu::start(self, services)?))
    }
}

#[cfg(test)]
mod tests {
    use stallscope_ebpf::{buckets, state};
    use stallscope_model::Histogram;

    use super::*;

    #[test]
    fn the_programs_and_the_model_number_states_and_buckets_alike() {
        let theirs = state::ThreadState::ALL.map(|state| format!("{state:?} {:?}", state.class()));
        assert_eq!(ThreadState::ALL.map(|state| format!("{state:?} {:?}", state.class())), theirs);
        assert_eq!((Histogram::BUCKETS, Histogram::SCHEMA), (buckets::COUNT, buckets::SCHEMA));
        for nanoseconds in (0..30).flat_map(|power| [3_u64.pow(power), 1_000_000_000 >> power]) {
            assert_eq!(
                Histogram::bucket_of(nanoseconds as f64 / 1e9),
                buckets::index(nanoseconds),
                "{nanoseconds}"
            );
        }
    }
}
