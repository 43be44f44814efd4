//! Gives a victim's top few culprits series of their own, and the rest one remainder.
//!
//! It is the increments that are divided, so no counter ever goes down. A culprit keeps its place
//! until another has clearly overtaken it.

use std::{collections::BTreeMap, time::Duration};

use stallscope_model::{Culprit, Moment};

const PLACES: usize = 3;
/// Displaced culprits whose last increments may not have been scraped yet.
const MAX_RETIRED: usize = 3;
const MAX_CANDIDATES: usize = 16;
const HALF_LIFE: Duration = Duration::from_secs(60);
const OVERTAKE: f64 = 2.0;

struct Counter {
    seconds: f64,
    start: Moment,
    retired: Option<Moment>,
}

#[derive(Default)]
pub struct TopCulprits {
    counters: BTreeMap<Culprit, Counter>,
    /// Recent blame, which decays.
    scores: BTreeMap<Culprit, f64>,
    scored: Moment,
    settled: Moment,
    pending: BTreeMap<Culprit, f64>,
}

impl TopCulprits {
    /// With the remainder.
    pub const MAX_SERIES: usize = PLACES + MAX_RETIRED + 1;

    pub fn add(&mut self, culprit: Culprit, seconds: f64) {
        *self.pending.entry(culprit).or_default() += seconds;
    }

    /// Counts what was added from `start` to `now`. Displaced culprits' series stay for `linger`.
    pub fn settle(&mut self, start: Moment, now: Moment, linger: Duration) {
        self.settled = start;
        if !self.pending.is_empty() {
            for (culprit, score) in self.rescore(now) {
                self.offer_place(culprit, score, now);
            }
        }
        for (culprit, seconds) in std::mem::take(&mut self.pending) {
            let culprit = if self.has_place(&culprit) { culprit } else { Culprit::Other };
            self.counters
                .entry(culprit)
                .or_insert(Counter { seconds: 0.0, start: self.settled, retired: None })
                .seconds += seconds;
        }
        // Last, so that a culprit that has just come back goes on from its old total.
        let mut retired: Vec<_> = self
            .counters
            .iter()
            .filter_map(|(culprit, counter)| Some((counter.retired?, culprit.clone())))
            .collect();
        retired.sort();
        for (rank, (since, culprit)) in retired.iter().rev().enumerate() {
            if rank >= MAX_RETIRED || now.since(*since) > linger {
                self.counters.remove(culprit);
            }
        }
    }

    pub fn counters(&self) -> impl Iterator<Item = (&Culprit, f64, Moment)> {
        let mut counters: Vec<_> = self.counters.iter().collect();
        counters.sort_by_key(|(culprit, _)| culprit.kind());
        counters.into_iter().map(|(culprit, counter)| (culprit, counter.seconds, counter.start))
    }

    fn has_place(&self, culprit: &Culprit) -> bool {
        self.counters.get(culprit).is_some_and(|counter| counter.retired.is_none())
    }

    /// Returns the candidates, best first.
    fn rescore(&mut self, now: Moment) -> Vec<(Culprit, f64)> {
        let decay = (-now.since(self.scored).div_duration_f64(HALF_LIFE)).exp2();
        self.scored = now;
        self.scores.values_mut().for_each(|score| *score *= decay);
        for (culprit, seconds) in
            self.pending.iter().filter(|(culprit, _)| **culprit != Culprit::Other)
        {
            *self.scores.entry(culprit.clone()).or_default() += seconds;
        }
        let mut ranked: Vec<_> = std::mem::take(&mut self.scores).into_iter().collect();
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        ranked.truncate(MAX_CANDIDATES);
        self.scores.extend(ranked.iter().cloned());
        ranked
    }

    fn offer_place(&mut self, culprit: Culprit, score: f64, now: Moment) {
        if self.has_place(&culprit) || !self.pending.contains_key(&culprit) {
            return;
        }
        let holders = self
            .counters
            .iter_mut()
            .filter(|(holder, counter)| counter.retired.is_none() && **holder != Culprit::Other);
        let holders: Vec<_> = holders
            .map(|(holder, counter)| (self.scores.get(holder).copied().unwrap_or(0.0), counter))
            .collect();
        if holders.len() >= PLACES {
            match holders.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)) {
                Some((weakest, counter)) if score > weakest * OVERTAKE => {
                    counter.retired = Some(now)
                }
                _ => return,
            }
        }
        self.counters
            .entry(culprit)
            .or_insert(Counter { seconds: 0.0, start: self.settled, retired: None })
            .retired = None;
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const LINGER: Duration = Duration::from_secs(60);

    fn cgroup(number: u8) -> Culprit {
        Culprit::Workload(format!("/{number}").as_str().into())
    }

    fn totals(top: &TopCulprits) -> BTreeMap<Culprit, f64> {
        top.counters().map(|(culprit, seconds, _)| (culprit.clone(), seconds)).collect()
    }

    #[test]
    fn a_new_hog_is_named_from_its_first_second_although_every_place_is_taken() {
        let mut top = TopCulprits::default();
        (0..5).for_each(|number| top.add(cgroup(number), 0.01));
        top.settle(Moment::default(), Moment::default(), LINGER);
        top.add(cgroup(9), 1.0);
        top.settle(Moment::default(), Moment::default(), LINGER);
        assert_eq!(totals(&top)[&cgroup(9)], 1.0);
        assert_eq!(totals(&top)[&Culprit::Other], 0.02);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn increments_add_up_in_few_series_that_never_go_down(
            periods in prop::collection::vec(prop::collection::vec((0..12_u8, 0..20_i32), 0..8), 1..40),
        ) {
            let (mut top, mut now) = (TopCulprits::default(), Moment::default());
            for period in periods {
                let before = totals(&top);
                period.iter().for_each(|&(number, power)| top.add(cgroup(number), 2_f64.powi(power)));
                now = now + Duration::from_secs(15);
                top.settle(now, now, LINGER);
                let after = totals(&top);
                let gains: Vec<f64> = after.iter().map(|(culprit, total)| total - before.get(culprit).unwrap_or(&0.0)).collect();
                prop_assert!(after.len() <= 7 && gains.iter().all(|&gain| gain >= 0.0));
                prop_assert_eq!(gains.iter().sum::<f64>(), period.iter().map(|&(_, power)| 2_f64.powi(power)).sum::<f64>());
            }
        }
    }
}
