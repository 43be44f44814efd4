//! Reads what BPF programs write.
#![expect(unsafe_code, reason = "makes the calls that aya and std don't offer")]

use std::{
    fs::File,
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

use aya::{
    maps::{Array, HashMap, IterableMap, Map, MapData, MapError, RingBuf},
    programs::ProgramFd,
};
use bytemuck::Pod;

const BPF_MAP_LOOKUP_AND_DELETE_BATCH: i32 = 25;
const BPF_LINK_CREATE: i32 = 28;
const BPF_ITER_CREATE: i32 = 33;
const BPF_TRACE_ITER: u32 = 28;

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

/// # Safety
///
/// `attributes` must be the start of the `bpf_attr` that `command` takes, with valid pointers.
unsafe fn bpf<T>(command: i32, attributes: &mut T) -> io::Result<i32> {
    // SAFETY: as the caller promises.
    let result = unsafe {
        libc::syscall(libc::SYS_bpf, command, std::ptr::from_mut(attributes), size_of::<T>())
    };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) }
}

/// Parsing BTF leaves some 20 MB of small holes, which glibc would keep resident.
pub(super) fn return_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// A loaded task iterator.
pub struct Walk(ProgramFd);

impl Walk {
    pub(super) fn new(program: ProgramFd) -> Self {
        Self(program)
    }

    /// Reading the file runs the program over every task of the agent's PID namespace.
    pub fn open(&self) -> io::Result<File> {
        let program = self.0.as_fd().as_raw_fd() as u32;
        // SAFETY: neither command takes a pointer, and each returns a new descriptor.
        unsafe {
            let link =
                OwnedFd::from_raw_fd(bpf(BPF_LINK_CREATE, &mut [program, 0, BPF_TRACE_ITER, 0])?);
            Ok(File::from_raw_fd(bpf(BPF_ITER_CREATE, &mut [link.as_raw_fd() as u32, 0])?))
        }
    }
}

/// Empties a hash map in a few system calls, without losing what is added meanwhile.
pub fn take_all<K: Pod, V: Pod>(
    map: &HashMap<MapData, Plain<K>, Plain<V>>,
    mut each: impl FnMut(K, V),
) -> io::Result<()> {
    #[repr(C)]
    struct Batch {
        from: u64,
        next: u64,
        keys: u64,
        values: u64,
        count: u32,
        map: u32,
    }
    const AT_ONCE: usize = 1024;
    let (mut keys, mut values) = (vec![K::zeroed(); AT_ONCE], vec![V::zeroed(); AT_ONCE]);
    let mut position = 0_u32;
    let position = (&raw mut position) as u64;
    let mut from = 0;
    loop {
        let mut batch = Batch {
            from,
            next: position,
            keys: keys.as_mut_ptr() as u64,
            values: values.as_mut_ptr() as u64,
            count: AT_ONCE as u32,
            map: map.map().fd().as_fd().as_raw_fd() as u32,
        };
        // SAFETY: the buffers hold `count` entries of the sizes that aya checked against the map.
        let is_last = match unsafe { bpf(BPF_MAP_LOOKUP_AND_DELETE_BATCH, &mut batch) } {
            Ok(_) => false,
            Err(error) if error.kind() == io::ErrorKind::NotFound => true,
            Err(error) => return Err(error),
        };
        keys.iter()
            .zip(&values)
            .take(batch.count as usize)
            .for_each(|(key, value)| each(*key, *value));
        if is_last {
            return Ok(());
        }
        from = position;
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
    /// Bounded, so that a flood can't keep the reader from its other work.
    pub fn drain(&mut self, mut each: impl FnMut(&[u8])) {
        for _ in 0..1 << 16 {
            let Some(record) = self.0.next() else { break };
            each(&record);
        }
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
