//! Samples from the running kernel.

mod attribution;
mod events;
mod processes;
mod targets;

use std::{convert::Infallible, os::fd::BorrowedFd, sync::Arc, time::Duration};

use nix::poll::{PollFd, PollFlags, poll};
use rustc_hash::FxHashMap;
use stallscope_model::{BranchProfile, Counts, Moment};

use self::{attribution::Attribution, events::Events, processes::Processes};
use super::{
    Config, Event, Sample,
    order::Order,
    record::{Header, Layout, Record},
    tally::{CodeOffset, Tally},
};
use crate::platform::{
    Problem, Services, State,
    capability::{BranchHardware, Needs},
    clock,
    symbols::{Symbols, is_kernel_address},
    workload::{Cgroups, Scope, Workload},
};

const REFRESH_EVERY: Duration = Duration::from_secs(1);
/// Within the time for which a process that has ended can still be named.
const NAME_EVERY: Duration = Duration::from_secs(5);
const NAMED_AT_ONCE: usize = 2000;

#[derive(Clone, Copy, Debug, Default)]
pub struct Lost {
    pub ring_full: u64,
    pub hardware: u64,
    /// Times that the kernel paused an event for sampling too often.
    pub throttled: u64,
    /// Samples that may have been in scope, of a thread whose cgroup couldn't be found.
    pub unattributed: u64,
    pub malformed: u64,
}

impl Lost {
    pub fn by_reason(self) -> [(&'static str, u64); 5] {
        [
            ("ring_full", self.ring_full),
            ("hardware", self.hardware),
            ("throttled", self.throttled),
            ("unattributed", self.unattributed),
            ("malformed", self.malformed),
        ]
    }
}

#[derive(Default)]
pub struct Gained {
    /// By the workload's address.
    pub(super) workloads: FxHashMap<usize, (Arc<Workload>, Counts)>,
    pub profile: BranchProfile,
    pub lost: Lost,
}

/// What must hold before any event is tried.
pub(super) fn require(
    config: &Config,
    services: &Services,
    names_cgroups: bool,
) -> Result<(), Problem> {
    let hardware = (config.event == Event::Hardware)
        .then(|| services.capabilities.environment.branch_hardware())
        .transpose()?;
    if hardware == Some(BranchHardware::AmdBrs) && !config.filter.has_every_kind() {
        return Err(Problem::new(
            format!(
                "AMD BRS can't choose among kinds of branches, as the filter {} does",
                config.filter
            ),
            "Use the filter any, u or k.",
        ));
    }
    let limit = services.host.proc_text("sys/kernel/perf_event_max_sample_rate");
    if let Some(limit) = limit.and_then(|limit| limit.parse::<u32>().ok())
        && limit < config.frequency
    {
        return Err(Problem::new(
            format!(
                "the frequency {} is over kernel.perf_event_max_sample_rate, {limit}",
                config.frequency
            ),
            "Lower the frequency. The kernel lowers that limit by itself when samples take long.",
        ));
    }
    services.capabilities.require(&Needs { bpf: names_cgroups, ..Cgroups::NEEDS })
}

/// Samples the scope until it is dropped.
pub struct Sampler {
    events: Events,
    bytes: Vec<u8>,
    order: Order<Layout>,
    attribution: Attribution,
    processes: Processes,
    pub(super) symbols: Arc<Symbols>,
    tally: Tally,
    /// The tally's workloads, and their numbers by address.
    workloads: Vec<Arc<Workload>>,
    numbers: FxHashMap<usize, u32>,
    gained: Gained,
    refreshed: Moment,
    named: Moment,
}

impl Sampler {
    pub fn start(config: &Config, services: &Services) -> Result<Self, State> {
        let names_cgroups = matches!(services.scope, Scope::Node | Scope::Cgroups(_));
        require(config, services, names_cgroups).map_err(State::Unsupported)?;
        let attribution = Attribution::new(services)?;
        // Before the events, which the helpers would otherwise inherit as a command does.
        let symbols = services.symbols(true);
        Ok(Self {
            events: Events::open(config, services, attribution.reads_ids())?,
            bytes: Vec::new(),
            order: Order::default(),
            attribution,
            processes: Processes::default(),
            symbols,
            tally: Tally::default(),
            workloads: Vec::new(),
            numbers: FxHashMap::default(),
            gained: Gained::default(),
            refreshed: clock::now(),
            named: clock::now(),
        })
    }

