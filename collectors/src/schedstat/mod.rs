//! The schedstat collector: the scheduler's and the load balancer's own counters.
//!
//! In: `/proc/schedstat`, the sysctl `kernel.sched_schedstats`, and the CPUs' topology in sysfs.
//! Out: the metrics in `metrics`. The parser and the wrap logic also serve `stallscope schedstat`.

mod format;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod gain;
mod levels;
mod metrics;
mod parse;
mod session;
mod source;

use serde::{Deserialize, Serialize};

pub use self::{
    format::{Balance, CpuField, FORMATS, Format, Idle, SLOTS, Single},
    gain::{cpu_gain, domain_gains, was_rebuilt},
    levels::Topology,
    parse::{Cpu, Domain, ParseError, Snapshot},
    source::{MAX_BYTES, ReadError, Source, version_problem},
};
use crate::platform::{
    Collector, Priority, Services, Session, State,
    capability::{Environment, Needs},
    metric::Metric,
};

/// The `[collectors.schedstat]` section of the config.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
pub struct Config {
    pub enabled: bool,
    pub enable_sysctl: bool,
    pub per_cpu_domains: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self { enabled: true, enable_sysctl: false, per_cpu_domains: false }
    }
}

impl Collector for Config {
    fn name(&self) -> &'static str {
        "schedstat"
    }

    fn is_enabled(&self) -> bool {
        self.enabled
    }

    fn needs(&self) -> Needs {
        Needs::default()
    }

    fn metrics(&self) -> Vec<&'static Metric> {
        metrics::all(self.per_cpu_domains)
    }

    fn can_need_admin(&self, _: &Environment) -> bool {
        self.enable_sysctl
    }

    fn priority(&self) -> Priority {
        Priority::Free
    }

    fn start(&self, services: &Services) -> Result<Box<dyn Session>, State> {
        Ok(Box::new(session::Poller::start(self, &services.host)?))
    }
}

#[cfg(test)]
mod tests;
