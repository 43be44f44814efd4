//! Everything that was measured in one stretch of time.

use std::{
    cmp::Reverse,
    sync::Arc,
    time::{Duration, SystemTime},
};

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use crate::{
    BranchProfile, ByState, Clocks, Controls, Coverage, Diagnosed, Doer, Identity, Interval,
    Moment, OpenWait, Resources, Role, Sample, SlowEvent, Span, Stacks, Traffic, Usage, Waits,
};

const MAX_CULPRITS: usize = 8;
const MAX_FREED: usize = 16;
/// What a period can grow to by increments, before it is shrunk.
const MAX_GROWING_STACKS: usize = 50_000;
const MAX_GROWING_WORKLOADS: usize = 20_000;

/// Periods add up: the sum of two neighbours is the period that spans both. A field that is added
/// here needs `#[serde(default)]`, or older recordings won't open. If it holds a [`Moment`], `retime` needs it too.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Period {
    /// Of all that is in it. `None` while it is empty.
    pub span: Option<Span>,
    pub coverage: Coverages,
    /// As of its end, to give its moments a time of day.
    pub clocks: Option<Clocks>,
    /// The measured time, weighted by the share of switches that thinning passed over.
    pub unsampled: Duration,
    /// Records that were lost, so that figures may be too low.
    pub dropped: u64,
    pub workloads: FxHashMap<Identity, Usage>,
    /// Those of `workloads` that nobody asked about. They are there so that blame can be followed.
    #[serde(default)]
    pub context: FxHashSet<Identity>,
    /// Only a history knows these, and they don't add up. Each workload's are in the order of time.
    #[serde(default)]
    pub episodes: FxHashMap<Identity, Vec<Episode>>,
    /// Like `episodes`, of waiting for peers.
    #[serde(default)]
    pub call_episodes: FxHashMap<Identity, Vec<Episode>>,
    /// Like `episodes`, of slow answers and of waits inside a program. Only these have stacks.
    #[serde(default)]
    pub inner_episodes: FxHashMap<Identity, Vec<Episode>>,
    /// Only the daemon's periods have these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub diagnosed: Vec<Diagnosed>,
    /// Only the answer to a question about the past has it, and that is in wall time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stretch: Option<Stretch>,
    /// Of the workloads whose threads have several.
    #[serde(default)]
    pub roles: FxHashMap<Identity, Vec<Role>>,
    #[serde(default)]
    pub traffic: FxHashMap<Identity, Traffic>,
    #[serde(default)]
    pub resources: FxHashMap<Identity, Resources>,
    /// The running time of workloads outside the scope.
    pub neighbours: FxHashMap<Identity, f64>,
    pub stacks: Stacks,
    /// As of its end.
    pub open_waits: Vec<OpenWait>,
    /// Threads that were blocked in it and are free again, as last seen; the longest only.
    pub freed: Vec<OpenWait>,
    pub cpu: NodeCpu,
    pub controls: Controls,
    /// The seconds in which at least one of the node's threads was in each state.
    pub pressure: ByState,
    /// A recording leaves out these two, which `explain` doesn't show.
    #[serde(skip)]
    pub branches: BranchProfile,
    #[serde(skip)]
    pub events: Vec<SlowEvent>,
}

/// The part of a period in which one workload was stalled. The average over the whole would hide a
/// short incident, and how busy its culprit was.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Episode {
    /// Those of the workload and of its culprits, over that part alone.
    pub figures: Period,
    /// It can be before the period's start.
    pub began: Moment,
    /// The workload's time before then, while it wasn't stalled. `None` if that wasn't measured, and
    /// then it may have begun earlier.
    pub usual: Option<ByState>,
    /// Its mean answer time then.
    #[serde(default)]
    pub usual_answer: Option<f64>,
    /// Nothing was measured just before it, so it may have begun earlier.
    #[serde(default)]
    pub follows_gap: bool,
}

