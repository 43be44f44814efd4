//! Every setting, with its default. `config.example.toml` explains them.

mod history;
mod http;
mod kubernetes;
mod load;
mod metrics;
pub mod otlp;
mod overhead;
mod values;

pub use history::History;
pub use http::Http;
pub use kubernetes::Kubernetes;
pub use load::load;
pub use metrics::Metrics;
pub use overhead::Overhead;
use serde::{Deserialize, Serialize};
use stallscope_collectors::{Registry, platform::Host};
use stallscope_model::CgroupPath;
pub use values::{Address, LogFormat, LogLevel, OptionalAddress};

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Config {
    pub http: Http,
    pub scope: Scope,
    pub history: History,
    pub host: Host,
    pub kubernetes: Kubernetes,
    pub log: Log,
    pub metrics: Metrics,
    pub otlp: otlp::Otlp,
    pub overhead: Overhead,
    pub collectors: Registry,
}

impl Config {
    /// As Kubernetes has it, or else the host's.
    pub fn node_name(&self) -> Option<String> {
        Some(self.kubernetes.node_name.clone())
            .filter(|name| !name.is_empty())
            .or_else(|| self.host.name())
    }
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
