//! Names user stacks, and decides how long processes and binaries are remembered.

use std::{
    collections::HashMap,
    path::PathBuf,
    time::{Duration, Instant},
};

use super::{
    Guard,
    binary::{Binary, Place},
    code::Link,
    handle::{Handle, Stamp},
    identity::{self, Layout},
    image::{self, Backing, Image, MappedFile, Mapping},
    perf_map::PerfMap,
    walk::{self, Step},
};
use crate::platform::symbols::{
    Process, wire,
    wire::{Hazard, Located, Names, UNKNOWN},
};

const PROCESSES: usize = 512;
const BINARIES: usize = 128;
const PERF_MAP_BYTES: usize = 64 << 20;
/// Older mappings are read again, in case one library has taken the place of another.
const FRESH: Duration = Duration::from_secs(1);
/// Its last stacks arrive well within this. Meanwhile its mounts are busy.
const KEPT_AFTER_EXIT: Duration = Duration::from_secs(7);
const THOROUGH_SWEEP: u64 = 15;
const KEPT_UNUSED: Duration = Duration::from_secs(120);

pub struct Workloads {
    procfs: PathBuf,
    /// The most that the images may hold.
    descriptors: usize,
    processes: HashMap<Process, Known>,
    binaries: Binaries,
    sweeps: u64,
}

struct Known {
    image: Image,
    perf_map: PerfMap,
    used: Instant,
    /// When it was found to have exited, or to run another program.
    ended: Option<Instant>,
}

#[derive(Default)]
struct Binaries(HashMap<Stamp, Opened>);

struct Opened {
    binary: Option<Binary>,
    /// It pins this process's mount, so it is closed with that process even if others share it.
    through: Process,
    used: Instant,
}

impl Workloads {
    pub fn new(procfs: PathBuf, descriptor_limit: usize) -> Self {
        let descriptors = descriptor_limit.saturating_sub(image::FILES + 32);
        let (processes, binaries) = Default::default();
        Self { procfs, descriptors, processes, binaries, sweeps: 0 }
    }

    pub fn name(
        &mut self,
        process: Process,
        addresses: &[u64],
        asked: Duration,
        guard: &Guard,
    ) -> Names {
        // A return address may lie just past the end of the function that made the call.
        let addresses: Vec<_> = (addresses.iter().enumerate())
            .map(|(depth, address)| address.saturating_sub(u64::from(depth > 0)))
            .collect();
        self.prepare(process, &addresses, asked, guard);
        let Some(known) = self.processes.get(&process) else { return walk::unknown(false) };

        let mut is_provisional = false;
        let steps = addresses.iter().enumerate().map(|(depth, &address)| {
            let mapping = known.image.mapping(address)?;
            let listed = known.perf_map.function(address).filter(|_| mapping.may_be_generated());
            Some(match (&mapping.backing, listed) {
                (_, Some(function)) => generated(function),
                (Backing::Vdso, None) => generated("[vdso]"),
                (Backing::Anonymous, None) => {
                    // Runtimes buffer what they write to their maps.
                    is_provisional |= known.image.perf_map.is_some();
                    generated(UNKNOWN)
                }
                (Backing::File(file), None) => {
                    let is_allowed = guard.enter(file.hazard);
                    is_provisional |= !is_allowed;
                    let root = known.image.root.as_ref();
                    let binary = is_allowed.then(|| self.binaries.get(file, root, process));
                    let offset = mapping.offset.wrapping_add(address - mapping.addresses.start);
                    in_file(file, binary.flatten(), offset, depth > 0)
                }
            })
        });
        let names = walk::judge(steps.collect());
        Names { is_provisional, ..names }
    }

