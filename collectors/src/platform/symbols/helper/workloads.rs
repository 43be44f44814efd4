//! Answers requests about processes, and decides how long processes and binaries are remembered.

use std::{
    collections::HashMap,
    path::PathBuf,
    time::{Duration, Instant},
};

use stallscope_ebpf::unwinding::Program;

use super::{
    Guard,
    binaries::Binaries,
    identity::{self, Layout},
    image::{self, Image, Mapping},
    memory::Live,
    perf_map::PerfMap,
    python::Interpreter,
    reader::Reader,
    stack::Job,
    unwind::Cache,
};
use crate::platform::symbols::{
    Process, wire,
    wire::{Findings, Hazard, Located, Names, Source, UNKNOWN, UserStack},
};

const PROCESSES: usize = 512;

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
    cache: Cache,
}

struct Known {
    image: Image,
    perf_map: PerfMap,
    python: Option<Interpreter>,
    used: Instant,
    /// When it was found to have exited, or to run another program.
    ended: Option<Instant>,
}

impl Workloads {
    pub fn new(procfs: PathBuf, descriptor_limit: usize) -> Self {
        let descriptors = descriptor_limit.saturating_sub(image::FILES + 32);
        let (processes, binaries) = Default::default();
        Self { procfs, descriptors, processes, binaries, sweeps: 0, cache: Cache::new() }
    }

    pub fn name(
        &mut self,
        process: Process,
        (stack, copy): (&UserStack, &[u8]),
        asked: Duration,
        guard: &Guard,
    ) -> (Names, Findings) {
        // Without frame pointers, a walk by them gives addresses that no mappings will explain.
        let sure = if stack.source.is_some() { stack.addresses.get(..1) } else { None };
        self.prepare(
            process,
            sure.unwrap_or(&stack.addresses),
            stack.source.is_some(),
            asked,
            guard,
        );
        let thread = match stack.source {
            Some((_, Source::Thread(tid))) => tid,
            _ => process.pid,
        };
        let Some(known) = self.processes.get_mut(&process) else {
            let is_live = matches!(stack.source, Some((_, Source::Thread(_))));
            let functions = if is_live { Vec::new() } else { vec![UNKNOWN.into()] };
            return (
                Names { functions, is_incomplete: true, ..Names::default() },
                Findings::default(),
            );
        };
        let memory = known.memory(thread);
        let mut reader =
            reader(process, (&known.image, &known.perf_map), &mut self.binaries, guard);
        known.python = known.python.or_else(|| reader.find_python(&memory));
        let is_go = stack.addresses.first().is_some_and(|&address| reader.is_go(address));
        let program = program(known.python, is_go);
        let (procfs, cache) = (&self.procfs, &mut self.cache);
        let job = Job { stack, copy, memory, interpreter: known.python, procfs, cache };
        let (names, lesson) = job.run(&mut reader);
        (names, Findings { lesson, program })
    }

    /// Reads its mappings anew.
    pub fn introduce(&mut self, process: Process, asked: Duration, guard: &Guard) -> Findings {
        self.prepare(process, &[0], false, asked, guard);
        let Some(known) = self.processes.get_mut(&process) else { return Findings::default() };
        let mut reader =
            reader(process, (&known.image, &known.perf_map), &mut self.binaries, guard);
        known.python = known.python.or_else(|| reader.find_python(&known.memory(process.pid)));
        Findings { lesson: None, program: program(known.python, false) }
    }

    /// Names each address by itself. None is a return address.
    pub fn locate(
        &mut self,
        process: Process,
        addresses: &[u64],
        asked: Duration,
        guard: &Guard,
    ) -> Vec<Located> {
        self.prepare(process, addresses, false, asked, guard);
        let Some(known) = self.processes.get(&process) else { return Vec::new() };
        let mut reader =
            reader(process, (&known.image, &known.perf_map), &mut self.binaries, guard);
        addresses
            .iter()
            .map(|&address| reader.locate(address).unwrap_or_else(wire::nowhere))
            .collect()
    }

    /// Brings what is known of a process up to date, as far as these addresses need it. With
    /// `has_more`, they are only the first.
    fn prepare(
        &mut self,
        process: Process,
        addresses: &[u64],
        has_more: bool,
        asked: Duration,
        guard: &Guard,
    ) {
        if self.processes.get(&process).is_none_or(|known| known.is_stale(addresses, asked)) {
            self.refresh(process, guard);
        }
        let Some(known) = self.processes.get_mut(&process) else { return };
        known.used = Instant::now();
        let is_generated =
            |&address: &u64| known.image.mapping(address).is_some_and(Mapping::may_be_generated);
        let is_needed = addresses.iter().any(is_generated);
        if is_needed
            && known.image.perf_map.is_none()
            && known.image.read < asked
            && known.ended.is_none()
        {
            guard.enter(Hazard::Process(process));
            known.image.look_for_perf_map();
        }
        if let Some(file) = known.image.perf_map.as_ref().filter(|_| is_needed || has_more) {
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
        self.binaries.retain(|through, used| {
            used.elapsed() < KEPT_UNUSED && self.processes.contains_key(&through)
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
                self.processes
                    .insert(process, Known { image, perf_map, python: None, used, ended: None });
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
    fn memory(&self, thread: u32) -> Live {
        Live::new(self.ended.is_none().then_some(thread))
    }

    /// Mappings read after the stack was captured are as good as any can be.
    fn is_stale(&self, addresses: &[u64], asked: Duration) -> bool {
        let image = &self.image;
        let is_unexplained = |&address: &u64| image.mapping(address).is_none();
        self.ended.is_none()
            && image.read < asked
            && (asked - image.read > FRESH
                || image.is_partial
                || addresses.iter().any(is_unexplained))
    }
}

fn reader<'a>(
    process: Process,
    (image, perf_map): (&'a Image, &'a PerfMap),
    binaries: &'a mut Binaries,
    guard: &'a Guard,
) -> Reader<'a> {
    let (opened, is_provisional, is_in_vdso) = Default::default();
    Reader { process, image, perf_map, binaries, guard, opened, is_provisional, is_in_vdso }
}

/// `None` if there is nothing to tell.
fn program(python: Option<Interpreter>, is_go: bool) -> Option<Vec<u8>> {
    let python = python.map(|found| found.frames).unwrap_or_default();
    let program = Program { python, has_pointers: is_go.into() };
    (program != Program::default()).then(|| bytemuck::bytes_of(&program).into())
}
