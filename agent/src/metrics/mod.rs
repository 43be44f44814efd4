//! Every metric that the agent can give, and their series at one instant.

pub mod cost;
pub mod own;
#[cfg(test)]
mod reference;
mod snapshot;

pub use snapshot::{Family, Series, Snapshot};
use stallscope_collectors::{Registry, platform::metric::Metric};
use stallscope_model::Histogram;

/// The buckets of the text formats, besides `+Inf`: every eighth, from 15 µs on.
pub const CLASSIC_BUCKETS: usize = (Histogram::BUCKETS - 1 - 16).div_ceil(8);

pub fn all() -> impl Iterator<Item = &'static Metric> {
    let collectors = Registry::default().all().into_iter();
    let collected = collectors.flat_map(|collector| collector.metrics());
    collected.chain(own::ALL).chain(cost::ALL)
}
