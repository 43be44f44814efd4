//! Puts a period's workloads in order, the most stalled first.

use rustc_hash::FxHashMap;
use serde::Deserialize;
use stallscope_model::{Class, Identity, Interval, OpenWait, Period, ThreadState, Usage};

use crate::stall;

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    /// By the time for which they were held up.
    #[default]
    Time,
    /// By the share of their time that this was. A hog that waits behind itself then comes after its victims.
    Ratio,
}

/// A workload, and whether it counts as stalled.
#[derive(Clone)]
pub struct Ranked<'a> {
    pub name: &'a Identity,
    pub usage: &'a Usage,
    /// Whether its stalls are worth a look.
    pub stalled: bool,
    /// The state that held it up longest, if it is `stalled`.
    pub cause: Option<ThreadState>,
    /// Its worst interval, if the average of the whole period hides that.
    pub incident: Option<&'a Interval>,
    /// The threads that are still stuck.
    pub stuck: Vec<&'a OpenWait>,
}

impl<'a> Ranked<'a> {
    fn new(
        name: &'a Identity,
        usage: &'a Usage,
        stuck: Vec<&'a OpenWait>,
        period: &Period,
    ) -> Self {
        let is_stalled_overall = stall::is_stalled(&usage.seconds, &usage.held_up, period.length());
        let incident = stall::worst_incident(usage).filter(|_| !is_stalled_overall);
        let stalled = is_stalled_overall || incident.is_some() || !stuck.is_empty();
        let causes = match incident {
            Some(incident) => stall::causes(&incident.seconds, &incident.held_up),
            None if stalled => stall::causes(&usage.seconds, &usage.held_up),
            None => Vec::new(),
        };
        let cause = causes.first().map(|&(state, _)| state);
        Self { name, usage, stalled, cause, incident, stuck }
    }

    /// The harm, and what decides between equals. Workloads that aren't stalled all have none.
    fn keys(&self, order: Order) -> [f64; 2] {
        let Usage { seconds, held_up, .. } = self.usage;
        let [harm, size] = match order {
            Order::Time => [held_up.total(), seconds.in_class(Class::Stalled)],
            Order::Ratio => [stall::severity(self.usage), seconds.active()],
        };
        [if self.stalled { harm } else { 0.0 }, size]
    }
}

pub fn rank(period: &Period, order: Order) -> Vec<Ranked<'_>> {
    let mut stuck = FxHashMap::<&Identity, Vec<_>>::default();
    for wait in period.open_waits.iter().filter(|wait| wait.is_stuck()) {
        stuck.entry(&wait.thread.workload).or_default().push(wait);
    }
    let judge =
        |(name, usage)| Ranked::new(name, usage, stuck.remove(name).unwrap_or_default(), period);
    let mut workloads: Vec<_> = period.listed().map(judge).collect();
    sort(&mut workloads, order);
    workloads
}

pub fn sort(workloads: &mut [Ranked], order: Order) {
    workloads.sort_by(|a, b| {
        let [a_harm, a_size] = a.keys(order);
        let [b_harm, b_size] = b.keys(order);
        (b.stalled.cmp(&a.stalled))
            .then(b_harm.total_cmp(&a_harm))
            .then(b_size.total_cmp(&a_size))
            .then_with(|| a.name.cmp(b.name))
    });
}
