//! Divides waits for locks by who was seen to hold the lock.
//!
//! The walks that see that are a sample in time, and are made only while some thread waits.

use std::{io::Read, sync::Arc, time::Duration};

use aya::maps::{HashMap, MapData};
use bytemuck::Zeroable;
use rustc_hash::FxHashMap;
use stallscope_ebpf::{
    account::LONG_BLOCKED_WAIT,
    causes::{Holder, LockKind, LockWait},
    layout::Field,
    workload::WorkloadId,
};
use stallscope_model::{
    Blame, Culprit, KERNEL_LOCKS, Moment,
    ThreadState::{self, FileLock, Io, Kernel, Memory},
};

use super::{Look, Waiter};
use crate::offcpu::model_state;
use crate::platform::{
    State,
    bpf::{Loading, Plain, Walk, parse, take_all},
    capability::Needs,
    clock,
    workload::{Workload, to_text},
};

pub const NEEDS: Needs = Needs {
    bpf: true,
    tracepoints: &[],
    helpers: &[],
    fields: &[(
        "CONFIG_FILE_LOCKING",
        &[
            Field::InodeLocks,
            Field::LocksFlock,
            Field::LocksPosix,
            Field::LockEntry,
            Field::LockWaiters,
            Field::LockWaiting,
            Field::LockOwner,
            Field::LockFile,
            Field::LockPid,
            Field::WaiterTask,
        ],
    )],
};

pub const MAX_HOLDERS: u32 = 256;
const MAX_SIGHTINGS: usize = 4096;
/// A walk visits every thread or every open file, so it waits this many times as long as it took.
const WALK_PAUSE: u32 = 300;
/// For so long, an open file is taken to stay with its holder.
const HOLDER_LIFE: Duration = Duration::from_secs(10);
/// A workload with fewer threads than this waiting for a file only takes turns at it.
const HARMFUL_THREADS: f64 = 0.1;

#[derive(PartialEq, Eq, Hash)]
struct Sighting {
    victim: WorkloadId,
    state: ThreadState,
    holder: WorkloadId,
    /// The file, or the kind of kernel lock. `None` if it waited for none, or may not be told.
    lock: Option<Arc<str>>,
}

/// A walk, and when the next may be.
struct Paced(Walk, Moment);

impl Paced {
    fn run(&mut self) -> Vec<u8> {
        let (before, mut bytes) = (clock::thread_time(), Vec::new());
        // A walk that fails is a sample less.
        let _ = self.0.open().and_then(|mut walk| walk.read_to_end(&mut bytes));
        self.1 = clock::now() + clock::thread_time().saturating_sub(before) * WALK_PAUSE;
        bytes
    }

    fn is_due(&self) -> bool {
        clock::now() >= self.1
    }
}

pub struct Locks {
    waits: Paced,
    search: Paced,
    wanted: HashMap<MapData, Plain<u64>, Plain<Holder>>,
    /// By a file lock's owner, inode and taker, with when it was found.
    holders: FxHashMap<(u64, u64, u32), (WorkloadId, Moment)>,
    sightings: FxHashMap<Sighting, u32>,
    /// Some thread is likely to be waiting.
    is_suspected: bool,
}

impl Locks {
    pub fn load(loading: &mut Loading) -> Result<Self, State> {
        Ok(Self {
            waits: Paced(loading.task_walk("find_lock_waits")?, Moment::default()),
            search: Paced(loading.task_walk("find_holders")?, Moment::default()),
            wanted: loading.map("HOLDERS")?,
            holders: FxHashMap::default(),
            sightings: FxHashMap::default(),
            is_suspected: true,
        })
    }

    pub fn note_wait(&mut self, state: ThreadState, nanoseconds: u64) {
        self.is_suspected |=
            state == FileLock || state == Kernel && nanoseconds >= LONG_BLOCKED_WAIT;
    }

    pub fn look_if_due(&mut self) {
        if self.is_suspected && self.waits.is_due() {
            self.look();
        }
    }

    fn look(&mut self) {
        let bytes = self.waits.run();
        let waits = bytes.chunks(size_of::<LockWait>()).filter_map(parse::<LockWait>);
        let waits: Vec<_> = waits.map(|(wait, _)| wait).collect();
        self.is_suspected = waits.iter().any(|wait| wait.kind != LockKind::None as u16);
        self.find_holders(&waits);
        for wait in &waits {
            let (holder, lock) = match wait.kind {
                kind if kind == LockKind::File as u16 => {
                    let holder = self.holders.get(&lock_of(wait)).map(|&(holder, _)| holder);
                    // Until its holder has been found, it says nothing.
                    let Some(holder) = holder.or((wait.owner == 0).then_some(WorkloadId::UNKNOWN))
                    else {
                        continue;
                    };
                    (holder, path(wait))
                }
                kind if kind == LockKind::Mutex as u16 => {
                    (wait.holder, Some(KERNEL_LOCKS[0].into()))
                }
                kind if kind == LockKind::Semaphore as u16 => {
                    (wait.holder, Some(KERNEL_LOCKS[1].into()))
                }
                _ => (WorkloadId::UNKNOWN, None),
            };
            let state = model_state(wait.state.into());
            let sighting = Sighting { victim: wait.thread_info.workload_id, state, holder, lock };
            if self.sightings.len() < MAX_SIGHTINGS || self.sightings.contains_key(&sighting) {
                *self.sightings.entry(sighting).or_default() += 1;
            }
        }
    }

