//! Divides each workload's time in the state `io` among those who used its disks.

mod devices;
mod division;
mod limits;
mod owners;

use std::{sync::Arc, time::Duration};

use aya::maps::{HashMap, MapData};
use rustc_hash::FxHashMap;
use stallscope_ebpf::{
    causes::{Dirtier, Requests, Source},
    layout::Field,
    workload::WorkloadId,
};
use stallscope_model::{
    Blame, Culprit, Moment,
    ThreadState::{Io, Memory},
};

use self::{
    devices::Devices,
    division::{Use, Users, divide},
    limits::Limits,
    owners::Owners,
};
use super::{Look, Waiter};
use crate::platform::{
    Problem, Services, State,
    bpf::{Hook, Loading, Plain, take_all},
    capability::Needs,
    clock,
    windows::{Step, Windows},
    workload::Controller,
};

pub const NEEDS: Needs = Needs {
    bpf: true,
    tracepoints: &["block_getrq", "block_rq_complete"],
    helpers: &[],
    fields: &[(
        "CONFIG_BLOCK",
        &[
            Field::RequestQueue,
            Field::RequestFlags,
            Field::RequestBio,
            Field::RequestStart,
            Field::DiskName,
        ],
    )],
};

/// At the last, a batch of the usual length still has a few windows.
const MAX_STEPS: u8 = 2;
/// Of the time, in which a disk works for others.
const CONTENDED: f64 = 0.3;
/// A disk's quiet latency may rise by this factor in a minute, and no faster.
const QUIET_DRIFT: f64 = 1.05;

/// What a workload has read from disks.
#[derive(Clone, Copy, Default)]
pub struct Reads {
    pub bytes: f64,
    /// Of the latency of all its requests.
    pub share: f64,
}

pub struct Disks {
    hooks: Vec<Hook>,
    requests: HashMap<MapData, Plain<Source>, Plain<Requests>>,
    dirtied: HashMap<MapData, Plain<Dirtier>, Plain<u64>>,
    last_ends: HashMap<MapData, Plain<u64>, Plain<u64>>,
    windows: Windows,
    /// How long the hooks have been detached in this batch, up to `counted_until`.
    detached: Duration,
    counted_until: Moment,
    controller: Controller,
    devices: Devices,
    owners: Owners,
    limits: Limits,
    /// By disk, the shortest latency of late.
    shortest: FxHashMap<Arc<str>, f64>,
}

impl Disks {
    pub fn load(services: &Services, loading: &mut Loading) -> Result<Self, State> {
        let types = services.capabilities.types().map_err(State::Unsupported)?;
        let mut hooks = vec![
            loading.tracepoint_hook("on_request", "block_getrq")?,
            loading.tracepoint_hook("on_complete", "block_rq_complete")?,
        ];
        if types.has_tracepoint("writeback_mark_inode_dirty")
            && types.structure.has(Field::TaskDiskWrites)
        {
            hooks.push(loading.tracepoint_hook("on_dirty", "writeback_mark_inode_dirty")?);
        }
        Ok(Self {
            hooks,
            requests: loading.map("REQUESTS")?,
            dirtied: loading.map("DIRTIED")?,
            last_ends: loading.map("LAST_ENDS")?,
            windows: Windows::default(),
            detached: Duration::ZERO,
            counted_until: clock::now(),
            controller: Controller::io(&services.host),
            devices: Devices::new(&services.host),
            owners: Owners::default(),
            limits: Limits::default(),
            shortest: FxHashMap::default(),
        })
    }

    pub fn limitation(&self) -> Option<Problem> {
        let disks = self.devices.untimed().join(", ");
        (!disks.is_empty()).then(|| {
            Problem::new(
                format!(
                    "waits for {disks} get no culprit, since the kernel doesn't time requests there"
                ),
                "Write 1 to queue/iostats in each one's folder under /sys/block.",
            )
        })
    }

    pub fn begin(&mut self, look: &Look) {
        for id in look.with_followed() {
            self.limits.read(id, look, &self.controller);
        }
        self.explain(&mut [], look);
    }

    fn count_detached(&mut self, now: Moment) {
        let since = std::mem::replace(&mut self.counted_until, now);
        if self.windows.weight().is_none() {
            self.detached += now.since(since);
        }
    }

    pub fn thin(&mut self, steps: u8) -> Result<Option<Moment>, State> {
        let (steps, now) = (steps.min(MAX_STEPS), clock::now());
        if self.windows.is_due(steps, now) {
            self.count_detached(now);
            match self.windows.advance(steps, now) {
                Step::Attach => self.hooks.iter_mut().try_for_each(Hook::attach)?,
                Step::Detach => self.hooks.iter_mut().rev().for_each(Hook::detach),
                Step::Stay => {}
            }
        }
        Ok(self.windows.next_change())
    }