/// The time that an answer is about.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stretch {
    /// What was asked for, widened to whole periods.
    pub span: Span,
    pub unmeasured: Vec<Span>,
    /// Such as a damaged file.
    pub problems: Vec<String>,
}

/// Each kind of figure is measured on its own, and can have gaps of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Coverages {
    pub threads: Coverage,
    pub pressure: Coverage,
    #[serde(default)]
    pub sockets: Coverage,
    /// What is behind waits for disks, memory and locks.
    #[serde(default)]
    pub causes: Coverage,
    #[serde(default)]
    pub user_stacks: Coverage,
    #[serde(default)]
    pub on_cpu: Coverage,
    #[serde(skip)]
    pub branches: Coverage,
}

impl Coverages {
    pub fn all(self) -> [Coverage; 5] {
        [self.threads, self.pressure, self.sockets, self.causes, self.branches]
    }
}

/// Seconds of the node's CPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeCpu {
    /// All but idle time. The next two are parts of it.
    pub busy: f64,
    pub steal: f64,
    pub interrupts: f64,
    pub idle: f64,
}

/// What one collector has measured since its last report.
#[derive(Clone, Debug, Default)]
pub struct Increment {
    /// It has no stacks.
    pub period: Period,
    /// A wait's stack is known only when it ends, so these can reach back into earlier periods.
    pub samples: Vec<Sample>,
}

impl Period {
    /// The stacks that [`shrink`](Self::shrink) keeps in a history.
    pub const KEPT_STACKS: usize = 1000;

    /// The time in which threads were measured.
    pub fn length(&self) -> Duration {
        self.coverage.threads.measured
    }

    /// When threads were last measured.
    pub fn end(&self) -> Option<Moment> {
        Some(self.coverage.threads.span?.end)
    }

    pub fn wall_time(&self, moment: Moment) -> Option<SystemTime> {
        Some(self.clocks?.wall_time(moment))
    }

    /// The share of the node's switches that were looked at, on average.
    pub fn sampled_share(&self) -> f64 {
        if self.unsampled.is_zero() {
            1.0
        } else {
            (1.0 - self.unsampled.div_duration_f64(self.length())).max(0.0)
        }
    }

    fn is_listed(&self, workload: &Identity) -> bool {
        self.workloads.contains_key(workload) && !self.context.contains(workload)
    }

    /// How many CPUs a workload used on average, whether or not it is in scope.
    pub fn cpus_used(&self, workload: &Identity) -> Option<f64> {
        let parts = [
            self.workloads.get(workload).map(Usage::running),
            self.neighbours.get(workload).copied(),
        ];
        let seconds = parts.into_iter().flatten().reduce(|a, b| a + b)?;
        Some(if self.length().is_zero() { 0.0 } else { seconds / self.length().as_secs_f64() })
    }

    /// A workload's figures. The latest identity of a name stands, since it says where a restarted
    /// container is now.
    pub fn usage(&mut self, name: &Identity) -> &mut Usage {
        let is_outdated = |old: &Identity| old.cgroup() != name.cgroup() || old.pod() != name.pod();
        let known = self.workloads.get_key_value(name);
        let usage =
            known.is_some_and(|(old, _)| is_outdated(old)).then(|| self.workloads.remove(name));
        self.workloads.entry(name.clone()).or_insert_with(|| usage.flatten().unwrap_or_default())
    }

    pub fn add(&mut self, later: &Self) {
        self.add_with_stacks_of(later, |_| true);
    }