    fn find_holders(&mut self, waits: &[LockWait]) {
        let now = clock::now();
        if !self.search.is_due() {
            return;
        }
        self.holders.retain(|_, (_, found)| now.since(*found) < HOLDER_LIFE);
        let is_new =
            |wait: &&LockWait| wait.owner != 0 && !self.holders.contains_key(&lock_of(wait));
        let new: Vec<_> = waits.iter().filter(is_new).collect();
        if new.is_empty() {
            return;
        }
        for wait in &new {
            // Without room, it is found by a later search.
            let _ = self.wanted.insert(
                Plain(wait.owner),
                Plain(Holder { taker: wait.taker, ..Holder::zeroed() }),
                0,
            );
        }
        self.search.run();
        let mut found = FxHashMap::default();
        let _ = take_all(&self.wanted, |owner, holder: Holder| {
            let is_clear = holder.is_taker != 0 || holder.is_shared == 0;
            // One that nobody has was let go meanwhile.
            if holder.workload_id != WorkloadId::UNKNOWN {
                found
                    .insert(owner, if is_clear { holder.workload_id } else { WorkloadId::UNKNOWN });
            }
        });
        self.holders.extend(
            new.iter().filter_map(|wait| Some((lock_of(wait), (*found.get(&wait.owner)?, now)))),
        );
    }

    pub fn explain(&mut self, waiters: &mut [Waiter], look: &Look) {
        let waits = |waiter: &Waiter| {
            let long: f64 =
                [Kernel, Io, Memory].map(|state| unexplained(waiter, state).1).iter().sum();
            look.is_worthwhile(waiter.seconds[FileLock] + long)
        };
        let is_seen = |waiter: &Waiter| self.sightings.keys().any(|seen| seen.victim == waiter.id);
        if waiters.iter().any(|waiter| waits(waiter) && !is_seen(waiter)) {
            self.look();
        }
        self.is_suspected |= waiters.iter().any(waits);
        let mut sightings = FxHashMap::<_, Vec<_>>::default();
        for (seen, count) in self.sightings.drain() {
            sightings.entry((seen.victim, seen.state)).or_default().push((seen, count));
        }
        for waiter in waiters.iter_mut().filter(|waiter| waits(waiter)) {
            for state in [FileLock, Kernel, Io, Memory] {
                let own = sightings.remove(&(waiter.id, state)).unwrap_or_default();
                let is_on_lock = own.iter().any(|(seen, _)| seen.lock.is_some());
                if is_on_lock || state == FileLock || state == Kernel {
                    divide(waiter, state, own, look);
                }
            }
        }
    }
}

fn is_remainder(blame: &Blame<Arc<Workload>>, state: ThreadState) -> bool {
    blame.state == state && matches!(blame.culprit, Culprit::Other) && blame.resource.is_none()
}

/// The time in a state that no disk and no shortage explains, and the part of it in long waits.
fn unexplained(waiter: &Waiter, state: ThreadState) -> (f64, f64) {
    let memory = &waiter.resources.memory;
    let is_explained = waiter.blame.iter().any(|blame| blame.state == state)
        || state == Memory && memory.limit_seconds + memory.node_seconds > 0.0;
    match waiter.blame.iter().find(|blame| is_remainder(blame, state)) {
        Some(rest) => (rest.seconds, rest.held_up),
        None if is_explained => (0.0, 0.0),
        None => (waiter.seconds[state], waiter.held_up[state]),
    }
}

fn divide(waiter: &mut Waiter, state: ThreadState, sightings: Vec<(Sighting, u32)>, look: &Look) {
    let (waited, long) = unexplained(waiter, state);
    if waited == 0.0 {
        return;
    }
    waiter.blame.retain(|blame| !is_remainder(blame, state));
    let total: u32 = sightings.iter().map(|(_, count)| count).sum();
    let mut add = |holder, resource, share: f64| {
        // A pool's idle workers can wait for a lock that one of them has.
        let is_harm = holder != waiter.id && total > 0 && waited >= HARMFUL_THREADS * look.length;
        let held_up = share * if state == FileLock { waited * f64::from(is_harm) } else { long };
        if state == FileLock {
            waiter.held_up[state] += held_up;
        }
        let culprit = look.resolver.culprit(holder);
        waiter.blame.push(Blame { state, culprit, resource, seconds: share * waited, held_up });
    };
    for (seen, count) in sightings {
        add(seen.holder, seen.lock, f64::from(count) / f64::from(total));
    }
    if total == 0 {
        add(WorkloadId::UNKNOWN, None, 1.0);
    }
}

fn lock_of(wait: &LockWait) -> (u64, u64, u32) {
    (wait.owner, wait.inode, wait.taker)
}

fn path(wait: &LockWait) -> Option<Arc<str>> {
    let names = wait.path.get(..wait.path_length as usize).filter(|names| !names.is_empty())?;
    let names = names.rsplit(|&byte| byte == 0).filter(|name| !name.is_empty());
    let start = if wait.is_whole != 0 { "" } else { "..." };
    Some(names.fold(start.to_owned(), |path, name| path + "/" + &to_text(name)).into())
}
