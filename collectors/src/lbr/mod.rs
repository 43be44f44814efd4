//! The branch-record collector, and the sampler and file reader behind `stallscope lbr`.
//!
//! In: perf samples with branch stacks, from the kernel or from a `perf.data`. Both go through
//! `record`, `order` and `tally`. Out: the metrics below, and the heaviest branches by name.

pub mod file;
mod live;
mod order;
mod record;
mod session;
mod table;
mod tally;

use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub use self::{
    live::{Lost, Sampler},
    record::Sample,
};
use crate::platform::{
    Collector, Services, Session, State,
    branches::Filter,
    capability::{Environment, Needs},
    metric::{Kind, Metric, Subject, Unit},
};

pub const NAME: &str = "lbr";

const fn counter(name: &'static str, help: &'static str) -> Metric {
    let kind = Kind::Counter;
    let unit = Unit::Count;
    let subject = Subject::Workload;
    Metric { name, help, kind, unit, subject, labels: &[] }
}

static SAMPLES: Metric =
    counter("stallscope_lbr_samples_total", "Samples that were taken while the workload ran.");
static BRANCHES: Metric =
    counter("stallscope_lbr_branches_total", "Taken branches that those samples held.");
static MISPREDICTED: Metric = counter(
    "stallscope_lbr_mispredicted_branches_total",
    "Sampled branches that the CPU had mispredicted. Absent where the hardware doesn't say.",
);
static CYCLES: Metric = counter(
    "stallscope_lbr_cycles_total",
    "CPU cycles from each sampled branch back to the one before. Absent where the hardware doesn't say.",
);

/// What triggers a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case", try_from = "String")]
pub enum Event {
    /// The PMU, with its branch records.
    Hardware,
    /// A timer, which every machine has. Its samples say where they were taken, and hold no branches.
    CpuClock,
}

impl FromStr for Event {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "hardware" => Ok(Self::Hardware),
            "cpu-clock" => Ok(Self::CpuClock),
            _ => Err(format!("{text:?} is not one of: hardware, cpu-clock")),
        }
    }
}

crate::from_text!(Event);

/// The `[collectors.lbr]` section of the config.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
pub struct Config {
    pub enabled: bool,
    #[serde(
        deserialize_with = "crate::platform::bounded::integer::<_, 1, { Config::MAX_FREQUENCY }>"
    )]
    pub frequency: u32,
    pub filter: Filter,
    pub event: Event,
    #[serde(deserialize_with = "crate::platform::bounded::integer::<_, 4, 16_384>")]
    pub ring_kib: u32,
}

impl Config {
    pub const MAX_FREQUENCY: u32 = 25_000;
}

impl Default for Config {
    fn default() -> Self {
        Self {
            enabled: false,
            frequency: 49,
            filter: Filter::ANY,
            event: Event::Hardware,
            ring_kib: 256,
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

    /// The hardware is checked first, in `start`: without it, no privilege would help.
    fn needs(&self) -> Needs {
        Needs::default()
    }

    fn metrics(&self) -> Vec<&'static Metric> {
        vec![&SAMPLES, &BRANCHES, &MISPREDICTED, &CYCLES]
    }

    fn wants_user_symbols(&self) -> bool {
        self.filter.has_user()
    }

    fn can_need_admin(&self, _: &Environment) -> bool {
        true
    }

    fn start(&self, services: &Services) -> Result<Box<dyn Session>, State> {
        Ok(Box::new(session::Lbr::start(self, services)?))
    }
}

#[cfg(test)]
mod tests;