    /// Names each address by itself. None is a return address.
    pub fn locate(
        &mut self,
        process: Process,
        addresses: &[u64],
        asked: Duration,
        guard: &Guard,
    ) -> Vec<Located> {
        self.prepare(process, addresses, asked, guard);
        let Some(known) = self.processes.get(&process) else { return Vec::new() };
        let mut locate = |address: u64| {
            let mapping = known.image.mapping(address)?;
            let listed = known.perf_map.function(address).filter(|_| mapping.may_be_generated());
            let offset = mapping.offset.wrapping_add(address - mapping.addresses.start);
            match (&mapping.backing, listed) {
                (_, Some(function)) => Some((function.into(), None)),
                (Backing::Vdso, None) => Some(("[vdso]".into(), Some(offset))),
                (Backing::Anonymous, None) => None,
                (Backing::File(file), None) => {
                    let root = known.image.root.as_ref();
                    let binary =
                        guard.enter(file.hazard).then(|| self.binaries.get(file, root, process));
                    let name = file.path.file_name().unwrap_or_default().display();
                    (binary.flatten().and_then(|binary| binary.locate(offset)))
                        .or_else(|| Some((wire::tidy(&format!("[{name}]")), Some(offset))))
                }
            }
        };
        addresses.iter().map(|&address| locate(address).unwrap_or_else(wire::nowhere)).collect()
    }

    /// Brings what is known of a process up to date, as far as these addresses need it.
    fn prepare(&mut self, process: Process, addresses: &[u64], asked: Duration, guard: &Guard) {
        if self.processes.get(&process).is_none_or(|known| known.is_stale(addresses, asked)) {
            self.refresh(process, guard);
        }
        let Some(known) = self.processes.get_mut(&process) else { return };
        known.used = Instant::now();
        let is_generated =
            |&address: &u64| known.image.mapping(address).is_some_and(Mapping::may_be_generated);
        if let Some(file) = &known.image.perf_map
            && addresses.iter().any(is_generated)
        {
            guard.enter(Hazard::Process(process));
            known.perf_map.update(file);
        }
        if known.perf_map.bytes > 0 {
            self.bound_perf_maps(process);
        }
    }

    pub fn sweep(&mut self) {
        self.sweeps += 1;
        for (&process, known) in &mut self.processes {
            // Reading a process's `stat` visits all its threads, so most sweeps only see that it exists.
            let is_due = known.used.elapsed() < KEPT_AFTER_EXIT
                || self.sweeps.is_multiple_of(THOROUGH_SWEEP)
                || !self.procfs.join(process.pid.to_string()).exists();
            if known.ended.is_none() && is_due {
                let layout = identity::layout(&self.procfs, process);
                if !layout.is_some_and(|layout| layout.agrees_with(known.image.layout)) {
                    known.ended = Some(Instant::now());
                }
            }
            if known.used.elapsed() > KEPT_UNUSED {
                known.perf_map = PerfMap::default();
            }
        }
        self.processes
            .retain(|_, known| known.ended.is_none_or(|at| at.elapsed() < KEPT_AFTER_EXIT));
        self.binaries.0.retain(|_, opened| {
            opened.used.elapsed() < KEPT_UNUSED && self.processes.contains_key(&opened.through)
        });
    }

    fn refresh(&mut self, process: Process, guard: &Guard) {
        let mut is_replaced = false;
        for (other, known) in &mut self.processes {
            if (other.pid, other.start) == (process.pid, process.start) {
                is_replaced |= other.execs > process.execs;
                if other.execs < process.execs {
                    known.ended.get_or_insert_with(Instant::now);
                }
            }
        }
        let earlier = self.processes.get(&process).map(|known| &known.image);
        let image = (!is_replaced).then(|| self.read(process, earlier, guard)).flatten();
        match (image, self.processes.get_mut(&process)) {
            (Some(image), Some(known)) => known.image = image,
            (Some(image), None) => {
                let perf_map = PerfMap::default();
                let used = Instant::now();
                self.processes.insert(process, Known { image, perf_map, used, ended: None });
            }
            (None, _) => return,
        }
        self.bound_processes(process);
    }

