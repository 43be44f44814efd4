//! What is behind the time that workloads wait for disks, memory and locks.

mod disks;
mod locks;
mod memory;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use stallscope_ebpf::workload::WorkloadId;
use stallscope_model::{Blame, ByState, Moment, Resources, ThreadState};

use self::{disks::Disks, locks::Locks, memory::Shortages};
use super::{Config, metrics};
use crate::platform::{
    Batch, BlameEntry, Problem, Services, State, WorkloadTimes,
    bpf::Loading,
    workload::{Controller, Folder, Resolver, Scope, Workload},
};

/// No file is read, and no walk made, for a workload with fewer threads than this in a state.
const WORTH_A_LOOK: f64 = 0.02;

/// A workload's figures in one batch, while they are being explained.
pub struct Waiter<'a> {
    id: WorkloadId,
    seconds: &'a mut ByState,
    held_up: &'a mut ByState,
    blame: Vec<Blame<Arc<Workload>>>,
    resources: Resources,
}

/// What each kind of cause gets to look at.
pub struct Look<'a> {
    resolver: &'a Resolver,
    /// The workloads of the whole node that have threads.
    present: &'a [WorkloadId],
    /// Of the batch, in seconds.
    length: f64,
}

impl Look<'_> {
    fn is_worthwhile(&self, seconds: f64) -> bool {
        seconds > WORTH_A_LOOK * self.length
    }

    /// A command has no thread yet at the start.
    fn with_followed(&self) -> impl Iterator<Item = WorkloadId> {
        let followed = self.resolver.workload(WorkloadId::FOLLOWED).map(|_| WorkloadId::FOLLOWED);
        self.present.iter().copied().chain(followed)
    }

    /// Where a controller has a workload's processes.
    fn folder(&self, controller: &Controller, id: WorkloadId) -> Option<Folder> {
        let pid = match self.resolver.scope {
            Scope::Process { pid, .. } if id == WorkloadId::FOLLOWED => pid,
            // A command starts in our own cgroup.
            _ if id == WorkloadId::FOLLOWED => std::process::id(),
            _ => return controller.folder_of(&self.resolver.workload(id)?.path),
        };
        controller.folder(&controller.cgroup_of(pid)?)
    }
}

pub struct Causes {
    disks: Option<Disks>,
    memory: Option<Shortages>,
    locks: Option<Locks>,
    /// Why some of those that are wanted are missing.
    pub limitation: Option<Problem>,
}

impl Causes {
    /// The sizes of their maps.
    pub const SIZES: [(&str, u32); 4] = [
        ("REQUESTS", 2048),
        ("DIRTIED", 1024),
        ("RECLAIMED", 1024),
        ("HOLDERS", locks::MAX_HOLDERS),
    ];

    pub fn load(
        config: &Config,
        services: &Services,
        loading: &mut Loading,
    ) -> Result<Self, State> {
        let mut problems = Vec::new();
        let mut runs = |is_wanted: bool, what: &str, needs| {
            let lack = is_wanted.then(|| services.capabilities.require(needs).err()).flatten();
            let has_lack = lack.is_some();
            problems.extend(
                lack.map(|lack| Problem::new(format!("{what}, since {}", lack.cause), lack.remedy)),
            );
            is_wanted && !has_lack
        };
        let disks = runs(config.disks, "waits for disks get no culprit", &disks::NEEDS);
        let memory = runs(config.memory, "a shortage of memory gets no diagnosis", &memory::NEEDS);
        let locks = runs(config.locks, "waits for locks get no culprit", &locks::NEEDS);
        let disks = disks.then(|| Disks::load(services, loading)).transpose()?;
        problems.extend(disks.as_ref().and_then(Disks::limitation));
        Ok(Self {
            disks,
            memory: memory.then(|| Shortages::load(services, loading)).transpose()?,
            locks: locks.then(|| Locks::load(loading)).transpose()?,
            limitation: problems.into_iter().reduce(Problem::and),
        })
    }

    pub fn are_all_on(&self) -> bool {
        self.disks.is_some() && self.memory.is_some() && self.locks.is_some()
    }

    /// Takes the readings that the first batch is compared with.
    pub fn begin(&mut self, resolver: &Resolver, present: &[WorkloadId]) {
        let look = Look { resolver, present, length: 0.0 };
        self.disks.iter_mut().for_each(|disks| disks.begin(&look));
        self.memory.iter_mut().for_each(|memory| memory.begin(&look));
    }

    /// For a wait that has just ended.
    pub fn note_wait(&mut self, state: ThreadState, nanoseconds: u64) {
        self.locks.iter_mut().for_each(|locks| locks.note_wait(state, nanoseconds));
    }

    pub fn drain(&mut self, resolver: &Resolver) {
        let look = Look { resolver, present: &[], length: 0.0 };
        self.memory.iter_mut().for_each(|memory| memory.watch_reclaimers(&look));
        self.locks.iter_mut().for_each(Locks::look_if_due);
    }

    pub fn thin(&mut self, steps: u8) -> Result<Option<Moment>, State> {
        self.disks.as_mut().map_or(Ok(None), |disks| disks.thin(steps))
    }

    /// Adds blame to the batch, and to held-up time the short waits that a cause makes harmful. `ids`
    /// are those of the `workloads`.
    pub fn explain(
        &mut self,
        batch: &mut Batch,
        (ids, workloads): (&[WorkloadId], &mut [WorkloadTimes]),
        resolver: &Resolver,
        present: &[WorkloadId],
    ) -> Vec<(Arc<Workload>, Resources)> {
        let look = Look { resolver, present, length: batch.end.since(batch.start).as_secs_f64() };
        let (names, mut waiters): (Vec<_>, Vec<_>) = ids
            .iter()
            .zip(workloads)
            .map(|(&id, WorkloadTimes { workload, seconds, held_up, .. })| {
                let (blame, resources) = Default::default();
                (&*workload, Waiter { id, seconds, held_up, blame, resources })
            })
            .unzip();
        let reads = match &mut self.disks {
            Some(disks) => disks.explain(&mut waiters, &look),
            None => FxHashMap::default(),
        };
        self.memory.iter_mut().for_each(|memory| memory.explain(&mut waiters, &reads, &look));
        self.locks.iter_mut().for_each(|locks| locks.explain(&mut waiters, &look));

        let mut found = Vec::new();
        for (victim, Waiter { id, held_up, mut blame, mut resources, .. }) in
            names.into_iter().zip(waiters)
        {
            // Its figures may be booked to another workload, which must not get its paths.
            if !resolver.may_report_on(id) {
                blame.iter_mut().for_each(|blame| blame.resource = None);
                resources = Resources::default();
            }
            batch.blame.extend(blame.into_iter().map(|blame| {
                // Series cost money, and every healthy database waits for its disk.
                let metric = match blame.state {
                    state if held_up[state] == 0.0 => None,
                    ThreadState::Io => Some(&metrics::DISK_BLAME),
                    ThreadState::FileLock | ThreadState::Kernel => Some(&metrics::LOCK_BLAME),
                    _ => None,
                };
                BlameEntry { victim: Arc::clone(victim), blame, metric }
            }));
            if held_up.total() > 0.0 && resources != Resources::default() {
                found.push((Arc::clone(victim), resources));
            }
        }
        found
    }
}
