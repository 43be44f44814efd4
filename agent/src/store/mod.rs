//! Adds up collectors' batches into series, and decides which workloads get series of their own.

mod blame;
mod points;
mod slot;
mod table;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use blame::TopCulprits;
use rustc_hash::FxHashSet;
use slot::Slot;
pub use slot::culprit_label_values;
use stallscope_analysis::episodes::LONGEST_PAUSE;
use stallscope_collectors::platform::{
    Batch, Point, clock,
    metric::{DROPPED, Kind, Label, Metric, Subject, Value},
    workload::{LiveCulprit, Scope, Visibility, Workload, name_culprit},
};
use stallscope_model::{Culprit, Exemplar, Identity, Labels, Level, Moment};
use table::Table;

use crate::{
    config,
    metrics::{Snapshot, own},
};

/// How much longer than `linger` a removed workload's last seconds wait for a scrape.
const UNSCRAPED_RETENTION: Duration = Duration::from_secs(15 * 60);
/// Points that wait for their cgroups to come of age. Any more go to the overflow series.
const MAX_HELD: usize = 100_000;
/// Past this many overflow series, further errors are `other`. A workload can make up thousands.
const MAX_SHARED: usize = 1000;

/// A new workload gets series only if this many are free, so that those which have some stay whole.
const TYPICAL_SERIES: usize = 20;

/// Where a workload's figures go.
enum Destination {
    /// With this cgroup's, under this name.
    With(Arc<Workload>, Identity),
    Overflow,
    /// It is too young to tell, or waits for its name.
    Later,
    Nowhere,
}

/// A point, with where it comes from.
struct Entry {
    collector: &'static str,
    point: Point,
    /// If it is blame.
    culprit: Option<LiveCulprit>,
    /// That of its batch.
    start: Moment,
}