    /// Like [`add`](Self::add), with the stacks of some workloads only.
    pub fn add_with_stacks_of(&mut self, later: &Self, wanted: impl Fn(&Identity) -> bool) {
        self.span = Span::union(self.span, later.span);
        self.coverage.threads.add(later.coverage.threads);
        self.coverage.pressure.add(later.coverage.pressure);
        self.coverage.sockets.add(later.coverage.sockets);
        self.coverage.causes.add(later.coverage.causes);
        self.coverage.user_stacks.add(later.coverage.user_stacks);
        self.coverage.on_cpu.add(later.coverage.on_cpu);
        self.coverage.branches.add(later.coverage.branches);
        self.clocks = later.clocks.or(self.clocks);
        self.unsampled += later.unsampled;
        self.dropped += later.dropped;
        // A restarted container has a new cgroup, which is outside the target's.
        self.context.retain(|name| !later.is_listed(name));
        let context: Vec<_> =
            later.context.iter().filter(|name| !self.is_listed(name)).cloned().collect();
        self.context.extend(context);
        for (name, usage) in &later.workloads {
            self.usage(name).add(usage);
        }
        for (name, traffic) in &later.traffic {
            self.traffic.entry(name.clone()).or_default().add(traffic);
        }
        for (name, resources) in &later.resources {
            self.resources.entry(name.clone()).or_default().add(resources);
        }
        for (name, roles) in &later.roles {
            Role::add_all(self.roles.entry(name.clone()).or_default(), roles);
        }
        for (name, seconds) in &later.neighbours {
            *self.neighbours.entry(name.clone()).or_default() += seconds;
        }
        for waits in later.stacks.iter().filter(|waits| wanted(&waits.workload)) {
            self.stacks.add(waits);
        }
        self.add_open_waits(later);
        Diagnosed::add_all(&mut self.diagnosed, &later.diagnosed);
        self.cpu.busy += later.cpu.busy;
        self.cpu.steal += later.cpu.steal;
        self.cpu.interrupts += later.cpu.interrupts;
        self.cpu.idle += later.cpu.idle;
        self.controls.add(&later.controls);
        self.pressure += &later.pressure;
        self.branches.merge(&later.branches);
        self.events.extend(later.events.iter().cloned());
    }

    fn add_open_waits(&mut self, later: &Self) {
        // A period in which nobody looked at threads ends no wait.
        if later.coverage.threads.span.is_some() || !later.open_waits.is_empty() {
            let earlier = std::mem::replace(&mut self.open_waits, later.open_waits.clone());
            self.freed.extend(earlier.into_iter().filter(OpenWait::is_blocked));
        }
        if !self.freed.is_empty() {
            let mut starts = FxHashMap::<u32, Moment>::default();
            for wait in later.open_waits.iter().chain(&later.freed) {
                let start = starts.entry(wait.thread.tid).or_insert(wait.start());
                *start = wait.start().min(*start);
            }
            // A later sighting of the same wait replaces an earlier one.
            self.freed.retain(|wait| {
                starts.get(&wait.thread.tid).is_none_or(|&start| start >= wait.seen)
            });
        }
        self.add_freed(later.freed.iter().cloned());
    }

    pub fn add_freed(&mut self, waits: impl Iterator<Item = OpenWait>) {
        self.freed.extend(waits);
        self.freed
            .sort_by_key(|wait| (!wait.is_stuck(), Reverse(wait.age), wait.seen, wait.thread.tid));
        self.freed.truncate(MAX_FREED);
        self.freed.shrink_to_fit();
    }

    /// Adds an increment, and stays within bounds however many come.
    pub fn add_increment(&mut self, increment: &Increment) {
        self.add(&increment.period);
        // A wait can end just after the figures of its increment do.
        self.add_samples(&increment.samples, Moment::MAX);
        self.stay_in_bounds();
    }

    /// For a sum that goes on growing.
    pub fn stay_in_bounds(&mut self) {
        if self.workloads.len().max(self.traffic.len()) + self.neighbours.len()
            > MAX_GROWING_WORKLOADS
            || self.stacks.iter().len() > MAX_GROWING_STACKS
        {
            self.shrink(MAX_GROWING_WORKLOADS / 10, Self::KEPT_STACKS);
        }
    }

