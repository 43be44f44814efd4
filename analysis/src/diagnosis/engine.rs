//! Asks every rule about every workload that was held up, and puts the answers in order.

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_model::{Identity, Period};

use super::{
    case::Case,
    chain,
    rules::{OF_EPISODES, OF_WHOLE_PERIODS},
    types::Diagnosis,
};

/// Those of each listed workload that has any, the best first.
#[derive(Default)]
pub struct Diagnoses(FxHashMap<Identity, Vec<Diagnosis>>);

impl Diagnoses {
    pub fn of(&self, workload: &Identity) -> &[Diagnosis] {
        self.0.get(workload).map_or(&[], Vec::as_slice)
    }

    pub fn leading(&self, workload: &Identity) -> Option<&Diagnosis> {
        self.of(workload).first().filter(|first| !first.is_hint())
    }

    /// In no order.
    pub fn all_leading(&self) -> impl Iterator<Item = &Diagnosis> {
        self.0.keys().filter_map(|workload| self.leading(workload))
    }
}

/// Every output gets its diagnoses from here.
pub fn diagnose(period: &Period) -> Diagnoses {
    let held_up = period.workloads.iter().filter(|(_, usage)| usage.held_up.total() > 0.0);
    let waits = period.open_waits.iter().chain(&period.freed);
    let stuck = waits.filter(|wait| wait.is_stuck()).map(|wait| &wait.thread.workload);
    let mut names: FxHashSet<_> = held_up.map(|(name, _)| name).chain(stuck).collect();
    // It stands for many, and nothing can be done about it.
    names.remove(&Identity::overflow());
    let own = Diagnoses(
        names.into_iter().map(|name| (name.clone(), own_diagnoses(name, period))).collect(),
    );
    let listed =
        own.0.iter().filter(|(name, all)| !all.is_empty() && !period.context.contains(*name));
    let follow = |diagnosis| chain::follow(diagnosis, &|name| own.leading(name), &[]);
    Diagnoses(listed.map(|(name, all)| (name.clone(), all.iter().map(follow).collect())).collect())
}

fn own_diagnoses(name: &Identity, period: &Period) -> Vec<Diagnosis> {
    let whole = Case::new(name, period, None);
    let episodes = period.episodes.get(name).into_iter().flatten();
    let episodes: Vec<_> =
        episodes.filter_map(|part| Case::new(name, period, Some(part))).collect();
    let cases = if episodes.is_empty() { whole.as_slice() } else { &episodes };
    let mut found = Vec::new();
    for case in cases {
        let together: Vec<_> = OF_EPISODES.iter().filter_map(|rule| rule(case)).collect();
        let shadows: Vec<_> = together.iter().flat_map(|cause| cause.shadows).copied().collect();
        found.extend(together.into_iter().map(|one| (shadows.contains(&one.kind), one)));
    }
    let of_whole = OF_WHOLE_PERIODS.iter().filter_map(|rule| rule(whole.as_ref()?));
    found.extend(of_whole.map(|one| (false, one)));

    let class =
        |(is_shadow, one): &(bool, Diagnosis)| (one.is_hint(), !one.when.ongoing, *is_shadow);
    found.sort_by(|a, b| class(a).cmp(&class(b)).then(b.1.seconds.total_cmp(&a.1.seconds)));
    // A cause that came back is listed once.
    let mut seen = FxHashSet::default();
    let found = found.into_iter().map(|(_, diagnosis)| diagnosis);
    found.filter(|one| seen.insert((one.kind, one.culprit.clone()))).collect()
}