pub struct Store {
    settings: config::Metrics,
    scope: Scope,
    node: Table,
    slots: BTreeMap<Labels, Slot>,
    overflow: Option<Slot>,
    /// The series that are taken, of `max_series`.
    taken: usize,
    disabled: FxHashSet<&'static str>,
    held: Vec<Entry>,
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
            disabled: settings.disabled_metrics().map(|metric| metric.name).collect(),
            settings,
            scope,
            node: Table::default(),
            slots: BTreeMap::new(),
            overflow: None,
            taken: 0,
            held: Vec::new(),
            hidden: FxHashSet::default(),
            withdrawn: BTreeMap::new(),
            written: BTreeMap::new(),
        }
    }

    pub fn write(&mut self, collector: &'static str, mut batch: Batch) {
        let Batch { start, end: now, .. } = batch;
        self.withdrawn.insert(collector, std::mem::take(&mut batch.withdrawn));
        self.node.clear_gauges(collector, false);
        if start == Moment::default() {
            // These are totals since boot, which a restarted collector gives anew.
            self.node.clear(collector);
        }
        for slot in self.slots.values_mut().chain(&mut self.overflow) {
            slot.table.clear_gauges(collector, true);
        }
        let weigh = |metric: &Metric| self.settings.series_of(metric);
        self.taken = self.slots.values().map(|slot| slot.weight(weigh)).sum::<usize>()
            + self.node.weight(weigh);
        let fresh =
            points::of(batch).map(|(point, culprit)| Entry { collector, point, culprit, start });
        for entry in std::mem::take(&mut self.held).into_iter().chain(fresh) {
            if !self.disabled.contains(entry.point.metric.name) {
                self.add(entry, now);
            }
        }
        self.written.insert(collector, now);
        // Until every collector has got past a removal, last seconds may be to come.
        let complete = self.written.values().copied().min().unwrap_or(now);
        let config::Metrics { linger, level, .. } = self.settings;
        for slot in self.slots.values_mut().chain(&mut self.overflow) {
            slot.blame.iter_mut().for_each(|blame| blame.top.settle(start, now, linger));
            // Not in a pause, or the counter would start again.
            slot.table.expire(&own::DIAGNOSED, start.minus(linger.max(3 * LONGEST_PAUSE)));
        }
        self.slots.retain(|_, slot| {
            let stay = if slot.is_scraped { linger } else { linger + UNSCRAPED_RETENTION };
            slot.has_members(level.into(), now) || complete.since(slot.changed) <= stay
        });
    }

    /// Counts a loss that isn't a collector's.
    pub fn dropped(&mut self, component: &'static str, reason: &'static str, count: u64) {
        let mut batch = Batch::default();
        batch.dropped(component, reason, count);
        batch.points.into_iter().for_each(|point| self.node.add(component, point, clock::now()));
    }

    /// Gives an exemplar to the series in which a workload's observation was counted.
    pub fn add_exemplar(
        &mut self,
        metric: &'static Metric,
        workload: &Arc<Workload>,
        labels: Vec<Label>,
        exemplar: Exemplar,
    ) {
        let table = match metric.subject {
            Subject::Node => Some(&mut self.node),
            _ => match self.destination_of(workload, clock::now()) {
                Destination::With(_, name) => self.slots.get_mut(name.labels()),
                Destination::Overflow => self.overflow.as_mut(),
                Destination::Later | Destination::Nowhere => None,
            }
            .map(|slot| &mut slot.table),
        };
        if let Some(table) = table {
            table.add_exemplar(metric, labels, exemplar);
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

    /// Adds every series to the agent's own. The caller is taken to export them.
    pub fn export(&mut self, mut snapshot: Snapshot) -> Snapshot {
        let shown = |collector: &str, metric: &Metric| {
            let mut withdrawn = self.withdrawn.get(collector).into_iter().flatten();
            // Any collector can be the first to count a service's loss.
            (!self.hidden.contains(collector) || metric == &DROPPED)
                && !withdrawn.any(|gone| gone.name == metric.name)
        };
        for (values, cell) in self.node.cells(shown) {
            let labels = cell.metric.labels.iter().copied().zip(values.iter().cloned());
            snapshot.add(cell.metric, labels.collect(), cell.value.clone(), cell.start);
        }
        for slot in self.overflow.iter_mut().chain(self.slots.values_mut()) {
            slot.export(&mut snapshot, shown);
        }
        snapshot.retain(|metric| !self.disabled.contains(metric.name));
        if !self.disabled.contains(own::SERIES.name) {
            let families = snapshot.families();
            let others = families.map(|all| all.series.len() * self.settings.series_of(all.metric));
            let count = others.sum::<usize>() + 1;
            snapshot.add(&own::SERIES, Vec::new(), (count as f64).into(), Moment::default());
        }
        snapshot
    }

    fn has_room_for(&self, series: usize) -> bool {
        self.taken + series <= self.settings.max_series as usize
    }

    fn destination_of(&self, workload: &Arc<Workload>, now: Moment) -> Destination {
        let level = self.settings.level.into();
        let min_age = self.settings.min_age;
        let has_slot = |identity: &Identity| self.slots.contains_key(identity.at(level).labels());
        let mut home = workload;
        let mut naming = workload.naming(now);
        let mut is_known = has_slot(&naming.identity);
        if !is_known && workload.removed().is_some() {
            home = workload.or_surviving_ancestor(min_age, now);
            naming = home.naming(now);
            is_known = has_slot(&naming.identity);
        }
        // A container of a pod has its series however short its life.
        let is_young = naming.identity.pod().is_none() && home.is_younger_than(min_age, now);
        let fits = || {
            self.slots.len() < self.settings.max_workloads as usize
                && self.has_room_for(TYPICAL_SERIES)
                && self.scope.contains_cgroup(&home.path)
                && &*home.path != Identity::OVERFLOW
        };
        if naming.is_awaited || is_young && !is_known {
            if self.held.len() < MAX_HELD { Destination::Later } else { Destination::Overflow }
        } else if naming.visibility != Visibility::Shown {
            Destination::Nowhere
        } else if is_known || fits() {
            Destination::With(Arc::clone(home), naming.identity.at(level).clone())
        } else {
            Destination::Overflow
        }
    }

    fn add(&mut self, entry: Entry, now: Moment) {
        let Some(workload) = &entry.point.workload else {
            return self.node.add(entry.collector, entry.point, entry.start);
        };
        let is_gauge = matches!(entry.point.metric.kind, Kind::Gauge(_));
        let culprit = entry.culprit.as_ref();
        let awaits_culprit = self.held.len() < MAX_HELD
            && culprit
                .and_then(Culprit::workload)
                .is_some_and(|culprit| culprit.naming(now).is_owner_awaited);
        let home = match self.destination_of(workload, now) {
            Destination::Nowhere => return,
            Destination::With(member, name) if !awaits_culprit => Some((member, name)),
            Destination::Overflow if !awaits_culprit => None,
            _ => return self.held.extend((!is_gauge).then_some(entry)),
        };
        let culprit = culprit.map(|culprit| self.label_culprit(culprit, workload, now));
        let Entry { collector, mut point, start, .. } = entry;
        let own = home.and_then(|(member, name)| {
            let room = (self.settings.max_series as usize).saturating_sub(self.taken);
            let labels = Arc::clone(name.labels());
            let slot = self.slots.entry(labels).or_insert_with(|| Slot::new(name, now));
            slot.admit(&member);
            let new = match &culprit {
                Some(_)
                    if !slot.blame.iter().any(|blame| blame.metric.name == point.metric.name) =>
                {
                    TopCulprits::MAX_SERIES
                }
                None if !slot.table.has(&point) => self.settings.series_of(point.metric),
                _ => 0,
            };
            (new <= room).then(|| {
                self.taken += new;
                slot
            })
        });
        let is_shared = own.is_none();
        let new = || Slot::new(Identity::overflow(), now);
        let slot = own.unwrap_or_else(|| self.overflow.get_or_insert_with(new));
        if !is_gauge && point.value.total() > 0.0 {
            slot.changed = now;
            slot.is_scraped = false;
        }
        let is_crowded = is_shared && slot.table.len() >= MAX_SHARED && !slot.table.has(&point);
        if is_crowded && point.metric.labels.last() == Some(&"errno") {
            point.labels.last_mut().into_iter().for_each(|errno| *errno = "other".into());
        }
        match (culprit, &point.value) {
            (Some(culprit), Value::Number(seconds)) => {
                // Of a shared series, "itself" would say nothing true.
                let is_vague = is_shared && matches!(culprit, Culprit::Itself(_));
                slot.culprits(collector, point.metric)
                    .add(if is_vague { Culprit::Other } else { culprit }, *seconds);
            }
            _ => slot.table.add(collector, point, start),
        }
    }

    /// The culprit as labels name it: a pod by its owner, and anything else by its path.
    fn label_culprit(&self, culprit: &LiveCulprit, victim: &Arc<Workload>, now: Moment) -> Culprit {
        let level = self.settings.level.into();
        let min_age = self.settings.min_age;
        let victim = victim.or_surviving_ancestor(min_age, now).naming(now).identity;
        let culprit = name_culprit(culprit, min_age, now).for_victim(victim.at(level), level);
        culprit.rename(|name| match name.label("cgroup") {
            Some(path) if path != &**name => Some(path.into()),
            _ => Some(name.at(Level::Owner).clone()),
        })
    }
}

#[cfg(test)]
mod tests;
