//! What one collector has measured since its last report.

use std::{sync::Arc, time::Duration};

use stallscope_model::{
    Blame, BranchProfile, ByState, Call, Clocks, Controls, Coverage, Increment, Level, Moment,
    NodeCpu, OpenWait, Period, Resources, Role, Sample, Span, Traffic,
};

use super::{
    metric::{DROPPED, Label, Metric, Value},
    workload::{LiveCulprit, Workload, name_culprit, name_thread},
};

/// Counters and histograms hold what was gained, so a reader can fold workloads together, or keep a
/// history, and lose nothing.
#[derive(Debug, Default)]
pub struct Batch {
    pub start: Moment,
    pub end: Moment,
    /// Figures that only exporters read. Conclusions are drawn from the typed fields below.
    pub points: Vec<Point>,
    /// Metrics that can't be measured at present. Their series are absent until a batch no longer
    /// lists them, and then go on from their old totals.
    pub withdrawn: Vec<&'static Metric>,
    pub threads: Option<ThreadFigures>,
    pub blame: Vec<BlameEntry>,
    pub traffic: Option<Vec<WorkloadTraffic>>,
    /// Like `points`, for metrics that have a culprit.
    pub shares: Vec<Share>,
    /// The seconds in which at least one of the node's threads was in each state.
    pub pressure: Option<ByState>,
    pub branches: Option<BranchProfile>,
    /// The sum of what was [`dropped`](Self::dropped).
    lost: u64,
}

#[derive(Clone, Debug)]
pub struct Point {
    pub metric: &'static Metric,
    pub workload: Option<Arc<Workload>>,
    /// In the order of [`Metric::labels`].
    pub labels: Vec<Label>,
    pub value: Value,
}

/// Where threads' time went.
#[derive(Debug, Default)]
pub struct ThreadFigures {
    /// The batch's length, weighted by the share of switches that thinning passed over.
    pub unsampled: Duration,
    pub workloads: Vec<WorkloadTimes>,
    /// The running time of workloads outside the scope.
    pub neighbours: Vec<(Arc<Workload>, f64)>,
    pub samples: Vec<Sample<Arc<Workload>>>,
    /// As of the batch's end.
    pub open_waits: Vec<OpenWait<Arc<Workload>>>,
    pub cpu: NodeCpu,
    pub controls: Controls,
    /// Whether disks, memory and locks were all looked at.
    pub has_causes: bool,
    /// Whether stacks had user frames, and whether running threads were sampled.
    pub has_user_stacks: bool,
    pub has_on_cpu: bool,
    pub roles: Vec<(Arc<Workload>, Vec<Role>)>,
    pub resources: Vec<(Arc<Workload>, Resources)>,
}

#[derive(Debug)]
pub struct WorkloadTimes {
    pub workload: Arc<Workload>,
    /// It is measured only so that blame can be followed.
    pub is_context: bool,
    pub threads: u32,
    pub sleeps: u64,
    pub seconds: ByState,
    pub held_up: ByState,
}

#[derive(Debug)]
pub struct BlameEntry {
    pub victim: Arc<Workload>,
    pub blame: Blame<Arc<Workload>>,
    /// The counter that its seconds go into, if it has one.
    pub metric: Option<&'static Metric>,
}

pub type WorkloadTraffic = (Arc<Workload>, Traffic<Arc<Workload>>);

#[derive(Debug)]
pub struct Share {
    pub metric: &'static Metric,
    pub workload: Arc<Workload>,
    pub culprit: LiveCulprit,
    pub seconds: f64,
}

impl Batch {
    pub fn new(start: Moment, end: Moment) -> Self {
        Self { start, end, ..Self::default() }
    }

    /// Writes a value of a node metric.
    pub fn node<const N: usize>(
        &mut self,
        metric: &'static Metric,
        labels: [Label; N],
        value: impl Into<Value>,
    ) {
        self.push(Point { metric, workload: None, labels: labels.into(), value: value.into() });
    }

    /// Writes a value of a workload metric.
    pub fn workload<const N: usize>(
        &mut self,
        metric: &'static Metric,
        workload: &Arc<Workload>,
        labels: [Label; N],
        value: impl Into<Value>,
    ) {
        let workload = Some(Arc::clone(workload));
        self.push(Point { metric, workload, labels: labels.into(), value: value.into() });
    }

    fn push(&mut self, point: Point) {
        debug_assert_eq!(point.labels.len(), point.metric.labels.len(), "{}", point.metric.name);
        self.points.push(point);
    }

    /// Counts what a component lost.
    pub fn dropped(&mut self, component: &'static str, reason: &'static str, count: u64) {
        self.lost += count;
        self.node(&DROPPED, [component.into(), reason.into()], count as f64);
    }