    /// By disk, since the last call.
    fn take_users(&mut self, look: &Look) -> FxHashMap<Arc<str>, Users> {
        self.count_detached(clock::now());
        let measured = look.length - std::mem::take(&mut self.detached).as_secs_f64();
        let scale = if measured > 0.0 { look.length / measured } else { 1.0 };
        let (mut requests, mut dirtied) = (Vec::new(), Vec::new());
        // What can't be read now stays for the next batch.
        let _ = take_all(&self.requests, |source, tally| requests.push((source, tally)));
        let _ = take_all(&self.dirtied, |dirtier, bytes| dirtied.push((dirtier, bytes)));
        let is_idle =
            |queue: &Plain<u64>| requests.iter().all(|(source, _)| source.queue != queue.0);
        let idle: Vec<_> = self.last_ends.keys().map_while(Result::ok).filter(is_idle).collect();
        idle.iter().for_each(|queue| _ = self.last_ends.remove(queue));
        self.owners.note_dirtied(&dirtied, scale, look.length, &self.devices);
        let mut disks = self.owners.sort_out(&requests, scale, look, &self.controller);

        let drift = QUIET_DRIFT.powf(look.length / 60.0);
        self.shortest.values_mut().for_each(|seconds| *seconds *= drift);
        self.shortest.retain(|_, seconds| *seconds < 1.0);
        for (name, users) in &mut disks {
            let known = self.shortest.entry(Arc::clone(name)).or_insert(users.shortest);
            *known = known.min(users.shortest);
            users.shortest = *known;
        }
        disks
    }

    pub fn explain(&mut self, waiters: &mut [Waiter], look: &Look) -> FxHashMap<WorkloadId, Reads> {
        let disks = self.take_users(look);
        let layers = self.devices.slow_layers();
        for waiter in
            waiters.iter_mut().filter(|waiter| waiter.seconds[Io] + waiter.seconds[Memory] > 0.0)
        {
            self.explain_one(waiter, &disks, &layers, look);
        }
        self.limits.forget_old();
        let mut sums = FxHashMap::<WorkloadId, Use>::default();
        for (&id, &used) in disks.values().flat_map(|users| &users.all) {
            *sums.entry(id).or_default() += used;
        }
        let reads =
            |sum: Use| Reads { bytes: sum.read_bytes, share: sum.read_latency / sum.latency };
        sums.into_iter()
            .filter(|(_, sum)| sum.read_latency > 0.0)
            .map(|(id, sum)| (id, reads(sum)))
            .collect()
    }

    fn explain_one(
        &mut self,
        waiter: &mut Waiter,
        disks: &FxHashMap<Arc<str>, Users>,
        layers: &[devices::Layer],
        look: &Look,
    ) {
        let own = || disks.values().filter_map(|users| Some((users.all.get(&waiter.id)?, users)));
        // One that maps its files waits for the disk in page faults.
        let is_mapping = waiter.seconds[Memory] > waiter.seconds[Io]
            && look.is_worthwhile(own().map(|(own, _)| own.read_latency).sum());
        let state = if is_mapping { Memory } else { Io };
        let (waited, long) = (waiter.seconds[state], waiter.held_up[state]);
        // A request under a limit waits before the disk sees it.
        let before_disk = waited - own().map(|(own, _)| own.latency).sum::<f64>();
        let limit = look.is_worthwhile(before_disk).then(|| {
            let is_contended = own().any(|(own, users)| {
                let all: f64 = users.all.values().map(|used| used.load.busy_seconds).sum();
                all - own.load.busy_seconds >= CONTENDED * look.length
            });
            let used = self.limits.read(waiter.id, look, &self.controller);
            limits::reached(used, (waited, before_disk), (look.length, is_contended), &self.devices)
        });
        let mut rest = waited;
        if let Some((limit, is_constant)) = limit.flatten() {
            rest -= limit.seconds;
            let held_up = if is_constant { limit.seconds } else { limit.seconds.min(long) };
            waiter.blame.push(Blame {
                state,
                culprit: look.resolver.culprit(waiter.id),
                resource: Some(Arc::clone(&limit.disk)),
                seconds: limit.seconds,
                held_up,
            });
            waiter
                .resources
                .disk_limits
                .push(stallscope_model::DiskLimit { seconds: held_up, ..limit });
        }
        let long = (long - (waited - rest)).max(0.0);
        let (parts, used) = divide(waiter.id, (rest, long), disks, layers, look.length);
        waiter.resources.disks = used;
        waiter.blame.extend(parts.into_iter().map(|part| Blame {
            state,
            culprit: part.culprit.map_or(Culprit::Other, |id| look.resolver.culprit(id)),
            resource: part.disk,
            seconds: part.seconds,
            held_up: part.held_up,
        }));
        let held_up: f64 = waiter.blame.iter().map(|blame| blame.held_up).sum();
        if look.is_worthwhile(held_up) || waiter.held_up[state] > 0.0 {
            waiter.held_up[state] = held_up;
        } else {
            waiter.blame.iter_mut().for_each(|blame| blame.held_up = 0.0);
        }
        if is_mapping && waiter.seconds[Io] > 0.0 {
            let (seconds, held_up) = (waiter.seconds[Io], waiter.held_up[Io]);
            waiter.blame.push(Blame {
                state: Io,
                culprit: Culprit::Other,
                resource: None,
                seconds,
                held_up,
            });
        }
    }
}
