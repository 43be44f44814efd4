//! A finished period, in a quarter of the memory. Its times keep seven digits.

use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::FxHashMap;
use stallscope_analysis::inside::{self, Suspicion};
use stallscope_model::{
    Blame, ByState, Culprit, Doer, Identity, Moment, Period, Sample, Stack, ThreadState, Usage,
    Waits,
};

#[derive(Clone)]
pub(super) struct Packed {
    /// Without the workloads and stacks that are below.
    pub rest: Period,
    workloads: Box<[WorkloadRow]>,
    /// Those of each of `workloads` in turn.
    blame: Box<[BlameRow]>,
    resources: IndexSet<Option<Arc<str>>>,
    stacks: Box<[StackRow]>,
    max_stacks: usize,
    /// Those whose stacks bear on a diagnosis, and so are always wanted.
    pub suspects: FxHashMap<Identity, Suspicion>,
}

#[derive(Clone)]
struct WorkloadRow {
    name: Identity,
    seconds: [f32; ThreadState::COUNT],
    /// Of the states up to the last stalled one.
    held_up: [f32; ThreadState::Kernel as usize + 1],
    threads: u32,
    sleeps: u32,
    blame_rows: u32,
}

/// These are most of a history, so the culprit is split in two, which leaves no padding.
#[derive(Clone)]
struct BlameRow {
    state: ThreadState,
    culprit: Culprit<()>,
    culprit_name: Option<Identity>,
    /// Its place in `resources`.
    resource: u32,
    seconds: f32,
    held_up: f32,
}

#[derive(Clone)]
struct StackRow {
    workload: Identity,
    state: ThreadState,
    stack: Option<Arc<Stack>>,
    role: Option<Arc<str>>,
    is_long_run: bool,
    seconds: f32,
}

/// Takes the stacks that have no wakers.
fn take_stacks(period: &mut Period) -> Vec<StackRow> {
    let row = |waits: &Waits| StackRow {
        workload: waits.workload.clone(),
        state: waits.state,
        stack: waits.stack.clone(),
        role: waits.doer.role.clone(),
        is_long_run: waits.doer.is_long_run,
        seconds: waits.seconds as f32,
    };
    let rows = period.stacks.iter().filter(|waits| waits.wakers.is_empty()).map(row).collect();
    period.stacks.retain(|waits| !waits.wakers.is_empty());
    rows
}

fn times(period: &Period) -> impl Iterator<Item = (&Identity, ByState, ByState)> {
    period.workloads.iter().map(|(name, usage)| (name, usage.seconds, usage.held_up))
}

fn by_state(seconds: &[f32]) -> ByState {
    ThreadState::ALL.into_iter().zip(seconds.iter().map(|&seconds| seconds.into())).collect()
}

impl Packed {
    pub fn new(mut rest: Period) -> Self {
        let suspects =
            inside::suspects(&rest).into_iter().map(|(name, one)| (name.clone(), one)).collect();
        let mut workloads = Vec::new();
        let mut blame = Vec::new();
        let mut resources = IndexSet::new();
        let fits = |usage: &Usage| {
            usage.worst_intervals.is_empty()
                && usage.held_up.iter().all(|(state, _)| state <= ThreadState::Kernel)
        };
        for (name, usage) in rest.workloads.extract_if(|_, usage| fits(usage)) {
            workloads.push(WorkloadRow {
                name,
                seconds: usage.seconds.0.map(|seconds| seconds as f32),
                held_up: std::array::from_fn(|state| usage.held_up.0[state] as f32),
                threads: usage.threads,
                sleeps: usage.sleeps.try_into().unwrap_or(u32::MAX),
                blame_rows: usage.blame.len() as u32,
            });
            blame.extend(usage.blame.into_iter().map(|blame| BlameRow {
                state: blame.state,
                culprit: blame.culprit.rename(|_| Some(())),
                culprit_name: blame.culprit.workload().cloned(),
                resource: resources.insert_full(blame.resource).0 as u32,
                seconds: blame.seconds as f32,
                held_up: blame.held_up as f32,
            }));
        }
        rest.workloads.shrink_to_fit();
        let max_stacks = rest.stacks.iter().len() + Period::KEPT_STACKS / 2;
        let stacks = take_stacks(&mut rest).into();
        Self {
            rest,
            workloads: workloads.into(),
            blame: blame.into(),
            resources,
            stacks,
            max_stacks,
            suspects,
        }
    }

    /// With the stacks of the workloads that are `wanted`, and perhaps of others.
    pub fn unpack(&self, wanted: impl Fn(&Identity) -> bool) -> Period {
        let mut period = self.rest.clone();
        let mut blame = self.blame.iter().map(|row| Blame {
            state: row.state,
            culprit: row.culprit.rename(|()| row.culprit_name.clone()),
            resource: self.resources[row.resource as usize].clone(),
            seconds: row.seconds.into(),
            held_up: row.held_up.into(),
        });
        period.workloads.extend(self.workloads.iter().map(|row| {
            let usage = Usage {
                seconds: by_state(&row.seconds),
                held_up: by_state(&row.held_up),
                threads: row.threads,
                sleeps: row.sleeps.into(),
                blame: blame.by_ref().take(row.blame_rows as usize).collect(),
                worst_intervals: Vec::new(),
            };
            (row.name.clone(), usage)
        }));
        for row in self
            .stacks
            .iter()
            .filter(|row| wanted(&row.workload) || self.suspects.contains_key(&row.workload))
        {
            let StackRow { workload, state, stack, role, is_long_run, seconds } = row.clone();
            period.stacks.add(&Waits {
                workload,
                state,
                stack,
                doer: Doer { role, is_long_run },
                seconds: seconds.into(),
                wakers: Vec::new(),
            });
        }
        period
    }

    /// Every workload's would take as much room as the rest of a period.
    pub fn keep_roles_of_troubled(&mut self) {
        let mut roles = std::mem::take(&mut self.rest.roles);
        let held_up = self.times().filter(|(.., held_up)| held_up.total() > 0.0);
        let troubled = held_up.map(|(name, ..)| name).chain(self.suspects.keys());
        self.rest.roles = troubled.filter_map(|name| roles.remove_entry(name)).collect();
    }

    /// Adds its part of some waits that went on past its `end`.
    pub fn backfill(&mut self, samples: &[Sample], end: Moment) {
        self.rest.add_samples(samples, end);
        // A row may be there twice, until there are enough to be worth merging.
        let added = take_stacks(&mut self.rest);
        self.stacks = std::mem::take(&mut self.stacks).into_iter().chain(added).collect();
        if self.stacks.len() + self.rest.stacks.iter().len() > self.max_stacks {
            let mut period = self.unpack(|_| true);
            period.shrink(period.workloads.len(), Period::KEPT_STACKS);
            *self = Self::new(period);
        }
    }

    /// Each workload's seconds, and those that held it up.
    pub fn times(&self) -> impl Iterator<Item = (&Identity, ByState, ByState)> {
        let rows = self.workloads.iter();
        rows.map(|row| (&row.name, by_state(&row.seconds), by_state(&row.held_up)))
            .chain(times(&self.rest))
    }
}