    /// Each becomes readable when its ring is half full.
    pub(super) fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.events.descriptors()
    }

    /// Waits until it is time to [`read`](Self::read).
    pub fn wait(&self) {
        // Soon enough to find the mappings of a command that is quickly over.
        const MILLISECONDS: u8 = 20;
        let rings = self.descriptors().into_iter().map(|ring| PollFd::new(ring, PollFlags::POLLIN));
        let _ = poll(&mut rings.collect::<Vec<_>>(), MILLISECONDS);
    }

    /// Empties the rings, and shows each sample that is in scope to `each`.
    pub fn read(&mut self, mut each: impl FnMut(&Sample)) {
        let now = clock::now();
        self.bytes.clear();
        if now.since(self.refreshed) >= REFRESH_EVERY {
            self.refreshed = now;
            self.events.refresh(&mut self.bytes);
            self.attribution.forget();
        }
        self.events.take(&mut self.bytes);

        let mut rest = &self.bytes[..];
        while let Some(record) = Header::of(rest).and_then(|header| rest.split_off(..header.size)) {
            let layout = self.events.layout;
            self.order.push(layout.time(record).unwrap_or(0), record, layout);
        }
        self.gained.lost.malformed += u64::from(!rest.is_empty());
        let mut order = std::mem::take(&mut self.order);
        let Ok(()) = order.release::<Infallible>(u64::MAX, |record, layout| {
            self.add(layout.decode(record), &mut each);
            Ok(())
        });
        self.order = order;

        self.processes.take_noteworthy().for_each(|process| self.symbols.notice(process));
        if now.since(self.named) >= NAME_EVERY {
            self.name();
        }
    }

    fn add(&mut self, record: Option<Record>, each: &mut impl FnMut(&Sample)) {
        let lost = &mut self.gained.lost;
        match record {
            None => lost.malformed += 1,
            Some(Record::Lost(count)) => lost.ring_full += count,
            Some(Record::LostSamples(count)) => lost.hardware += count,
            Some(Record::Throttle) => lost.throttled += 1,
            Some(Record::Exec { pid } | Record::Fork { pid, .. }) => self.processes.replace(pid),
            Some(Record::Sample(sample)) => {
                let Some(workload) = self.attribution.in_scope(&sample, lost) else { return };
                let workload_index =
                    *self.numbers.entry(Arc::as_ptr(&workload) as usize).or_insert_with(|| {
                        self.workloads.push(workload);
                        self.workloads.len() as u32 - 1
                    });
                let mut image = None;
                self.tally.add(workload_index, &sample, |offset| match is_kernel_address(offset) {
                    true => CodeOffset { image: Processes::KERNEL, offset },
                    false => {
                        let image = *image.get_or_insert_with(|| self.processes.image(sample.pid));
                        CodeOffset { image, offset }
                    }
                });
                each(&sample);
            }
            Some(Record::Mapping(_) | Record::Exit { .. } | Record::Other) => {}
        }
    }

    /// Asks for the names of the heaviest edges, and starts a new tally.
    fn name(&mut self) {
        self.named = clock::now();
        let tally = std::mem::take(&mut self.tally);
        let workloads = std::mem::take(&mut self.workloads);
        self.numbers.clear();
        let workload = |workload_index: u32| &workloads[workload_index as usize];
        for (&workload_index, &counts) in &tally.totals {
            let workload = Arc::clone(workload(workload_index));
            let sum = self.gained.workloads.entry(Arc::as_ptr(&workload) as usize);
            sum.or_insert((workload, Counts::default())).1 += counts;
        }
        self.gained.profile.merge(&tally.into_profile(
            NAMED_AT_ONCE,
            |workload_index| Some(workload(workload_index).identity()),
            |image, addresses| self.symbols.places(self.processes.process(image), addresses),
        ));
        self.processes.end_round();
    }

    /// What has been read since the last call. Its names may still be to come.
    pub fn take(&mut self) -> Gained {
        self.name();
        std::mem::take(&mut self.gained)
    }

    pub fn limitation(&self) -> Option<Problem> {
        let parts =
            [self.events.problem.clone(), self.attribution.limitation(), self.symbols.limitation()];
        parts.into_iter().flatten().reduce(Problem::and)
    }
}
