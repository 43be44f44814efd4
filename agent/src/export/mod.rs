//! What exporters read, and the exporters. They know no collector.

pub mod otlp;
pub mod own;
pub mod prometheus;
#[cfg(test)]
mod reference;

use std::collections::BTreeMap;

use stallscope_collectors::model::{Label, Metric, Moment, Value};

pub struct Series {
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
    pub fn add(
        &mut self,
        metric: &'static Metric,
        labels: Vec<(&'static str, Label)>,
        value: Value,
        start: Moment,
    ) {
        self.0
            .entry(metric.name)
            .or_insert(Family { metric, series: Vec::new() })
            .series
            .push(Series { labels, value, start });
    }

    /// In the order of their names.
    pub fn families(&self) -> impl Iterator<Item = &Family> {
        self.0.values()
    }
}
