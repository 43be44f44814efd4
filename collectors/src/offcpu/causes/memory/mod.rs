//! Finds the workloads that are short of memory, and whether a limit or the node is why.

mod files;
mod growth;

use std::time::Duration;

use aya::maps::{HashMap, MapData};
use rustc_hash::FxHashMap;
use stallscope_ebpf::{causes::Reclaimed, workload::WorkloadId};
use stallscope_model::{
    Blame, Memory, MemoryLimit, Moment,
    ThreadState::{self, Io, Running},
};

use self::{
    files::{Node, Reading},
    growth::Growth,
};
use super::{Look, Waiter, disks::Reads};
use crate::platform::{
    Host, Services, State,
    bpf::{Loading, Plain, take_all},
    capability::Needs,
    clock,
    workload::Controller,
};

/// The ways in which a thread itself makes room. A kernel may lack the last two.
const RECLAIMS: [&str; 3] =
    ["mm_vmscan_direct_reclaim", "mm_vmscan_memcg_reclaim", "mm_compaction"];

pub const NEEDS: Needs = Needs {
    bpf: true,
    tracepoints: &["mm_vmscan_direct_reclaim_begin", "mm_vmscan_direct_reclaim_end"],
    helpers: &[],
    fields: &[],
};

/// An older reading says little of the present rate.
const MAX_AGE: Duration = Duration::from_secs(20);
const WATCH_INTERVAL: Duration = Duration::from_secs(2);
/// Finding the culprit reads every workload's figures.
const CULPRIT_LIFE: Duration = Duration::from_secs(5);
/// It thrashes if it reads this many bytes a second again, and they are this share of its reads.
const REFAULT_FLOOR: f64 = 200e3;
const REFAULT_SHARE: f64 = 0.5;

pub struct Shortages {
    host: Host,
    controller: Controller,
    reclaimed: HashMap<MapData, Plain<WorkloadId>, Plain<Reclaimed>>,
    readings: FxHashMap<WorkloadId, Reading>,
    node: Node,
    growth: Growth,
    watched: Moment,
    /// Who was last blamed for the node's shortage, with its share of the memory; and when.
    culprit: (Option<(WorkloadId, f64)>, Moment),
}

struct Clues {
    reads: Reads,
    least_refaulted: f64,
    is_node_short: bool,
}

/// The gain of a counter of pages.
fn in_bytes(now: u64, then: u64) -> f64 {
    now.saturating_sub(then) as f64 * procfs::page_size() as f64
}

impl Shortages {
    pub fn load(services: &Services, loading: &mut Loading) -> Result<Self, State> {
        let types = services.capabilities.types().map_err(State::Unsupported)?;
        for way in RECLAIMS.into_iter().filter(|way| types.has_tracepoint(&format!("{way}_end"))) {
            loading.tracepoint("end_reclaim", &format!("{way}_end"))?;
            loading.tracepoint("begin_reclaim", &format!("{way}_begin"))?;
        }
        Ok(Self {
            host: services.host.clone(),
            controller: Controller::memory(&services.host),
            reclaimed: loading.map("RECLAIMED")?,
            readings: FxHashMap::default(),
            node: Node::read(&services.host),
            growth: Growth::default(),
            watched: Moment::default(),
            culprit: Default::default(),
        })
    }

    fn read_all(&self, look: &Look) -> FxHashMap<WorkloadId, Reading> {
        let read = |id| Some((id, Reading::take(id, look, &self.controller)?));
        look.with_followed().filter_map(read).collect()
    }

    pub fn begin(&mut self, look: &Look) {
        self.readings = self.read_all(look);
        self.growth.note_calm(&self.readings);
        self.explain(&mut [], &FxHashMap::default(), look);
    }

    /// Takes a first reading of those that have begun to reclaim, so that this batch can judge them.
    pub fn watch_reclaimers(&mut self, look: &Look) {
        if clock::now().since(self.watched) < WATCH_INTERVAL {
            return;
        }
        self.watched = clock::now();
        for Plain(id) in self.reclaimed.keys().map_while(Result::ok) {
            if !self.readings.contains_key(&id) {
                self.readings
                    .extend(Reading::take(id, look, &self.controller).map(|one| (id, one)));
            }
        }
    }

