//! Reads a table that programs keep; see [`stallscope_ebpf::table`].

use std::time::Duration;

use aya::maps::{HashMap, MapData};
use bytemuck::{Pod, Zeroable};
use stallscope_ebpf::table::{Key, Slot};
use stallscope_model::Moment;

use crate::platform::{
    OpenCall, State,
    bpf::{Loading, Mapped, Plain},
    clock,
};

const MAX_READ: usize = 1 << 18;

pub struct Table<K: Pod, V: Pod> {
    front: Mapped<Slot<K, V>>,
    spill: HashMap<MapData, Plain<K>, Plain<Slot<K, V>>>,
}

impl<K: Key, V: Pod> Table<K, V> {
    pub fn open(loading: &mut Loading, name: &str) -> Result<Self, State> {
        Ok(Self { front: loading.map(&format!("{name}_FRONT"))?, spill: loading.map(name)? })
    }

    /// Gives each entry, and whether it is in the array. Two CPUs that added a key at once can have
    /// put it in both places.
    pub fn read(&self, mut each: impl FnMut(K, bool, &V)) {
        self.front.used().for_each(|slot| each(slot.key, true, &slot.value));
        // The walk starts over if its last key has gone, so it needs a bound.
        for (key, slot) in self.spill.iter().take(MAX_READ).flatten() {
            each(key.0, false, &slot.0.value);
        }
    }

    pub fn remove(&mut self, key: K, is_in_front: bool) {
        let _ = match is_in_front {
            true => {
                self.front.array.set(key.place(self.front.array.len()), Plain(Slot::zeroed()), 0)
            }
            false => self.spill.remove(&Plain(key)),
        };
    }
}

/// Looks now and then for the calls that threads are in.
#[derive(Default)]
pub struct Scanner {
    scanned: Moment,
    pub news: Option<Vec<OpenCall>>,
}

impl Scanner {
    /// Well under the time for which the correlator holds an event.
    const GAP: Duration = Duration::from_millis(400);

    pub fn scan<T: Pod>(&mut self, threads: &Table<u64, T>, call: impl Fn(&T) -> Option<OpenCall>) {
        if clock::now().since(self.scanned) >= Self::GAP {
            self.scanned = clock::now();
            let found = self.news.insert(Vec::new());
            threads.read(|_, _, thread| found.extend(call(thread)));
        }
    }
}
