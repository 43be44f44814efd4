//! Adds up collectors' batches into series, and decides which workloads get series of their own.

mod blame;
mod table;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use blame::TopCulprits;
use rustc_hash::FxHashSet;
use stallscope_collectors::{
    model::{Batch, Exemplar, Kind, Label, Metric, Moment, Point, Subject, Value},
    workload::{Scope, Workload},
};
use table::Table;

use crate::{
    config,
    export::Snapshot,
    history::{Suspect, SuspectKind},
};

/// How much longer than `linger` a removed workload's last seconds wait for a scrape.
const PATIENCE: Duration = Duration::from_secs(15 * 60);
/// Points that wait for their cgroups to come of age. Any more go to the overflow series.
const MAX_HELD: usize = 100_000;

/// The series under one name.
struct Slot {
    /// The latest cgroup of that name.
    workload: Arc<Workload>,
    table: Table,
    blame: Option<(&'static str, &'static Metric, TopCulprits)>,
    changed: Moment,
    is_scraped: bool,
}

pub struct Store {
    settings: config::Metrics,
    scope: Scope,
    node: Table,
    slots: BTreeMap<Arc<str>, Slot>,
    overflow: Arc<Workload>,
    held: Vec<(&'static str, Point, Moment)>,
    /// Collectors that have stopped measuring. Their counters are kept for when they go on.
    hidden: FxHashSet<&'static str>,
    /// The metrics that each collector can't measure at present. They are kept in the same way.
    withdrawn: BTreeMap<&'static str, Vec<&'static Metric>>,
    /// How far each collector that is measuring has written.
    written: BTreeMap<&'static str, Moment>,
}

impl Store {
    pub fn new(settings: config::Metrics, scope: Scope) -> Self {
        Self {
            settings,
            scope,
            node: Table::default(),
            slots: BTreeMap::new(),
            overflow: Workload::new(Workload::OVERFLOW, None, None),
            held: Vec::new(),
            hidden: FxHashSet::default(),
            withdrawn: BTreeMap::new(),
            written: BTreeMap::new(),
        }
    }

    pub fn write(&mut self, collector: &'static str, batch: Batch) {
        let Batch { start, end: now, points, withdrawn, .. } = batch;
        self.withdrawn.insert(collector, withdrawn);
        self.node.clear_gauges(collector, false);
        self.slots.values_mut().for_each(|slot| slot.table.clear_gauges(collector, true));
        let fresh = points.into_iter().map(|point| (collector, point, start));
        for (collector, point, start) in std::mem::take(&mut self.held).into_iter().chain(fresh) {
            self.add(collector, point, start, now);
        }
        self.written.insert(collector, now);
        // Until every collector has got past a removal, last seconds may be to come.
        let complete = self.written.values().copied().min().unwrap_or(now);
        let linger = self.settings.linger;
        self.slots.retain(|_, slot| {
            slot.blame.iter_mut().for_each(|(_, _, top)| top.settle(start, now, linger));
            let stay = if slot.is_scraped { linger } else { linger + PATIENCE };
            slot.workload
                .removed()
                .is_none_or(|removed| complete.since(removed.max(slot.changed)) <= stay)
        });
    }

    /// Counts a loss that isn't a collector's.
    pub fn dropped(&mut self, component: &'static str, reason: &'static str, count: u64) {
        let mut batch = Batch::default();
        batch.dropped(component, reason, count);
        batch.points.into_iter().for_each(|point| self.node.add(component, point, Moment::now()));
    }

    /// Gives an exemplar to the series in which a workload's observation was counted.
    pub fn exemplify(
        &mut self,
        metric: &'static Metric,
        workload: &Arc<Workload>,
        labels: Vec<Label>,
        exemplar: Exemplar,
    ) {
        let table = match metric.subject {
            Subject::Node => Some(&mut self.node),
            _ => self
                .home_of(workload, Moment::now())
                .and_then(|home| self.slots.get_mut(&home.name))
                .map(|slot| &mut slot.table),
        };
        if let Some(table) = table {
            table.exemplify(metric, labels, exemplar);
        }
    }

    pub fn set_visible(&mut self, collector: &'static str, is_visible: bool) {
        if is_visible {
            self.hidden.remove(collector);
        } else {
            self.hidden.insert(collector);
            self.written.remove(collector);
        }
    }

