//! What `explain` found. Its JSON is this, serialised.

use std::{collections::BTreeMap, sync::Arc};

use rustc_hash::FxHashMap;
use serde::{Serialize, Serializer};
use stallscope_model::{
    Blame, Class, CulpritKind, Frames, Identity, Interval, Moment, Mount, OpenWait, Period, Span,
    Stretch, Thread, ThreadState, Usage, Waits,
};

use crate::{
    diagnosis::Diagnosis,
    inside::{self, Runtime, Sight},
    ranking::Ranked,
    ratio,
    roles::{self, RoleReport},
    stall,
    times::rfc3339,
    weights::{Contest, QuotaUse},
};

const MAX_STACKS: usize = 10;
const MAX_STUCK: usize = 100;

#[derive(Serialize)]
pub struct Report {
    /// Only for a question about the past.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stretch: Option<StretchReport>,
    /// The time that was measured, and the gaps in between.
    pub duration_seconds: f64,
    pub unmeasured_seconds: f64,
    /// Of the node's context switches. It is under 1 where the agent thinned them to keep its budget.
    pub sampled_share: f64,
    /// Records that the collector lost.
    pub dropped: u64,
    /// Whether answers and calls were measured.
    #[serde(skip)]
    pub has_sockets: bool,
    #[serde(skip)]
    pub has_causes: bool,
    #[serde(skip)]
    pub sight: Sight,
    #[serde(flatten)]
    pub node: NodeLoad,
    /// The most stalled first.
    pub workloads: Vec<WorkloadReport>,
}

#[derive(Serialize)]
pub struct StretchReport {
    #[serde(flatten)]
    span: SpanReport,
    unmeasured: Vec<SpanReport>,
    pub problems: Vec<String>,
}

#[derive(Serialize)]
struct SpanReport {
    from: String,
    to: String,
}

impl StretchReport {
    pub fn of(stretch: &Stretch) -> Self {
        let report = |span: &Span| SpanReport { from: rfc3339(span.start), to: rfc3339(span.end) };
        let unmeasured = stretch.unmeasured.iter().map(report).collect();
        Self { span: report(&stretch.span), unmeasured, problems: stretch.problems.clone() }
    }
}

#[derive(Clone, Copy, Serialize)]
pub struct NodeLoad {
    /// The share of the node's CPU time that wasn't idle. `None` if there is under a second of it.
    pub busy_share: Option<f64>,
    /// Shares of the time in which the node's CPUs weren't idle. `None` if they nearly always were.
    pub steal_share: Option<f64>,
    pub interrupt_share: Option<f64>,
}

#[derive(Serialize)]
pub struct WorkloadReport {
    /// `NAMESPACE/POD/CONTAINER`, a cgroup's path, or the process or command that was asked about.
    pub name: Identity,
    pub cgroup: Option<String>,
    /// Those that it has in metrics, but for `cgroup`.
    #[serde(flatten)]
    pub labels: BTreeMap<&'static str, Arc<str>>,
    /// The most that were seen at once.
    pub threads: u32,
    #[serde(rename = "seconds", serialize_with = "by_state")]
    pub usage: Usage,
    /// The part of the stalled time that did harm.
    pub held_up_seconds: BTreeMap<&'static str, f64>,
    pub cpus_used: f64,
    /// Stalled over active time.
    pub stall_ratio: f64,
    /// Whether its stalls are worth a look.
    pub stalled: bool,
    /// Its worst stretch, if only a part of the time was stalled enough.
    pub incident: Option<IncidentReport>,
    /// The state that held it up longest, if it is `stalled`.
    pub cause: Option<ThreadState>,
    /// The most to blame first. JSON has those of waits for a CPU.
    #[serde(serialize_with = "of_runqueue")]
    pub culprits: Vec<Share>,
    /// Only if it was throttled.
    pub quota: Option<QuotaUse>,
    /// Only if it served requests.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answers: Option<AnswerReport>,
    /// Only if its threads have several. The most active first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub roles: Vec<RoleReport>,
    /// As its stacks show it, and whether they have code that it hasn't named.
    #[serde(skip)]
    pub runtime: Option<(Runtime, bool)>,
    pub stuck_threads: usize,
    /// The oldest of them, and then those that were stuck earlier.
    pub stuck: Vec<Stuck>,
    /// Those of stalls first, then those of known locks, then the longest.
    pub stacks: Vec<StackReport>,
    /// Empty until [`crate::finding::add_findings`].
    pub finding: String,
    /// The best first.
    pub diagnoses: Vec<Diagnosis>,
}

#[derive(Serialize)]
pub struct AnswerReport {
    count: f64,
    pub mean_seconds: Option<f64>,
    /// Those that took 20 ms or more.
    slow: f64,
    slow_mean_seconds: Option<f64>,
    /// How many requests, on average, had waited for half a second and still did.
    open: f64,
}

#[derive(Serialize)]
pub struct IncidentReport {
    pub ended_seconds_ago: f64,
    pub duration_seconds: f64,
    pub stall_ratio: f64,
}