    pub fn explain(
        &mut self,
        waiters: &mut [Waiter],
        reads: &FxHashMap<WorkloadId, Reads>,
        look: &Look,
    ) {
        let mut reclaimed = FxHashMap::<_, Reclaimed>::default();
        let _ = take_all(&self.reclaimed, |id, figures| _ = reclaimed.insert(id, figures));
        let earlier = std::mem::replace(&mut self.node, Node::read(&self.host));
        let is_node_short = self.node.is_short(&earlier, &self.host);
        let all_reads: f64 = reads.values().map(|reads| reads.bytes).sum();
        for waiter in waiters.iter_mut() {
            let reclaimed = reclaimed.get(&waiter.id);
            let reclaim =
                reclaimed.map_or(0.0, |one| one.time as f64 / 1e9).min(waiter.seconds[Running]);
            waiter.seconds[Running] -= reclaim;
            waiter.seconds[ThreadState::Memory] += reclaim;
            let reads = reads.get(&waiter.id).copied().unwrap_or_default();
            if !look.is_worthwhile(
                waiter.seconds[ThreadState::Memory] + reads.share * waiter.seconds[Io],
            ) {
                continue;
            }
            // For a cgroup that shows none: what its own reclaim saw, or else those of the node's
            // that others' reads can't account for.
            let seen = reclaimed.map(|one| in_bytes(one.last_refaults, one.first_refaults));
            let left = in_bytes(self.node.refaults, earlier.refaults) - (all_reads - reads.bytes);
            let least_refaulted = seen.unwrap_or_default().max(left.min(reads.bytes));
            let clues = Clues { reads, least_refaulted, is_node_short };
            let found = self.shortage(waiter, &clues, look).unwrap_or_default();
            waiter.resources.memory = Memory { reclaim_seconds: reclaim, ..found };
        }
        let now = clock::now();
        self.readings.retain(|_, reading| now.since(reading.at) < MAX_AGE);
        if waiters.iter().any(|waiter| waiter.resources.memory.node_seconds > 0.0) {
            self.blame_for_node(waiters, look);
        } else if self.growth.is_due() {
            self.growth.note_calm(&self.read_all(look));
        }
    }

    /// Also counts the waits that a shortage causes as harmful, however short they are.
    fn shortage(&mut self, waiter: &mut Waiter, clues: &Clues, look: &Look) -> Option<Memory> {
        let Clues { reads, least_refaulted, is_node_short } = *clues;
        let now = Reading::take(waiter.id, look, &self.controller)?;
        let then = self.readings.insert(waiter.id, now.clone())?;
        // The earlier reading can be from before this batch.
        let in_batch = (look.length / now.at.since(then.at).as_secs_f64()).min(1.0);
        let counted =
            now.refaults.zip(then.refaults).map(|(now, then)| in_batch * in_bytes(now, then));
        let mut refaulted_bytes = counted.unwrap_or(least_refaulted);
        let is_estimate = counted.is_none() || !now.is_own;
        // Swap in memory is read without a request.
        if is_estimate && reads.bytes > 0.0 {
            refaulted_bytes = refaulted_bytes.min(reads.bytes);
        }
        let evicted = in_batch * in_bytes(now.evictions, then.evictions);
        let share =
            (refaulted_bytes / if reads.bytes > 0.0 { reads.bytes } else { evicted }).min(1.0);
        let thrashes = refaulted_bytes >= REFAULT_FLOOR * look.length && share >= REFAULT_SHARE;
        let (mut limit, is_throttled) = now.limit_reached(&then).unzip();
        // The kubelet's limit for all pods together is what the node has for them.
        let is_for_all =
            |limit: &mut MemoryLimit| limit.cgroup.trim_end_matches(".slice").ends_with("kubepods");
        let is_node_short = limit.take_if(is_for_all).is_some() || is_node_short;
        let mut found = Memory {
            refaulted_bytes,
            is_estimate,
            oom_kills: now.oom_kills.saturating_sub(then.oom_kills),
            ..Memory::default()
        };
        let seconds = if thrashes && (limit.is_some() || is_node_short) {
            let reading = waiter.seconds[Io] * reads.share * share;
            waiter.held_up[ThreadState::Memory] = waiter.seconds[ThreadState::Memory];
            waiter.held_up[Io] = waiter.held_up[Io].max(reading);
            waiter.seconds[ThreadState::Memory] + reading
        } else if is_throttled == Some(true) {
            waiter.held_up[ThreadState::Memory]
        } else {
            0.0
        };
        *if limit.is_some() { &mut found.limit_seconds } else { &mut found.node_seconds } = seconds;
        Some(Memory { limit, ..found })
    }

    fn blame_for_node(&mut self, waiters: &mut [Waiter], look: &Look) {
        if clock::now().since(self.culprit.1) >= CULPRIT_LIFE {
            self.culprit = (self.growth.culprit(&self.read_all(look), &self.host), clock::now());
        }
        let Some((id, share)) = self.culprit.0 else { return };
        for waiter in waiters.iter_mut().filter(|waiter| waiter.resources.memory.node_seconds > 0.0)
        {
            waiter.resources.memory.culprit_share = Some(share);
            waiter.blame.retain(|blame| blame.state != ThreadState::Memory);
            let seconds = waiter.seconds[ThreadState::Memory];
            waiter.blame.push(Blame {
                state: ThreadState::Memory,
                culprit: look.resolver.culprit(id),
                resource: None,
                seconds,
                held_up: seconds,
            });
        }
    }
}
