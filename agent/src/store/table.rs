//! The series of one workload, or of the node.

use std::collections::{BTreeMap, btree_map::Entry};

use stallscope_collectors::model::{Kind, Label, Metric, Point, Value};

pub struct Cell {
    pub metric: &'static Metric,
    pub value: Value,
    collector: &'static str,
}

#[derive(Default)]
pub struct Table(BTreeMap<(&'static str, Vec<Label>), Cell>);

impl Table {
    pub fn add(&mut self, collector: &'static str, point: Point) {
        match self.0.entry((point.metric.name, point.labels)) {
            Entry::Occupied(cell) => cell.into_mut().value.merge(&point.value, point.metric.kind),
            Entry::Vacant(place) => {
                place.insert(Cell { metric: point.metric, value: point.value, collector });
            }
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

    /// The cells whose collector and metric are `shown`, with the values of their labels.
    pub fn cells(
        &self,
        shown: impl Fn(&str, &Metric) -> bool,
    ) -> impl Iterator<Item = (&[Label], &Cell)> {
        self.0
            .iter()
            .filter(move |(_, cell)| shown(cell.collector, cell.metric))
            .map(|((_, labels), cell)| (&labels[..], cell))
    }
}