    /// Its typed figures, under the names that workloads have now. `None` if it has none. Cgroups
    /// that were removed younger than `min_age` count towards their surviving ancestors.
    pub fn increment(&self, min_age: Duration, clocks: Clocks) -> Option<Increment> {
        let has_time = self.threads.is_some() || !self.blame.is_empty();
        if !has_time && self.pressure.is_none() && self.branches.is_none() && self.traffic.is_none()
        {
            return None;
        }
        let span = Span { start: self.start, end: self.end };
        let mut period = Period { span: Some(span), clocks: Some(clocks), ..Period::default() };
        let mut samples = Vec::new();
        period.dropped = if has_time { self.lost } else { 0 };
        if let Some(threads) = &self.threads {
            period.coverage.threads = Coverage::of(span);
            let coverage = |was_measured: bool| {
                if was_measured { Coverage::of(span) } else { Coverage::default() }
            };
            period.coverage.causes = coverage(threads.has_causes);
            period.coverage.user_stacks = coverage(threads.has_user_stacks);
            period.coverage.on_cpu = coverage(threads.has_on_cpu);
            samples = threads.add_to(&mut period, min_age, self.end);
        }
        for BlameEntry { victim, blame, .. } in &self.blame {
            let Some(victim) = victim.or_surviving_ancestor(min_age, self.end).shown() else {
                continue;
            };
            let Blame { state, seconds, held_up, .. } = *blame;
            let culprit = name_culprit(&blame.culprit, min_age, self.end)
                .for_victim(&victim, Level::Container);
            let resource = blame.resource.clone();
            period.usage(&victim).add_blame(&Blame { state, culprit, resource, seconds, held_up });
        }
        if let Some(traffic) = &self.traffic {
            period.coverage.sockets = Coverage::of(span);
            for (workload, traffic) in traffic {
                add_traffic(&mut period, workload, traffic, min_age, self.end);
            }
            period.note_background_callers();
        }
        if let Some(pressure) = self.pressure {
            period.coverage.pressure = Coverage::of(span);
            period.pressure = pressure;
        }
        if let Some(branches) = &self.branches {
            period.coverage.branches = Coverage::of(span);
            period.branches = branches.clone();
        }
        Some(Increment { period, samples })
    }
}

fn add_traffic(
    period: &mut Period,
    workload: &Arc<Workload>,
    traffic: &Traffic<Arc<Workload>>,
    min_age: Duration,
    now: Moment,
) {
    let Some(name) = workload.or_surviving_ancestor(min_age, now).shown() else { return };
    let sum = period.traffic.entry(name.clone()).or_default();
    sum.answers += &traffic.answers;
    sum.replies += traffic.replies;
    for call in &traffic.calls {
        let peer = name_culprit(&call.peer, min_age, now).for_victim(&name, Level::Container);
        let mut named = Call::new(call.awaited, peer, call.target.clone());
        named.add(call);
        sum.add_call(&named);
    }
}

impl ThreadFigures {
    /// Returns the samples, which may belong to earlier periods too.
    fn add_to(&self, period: &mut Period, min_age: Duration, now: Moment) -> Vec<Sample> {
        period.unsampled = self.unsampled;
        period.cpu = self.cpu;
        period.controls = self.controls.clone();
        for times in &self.workloads {
            let Some(name) = times.workload.or_surviving_ancestor(min_age, now).shown() else {
                continue;
            };
            if !times.is_context {
                period.context.remove(&name);
            } else if !period.workloads.contains_key(&name) {
                period.context.insert(name.clone());
            }
            let usage = period.usage(&name);
            usage.seconds += &times.seconds;
            usage.held_up += &times.held_up;
            usage.threads += times.threads;
            usage.sleeps += times.sleeps;
        }
        for (workload, resources) in &self.resources {
            if let Some(name) = workload.or_surviving_ancestor(min_age, now).shown() {
                period.resources.entry(name).or_default().add(resources);
            }
        }
        for (workload, roles) in &self.roles {
            if let Some(name) = workload.or_surviving_ancestor(min_age, now).shown() {
                Role::add_all(period.roles.entry(name).or_default(), roles);
            }
        }
        for (workload, seconds) in &self.neighbours {
            if let Some(name) = workload.or_surviving_ancestor(min_age, now).name_unless_hidden() {
                *period.neighbours.entry(name).or_default() += seconds;
            }
        }
        period.open_waits.extend(self.open_waits.iter().map(|wait| OpenWait {
            thread: name_thread(&wait.thread),
            state: wait.state,
            seen: wait.seen,
            age: wait.age,
            predates_agent: wait.predates_agent,
            stack: wait.stack.clone(),
            mount: wait.mount.clone(),
        }));
        let named = |sample: &Sample<Arc<Workload>>| {
            Some(Sample {
                workload: sample.workload.or_surviving_ancestor(min_age, now).shown()?,
                state: sample.state,
                stack: Arc::clone(&sample.stack),
                doer: sample.doer.clone(),
                seconds: sample.seconds,
                span: sample.span,
                waker: sample.waker.as_ref().map(name_thread),
            })
        };
        self.samples.iter().filter_map(named).collect()
    }
}
