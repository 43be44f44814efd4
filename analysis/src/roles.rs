//! What each kind of a workload's threads does.

use std::{collections::BTreeMap, sync::Arc};

use serde::Serialize;
use stallscope_model::{Class, Identity, Period, Waits};

use crate::inside::{self, Place, known::Meaning};

#[derive(Serialize)]
pub struct RoleReport {
    pub name: Arc<str>,
    pub threads: u32,
    /// By class.
    pub seconds: BTreeMap<&'static str, f64>,
    /// From the stacks of its largest state.
    pub mostly: Option<String>,
}

/// `stacks` are the workload's own, by role.
pub fn of(workload: &Identity, period: &Period, stacks: &[&Waits]) -> Vec<RoleReport> {
    let roles = period.roles.get(workload).into_iter().flatten();
    let reports = roles.map(|role| {
        let own =
            stacks.iter().copied().filter(|waits| waits.doer.role.as_ref() == Some(&role.name));
        RoleReport {
            name: Arc::clone(&role.name),
            threads: role.threads,
            seconds: Class::ALL.map(Class::name).into_iter().zip(role.seconds).collect(),
            mostly: mostly(&own.collect::<Vec<_>>(), role.seconds.iter().sum()),
        }
    });
    reports.collect()
}

/// `None` unless the stacks cover much of the role's time.
fn mostly(stacks: &[&Waits], seconds: f64) -> Option<String> {
    let what = |waits: &Waits| match inside::lock(waits) {
        Some((known, _)) => format!("waiting for {}", known.what),
        None if inside::landmark(waits, Meaning::Allocation).is_some() => {
            "waiting for a garbage collection".into()
        }
        None => inside::state(waits).name().to_owned(),
    };
    let mut groups = BTreeMap::<String, Vec<&Waits>>::new();
    stacks.iter().for_each(|waits| groups.entry(what(waits)).or_default().push(waits));
    let time = |group: &[&Waits]| group.iter().map(|waits| waits.seconds).sum::<f64>();
    let (what, group) = groups.into_iter().max_by(|a, b| time(&a.1).total_cmp(&time(&b.1)))?;
    let function =
        inside::lock(group[0]).map_or_else(|| Place::of(&group).function(), |(_, caller)| caller);
    (time(&group) >= seconds / 3.0)
        .then(|| what + &function.map(|name| format!(" in {name}")).unwrap_or_default())
}
