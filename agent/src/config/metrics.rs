//! The `[metrics]` section.

use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Deserializer, Serialize, de::Error};
use stallscope_collectors::platform::{
    bounded, duration,
    metric::{Kind, Metric, Subject},
};
use wildmatch::WildMatch;

use super::values;
use crate::{metrics, metrics::CLASSIC_BUCKETS};

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
pub struct Metrics {
    #[serde(deserialize_with = "values::one_of")]
    pub level: Level,
    #[serde(deserialize_with = "metric_globs")]
    pub disabled: Vec<String>,
    #[serde(deserialize_with = "bounded::integer::<_, 1, 100_000>")]
    pub max_workloads: u32,
    #[serde(deserialize_with = "bounded::integer::<_, 100, 10_000_000>")]
    pub max_series: u32,
    #[serde(with = "duration")]
    pub min_age: Duration,
    #[serde(with = "duration")]
    pub linger: Duration,
    #[serde(deserialize_with = "workload_histograms")]
    pub classic_buckets: Vec<String>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            level: Level::Container,
            disabled: Vec::new(),
            max_workloads: 1000,
            max_series: 50_000,
            min_age: Duration::from_secs(2),
            linger: Duration::from_secs(60),
            classic_buckets: Vec::new(),
        }
    }
}

impl Metrics {
    pub fn disabled_metrics(&self) -> impl Iterator<Item = &'static Metric> {
        self.disabled.iter().flat_map(|glob| matching(glob))
    }

    pub fn has_classic_buckets(&self, metric: &Metric) -> bool {
        metric.subject == Subject::Node
            || self.classic_buckets.iter().any(|name| name == metric.name)
    }

    /// The series that one set of labels makes, in a text format.
    pub fn series_of(&self, metric: &Metric) -> usize {
        match metric.kind {
            Kind::Histogram if self.has_classic_buckets(metric) => 3 + CLASSIC_BUCKETS,
            Kind::Histogram => 3,
            _ => 1,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Container,
    Pod,
    Owner,
}

impl From<Level> for stallscope_model::Level {
    fn from(level: Level) -> Self {
        match level {
            Level::Container => Self::Container,
            Level::Pod => Self::Pod,
            Level::Owner => Self::Owner,
        }
    }
}

fn matching(glob: &str) -> impl Iterator<Item = &'static Metric> + use<> {
    let glob = WildMatch::new(glob.trim());
    metrics::all().filter(move |metric| glob.matches(metric.name))
}

fn metric_globs<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let globs = Vec::<String>::deserialize(deserializer)?;
    let Some(glob) = globs.iter().find(|glob| matching(glob).next().is_none()) else {
        return Ok(globs);
    };
    let names = metrics::all().map(|metric| metric.name);
    let nearest = names.min_by_key(|name| strsim::levenshtein(name, glob)).unwrap_or_default();
    Err(D::Error::custom(format!("{glob:?} matches no metric; the nearest name is {nearest}")))
}

fn workload_histograms<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<String>, D::Error> {
    let allowed: Vec<String> = metrics::all()
        .filter(|metric| metric.kind == Kind::Histogram && metric.subject == Subject::Workload)
        .map(|metric| metric.name.to_owned())
        .collect();
    let names = Vec::<String>::deserialize(deserializer)?;
    match names.iter().find(|name| !allowed.contains(name)) {
        Some(name) => Err(values::not_allowed(name, &allowed)),
        None => Ok(names),
    }
}
