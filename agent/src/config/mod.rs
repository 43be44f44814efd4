//! Every setting, with its default. `config.example.toml` explains them.

mod http;
mod load;
pub mod otlp;
mod values;

use std::time::Duration;

pub use http::Http;
pub use load::load;
use serde::{Deserialize, Serialize};
use stallscope_collectors::{Host, Registry, bounded, duration, workload::CgroupPath};
pub use values::{Address, LogFormat, LogLevel, OptionalAddress};

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Config {
    pub http: Http,
    pub scope: Scope,
    pub host: Host,
    pub log: Log,
    pub metrics: Metrics,
    pub otlp: otlp::Otlp,
    pub collectors: Registry,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Scope {
    pub cgroups: Vec<CgroupPath>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Log {
    #[serde(deserialize_with = "values::one_of")]
    pub format: LogFormat,
    #[serde(deserialize_with = "values::one_of")]
    pub level: LogLevel,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
pub struct Metrics {
    #[serde(deserialize_with = "bounded::integer::<_, 1, 100_000>")]
    pub max_workloads: u32,
    #[serde(with = "duration")]
    pub min_age: Duration,
    #[serde(with = "duration")]
    pub linger: Duration,
    #[serde(deserialize_with = "values::workload_histograms")]
    pub classic_buckets: Vec<String>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            max_workloads: 1000,
            min_age: Duration::from_secs(2),
            linger: Duration::from_secs(60),
            classic_buckets: Vec::new(),
        }
    }
}
