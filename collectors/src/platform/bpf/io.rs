//! Reads what BPF programs write.
#![expect(unsafe_code, reason = "vouches for the types of maps, and reads mapped ones")]

use std::{
    fs::File,
    io::{self, Read},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use aya::maps::{Array, HashMap, IterableMap, Map, MapData, MapError, RingBuf};
use bytemuck::Pod;
use memmap2::{MmapOptions, MmapRaw};

use super::sys;

/// Lets aya's maps hold the shared types, which know nothing of aya.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Plain<T>(pub T);

// SAFETY: bytemuck's `Pod` promises all that aya's does.
unsafe impl<T: Pod> aya::Pod for Plain<T> {}

/// Splits a record off the front of some bytes.
pub fn parse<T: Pod>(bytes: &[u8]) -> Option<(T, &[u8])> {
    let (record, rest) = bytes.split_at_checked(size_of::<T>())?;
    Some((bytemuck::pod_read_unaligned(record), rest))
}

/// A loaded task iterator.
pub struct Walk(pub(super) OwnedFd);

impl Walk {
    /// Reading the file runs the program over every task of the agent's PID namespace.
    pub fn open(&self) -> io::Result<File> {
        sys::iterate(self.0.as_fd())
    }

    /// For a program that writes its findings elsewhere.
    pub fn run(&self) -> io::Result<()> {
        io::copy(&mut self.open()?, &mut io::sink()).map(drop)
    }

    /// Like [`run`](Self::run), up to the first task for which the program writes anything.
    pub fn run_once(&self) -> io::Result<()> {
        self.open()?.read_exact(&mut [0])
    }
}

/// Empties a hash map, without losing what is added meanwhile.
pub fn take_all<K: Pod, V: Pod>(
    map: &HashMap<MapData, Plain<K>, Plain<V>>,
    each: impl FnMut(K, V),
) -> io::Result<()> {
    // SAFETY: aya has checked the sizes against the map.
    unsafe { sys::take_all(map.map().fd().as_fd(), each) }
}

/// An array that is mapped into the agent's memory. Reading one by system call is slower, and the
/// kernel skips programs at kprobes and perf events on that CPU meanwhile.
pub struct Mapped<T: Pod> {
    pub array: Array<MapData, Plain<T>>,
    memory: MmapRaw,
}

impl<T: Pod> TryFrom<Map> for Mapped<T> {
    type Error = MapError;

    fn try_from(map: Map) -> Result<Self, MapError> {
        // The kernel pads other sizes.
        const { assert!(size_of::<T>().is_multiple_of(8)) };
        let array = Array::try_from(map)?;
        let mut options = MmapOptions::new();
        options.len(array.len() as usize * size_of::<T>());
        Ok(Self { memory: options.map_raw_read_only(&array.map().fd().as_fd())?, array })
    }
}

impl<T: Pod> Mapped<T> {
    /// The entries whose first word isn't 0. One that a program is writing can come half changed.
    pub fn used(&self) -> impl Iterator<Item = T> {
        let first = self.memory.as_ptr().cast::<T>();
        // SAFETY: each entry lies in the mapping, aligned and at least a word long, and any bytes
        // are a valid `Pod`.
        (0..self.array.len() as usize).filter_map(move |index| unsafe {
            let entry = first.add(index);
            (entry.cast::<u64>().read_volatile() != 0).then(|| entry.read_volatile())
        })
    }
}

pub struct Ring(RingBuf<MapData>);

impl TryFrom<Map> for Ring {
    type Error = MapError;

    fn try_from(map: Map) -> Result<Self, MapError> {
        map.try_into().map(Self)
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Ring {
    /// Bounded, so that a flood can't keep the reader from its other work. Returns whether the ring
    /// was emptied.
    pub fn drain(&mut self, mut each: impl FnMut(&[u8])) -> bool {
        (0..1 << 16).any(|_| self.0.next().map(|record| each(&record)).is_none())
    }
}

/// An array of counters of what a program lost.
pub struct Losses {
    map: Array<MapData, u64>,
    reported: Vec<u64>,
}

impl TryFrom<Map> for Losses {
    type Error = MapError;

    fn try_from(map: Map) -> Result<Self, MapError> {
        let map = Array::try_from(map)?;
        Ok(Self { reported: vec![0; map.len() as usize], map })
    }
}

impl Losses {
    /// What a counter has gained since it was last asked about.
    pub fn take(&mut self, index: usize) -> u64 {
        let (Ok(total), Some(reported)) =
            (self.map.get(&(index as u32), 0), self.reported.get_mut(index))
        else {
            return 0;
        };
        total.wrapping_sub(std::mem::replace(reported, total))
    }
}
