//! Makes the programs cheaper while they run.
//!
//! Each step halves the share of switches that they look at. The first steps pass over short waits.
//! Even that has a cost for each switch, so the later ones also detach the hooks for part of the time.

use std::time::Duration;

use aya::maps::{Array, MapData};
use stallscope_ebpf::thinning::Thinning;
use stallscope_model::Moment;

use super::{Config, ledger::Detachment};
use crate::platform::{
    Problem, Sampling, State,
    bpf::{Hook, Plain},
    clock,
};

/// Those that pass over short waits.
pub const STRIDE_STEPS: u8 = 5;
pub const STEPS: u8 = STRIDE_STEPS + 5;
/// While thinning, the stack threshold rises until there are this many a second for each CPU. At
/// some 10 µs each, they then take a tenth of the usual budget.
const STACKS_PER_CPU: f64 = 100.0;
/// But it never rises past this.
const MAX_STACK_THRESHOLD: Duration = Duration::from_secs(1);
/// The daemon passes over repeated waits for work until there are this many stacks a second.
const CALM_STACKS: f64 = 200.0;
const MAX_REPEAT_STRIDE: f64 = 16.0;
const STACK_COUNT_TIME: Duration = Duration::from_secs(1);

pub struct Thinner {
    map: Array<MapData, Plain<Thinning>>,
    settings: Thinning,
    /// Those that run at every switch, in the order of attaching.
    hooks: Vec<Hook>,
    wanted: Sampling,
    /// When to attach or detach the hooks next, and the end of the cycle that this is in.
    next_change: Option<Moment>,
    cycle_end: Moment,
    pub detachment: Detachment,
    usual_threshold: Duration,
    most_stacks: f64,
    is_short_look: bool,
    stacks: u32,
    stacks_since: Moment,
    unsampled: Duration,
    unsampled_until: Moment,
}

impl Thinner {
    /// It must be made before `sched_switch` is hooked, since it gives the programs their settings.
    pub fn new(map: Array<MapData, Plain<Thinning>>, config: &Config) -> Result<Self, State> {
        let now = clock::now();
        let mut thinner = Self {
            map,
            settings: Thinning {
                stride: 1,
                duty: 1,
                attached_at: 0,
                attached_until: 0,
                complete_since: 0,
                stack_threshold: config.stack_threshold.as_nanos() as u64,
                repeat_stride: 1,
            },
            hooks: Vec::new(),
            wanted: Sampling::default(),
            next_change: None,
            cycle_end: now,
            detachment: Detachment::default(),
            usual_threshold: config.stack_threshold,
            is_short_look: config.is_short_look,
            most_stacks: STACKS_PER_CPU
                * aya::util::online_cpus().map_or(1, |cpus| cpus.len()) as f64,
            stacks: 0,
            stacks_since: now,
            unsampled: Duration::ZERO,
            unsampled_until: now,
        };
        thinner.publish().map(|()| thinner)
    }

    pub fn add(&mut self, hook: Hook) {
        self.hooks.push(hook);
    }

    fn publish(&mut self) -> Result<(), State> {
        let set = self.map.set(0, Plain(self.settings), 0);
        set.map_err(|error| {
            State::Failed(Problem::unexpected("changing the share of switches to sample", &error))
        })
    }

    fn is_attached(&self) -> bool {
        self.settings.attached_at != u64::MAX
    }

    /// Takes new steps, and does what is due. Returns when it is to be called next, if that matters.
    pub fn keep_to(&mut self, wanted: Sampling) -> Result<Option<Moment>, State> {
        let now = clock::now();
        self.count_unsampled(now);
        let old = std::mem::replace(&mut self.wanted, wanted);
        if wanted.events != old.events {
            self.change_step(now)?;
        }
        if self.next_change.is_some_and(|due| due <= now) {
            self.take_turn()?;
        }
        if now.since(self.stacks_since) >= STACK_COUNT_TIME.max(wanted.interval) {
            self.limit_stacks(now)?;
        }
        Ok(self.next_change)
    }

    fn change_step(&mut self, now: Moment) -> Result<(), State> {
        let step = self.wanted.events;
        self.attach()?;
        self.settings.stride = 1 << step.min(STRIDE_STEPS);
        self.settings.duty = 1 << step.saturating_sub(STRIDE_STEPS);
        self.settings.attached_until = 0;
        self.settings.complete_since = u64::MAX;
        if step == 0 {
            // Only once the programs have the new stride.
            self.publish()?;
            self.settings.complete_since = clock::now().as_nanos();
        }
        self.cycle_end = now;
        self.next_change = (self.settings.duty > 1).then_some(now);
        self.publish()
    }

    /// Attaches the hooks for their part of each interval, at a random place so that no rhythm hides from them.
    fn take_turn(&mut self) -> Result<(), State> {
        let cycle = self.wanted.interval;
        let part = cycle / self.settings.duty;
        if self.is_attached() {
            self.hooks.iter_mut().rev().for_each(Hook::detach);
            self.settings.attached_at = u64::MAX;
            let start = self.cycle_end.max(clock::now());
            self.cycle_end = start + cycle;
            self.next_change = Some(start + (cycle - part).mul_f64(fastrand::f64()));
        } else {
            self.attach()?;
            let end = clock::now() + part;
            self.settings.attached_until = end.as_nanos();
            self.next_change = Some(end);
        }
        self.count_unsampled(clock::now());
        self.publish()
    }

    fn attach(&mut self) -> Result<(), State> {
        if !self.is_attached() {
            self.hooks.iter_mut().try_for_each(Hook::attach)?;
            let now = clock::now();
            self.count_unsampled(now);
            self.settings.attached_at = now.as_nanos();
        }
        Ok(())
    }

    pub fn count_stack(&mut self) {
        self.stacks = self.stacks.saturating_add(1);
    }

    fn limit_stacks(&mut self, now: Moment) -> Result<(), State> {
        let rate = f64::from(std::mem::take(&mut self.stacks))
            / now.since(self.stacks_since).as_secs_f64();
        self.stacks_since = now;
        let most = self.most_stacks / f64::from(1 << self.wanted.stacks);
        let is_limited = self.wanted.events > 0 || self.wanted.stacks > 0;
        let change = if is_limited { (rate / most).max(0.5) } else { 0.0 };
        let threshold = Duration::from_nanos(self.settings.stack_threshold).mul_f64(change);
        let threshold =
            threshold.min(MAX_STACK_THRESHOLD).max(self.usual_threshold).as_nanos() as u64;
        // What the rate would be with a stride of 1, at most.
        let demand = rate * self.settings.repeat_stride as f64;
        let stride = (demand / CALM_STACKS).round().clamp(1.0, MAX_REPEAT_STRIDE) as u64;
        let stride = if self.is_short_look { 1 } else { stride };
        if (threshold, stride) == (self.settings.stack_threshold, self.settings.repeat_stride) {
            return Ok(());
        }
        (self.settings.stack_threshold, self.settings.repeat_stride) = (threshold, stride);
        self.publish()
    }

    fn count_unsampled(&mut self, now: Moment) {
        let time = now.since(self.unsampled_until);
        self.unsampled_until = self.unsampled_until.max(now);
        self.unsampled += time;
        if self.is_attached() {
            self.unsampled -= time / self.settings.stride;
        } else {
            self.detachment = Detachment { until: now.as_nanos(), duty: self.settings.duty };
        }
    }

    /// The time since the last call, weighted by the share of switches that were passed over.
    pub fn take_unsampled(&mut self, now: Moment) -> Duration {
        self.count_unsampled(now);
        std::mem::take(&mut self.unsampled)
    }
}
