//! Threads' time by workload, state and stack.

use std::sync::{Arc, LazyLock};

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Class, Doer, Frame, Frames, Identity, Stack, Thread, ThreadState};

const MAX_WAKERS: usize = 4;

/// The waits that have one stack, or the running time that does.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Waits {
    pub workload: Identity,
    pub state: ThreadState,
    /// `None` stands for all the stacks that were too small to keep.
    pub stack: Option<Arc<Stack>>,
    #[serde(flatten)]
    pub doer: Doer,
    pub seconds: f64,
    /// The threads that ended the most of this time, and how much; the first the most.
    pub wakers: Vec<(Thread, f64)>,
}

fn placeholder(name: &str) -> Frames {
    Frames { frames: vec![Frame { function: name.into(), is_kernel: false }], is_incomplete: false }
}

impl Waits {
    pub fn frames(&self) -> &Frames {
        static FOLDED: LazyLock<Frames> = LazyLock::new(|| placeholder("[other stacks]"));
        static UNNAMED: LazyLock<Frames> = LazyLock::new(|| placeholder("[not yet symbolised]"));
        match &self.stack {
            Some(stack) => stack.frames().unwrap_or(&UNNAMED),
            None => &FOLDED,
        }
    }

    fn add(&mut self, other: &Self) {
        self.seconds += other.seconds;
        for (waker, seconds) in other.wakers.iter().take(MAX_WAKERS) {
            match self.wakers.iter_mut().find(|(known, _)| known == waker) {
                Some((_, total)) => *total += seconds,
                None => self.wakers.push((waker.clone(), *seconds)),
            }
        }
        self.wakers.sort_by(|a, b| b.1.total_cmp(&a.1));
        self.wakers.truncate(MAX_WAKERS);
    }

    /// By time alone, big idle pools would push out every stall.
    fn importance(&self) -> f64 {
        match (&self.stack, self.state.class()) {
            (None, _) => 0.0,
            (_, Class::Idle) => self.seconds * 1e-6,
            (_, Class::Waiting | Class::Working) => self.seconds * 1e-3,
            _ => self.seconds,
        }
    }
}

/// Stacks are told apart by their addresses, since their names may be yet to come. They keep their
/// order, so that a recording is shown alike wherever it is read.
#[derive(Clone, Debug, Default)]
pub struct Stacks(IndexMap<(Identity, ThreadState, usize, Doer), Waits, FxBuildHasher>);

impl Stacks {
    pub fn add(&mut self, waits: &Waits) {
        let address = waits.stack.as_ref().map_or(0, |stack| match stack.frames() {
            Some(frames) => std::ptr::from_ref(frames).addr(),
            None => Arc::as_ptr(stack).addr(),
        });
        let entry =
            self.0.entry((waits.workload.clone(), waits.state, address, waits.doer.clone()));
        entry.and_modify(|sum| sum.add(waits)).or_insert_with(|| waits.clone());
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Waits> + Clone {
        self.0.values()
    }

    pub fn retain(&mut self, keep: impl Fn(&Waits) -> bool) {
        self.0.retain(|_, waits| keep(waits));
        self.0.shrink_to_fit();
    }

    /// Keeps the `most` that matter most, and the time of the rest. Workloads get the names that `rename` gives.
    pub(crate) fn shrink(&mut self, most: usize, rename: impl Fn(&Identity) -> Identity) {
        // Those that have got the same names since they were added become one.
        std::mem::take(&mut self.0).values().for_each(|waits| self.add(waits));
        let mut all: Vec<Waits> = std::mem::take(&mut self.0).into_values().collect();
        all.sort_by(|a, b| b.importance().total_cmp(&a.importance()));
        for (rank, waits) in all.into_iter().enumerate() {
            self.add(&Waits {
                workload: rename(&waits.workload),
                stack: waits.stack.filter(|_| rank < most),
                doer: if rank < most { waits.doer } else { Doer::default() },
                ..waits
            });
        }
    }

    /// Scales down the stacks of each workload and state that add up to more than its `total`.
    pub(crate) fn limit(&mut self, total: impl Fn(&Identity, ThreadState) -> Option<f64>) {
        let mut sums = FxHashMap::<_, f64>::default();
        for waits in self.iter() {
            *sums.entry((waits.workload.clone(), waits.state)).or_default() += waits.seconds;
        }
        self.0.retain(|(name, state, ..), waits| {
            let sum = sums[&(name.clone(), *state)];
            if let Some(total) = total(name, *state).filter(|&total| total < sum) {
                waits.seconds = total * (waits.seconds / sum);
                waits.wakers.iter_mut().for_each(|(_, seconds)| *seconds *= total / sum);
            }
            waits.seconds > 0.0
        });
    }

    /// With equal names merged, and the longest first. Without `by_doer`, whoever had them.
    pub fn by_name(&self, by_doer: bool) -> Vec<Waits> {
        let mut merged = IndexMap::<_, Waits, FxBuildHasher>::default();
        for waits in self.iter() {
            let doer = if by_doer { waits.doer.clone() } else { Doer::default() };
            let entry = merged.entry((&waits.workload, waits.state, waits.frames(), doer.clone()));
            entry
                .and_modify(|sum| sum.add(waits))
                .or_insert_with(|| Waits { doer, ..waits.clone() });
        }
        let mut all: Vec<Waits> = merged.into_values().collect();
        all.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        all
    }
}

impl Serialize for Stacks {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.by_name(true).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Stacks {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut stacks = Self::default();
        Vec::deserialize(deserializer)?.into_iter().for_each(|waits| stacks.add(&waits));
        Ok(stacks)
    }
}
