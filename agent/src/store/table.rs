//! The series of one workload, or of the node.

use std::collections::BTreeMap;

use indexmap::{IndexMap, map::Entry};
use rustc_hash::FxBuildHasher;
use stallscope_collectors::platform::{
    Point,
    metric::{Kind, Label, Metric, Value},
};
use stallscope_model::{Exemplar, Histogram, Moment};

pub struct Cell {
    pub metric: &'static Metric,
    pub value: Value,
    pub start: Moment,
    /// The start of the last batch that had it.
    written: Moment,
    collector: &'static str,
}

type Key = (&'static str, Vec<Label>);

#[derive(Default)]
pub struct Table {
    /// In the order in which they appeared.
    cells: IndexMap<Key, Cell, FxBuildHasher>,
    /// Exemplars of series to come: a trace is often acknowledged before its stall is collected.
    early: BTreeMap<Key, Histogram>,
}

impl Table {
    pub fn add(&mut self, collector: &'static str, point: Point, start: Moment) {
        match self.cells.entry((point.metric.name, point.labels)) {
            Entry::Occupied(cell) => {
                let cell = cell.into_mut();
                cell.value.merge(&point.value, point.metric.kind);
                cell.written = start;
            }
            Entry::Vacant(place) => {
                let mut value = point.value;
                if let Some(exemplars) = self.early.remove(place.key()) {
                    value.merge(&exemplars.into(), point.metric.kind);
                }
                place.insert(Cell {
                    metric: point.metric,
                    value,
                    start,
                    written: start,
                    collector,
                });
            }
        }
    }

    pub fn has(&self, point: &Point) -> bool {
        self.cells.contains_key(&(point.metric.name, point.labels.clone()))
    }

    pub fn len(&self) -> usize {
        self.cells.len()
    }

    pub fn clear(&mut self, collector: &str) {
        self.cells.retain(|_, cell| cell.collector != collector);
    }

    /// Drops the series of one metric that no batch has had since `horizon`.
    pub fn expire(&mut self, metric: &Metric, horizon: Moment) {
        self.cells.retain(|_, cell| cell.written >= horizon || !std::ptr::eq(cell.metric, metric));
    }

    /// How many series its cells make.
    pub fn weight(&self, weigh: impl Fn(&Metric) -> usize) -> usize {
        self.cells.values().map(|cell| weigh(cell.metric)).sum()
    }

    pub fn add_exemplar(
        &mut self,
        metric: &'static Metric,
        labels: Vec<Label>,
        exemplar: Exemplar,
    ) {
        let key = (metric.name, labels);
        match self.cells.get_mut(&key) {
            Some(Cell { value: Value::Histogram(histogram), .. }) => {
                histogram.add_exemplar(exemplar)
            }
            Some(_) => {}
            None => self.early.entry(key).or_default().add_exemplar(exemplar),
        }
    }

    /// Makes way for a collector's next gauges. With `keep_unlabelled`, those fall to 0 instead.
    pub fn clear_gauges(&mut self, collector: &str, keep_unlabelled: bool) {
        self.cells.retain(|(_, labels), cell| {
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
        self.cells
            .iter()
            .filter(move |(_, cell)| shown(cell.collector, cell.metric))
            .map(|((_, labels), cell)| (&labels[..], cell))
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use stallscope_collectors::{offcpu::metrics::STALL, platform::Batch};

    use super::*;

    #[test]
    fn an_exemplar_that_comes_before_its_series_is_kept() {
        let exemplar = Exemplar {
            seconds: 0.3,
            time: SystemTime::UNIX_EPOCH,
            trace_id: [1; 16],
            span_id: [2; 8],
        };
        let (mut table, mut batch) = (Table::default(), Batch::default());
        table.add_exemplar(&STALL, vec!["io".into()], exemplar.clone());
        batch.node(&STALL, ["io".into()], Histogram::default());
        table.add("offcpu", batch.points.remove(0), batch.start);
        let (_, cell) = table.cells(|_, _| true).next().unwrap();
        assert!(
            matches!(&cell.value, Value::Histogram(stalls) if stalls.exemplars() == [exemplar])
        );
    }
}
