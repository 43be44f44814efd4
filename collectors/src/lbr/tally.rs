//! The aggregation of samples, whether they come from a ring or a file.

use rustc_hash::FxHashMap;

use super::Sample;
use crate::model::{BranchProfile, Counts, Edge, Place, Whose, keep_heaviest};

/// An instruction before it has a name. What the numbers stand for is up to the tally's user.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Spot {
    pub image: u32,
    pub offset: u64,
}

/// Counts by owner and by edge. When there are too many edges the lighter ones are let go, and
/// stay in the totals.
#[derive(Default)]
pub struct Tally {
    pub totals: FxHashMap<u32, Counts>,
    pub edges: FxHashMap<Edge<u32, Spot>, Counts>,
}

impl Tally {
    /// With one more sample's, they still fit a table of 2^17 slots.
    pub const MAX_EDGES: usize = 100_000;

    pub fn add(&mut self, owner: u32, sample: &Sample, mut locate: impl FnMut(u64) -> Spot) {
        let mut total = Counts { samples: 1, ..Counts::default() };
        if sample.branches.is_none() {
            let place = Edge { owner, from: locate(sample.ip), to: None };
            *self.edges.entry(place).or_default() += total;
        }
        for entry in sample.entries().filter(|entry| !entry.is_empty()) {
            let (verdict, cycles) = (entry.is_mispredicted(), entry.cycles());
            let counts = Counts {
                samples: 0,
                branches: 1,
                judged: verdict.is_some().into(),
                mispredicted: (verdict == Some(true)).into(),
                timed: cycles.is_some().into(),
                cycles: cycles.unwrap_or(0).into(),
            };
            let edge = Edge { owner, from: locate(entry.from), to: Some(locate(entry.to)) };
            *self.edges.entry(edge).or_default() += counts;
            total += counts;
        }
        *self.totals.entry(owner).or_default() += total;
        if self.edges.len() > Self::MAX_EDGES {
            keep_heaviest(&mut self.edges, Self::MAX_EDGES / 4);
        }
    }

    /// The totals and the `most` heaviest edges. `name` gives a place for each offset in an image.
    pub fn into_profile(
        mut self,
        most: usize,
        whose: impl Fn(u32) -> Whose,
        mut name: impl FnMut(u32, &[u64]) -> Vec<Place>,
    ) -> BranchProfile {
        keep_heaviest(&mut self.edges, most);
        let ends = self.edges.keys().flat_map(|edge| edge.to.into_iter().chain([edge.from]));
        let mut spots: Vec<Spot> = ends.collect();
        spots.sort_unstable();
        spots.dedup();
        let mut places: FxHashMap<Spot, Place> = FxHashMap::default();
        for spots in spots.chunk_by(|a, b| a.image == b.image) {
            let offsets: Vec<_> = spots.iter().map(|spot| spot.offset).collect();
            places.extend(spots.iter().copied().zip(name(spots[0].image, &offsets)));
        }
        let place = |spot| places.get(&spot).cloned().unwrap_or_default();
        let mut profile = BranchProfile::default();
        for (owner, counts) in self.totals {
            profile.add_total(&whose(owner), counts);
        }
        for (Edge { owner, from, to }, counts) in self.edges {
            profile.add_edge(
                Edge { owner: whose(owner), from: place(from), to: to.map(place) },
                counts,
            );
        }
        profile.absorb();
        profile
    }
}