#[derive(Serialize)]
pub struct Share {
    #[serde(skip)]
    pub blame: Blame,
    kind: CulpritKind,
    name: Option<Identity>,
    seconds: f64,
    /// Of the victim's time in that state.
    pub share: f64,
    /// Of the part of that which did harm.
    pub held_up_share: f64,
    pub cpus_used: Option<f64>,
    pub weights: Option<Contest>,
}

#[derive(Serialize)]
pub struct Stuck {
    pub name: String,
    pub tid: u32,
    pub pid: u32,
    pub state: ThreadState,
    pub age_seconds: f64,
    pub ongoing: bool,
    /// The stall began before measuring did.
    pub at_least: bool,
    pub mount: Option<Mount>,
    #[serde(flatten)]
    pub stack: Functions,
}

#[derive(Serialize)]
pub struct StackReport {
    pub state: ThreadState,
    pub seconds: f64,
    /// Always: short waits are sampled.
    estimated: bool,
    #[serde(flatten)]
    pub stack: Functions,
    pub woken_by: Vec<WakerShare>,
}

/// Each innermost first.
#[derive(Default, PartialEq, Serialize)]
pub struct Functions {
    pub kernel_stack: Vec<Arc<str>>,
    pub user_stack: Vec<Arc<str>>,
    pub incomplete: bool,
}

#[derive(Serialize)]
pub struct WakerShare {
    #[serde(flatten)]
    pub waker: Thread,
    /// Of the stack's time.
    pub share: f64,
}

fn by_state<S: Serializer>(usage: &Usage, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(ThreadState::ALL.map(ThreadState::name).into_iter().zip(usage.seconds.0))
}

fn of_runqueue<S: Serializer>(culprits: &[Share], serializer: S) -> Result<S::Ok, S::Error> {
    serializer
        .collect_seq(culprits.iter().filter(|share| share.blame.state == ThreadState::Runqueue))
}

impl NodeLoad {
    fn of(period: &Period) -> Self {
        let cpu = period.cpu;
        let all = cpu.busy + cpu.idle;
        // The kernel counts these in ticks, of which an idle node has too few.
        let share_of_busy = |seconds| (cpu.busy >= 1.0).then(|| seconds / cpu.busy);
        Self {
            busy_share: (all >= 1.0).then(|| cpu.busy / all),
            steal_share: share_of_busy(cpu.steal),
            interrupt_share: share_of_busy(cpu.interrupts),
        }
    }
}

impl Report {
    /// The figures of these `workloads`, in their order. An incident's age is counted up to `now`.
    pub fn new(period: &Period, workloads: &[Ranked], profile: &[Waits], now: Moment) -> Self {
        let mut stacks = FxHashMap::<&Identity, Vec<_>>::default();
        for waits in profile {
            stacks.entry(&waits.workload).or_default().push(waits);
        }
        let all = period.stacks_of(|_| true);
        let mut by_role = FxHashMap::<&Identity, Vec<_>>::default();
        all.iter().for_each(|waits| by_role.entry(&waits.workload).or_default().push(waits));
        let report = |workload: &Ranked| {
            let own = by_role.remove(workload.name).unwrap_or_default();
            let has_unnamed =
                |waits: &&Waits| inside::functions(waits.frames()).any(|name| name == "[unknown]");
            let runtime = own.iter().find_map(|waits| Runtime::of(waits.frames()));
            WorkloadReport {
                roles: roles::of(workload.name, period, &own),
                runtime: runtime.map(|runtime| (runtime, own.iter().any(has_unnamed))),
                ..WorkloadReport::new(
                    workload,
                    period,
                    stacks.remove(workload.name).unwrap_or_default(),
                    now,
                )
            }
        };
        Self {
            stretch: period.stretch.as_ref().map(StretchReport::of),
            duration_seconds: period.length().as_secs_f64(),
            unmeasured_seconds: period.coverage.threads.gaps().as_secs_f64(),
            sampled_share: period.sampled_share(),
            dropped: period.dropped,
            has_sockets: period.coverage.sockets.span.is_some(),
            has_causes: period.coverage.causes.span.is_some(),
            sight: Sight::of(period),
            node: NodeLoad::of(period),
            workloads: workloads.iter().map(report).collect(),
        }
    }
}

