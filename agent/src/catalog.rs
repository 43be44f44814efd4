//! Every metric that the agent can give.

use stallscope_collectors::{Registry, model::Metric};

use crate::{export::own, overhead};

pub fn metrics() -> impl Iterator<Item = &'static Metric> {
    let collectors = Registry::default().all().into_iter();
    let collected = collectors.flat_map(|collector| collector.metrics());
    collected.chain(own::ALL).chain(overhead::metrics::ALL)
}