    fn read(&self, process: Process, earlier: Option<&Image>, guard: &Guard) -> Option<Image> {
        let check = |before: Option<Layout>| {
            guard.enter(Hazard::Process(process));
            let layout = identity::layout(&self.procfs, process)?;
            before.is_none_or(|before| layout.agrees_with(before)).then_some(layout)
        };
        let known = earlier.map(|image| image.layout).filter(|layout| layout.is_known());
        let layout = check(known)?;
        let image = Image::read(&self.procfs, process, known.unwrap_or(layout), earlier, guard)?;
        // Memory that vanished during the reading has left the mappings cut short.
        (check(Some(layout))? == layout).then_some(image)
    }

    fn bound_processes(&mut self, spared: Process) {
        let held = |known: &Known| known.image.descriptors();
        while self.processes.len() > PROCESSES
            || self.processes.values().map(held).sum::<usize>() > self.descriptors
        {
            let others = self.processes.iter().filter(|(process, _)| **process != spared);
            let oldest = others.min_by_key(|(_, known)| (known.ended.is_none(), known.used));
            let Some((&oldest, _)) = oldest else { break };
            self.processes.remove(&oldest);
        }
    }

    /// A map that is forgotten is read again when it is next needed.
    fn bound_perf_maps(&mut self, spared: Process) {
        let others = self.processes.iter_mut().filter(|(process, _)| **process != spared);
        let mut others: Vec<_> = others.filter(|(_, known)| known.perf_map.bytes > 0).collect();
        others.sort_by_key(|(_, known)| known.used);
        let mut bytes = 0;
        for (_, known) in others.into_iter().rev() {
            bytes += known.perf_map.bytes;
            if bytes > PERF_MAP_BYTES {
                known.perf_map = PerfMap::default();
            }
        }
    }
}

impl Known {
    /// Mappings read after the stack was captured are as good as any can be.
    fn is_stale(&self, addresses: &[u64], asked: Duration) -> bool {
        let image = &self.image;
        let is_unexplained = |&address: &u64| {
            image
                .mapping(address)
                .is_none_or(|at| at.may_be_generated() && image.perf_map.is_none())
        };
        self.ended.is_none()
            && image.read < asked
            && (asked - image.read > FRESH
                || image.is_partial
                || addresses.iter().any(is_unexplained))
    }
}

impl Binaries {
    fn get(&mut self, file: &MappedFile, root: Option<&Handle>, by: Process) -> Option<&Binary> {
        let handle = file.handle.as_ref()?;
        let stamp = handle.stamp()?;
        if self.0.len() >= BINARIES && !self.0.contains_key(&stamp) {
            let oldest = *self.0.iter().min_by_key(|(_, opened)| opened.used)?.0;
            self.0.remove(&oldest);
        }
        let opened = self.0.entry(stamp).or_insert_with(|| Opened {
            binary: Binary::open(handle, &file.path, root),
            through: by,
            used: Instant::now(),
        });
        opened.used = Instant::now();
        opened.binary.as_ref()
    }
}

/// Code without a file can't be examined, and is taken to keep its frame pointer.
fn generated(function: &str) -> Step {
    let function = function.into();
    let link = Link::Kept;
    Step { function, link, follows_call: None, is_fixed: false, is_libc_internal: false }
}

fn in_file(file: &MappedFile, binary: Option<&Binary>, offset: u64, is_return: bool) -> Step {
    let Place { function, link } =
        binary.map_or(Place { function: None, link: Link::Lost }, |binary| binary.place(offset));
    let name = file.path.file_name().unwrap_or_default().to_string_lossy();
    let is_libc = ["libc.so", "libc-", "libpthread", "ld-musl"].iter().any(|c| name.starts_with(c));
    Step {
        is_libc_internal: is_libc && binary.is_some() && function.is_none(),
        function: function.unwrap_or_else(|| {
            wire::tidy(&format!("[{name}+{:#x}]", offset.wrapping_add(is_return.into())))
        }),
        link,
        follows_call: binary.filter(|_| is_return).map(|binary| binary.is_end_of_call(offset)),
        is_fixed: binary.is_some_and(|binary| binary.is_fixed),
    }
}