impl WorkloadReport {
    fn new(workload: &Ranked, period: &Period, mut stacks: Vec<&Waits>, now: Moment) -> Self {
        let &Ranked { name, usage, stalled, cause, incident, .. } = workload;
        let duration = period.length().as_secs_f64();
        let mut stuck = workload.stuck.clone();
        stuck.sort_by_key(|wait| std::cmp::Reverse(wait.age));
        let stuck = stuck.into_iter().take(MAX_STUCK).map(|wait| Stuck::new(wait, true));
        let freed =
            period.freed.iter().filter(|wait| wait.is_stuck() && wait.thread.workload == *name);
        // A stall's stack outranks a bigger pool's, unless it is a trifle.
        let is_cause = |waits: &Waits| {
            let time = waits.seconds.min(usage.held_up[waits.state]);
            stalled && waits.state.class() == Class::Stalled && time >= usage.held_up.total() / 20.0
        };
        stacks.sort_by_key(|waits| (!is_cause(waits), inside::lock(waits).is_none()));
        let causes = stall::causes(&usage.seconds, &usage.held_up);
        let mut culprits: Vec<_> =
            usage.blame.iter().map(|blame| Share::new(blame, workload, period)).collect();
        culprits.sort_by(|a, b| {
            b.held_up_share.total_cmp(&a.held_up_share).then(b.seconds.total_cmp(&a.seconds))
        });
        let answers = period.traffic.get(name).map(|traffic| traffic.answers);
        let was_throttled = usage.seconds[ThreadState::Throttled] > 0.0;
        Self {
            name: name.clone(),
            cgroup: period.controls.cgroup_of(name).map(str::to_owned),
            labels: name.labels().iter().filter(|(label, _)| *label != "cgroup").cloned().collect(),
            threads: usage.threads,
            usage: usage.clone(),
            held_up_seconds: causes.into_iter().map(|(state, time)| (state.name(), time)).collect(),
            cpus_used: ratio(usage.seconds.in_class(Class::Working), duration),
            stall_ratio: stall::stall_ratio(&usage.seconds),
            stalled,
            incident: incident.map(|incident| IncidentReport::new(incident, now)),
            cause,
            culprits,
            quota: QuotaUse::of(name, usage, duration, &period.controls).filter(|_| was_throttled),
            answers: answers.filter(|all| all.count + all.open_seconds > 0.0).map(|all| {
                AnswerReport {
                    count: all.count,
                    mean_seconds: all.mean(),
                    slow: all.slow,
                    slow_mean_seconds: all.slow_mean(),
                    open: ratio(all.open_seconds, duration),
                }
            }),
            roles: Vec::new(),
            runtime: None,
            stuck_threads: workload.stuck.len(),
            stuck: stuck.chain(freed.map(|wait| Stuck::new(wait, false))).collect(),
            stacks: stacks.into_iter().take(MAX_STACKS).map(StackReport::from).collect(),
            finding: String::new(),
            diagnoses: Vec::new(),
        }
    }

    pub fn leading(&self) -> Option<&Diagnosis> {
        self.diagnoses.first().filter(|first| !first.is_hint())
    }

    /// The most to blame first.
    pub fn culprits_in(&self, state: ThreadState) -> impl Iterator<Item = &Share> {
        self.culprits.iter().filter(move |share| share.blame.state == state)
    }
}

impl Share {
    fn new(blame: &Blame, victim: &Ranked, period: &Period) -> Self {
        let Blame { state, culprit, .. } = blame;
        let neighbour = culprit.neighbour().filter(|_| victim.stalled);
        Self {
            blame: blame.clone(),
            kind: culprit.kind(),
            name: culprit.workload().cloned(),
            seconds: blame.seconds,
            share: ratio(blame.seconds, victim.usage.seconds[*state]),
            held_up_share: ratio(blame.held_up, victim.usage.held_up[*state]),
            cpus_used: culprit.workload().and_then(|name| period.cpus_used(name)),
            weights: neighbour
                .and_then(|name| Contest::between(victim.name, name, &period.controls)),
        }
    }
}

impl From<&Frames> for Functions {
    fn from(stack: &Frames) -> Self {
        let part = |is_kernel| {
            stack
                .frames
                .iter()
                .filter(|frame| frame.is_kernel == is_kernel)
                .map(|frame| Arc::clone(&frame.function))
                .collect()
        };
        Self { kernel_stack: part(true), user_stack: part(false), incomplete: stack.is_incomplete }
    }
}

impl From<&Waits> for StackReport {
    fn from(waits: &Waits) -> Self {
        let share = |(waker, seconds): &(Thread, f64)| WakerShare {
            waker: waker.clone(),
            share: ratio(*seconds, waits.seconds),
        };
        Self {
            state: waits.state,
            seconds: waits.seconds,
            estimated: true,
            stack: waits.frames().into(),
            woken_by: waits.wakers.iter().map(share).collect(),
        }
    }
}

impl IncidentReport {
    fn new(incident: &Interval, now: Moment) -> Self {
        Self {
            ended_seconds_ago: now.since(incident.span.end).as_secs_f64(),
            duration_seconds: incident.span.length().as_secs_f64(),
            stall_ratio: stall::stall_ratio(&incident.seconds),
        }
    }
}

impl Stuck {
    fn new(stuck: &OpenWait, ongoing: bool) -> Self {
        Self {
            name: stuck.thread.name.clone(),
            tid: stuck.thread.tid,
            pid: stuck.thread.pid,
            state: stuck.state,
            age_seconds: stuck.age.as_secs_f64(),
            ongoing,
            at_least: stuck.predates_agent,
            mount: stuck.mount().cloned(),
            stack: stuck
                .stack
                .as_ref()
                .and_then(|stack| stack.frames())
                .map(Functions::from)
                .unwrap_or_default(),
        }
    }
}
