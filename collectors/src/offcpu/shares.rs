//! Divides each victim's measured run-queue time in the proportions of its blame samples.

use rustc_hash::FxHashMap;
use stallscope_ebpf::offcpu::{Blame, Owner};

#[derive(Default)]
pub struct Shares {
    latest: FxHashMap<Owner, Vec<(Owner, u64)>>,
}

impl Shares {
    /// Takes a period's samples. A victim that has none keeps its last, if it is still `alive`.
    pub fn update(&mut self, samples: Vec<(Blame, u64)>, alive: impl Fn(Owner) -> bool) {
        let mut fresh: FxHashMap<Owner, Vec<(Owner, u64)>> = FxHashMap::default();
        for (Blame { victim, culprit }, weight) in
            samples.into_iter().filter(|&(_, weight)| weight > 0)
        {
            fresh.entry(victim).or_default().push((culprit, weight));
        }
        self.latest.extend(fresh);
        self.latest.retain(|&victim, _| alive(victim));
    }

    /// The parts add up to `seconds`.
    pub fn divide(&self, victim: Owner, seconds: f64) -> impl Iterator<Item = (Owner, f64)> {
        let samples = self.latest.get(&victim).map_or(&[(Owner::UNKNOWN, 1)][..], Vec::as_slice);
        let total: f64 = samples.iter().map(|&(_, weight)| weight as f64).sum();
        samples.iter().map(move |&(culprit, weight)| (culprit, seconds * weight as f64 / total))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_without_samples_is_divided_like_the_last_with_some() {
        let (victim, mut shares) = (Owner(5), Shares::default());
        let parts = |shares: &Shares| shares.divide(victim, 8.0).collect::<Vec<_>>();
        assert_eq!(parts(&shares), [(Owner::UNKNOWN, 8.0)]);
        let sample = |culprit, weight| (Blame { victim, culprit }, weight);
        shares.update(vec![sample(Owner(6), 300), sample(Owner::KERNEL, 100)], |_| true);
        shares.update(Vec::new(), |_| true);
        assert_eq!(parts(&shares), [(Owner(6), 6.0), (Owner::KERNEL, 2.0)]);
    }
}