    /// Adds the part of each sample that lies between this period's start and `end`.
    pub fn add_samples(&mut self, samples: &[Sample], end: Moment) {
        let Some(Span { start, .. }) = self.coverage.threads.span else { return };
        for sample in samples {
            let inside = sample.span.end.min(end).since(sample.span.start.max(start));
            if inside.is_zero() {
                continue;
            }
            let seconds = sample.seconds * inside.div_duration_f64(sample.span.length());
            self.stacks.add(&Waits {
                workload: sample.workload.clone(),
                state: sample.state,
                stack: Some(Arc::clone(&sample.stack)),
                doer: sample.doer.clone(),
                seconds,
                wakers: sample.waker.iter().map(|thread| (thread.clone(), seconds)).collect(),
            });
        }
    }

    /// Has this period show among the worst intervals of the sums that it goes into.
    pub fn mark_as_interval(&mut self) {
        let Some(span) = self.coverage.threads.span else { return };
        for usage in self.workloads.values_mut() {
            if usage.worst_intervals.is_empty() && usage.held_up.total() > 0.0 {
                usage.worst_intervals =
                    vec![Interval { span, seconds: usage.seconds, held_up: usage.held_up }];
            }
        }
    }

    /// Folds all but the most active workloads, and the smaller culprits and stacks, into remainders.
    pub fn shrink(&mut self, max_workloads: usize, max_stacks: usize) {
        let overflow = Identity::overflow();
        let mut ranked: Vec<_> = std::mem::take(&mut self.workloads).into_iter().collect();
        ranked.sort_by(|a, b| b.1.seconds.active().total_cmp(&a.1.seconds.active()));
        ranked.sort_by_key(|(name, _)| self.context.contains(name));
        for (rank, (name, usage)) in ranked.iter().enumerate() {
            if rank < max_workloads {
                self.usage(name).add(usage);
            } else if self.context.contains(name) {
                *self.neighbours.entry(name.clone()).or_default() += usage.running();
            } else {
                self.usage(&overflow).add(usage);
            }
        }
        self.workloads.values_mut().for_each(|usage| usage.keep_culprits(MAX_CULPRITS));
        if self.traffic.len() > max_workloads {
            self.traffic.retain(|name, _| self.workloads.contains_key(name));
        }
        self.traffic.values_mut().for_each(|traffic| traffic.keep_calls(MAX_CULPRITS));
        self.traffic.shrink_to_fit();
        self.forget_bystanders();
        self.stacks.shrink(max_stacks, |name| {
            if self.workloads.contains_key(name) { name.clone() } else { overflow.clone() }
        });
    }

    /// How much of an unfinished wait lies inside this period.
    pub fn part_of(&self, wait: &OpenWait) -> Duration {
        let after_end = wait.seen.since(self.end().unwrap_or(wait.seen));
        wait.age.saturating_sub(after_end).min(self.length())
    }

    /// Every stack of the listed workloads by name.
    pub fn profile(&self) -> Vec<Waits> {
        self.stacks_of(|name| !self.context.contains(name)).by_name(false)
    }

    /// They include the parts of unfinished waits that lie inside this period. Their times are
    /// estimates, and together never more than their state's exact total.
    pub fn stacks_of(&self, wanted: impl Fn(&Identity) -> bool) -> Stacks {
        let mut stacks = Stacks::default();
        self.stacks
            .iter()
            .filter(|waits| wanted(&waits.workload))
            .for_each(|waits| stacks.add(waits));
        let is_wanted = |wait: &&OpenWait| wait.stack.is_some() && wanted(&wait.thread.workload);
        for wait in self.open_waits.iter().filter(is_wanted) {
            stacks.add(&Waits {
                workload: wait.thread.workload.clone(),
                state: wait.state,
                stack: wait.stack.clone(),
                doer: Doer {
                    role: Some(Role::name_of(wait.thread.name.as_bytes())),
                    is_long_run: false,
                },
                seconds: self.part_of(wait).as_secs_f64(),
                wakers: Vec::new(),
            });
        }
        stacks.limit(|name, state| Some(self.workloads.get(name)?.seconds[state]));
        stacks
    }
}

#[cfg(test)]
pub(crate) mod tests;
