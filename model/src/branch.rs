//! Sampled branches, by name.

use std::{
    fmt,
    ops::AddAssign,
    sync::{Arc, OnceLock},
};

use rustc_hash::FxHashMap;

use crate::Identity;

/// One instruction, by name. It never holds an address from the running kernel.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site {
    /// Demangled. Without a symbol, `[unknown]`, or `[FILE]` for code in a known file.
    pub function: Arc<str>,
    /// Bytes into that function or file.
    pub offset: Option<u64>,
    pub is_kernel: bool,
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.function)?;
        self.offset.map_or(Ok(()), |offset| write!(f, "+{offset:#x}"))
    }
}

/// An instruction that may still be waiting for its name.
pub type Place = Arc<OnceLock<Site>>;

/// A branch between two instructions. Without `to`, it is where a sample with no branch records
/// was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Edge<W, End> {
    pub workload: W,
    pub from: End,
    pub to: Option<End>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub samples: u64,
    pub branches: u64,
    /// The branches of which the hardware said whether it had predicted them.
    pub judged: u64,
    pub mispredicted: u64,
    /// The branches for which it gave the cycles since the one before.
    pub timed: u64,
    pub cycles: u64,
}

impl AddAssign for Counts {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.samples += other.samples;
        self.branches += other.branches;
        self.judged += other.judged;
        self.mispredicted += other.mispredicted;
        self.timed += other.timed;
        self.cycles += other.cycles;
    }
}

/// Keeps the `most` edges that have the largest share of all hits, or of all mispredictions.
pub fn keep_heaviest<K>(edges: &mut Vec<(K, Counts)>, most: usize) {
    if edges.len() <= most {
        return;
    }
    let mut all = Counts::default();
    edges.iter().for_each(|&(_, counts)| all += counts);
    let [hit, miss] =
        [all.branches + all.samples, all.mispredicted].map(|sum| 1.0 / sum.max(1) as f32);
    // Positive floats sort as their bits do. Of equal edges, the earlier stays.
    let rank = |(index, (_, counts)): (usize, &(K, Counts))| {
        let weight =
            (counts.branches + counts.samples) as f32 * hit + counts.mispredicted as f32 * miss;
        u64::from(!weight.to_bits()) << 32 | index as u64
    };
    let mut ranks: Vec<u64> = edges.iter().enumerate().map(rank).collect();
    let mut is_kept = vec![false; edges.len()];
    ranks.select_nth_unstable(most).0.iter().for_each(|&rank| is_kept[rank as u32 as usize] = true);
    let mut is_kept = is_kept.into_iter();
    edges.retain(|_| is_kept.next() == Some(true));
}

/// A workload's name. The branches of a file have none.
pub type BranchWorkload = Option<Identity>;

/// The heaviest edges of some time. The totals include those that were let go.
#[derive(Clone, Debug, Default)]
pub struct BranchProfile {
    pub totals: FxHashMap<BranchWorkload, Counts>,
    pub edges: FxHashMap<Edge<BranchWorkload, Site>, Counts>,
    unnamed: Vec<(Edge<BranchWorkload, Place>, Counts)>,
}

impl BranchProfile {
    const MAX_WORKLOADS: usize = 1000;
    const MAX_EDGES: usize = 20_000;

    fn name_or_overflow(&self, workload: &BranchWorkload) -> BranchWorkload {
        if self.totals.len() < Self::MAX_WORKLOADS || self.totals.contains_key(workload) {
            workload.clone()
        } else {
            Some(Identity::overflow())
        }
    }

    pub fn add_total(&mut self, workload: &BranchWorkload, counts: Counts) {
        *self.totals.entry(self.name_or_overflow(workload)).or_default() += counts;
    }

    /// It shows in `edges` after the first [`absorb`](Self::absorb) that finds it named.
    pub fn add_edge(&mut self, edge: Edge<BranchWorkload, Place>, counts: Counts) {
        if self.unnamed.len() < Self::MAX_EDGES {
            self.unnamed.push((edge, counts));
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.totals.iter().for_each(|(workload, &counts)| self.add_total(workload, counts));
        for (edge, &counts) in &other.edges {
            let edge = Edge { workload: self.name_or_overflow(&edge.workload), ..edge.clone() };
            *self.edges.entry(edge).or_default() += counts;
        }
        other.unnamed.iter().for_each(|(edge, counts)| self.add_edge(edge.clone(), *counts));
        self.absorb();
    }

    /// Takes in the edges whose names have come.
    pub fn absorb(&mut self) {
        for (edge, counts) in std::mem::take(&mut self.unnamed) {
            match (edge.from.get(), edge.to.as_ref().map(|to| to.get())) {
                (None, _) | (_, Some(None)) => self.unnamed.push((edge, counts)),
                (Some(from), to) => {
                    let workload = self.name_or_overflow(&edge.workload);
                    let to = to.flatten().cloned();
                    *self.edges.entry(Edge { workload, from: from.clone(), to }).or_default() +=
                        counts;
                }
            }
        }
        if self.edges.len() > Self::MAX_EDGES {
            self.keep(Self::MAX_EDGES / 2);
        }
    }

    pub fn awaits_names(&self) -> bool {
        !self.unnamed.is_empty()
    }

    pub fn shrink(&mut self, most: usize) {
        self.absorb();
        self.keep(most);
    }

    fn keep(&mut self, most: usize) {
        if self.edges.len() > most {
            let mut edges = self.edges.drain().collect();
            keep_heaviest(&mut edges, most);
            self.edges = edges.into_iter().collect();
        }
    }

    pub fn retain(&mut self, keep: impl Fn(&Identity) -> bool) {
        let keep = |workload: &BranchWorkload| workload.as_ref().is_some_and(&keep);
        self.totals.retain(|workload, _| keep(workload));
        self.edges.retain(|edge, _| keep(&edge.workload));
        self.unnamed.retain(|(edge, _)| keep(&edge.workload));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rare_branch_that_is_always_mispredicted_outlasts_hotter_ones() {
        let counts =
            |branches, mispredicted| Counts { branches, mispredicted, ..Counts::default() };
        let mut edges: Vec<_> = (1..100).map(|key| (key, counts(10 * key, 0))).collect();
        edges.push((0, counts(3, 3)));
        keep_heaviest(&mut edges, 3);
        let mut kept: Vec<_> = edges.into_iter().map(|(key, _)| key).collect();
        kept.sort();
        assert_eq!(kept, [0, 98, 99]);
    }

    #[test]
    fn an_edge_waits_for_both_names_and_then_joins_its_equals() {
        let site = Site { function: "f".into(), offset: Some(4), is_kernel: false };
        let (named, late) = (Place::new(site.clone().into()), Place::default());
        let (mut first, mut sum) = (BranchProfile::default(), BranchProfile::default());
        for (to, branches) in [(&named, 1), (&late, 2)] {
            let edge = Edge { workload: None, from: named.clone(), to: Some(to.clone()) };
            first.add_edge(edge, Counts { branches, ..Counts::default() });
        }
        let branches = |profile: &BranchProfile| -> Vec<_> {
            profile.edges.values().map(|counts| counts.branches).collect()
        };
        sum.merge(&first);
        assert_eq!(branches(&sum), [1]);
        late.set(site).unwrap();
        sum.absorb();
        assert_eq!(branches(&sum), [3]);
    }
}
