//! The series of one workload, or of the node.

use std::collections::{BTreeMap, btree_map::Entry};

use stallscope_collectors::model::{Exemplar, Kind, Label, Metric, Moment, Point, Value};

pub struct Cell {
    pub metric: &'static Metric,
    pub value: Value,
    pub start: Moment,
    collector: &'static str,
}

#[derive(Default)]
pub struct Table(BTreeMap<(&'static str, Vec<Label>), Cell>);

impl Table {
    pub fn add(&mut self, collector: &'static str, point: Point, start: Moment) {
        match self.0.entry((point.metric.name, point.labels)) {
            Entry::Occupied(cell) => cell.into_mut().value.merge(&point.value, point.metric.kind),
            Entry::Vacant(place) => {
                place.insert(Cell { metric: point.metric, value: point.value, start, collector });
            }
        }
    }

    /// Does nothing if the series doesn't exist.
    pub fn exemplify(&mut self, metric: &'static Metric, labels: Vec<Label>, exemplar: Exemplar) {
        if let Some(Cell { value: Value::Histogram(histogram), .. }) =
            self.0.get_mut(&(metric.name, labels))
        {
            histogram.exemplify(exemplar);
        }
    }

    /// Makes way for a collector's next gauges. With `keep_unlabelled`, those fall to 0 instead.
    pub fn clear_gauges(&mut self, collector: &str, keep_unlabelled: bool) {
        self.0.retain(|(_, labels), cell| {
            if cell.collector != collector || !matches!(cell.metric.kind, Kind::Gauge(_)) {
                return true;
            }
            cell.value = Value::Number(0.0);
            keep_unlabelled && labels.is_empty()
        });
    }

    /// The cells of the collectors that are `shown`, with the values of their labels.
    pub fn cells(&self, shown: impl Fn(&str) -> bool) -> impl Iterator<Item = (&[Label], &Cell)> {
        self.0
            .iter()
            .filter(move |(_, cell)| shown(cell.collector))
            .map(|((_, labels), cell)| (&labels[..], cell))
    }
}
