//! The agent's caches, each of a bounded size.

use std::{
    collections::{HashMap, HashSet},
    hash::BuildHasher,
    mem,
    sync::{Arc, OnceLock, Weak},
    time::{Duration, Instant},
};

use rustc_hash::FxHashMap;
use stallscope_model::{FoundMount, Frame, Frames, Stack};

const GENERATION_BYTES: usize = 3 << 19;
const ENTRY_BYTES: usize = 144;
const RETRY_AFTER: Duration = Duration::from_secs(2);
const INTERNED_BYTES: usize = 1 << 20;
const MOUNT_LIFETIME: Duration = Duration::from_secs(10);
/// Up to this age, the last answer stands in while the next is on its way.
const STALE_MOUNT_LIFETIME: Duration = Duration::from_secs(60);
const MOUNTS: usize = 1024;

/// Stacks by hash, in two generations: what isn't used while the young one fills is forgotten.
#[derive(Default)]
pub struct Stacks {
    young: FxHashMap<u64, Entry>,
    old: FxHashMap<u64, Entry>,
    young_bytes: usize,
}

struct Entry {
    stack: Arc<Stack>,
    bytes: usize,
    expires: Option<Instant>,
}

impl Entry {
    fn is_good(&self) -> bool {
        self.expires.is_none_or(|expires| Instant::now() < expires)
    }
}

impl Stacks {
    /// The stack, and whether it is new.
    pub fn entry(&mut self, key: u64, depth: usize) -> (Arc<Stack>, bool) {
        if let Some(entry) = self.young.get(&key).filter(|entry| entry.is_good()) {
            return (Arc::clone(&entry.stack), false);
        }
        let known = self.old.remove(&key).filter(Entry::is_good);
        let is_new = known.is_none();
        let entry = known.unwrap_or_else(|| Entry {
            stack: Arc::default(),
            bytes: ENTRY_BYTES + depth * size_of::<Frame>(),
            expires: None,
        });
        if self.young_bytes + entry.bytes > GENERATION_BYTES {
            self.old = mem::take(&mut self.young);
            self.young_bytes = 0;
        }
        self.young_bytes += entry.bytes;
        let stack = Arc::clone(&entry.stack);
        self.young.insert(key, entry);
        (stack, is_new)
    }

    /// Charges a stack for the names that it brought in. A provisional one is soon asked again.
    pub fn finish(&mut self, key: u64, name_bytes: usize, is_provisional: bool) {
        self.young_bytes += name_bytes;
        if let Some(entry) = self.young.get_mut(&key).or_else(|| self.old.get_mut(&key)) {
            entry.bytes += name_bytes;
            entry.expires = is_provisional.then(|| Instant::now() + RETRY_AFTER);
        }
    }
}

#[derive(Default)]
pub struct Interner {
    names: HashSet<Arc<str>>,
    bytes: usize,
}

impl Interner {
    /// The shared copy, and how many bytes were allocated for it.
    pub fn intern(&mut self, name: &str) -> (Arc<str>, usize) {
        let cost = |name: &str| name.len() + 48;
        if let Some(known) = self.names.get(name) {
            return (Arc::clone(known), 0);
        }
        if self.bytes > INTERNED_BYTES {
            self.names.retain(|name| Arc::strong_count(name) > 1);
            self.bytes = self.names.iter().map(|name| cost(name)).sum();
            if self.bytes > INTERNED_BYTES / 4 * 3 {
                *self = Self::default();
            }
        }
        let shared = Arc::<str>::from(name);
        self.names.insert(Arc::clone(&shared));
        self.bytes += cost(name);
        (shared, cost(name))
    }
}

/// The stacks that are in use, by a hash of their names. Many addresses have the same names: those
/// in one function, and those of processes that run one program.
#[derive(Default)]
pub struct Named {
    stacks: HashMap<u64, Weak<Frames>>,
    /// How many there were when the unused ones were last dropped.
    kept: usize,
}

impl Named {
    pub fn share(&mut self, frames: Frames) -> Arc<Frames> {
        if self.stacks.len() > 2 * self.kept + 256 {
            self.stacks.retain(|_, frames| frames.strong_count() > 0);
            self.kept = self.stacks.len();
        }
        let hash = self.stacks.hasher().hash_one(&frames);
        let entry = self.stacks.entry(hash).or_default();
        entry.upgrade().filter(|known| **known == frames).unwrap_or_else(|| {
            let frames = Arc::new(frames);
            *entry = Arc::downgrade(&frames);
            frames
        })
    }
}

type MountSlot = Arc<OnceLock<FoundMount>>;

#[derive(Default)]
pub struct Mounts(FxHashMap<(u32, u32), (Instant, MountSlot)>);

impl Mounts {
    /// The slot to read, and one to fill if it is time to ask.
    pub fn entry(&mut self, pid: u32, device: u32) -> (MountSlot, Option<MountSlot>) {
        let last = self.0.get(&(pid, device)).map(|(asked, slot)| (asked.elapsed(), slot.clone()));
        let stale = match last {
            Some((age, slot)) if age < MOUNT_LIFETIME => return (slot, None),
            Some((age, slot)) if age < STALE_MOUNT_LIFETIME && slot.get().is_some() => Some(slot),
            _ => None,
        };
        if self.0.len() >= MOUNTS {
            self.0.clear();
        }
        let fresh = MountSlot::default();
        self.0.insert((pid, device), (Instant::now(), Arc::clone(&fresh)));
        (stale.unwrap_or_else(|| Arc::clone(&fresh)), Some(fresh))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_in_use_outlives_a_flood_of_others() {
        let mut stacks = Stacks::default();
        let (busy, idle) = (stacks.entry(0, 30).0, stacks.entry(1, 30).0);
        for key in 2..50_000 {
            stacks.entry(key, 30);
            assert!(Arc::ptr_eq(&stacks.entry(0, 30).0, &busy));
        }
        assert_eq!(Arc::strong_count(&idle), 1);
        assert!(stacks.young.len() + stacks.old.len() < 5000);
    }

    #[test]
    fn names_are_shared_and_bounded() {
        let mut interner = Interner::default();
        let kept = interner.intern("main").0;
        for number in 0..100_000 {
            interner.intern(&format!("{number:0100}"));
        }
        assert!(Arc::ptr_eq(&interner.intern("main").0, &kept));
        assert!(interner.names.len() < 10_000);
    }
}
