//! A ring on each CPU, and the events that write into it.

use std::{
    cell::LazyCell,
    fs::File,
    io,
    os::fd::{AsFd, BorrowedFd},
};

use perf_event_open_sys::bindings::*;

use super::targets::{self, Target};
use crate::{
    lbr::{Config, Event, record::Layout},
    platform::{
        Host, Problem, Services, State,
        branches::{Attributes, PerCpu, dummy, listed_cpus, refusal, sampling},
        capability::{Capabilities, Pmu},
        perf,
        perf::{EventTarget, Ring},
        workload::Scope,
    },
};

/// The ring belongs to an event of its own, which outlasts any cgroup or thread that is sampled.
struct Cpu {
    number: u32,
    ring: Ring,
    event: Attributes,
    opened: Vec<(Target, File)>,
}

impl AsRef<File> for Cpu {
    fn as_ref(&self) -> &File {
        &self.ring.event_fd
    }
}

impl Cpu {
    fn aim(&mut self, targets: &[Target]) -> io::Result<()> {
        self.opened.retain(|(target, _)| targets.contains(target));
        let missing: Vec<_> = targets
            .iter()
            .filter(|target| !self.opened.iter().any(|(open, _)| open == *target))
            .collect();
        for target in missing {
            match self.open(target) {
                Ok(event) => {
                    self.ring.receive(&event)?;
                    self.opened.push((target.clone(), event));
                }
                // The thread, the CPU or the cgroup has gone since it was listed.
                Err(error) if matches!(error.raw_os_error(), Some(libc::ESRCH | libc::ENODEV)) => {}
                Err(_) if matches!(target, Target::Cgroup { folder, .. } if !folder.exists()) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn open(&self, target: &Target) -> io::Result<File> {
        let mut event = self.event;
        match target {
            Target::Everyone => perf::open(event, EventTarget::Everyone, self.number),
            Target::Cgroup { folder, .. } => {
                perf::open(event, EventTarget::Cgroup(&File::open(folder)?), self.number)
            }
            Target::Thread(tid) | Target::ChildrenOf(tid) => {
                let waits_for_exec = matches!(target, Target::ChildrenOf(_)).into();
                event.set_inherit(1);
                event.set_disabled(waits_for_exec);
                event.set_enable_on_exec(waits_for_exec);
                perf::open(event, EventTarget::Thread(*tid), self.number)
            }
        }
    }
}

pub struct Events {
    config: Config,
    host: Host,
    scope: Scope,
    reads_cgroup_ids: bool,
    cpus: PerCpu<Cpu>,
    pub layout: Layout,
    /// Why the last refresh left something unsampled.
    pub problem: Option<Problem>,
}

impl Events {
    pub fn open(
        config: &Config,
        services: &Services,
        reads_cgroup_ids: bool,
    ) -> Result<Self, State> {
        let mut events = Self {
            config: config.clone(),
            host: services.host.clone(),
            scope: services.scope.clone(),
            reads_cgroup_ids,
            cpus: PerCpu::default(),
            layout: Layout::default(),
            problem: None,
        };
        events.fill(|error| refusal(error, &services.capabilities))?;
        Ok(events)
    }

    /// Events on threads go where those do, and survive their CPU's time offline.
    fn follows_threads(&self) -> bool {
        matches!(self.scope, Scope::Process { .. } | Scope::ChildrenOf { .. })
    }

    /// Follows CPUs and cgroups as they come and go. A stopped CPU's last records go to `out`.
    pub fn refresh(&mut self, out: &mut Vec<u8>) {
        if !self.follows_threads() {
            self.cpus.take_stopped().iter_mut().for_each(|cpu| cpu.ring.take(out));
            let host = self.host.clone();
            let outcome = self.fill(|error| refusal(error, &Capabilities::probe(&host)));
            self.problem = outcome.err().and_then(|state| state.problem().cloned());
        }
    }

    fn fill(&mut self, explain: impl Fn(&io::Error) -> State) -> Result<(), State> {
        let (list, event_fd) = match self.follows_threads() {
            true => ("present", EventTarget::Thread(std::process::id())),
            false => ("online", EventTarget::Everyone),
        };
        let cpus = listed_cpus(&self.host, list).map_err(|error| explain(&error))?;
        let pmus = LazyCell::new(|| Pmu::all(&self.host));
        let bytes = Ring::size_for(self.config.ring_kib as usize * 1024);
        let mut unmapped = None;
        let filled = self.cpus.fill(&cpus, |number| {
            let pmu = match self.config.event {
                Event::CpuClock => None,
                Event::Hardware => match pmus.iter().find(|pmu| pmu.records_on(number)) {
                    None => return Ok(None),
                    found => found,
                },
            };
            let event = attributes(&self.config, pmu, self.reads_cgroup_ids);
            self.layout = Layout::of(&event);
            let mut holder = dummy();
            holder.set_watermark(1);
            holder.wakeup_watermark = bytes as u32 / 2;
            let ring = Ring::map(perf::open(holder, event_fd, number)?, bytes);
            let ring = ring.map_err(|error| unmapped = Some(error)).ok();
            Ok(ring.map(|ring| Cpu { number, ring, event, opened: Vec::new() }))
        });
        let targets = targets::of(&self.scope, &self.host);
        let aimed = self.cpus.iter_mut().map(|cpu| cpu.aim(&targets)).fold(Ok(()), Result::and);
        filled.and(aimed).map_err(|error| explain(&error))?;
        unmapped.map_or(Ok(()), |error| {
            Err(State::Unsupported(Problem::new(
                format!("can't map a ring of {} KiB on each CPU: {error}", bytes >> 10),
                "Lower collectors.lbr.ring_kib, raise kernel.perf_event_mlock_kb, or grant CAP_IPC_LOCK.",
            )))
        })
    }

    pub fn take(&mut self, out: &mut Vec<u8>) {
        self.cpus.iter_mut().for_each(|cpu| cpu.ring.take(out));
    }

    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.cpus.iter().map(|cpu| cpu.ring.event_fd.as_fd()).collect()
    }
}

fn attributes(config: &Config, pmu: Option<&Pmu>, reads_cgroup_ids: bool) -> Attributes {
    let mut event = sampling(pmu, config.filter, config.frequency);
    let cgroup = if reads_cgroup_ids { PERF_SAMPLE_CGROUP } else { 0 };
    event.sample_type |= u64::from(PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | cgroup);
    // Timed records of forks and execs, after which a PID's addresses mean something else.
    event.set_task(1);
    event.set_comm(1);
    event.set_comm_exec(1);
    event.set_sample_id_all(1);
    event
}
