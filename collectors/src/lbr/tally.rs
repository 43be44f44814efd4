//! The aggregation of samples, whether they come from a ring or a file.

use rustc_hash::FxHashMap;
use stallscope_model::{BranchProfile, BranchWorkload, Counts, Edge, Place, keep_heaviest};

use super::{
    Sample,
    table::{Key, Table},
};

/// An instruction before it has a name. What the numbers stand for is up to the tally's user.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CodeOffset {
    pub image: u32,
    pub offset: u64,
}

fn pack(Edge { workload: workload_index, from, to }: Edge<u32, CodeOffset>) -> Key {
    let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
    let end = to.unwrap_or(from);
    [
        from.offset,
        end.offset,
        pair(from.image, end.image),
        pair(workload_index, to.is_some().into()),
    ]
}

fn unpack([from, to, images, rest]: Key) -> Edge<u32, CodeOffset> {
    Edge {
        workload: rest as u32,
        from: CodeOffset { image: images as u32, offset: from },
        to: (rest >> 32 == 1).then_some(CodeOffset { image: (images >> 32) as u32, offset: to }),
    }
}

/// Counts by workload and by edge. Edges that the table lets go stay in the totals.
#[derive(Default)]
pub struct Tally {
    pub totals: FxHashMap<u32, Counts>,
    table: Table,
    keys: Vec<Key>,
}

impl Tally {
    pub fn add(
        &mut self,
        workload_index: u32,
        sample: &Sample,
        mut locate: impl FnMut(u64) -> CodeOffset,
    ) {
        let mut total = Counts { samples: 1, ..Counts::default() };
        if sample.branches.is_none() {
            self.table.add(
                &pack(Edge { workload: workload_index, from: locate(sample.ip), to: None }),
                total,
            );
        }
        // In two passes, so that the CPU can wait for several rows at once.
        let entries = || sample.entries().filter(|entry| entry.was_taken());
        self.keys.clear();
        self.keys.extend(entries().map(|entry| {
            pack(Edge {
                workload: workload_index,
                from: locate(entry.from),
                to: Some(locate(entry.to)),
            })
        }));
        for (entry, key) in entries().zip(&self.keys) {
            let verdict = entry.is_mispredicted();
            let cycles = entry.cycles();
            let counts = Counts {
                samples: 0,
                branches: 1,
                judged: verdict.is_some().into(),
                mispredicted: (verdict == Some(true)).into(),
                timed: cycles.is_some().into(),
                cycles: cycles.unwrap_or(0).into(),
            };
            self.table.add(key, counts);
            total += counts;
        }
        *self.totals.entry(workload_index).or_default() += total;
    }

    pub fn edges(&self) -> impl Iterator<Item = (Edge<u32, CodeOffset>, Counts)> {
        self.table.rows.iter().map(|&(key, counts)| (unpack(key), counts))
    }

    /// The totals and the `most` heaviest edges. `name` gives a place for each offset in an image.
    pub fn into_profile(
        mut self,
        most: usize,
        whose: impl Fn(u32) -> BranchWorkload,
        mut name: impl FnMut(u32, &[u64]) -> Vec<Place>,
    ) -> BranchProfile {
        keep_heaviest(&mut self.table.rows, most);
        let ends = self.edges().flat_map(|(edge, _)| edge.to.into_iter().chain([edge.from]));
        let mut spots: Vec<CodeOffset> = ends.collect();
        spots.sort_unstable();
        spots.dedup();
        let mut places: FxHashMap<CodeOffset, Place> = FxHashMap::default();
        for spots in spots.chunk_by(|a, b| a.image == b.image) {
            let offsets: Vec<_> = spots.iter().map(|spot| spot.offset).collect();
            places.extend(spots.iter().copied().zip(name(spots[0].image, &offsets)));
        }
        let place = |spot| places.get(&spot).cloned().unwrap_or_default();
        let mut profile = BranchProfile::default();
        for (&workload_index, &counts) in &self.totals {
            profile.add_total(&whose(workload_index), counts);
        }
        for (Edge { workload: workload_index, from, to }, counts) in self.edges() {
            let edge =
                Edge { workload: whose(workload_index), from: place(from), to: to.map(place) };
            profile.add_edge(edge, counts);
        }
        profile.absorb();
        profile
    }
}