    /// Every series. The caller is taken to export them.
    pub fn export(&mut self) -> Snapshot {
        let mut snapshot = Snapshot::default();
        let shown = |collector: &str, metric: &Metric| {
            let mut withdrawn = self.withdrawn.get(collector).into_iter().flatten();
            !self.hidden.contains(collector) && !withdrawn.any(|gone| gone.name == metric.name)
        };
        let named = |metric: &Metric, values: &[Label]| -> Vec<_> {
            metric.labels.iter().copied().zip(values.iter().cloned()).collect()
        };
        for (values, cell) in self.node.cells(shown) {
            snapshot.add(cell.metric, named(cell.metric, values), cell.value.clone(), cell.start);
        }
        for (name, slot) in &mut self.slots {
            slot.is_scraped = true;
            let identity = ("cgroup", Label::from(name.to_string()));
            for (values, cell) in slot.table.cells(shown) {
                let labels = [identity.clone()].into_iter().chain(named(cell.metric, values));
                snapshot.add(cell.metric, labels.collect(), cell.value.clone(), cell.start);
            }
            let Some((_, metric, top)) =
                slot.blame.as_ref().filter(|(collector, metric, _)| shown(collector, metric))
            else {
                continue;
            };
            for (suspect, seconds, start) in top.counters() {
                let name = suspect.name.as_ref().map(|name| ("culprit", name.to_string().into()));
                let labels = [identity.clone()]
                    .into_iter()
                    .chain(name)
                    .chain([("culprit_kind", suspect.kind.name().into())]);
                snapshot.add(metric, labels.collect(), seconds.into(), start);
            }
        }
        snapshot
    }

    /// The workload under whose name this one's figures go. `None` while it is too young to tell.
    fn home_of(&self, workload: &Arc<Workload>, now: Moment) -> Option<Arc<Workload>> {
        if self.slots.contains_key(&workload.name) {
            return Some(Arc::clone(workload));
        }
        let home = workload.or_survivor(self.settings.min_age);
        let named = self.slots.len() - usize::from(self.slots.contains_key(Workload::OVERFLOW));
        let fits = if self.slots.contains_key(&home.name) {
            true
        } else if !home.is_younger_than(self.settings.min_age, now) {
            named < self.settings.max_workloads as usize && self.scope.contains_cgroup(&home.name)
        } else if self.held.len() < MAX_HELD {
            return None;
        } else {
            false
        };
        Some(Arc::clone(if fits { home } else { &self.overflow }))
    }

    fn add(&mut self, collector: &'static str, point: Point, start: Moment, now: Moment) {
        let Some(workload) = &point.workload else {
            return self.node.add(collector, point, start);
        };
        let is_gauge = matches!(point.metric.kind, Kind::Gauge(_));
        let Some(home) = self.home_of(workload, now) else {
            return self.held.extend((!is_gauge).then_some((collector, point, start)));
        };
        let slot = self.slots.entry(Arc::clone(&home.name)).or_insert_with(|| Slot {
            workload: Arc::clone(&home),
            table: Table::default(),
            blame: None,
            changed: now,
            is_scraped: false,
        });
        if slot.workload.removed().is_some() && home.removed().is_none() {
            slot.workload = Arc::clone(&home);
        }
        if !is_gauge && point.value.total() > 0.0 {
            (slot.changed, slot.is_scraped) = (now, false);
        }
        match (&point.culprit, &point.value) {
            (Some(culprit), Value::Number(seconds)) => {
                let suspect = match Suspect::of(culprit, workload, self.settings.min_age) {
                    // The series is shared, so "itself" would say nothing true.
                    suspect
                        if suspect.kind == SuspectKind::Itself
                            && Arc::ptr_eq(&home, &self.overflow) =>
                    {
                        Suspect::OTHER
                    }
                    suspect => suspect.for_victim(&home.name),
                };
                slot.blame
                    .get_or_insert_with(|| (collector, point.metric, TopCulprits::default()))
                    .2
                    .add(suspect, *seconds);
            }
            _ => slot.table.add(collector, point, start),
        }
    }
}

#[cfg(test)]
mod tests;
