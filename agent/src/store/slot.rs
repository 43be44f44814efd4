//! The series under one set of labels, and the cgroups that feed them.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use stallscope_collectors::platform::{
    metric::{Label, Metric},
    workload::Workload,
};
use stallscope_model::{Culprit, Identity, Level, Moment};

use super::{blame::TopCulprits, table::Table};
use crate::metrics::{Series, Snapshot};

pub struct Slot {
    identity: Identity,
    /// By address. A restarted container is a new member, and an owner has many.
    members: FxHashMap<usize, Arc<Workload>>,
    pub table: Table,
    pub blame: Vec<BlameSeries>,
    /// When it last gained anything, or lost a member.
    pub changed: Moment,
    pub is_scraped: bool,
}

/// The series of one metric of blame.
pub struct BlameSeries {
    collector: &'static str,
    pub metric: &'static Metric,
    pub top: TopCulprits,
}

impl Slot {
    pub fn new(identity: Identity, now: Moment) -> Self {
        Self {
            identity,
            members: FxHashMap::default(),
            table: Table::default(),
            blame: Vec::new(),
            changed: now,
            is_scraped: false,
        }
    }

    pub fn culprits(
        &mut self,
        collector: &'static str,
        metric: &'static Metric,
    ) -> &mut TopCulprits {
        let known = self.blame.iter().position(|blame| blame.metric.name == metric.name);
        let index = known.unwrap_or_else(|| {
            self.blame.reserve_exact(1);
            self.blame.push(BlameSeries { collector, metric, top: TopCulprits::default() });
            self.blame.len() - 1
        });
        &mut self.blame[index].top
    }

    pub fn admit(&mut self, member: &Arc<Workload>) {
        self.members.entry(Arc::as_ptr(member) as usize).or_insert_with(|| Arc::clone(member));
    }

    /// Lets go of the members that were removed or have got other labels. Returns whether any is left.
    pub fn has_members(&mut self, level: Level, now: Moment) -> bool {
        self.members.retain(|_, member| {
            let has_moved =
                || member.naming(now).identity.at(level).labels() != self.identity.labels();
            let left = member.removed().or_else(|| has_moved().then_some(now));
            self.changed = self.changed.max(left.unwrap_or_default());
            left.is_none()
        });
        !self.members.is_empty()
    }

    /// The most series that it can have without a new cell.
    pub fn weight(&self, weigh: impl Fn(&Metric) -> usize) -> usize {
        self.table.weight(weigh) + self.blame.len() * TopCulprits::MAX_SERIES
    }

    pub fn export(&mut self, snapshot: &mut Snapshot, shown: impl Fn(&str, &Metric) -> bool) {
        self.is_scraped = true;
        let mut add = |metric, further: &mut dyn Iterator<Item = _>, value, start| {
            let own = self.identity.labels().iter();
            let own = own.map(|(name, value)| (*name, Label::from(value.to_string())));
            let labels = own.chain(further).collect();
            let workload = Some(self.identity.clone());
            snapshot.push(metric, Series { workload, labels, value, start });
        };
        for (values, cell) in self.table.cells(&shown) {
            let labels = cell.metric.labels.iter().copied().zip(values.iter().cloned());
            let mut labels = labels.filter(|(_, value)| !value.is_empty());
            add(cell.metric, &mut labels, cell.value.clone(), cell.start);
        }
        for BlameSeries { metric, top, .. } in
            self.blame.iter().filter(|blame| shown(blame.collector, blame.metric))
        {
            for (culprit, seconds, start) in top.counters() {
                add(metric, &mut culprit_labels(culprit), seconds.into(), start);
            }
        }
    }
}

/// `culprit` and `culprit_namespace`: a pod by its owner, and anything else by its path.
pub fn culprit_label_values(culprit: Option<&Identity>) -> [Label; 2] {
    let pod = culprit.and_then(Identity::pod);
    let path = culprit.map(|name| name.label("cgroup").unwrap_or(name));
    [pod.map(|pod| &*pod.owner).or(path), pod.map(|pod| &*pod.namespace)]
        .map(|value| value.unwrap_or_default().to_owned().into())
}

fn culprit_labels(culprit: &Culprit) -> impl Iterator<Item = (&'static str, Label)> {
    ["culprit", "culprit_namespace"]
        .into_iter()
        .zip(culprit_label_values(culprit.workload()))
        .filter(|(_, value)| !value.is_empty())
        .chain([("culprit_kind", culprit.kind().name().into())])
}
