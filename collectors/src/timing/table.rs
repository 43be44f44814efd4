//! Reads a table that programs keep; see [`stallscope_ebpf::table`].

use std::{io, time::Duration};

use aya::maps::{Array, HashMap, MapData};
use bytemuck::{Pod, Zeroable};
use stallscope_ebpf::table::{Key, Slot};

use crate::{
    State,
    bpf::{Loading, Plain, read_all},
    model::{Moment, Underway},
};

pub struct Table<K: Pod, V: Pod> {
    front: Array<MapData, Plain<Slot<K, V>>>,
    spill: HashMap<MapData, Plain<K>, Plain<Slot<K, V>>>,
}

impl<K: Key, V: Pod> Table<K, V> {
    pub fn open(loading: &mut Loading, name: &str) -> Result<Self, State> {
        Ok(Self { front: loading.map(&format!("{name}_FRONT"))?, spill: loading.map(name)? })
    }

    /// Gives each entry, and whether it is in the array. Two CPUs that added a key at once can have
    /// put it in both places.
    pub fn read(&self, mut each: impl FnMut(K, bool, &V)) -> io::Result<()> {
        read_all(&self.front, |_, slot| {
            if slot.key != K::zeroed() {
                each(slot.key, true, &slot.value);
            }
        })?;
        read_all(&self.spill, |key, slot| each(key.0, false, &slot.value))
    }

    pub fn remove(&mut self, key: K, is_in_front: bool) {
        let _ = match is_in_front {
            true => self.front.set(key.place(self.front.len()), Plain(Slot::zeroed()), 0),
            false => self.spill.remove(&Plain(key)),
        };
    }
}

/// Looks now and then for the calls that threads are in.
#[derive(Default)]
pub struct Scanner {
    scanned: Moment,
    pub news: Option<Vec<Underway>>,
}

impl Scanner {
    /// Well under the time for which the correlator holds an event.
    const GAP: Duration = Duration::from_millis(400);

    pub fn scan<T: Pod>(&mut self, threads: &Table<u64, T>, call: impl Fn(&T) -> Option<Underway>) {
        if Moment::now().since(self.scanned) >= Self::GAP {
            self.scanned = Moment::now();
            let found = self.news.insert(Vec::new());
            let _ = threads.read(|_, _, thread| found.extend(call(thread)));
        }
    }
}
