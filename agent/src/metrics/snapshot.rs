//! What exporters read.

use std::collections::BTreeMap;

use stallscope_collectors::platform::metric::{Label, Metric, Value};
use stallscope_model::{Identity, Moment};

pub struct Series {
    /// `None` for a series of the node.
    pub workload: Option<Identity>,
    /// The workload's first.
    pub labels: Vec<(&'static str, Label)>,
    /// A counter's or histogram's total.
    pub value: Value,
    /// When that total was 0.
    pub start: Moment,
}

pub struct Family {
    pub metric: &'static Metric,
    pub series: Vec<Series>,
}

/// Every series at one instant.
#[derive(Default)]
pub struct Snapshot(BTreeMap<&'static str, Family>);

impl Snapshot {
    /// Adds a series of the node.
    pub fn add(
        &mut self,
        metric: &'static Metric,
        labels: Vec<(&'static str, Label)>,
        value: Value,
        start: Moment,
    ) {
        self.push(metric, Series { workload: None, labels, value, start });
    }

    pub fn push(&mut self, metric: &'static Metric, series: Series) {
        let family = self.0.entry(metric.name).or_insert(Family { metric, series: Vec::new() });
        family.series.push(series);
    }

    pub fn retain(&mut self, keep: impl Fn(&Metric) -> bool) {
        self.0.retain(|_, family| keep(family.metric));
    }

    /// In the order of their names.
    pub fn families(&self) -> impl Iterator<Item = &Family> {
        self.0.values()
    }
}
