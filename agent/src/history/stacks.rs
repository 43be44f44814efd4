//! Off-CPU time by workload, state and stack.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::Serialize;
use stallscope_collectors::{
    model::{Class, Frame, Frames, Stack, Thread, ThreadState},
    workload::Identity,
};

const MAX_WAKERS: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Waker {
    pub name: String,
    pub tid: u32,
    pub pid: u32,
    pub workload: Identity,
}

impl From<&Thread> for Waker {
    fn from(thread: &Thread) -> Self {
        Self {
            name: thread.name.clone(),
            tid: thread.tid,
            pid: thread.pid,
            workload: thread.workload.identity(),
        }
    }
}

/// The waits that have one stack.
#[derive(Clone, Debug)]
pub struct Waits<F = Frames> {
    pub workload: Identity,
    pub state: ThreadState,
    pub frames: F,
    pub seconds: f64,
    /// The threads that ended the most of this time, and how much; the first the most.
    pub wakers: Vec<(Waker, f64)>,
}

impl<F> Waits<F> {
    fn add(&mut self, seconds: f64, wakers: &[(Waker, f64)]) {
        self.seconds += seconds;
        for (waker, seconds) in wakers {
            super::usage::add_to(&mut self.wakers, waker, *seconds);
        }
        self.wakers.sort_by(|a, b| b.1.total_cmp(&a.1));
        self.wakers.truncate(MAX_WAKERS);
    }
}

/// `None` stands for all the stacks that were too small to keep.
type Kept = Waits<Option<Arc<Stack>>>;

#[derive(Clone, Debug, Default)]
pub struct Stacks(FxHashMap<(Identity, ThreadState, usize), Kept>);

impl Stacks {
    pub fn add(&mut self, waits: &Kept) {
        let key = (
            waits.workload.clone(),
            waits.state,
            waits.frames.as_ref().map_or(0, |stack| Arc::as_ptr(stack) as usize),
        );
        self.0
            .entry(key)
            .and_modify(|sum| sum.add(waits.seconds, &waits.wakers))
            .or_insert_with(|| waits.clone());
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.values().for_each(|waits| self.add(waits));
    }

    pub fn merge_workload(&mut self, other: &Self, name: &str) {
        other.0.values().filter(|waits| *waits.workload == *name).for_each(|waits| self.add(waits));
    }

    pub fn retain(&mut self, keep: impl Fn(&Identity) -> bool) {
        self.0.retain(|(workload, ..), _| keep(workload));
    }

    pub fn take_those_without_wakers(&mut self) -> Vec<Kept> {
        let taken = self.0.extract_if(|_, waits| waits.wakers.is_empty());
        let taken = taken.map(|(_, waits)| waits).collect();
        self.0.shrink_to_fit();
        taken
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Keeps the `most` that matter most, and the time of the rest under the name that `home` gives.
    pub fn shrink(&mut self, most: usize, home: impl Fn(&Identity) -> Identity) {
        // By time alone, big idle pools would push out every stall.
        let worth = |waits: &Kept| match (&waits.frames, waits.state.class()) {
            (None, _) => 0.0,
            (_, Class::Idle) => waits.seconds * 1e-6,
            (_, Class::Waiting) => waits.seconds * 1e-3,
            _ => waits.seconds,
        };
        let mut all: Vec<Kept> = std::mem::take(&mut self.0).into_values().collect();
        all.sort_by(|a, b| worth(b).total_cmp(&worth(a)));
        for (rank, waits) in all.into_iter().enumerate() {
            self.add(&Waits {
                workload: home(&waits.workload),
                frames: waits.frames.filter(|_| rank < most),
                ..waits
            });
        }
    }

    /// With equal names merged, and the longest first.
    pub fn named(&self) -> Vec<Waits> {
        let stand_in = |name: &str| Frames {
            frames: vec![Frame { function: name.into(), is_kernel: false }],
            is_incomplete: false,
        };
        let (folded, unnamed) = (stand_in("[other stacks]"), stand_in("[not yet symbolised]"));
        let mut merged: FxHashMap<_, Waits> = FxHashMap::default();
        for Waits { workload, state, frames, seconds, wakers } in self.0.values() {
            let frames =
                frames.as_ref().map_or(&folded, |stack| stack.frames().unwrap_or(&unnamed));
            let new = || Waits {
                workload: workload.clone(),
                state: *state,
                frames: frames.clone(),
                seconds: 0.0,
                wakers: Vec::new(),
            };
            merged.entry((workload, state, frames)).or_insert_with(new).add(*seconds, wakers);
        }
        let mut all: Vec<Waits> = merged.into_values().collect();
        all.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        all
    }
}
