//! The function-latency collector: how long kernel functions take.
//!
//! In: fentry and fexit, or a kprobe and a kretprobe, for each function; and threads that start,
//! exec, change cgroup or are freed.
//! Out: the metrics in [`metrics`], and an event with its kernel stack for each slow or failed call.

mod choice;
mod events;
mod listing;
pub mod metrics;
mod patterns;
mod probes;
mod resolve;
mod session;
mod snapshots;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use stallscope_ebpf::layout::Field;

pub use self::{
    choice::Mechanism,
    listing::{Listed, list},
    patterns::{Pattern, Pool},
};
use crate::platform::{
    Collector, Services, Session, State,
    capability::{Environment, Needs},
    metric::Metric,
    timing::Limits,
};

pub const NAME: &str = "funclat";

/// The `[collectors.funclat]` section of the config.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
pub struct Config {
    pub enabled: bool,
    pub functions: Vec<Pattern>,
    pub mechanism: Mechanism,
    #[serde(deserialize_with = "crate::platform::bounded::integer::<_, 1, { Pool::LARGEST }>")]
    pub maxactive: u32,
    pub maxactive_for: Vec<Pool>,
    #[serde(deserialize_with = "crate::platform::bounded::integer::<_, 1, 4_194_304>")]
    pub max_threads: u32,
    #[serde(deserialize_with = "crate::platform::bounded::integer::<_, 1, 262_144>")]
    pub max_series: u32,
    #[serde(with = "crate::platform::bounded::threshold")]
    pub trace_threshold: Duration,
    pub trace_failed: bool,
    pub lbr: bool,
    #[serde(deserialize_with = "Limits::rate")]
    pub workload_traces_per_second: u32,
    #[serde(deserialize_with = "Limits::rate")]
    pub node_traces_per_second: u32,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            enabled: true,
            functions: Vec::new(),
            mechanism: Mechanism::Auto,
            maxactive: 2048,
            maxactive_for: Vec::new(),
            max_threads: 16_384,
            max_series: 4096,
            trace_threshold: Limits::DEFAULT_THRESHOLD,
            trace_failed: false,
            lbr: false,
            workload_traces_per_second: Limits::DEFAULT_WORKLOAD_RATE,
            node_traces_per_second: Limits::DEFAULT_NODE_RATE,
        }
    }
}

impl Config {
    /// The size of a function's pool of kretprobe slots. The last rule that fits counts.
    fn pool_of(&self, function: &str) -> u32 {
        let own = self.maxactive_for.iter().rfind(|pool| pool.functions.matches(function));
        own.map_or(self.maxactive, |pool| pool.size)
    }
}

impl Collector for Config {
    fn name(&self) -> &'static str {
        NAME
    }

    fn is_enabled(&self) -> bool {
        self.enabled && !self.functions.is_empty()
    }

    fn needs(&self) -> Needs {
        Needs {
            bpf: true,
            tracepoints: &[
                "task_newtask",
                "sched_process_exec",
                "sched_process_free",
                "cgroup_attach_task",
                "cgroup_rmdir",
            ],
            helpers: &["bpf_probe_read_kernel", "bpf_ringbuf_output"],
            fields: &[
                Needs::CGROUP_FIELDS,
                Needs::TASK_FIELDS,
                ("support for x86-64 or arm64", &[Field::RegsResult, Field::RegsStack]),
            ],
        }
    }

    fn metrics(&self) -> Vec<&'static Metric> {
        metrics::ALL.into()
    }

    /// The kernel takes a while over each kprobe, and events in tracefs would outlive the process.
    fn stop_time(&self) -> Duration {
        Duration::from_secs(60)
    }

    fn can_need_admin(&self, _: &Environment) -> bool {
        true
    }

    fn start(&self, services: &Services) -> Result<Box<dyn Session>, State> {
        Ok(Box::new(session::Funclat::start(self, services)?))
    }
}
