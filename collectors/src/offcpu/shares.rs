//! Divides each victim's measured run-queue time in the proportions of its blame samples.

use rustc_hash::FxHashMap;
use stallscope_ebpf::offcpu::{Blame, WorkloadId};

#[derive(Default)]
pub struct Shares {
    latest: FxHashMap<WorkloadId, Vec<(WorkloadId, u64)>>,
    /// Whether some of the period's samples found no room.
    is_incomplete: bool,
}

impl Shares {
    /// Takes a period's samples. A victim that has none keeps its last, if it is still `alive`
    /// and none were lost.
    pub fn update(
        &mut self,
        samples: impl IntoIterator<Item = (Blame, u64)>,
        is_incomplete: bool,
        alive: impl Fn(WorkloadId) -> bool,
    ) {
        let mut fresh: FxHashMap<WorkloadId, Vec<(WorkloadId, u64)>> = FxHashMap::default();
        for (Blame { victim, culprit }, weight) in
            samples.into_iter().filter(|&(_, weight)| weight > 0)
        {
            fresh.entry(victim).or_default().push((culprit, weight));
        }
        if is_incomplete || self.is_incomplete {
            self.latest.clear();
        }
        self.is_incomplete = is_incomplete;
        self.latest.extend(fresh);
        self.latest.retain(|&victim, _| alive(victim));
    }

    /// The parts add up to `seconds`.
    pub fn divide(
        &self,
        victim: WorkloadId,
        seconds: f64,
    ) -> impl Iterator<Item = (WorkloadId, f64)> {
        let samples = self.latest.get(&victim).map_or(&[][..], Vec::as_slice);
        let sampled: f64 = samples.iter().map(|&(_, weight)| weight as f64 / 1e9).sum();
        // What was lost may all be one culprit's, so it must not be spread over those that had room.
        let total =
            if self.is_incomplete || samples.is_empty() { sampled.max(seconds) } else { sampled };
        let known = samples.iter().map(|&(culprit, weight)| (culprit, weight as f64 / 1e9));
        let parts =
            known.chain((total > sampled).then_some((WorkloadId::UNKNOWN, total - sampled)));
        parts.map(move |(culprit, part)| (culprit, seconds * part / total))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    #[test]
    fn a_period_without_samples_is_divided_like_the_last_with_some() {
        let (victim, mut shares) = (WorkloadId(5), Shares::default());
        let parts = |shares: &Shares| shares.divide(victim, 8.0).collect::<Vec<_>>();
        assert_eq!(parts(&shares), [(WorkloadId::UNKNOWN, 8.0)]);
        let sample = |culprit, weight| (Blame { victim, culprit }, weight);
        shares.update(
            vec![sample(WorkloadId(6), 3 * SECOND), sample(WorkloadId::KERNEL, SECOND)],
            false,
            |_| true,
        );
        shares.update(Vec::new(), false, |_| true);
        assert_eq!(parts(&shares), [(WorkloadId(6), 6.0), (WorkloadId::KERNEL, 2.0)]);
    }

    #[test]
    fn the_share_of_a_hog_that_found_no_room_goes_to_the_remainder() {
        let victim = WorkloadId(5);
        let innocent = WorkloadId(6);
        let mut shares = Shares::default();
        let parts = |shares: &Shares| shares.divide(victim, 8.0).collect::<Vec<_>>();
        shares.update(vec![(Blame { victim, culprit: innocent }, SECOND)], true, |_| true);
        assert_eq!(parts(&shares), [(innocent, 1.0), (WorkloadId::UNKNOWN, 7.0)]);
        shares.update(Vec::new(), true, |_| true);
        assert_eq!(parts(&shares), [(WorkloadId::UNKNOWN, 8.0)]);
    }
}
