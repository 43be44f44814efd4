//! The running collector: sweeps the kernel's accounts, and writes what they gained.

use std::{
    io::{self, Read},
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
    time::Duration,
};

use bytemuck::Zeroable;
use rustc_hash::FxHashMap;
use stallscope_ebpf::offcpu::{Loss, STALL_STATES, Stalls, Stuck, Wait, WorkloadId};
use stallscope_model::{Blame, ByState, Class, Histogram, Moment, OpenWait, ThreadState};

use super::{
    Config, NAME,
    cpu_times::CpuTimes,
    ledger::{Ledger, Tally},
    metrics, model_state,
    newcomers::Newcomers,
    open_stacks::OpenStacks,
    programs::Programs,
    records::Record,
    shares::Shares,
    spans,
    spans::Participants,
    stacks::Stacks,
    thinner::STRIDE_STEPS,
};
use crate::{
    offcpu::controls::ControlsReader,
    platform::{
        Batch, BlameEntry, Event, Problem, Sampling, Services, Session, State, ThreadFigures,
        WorkloadTimes,
        bpf::{parse, take_all},
        clock,
        workload::{Resolver, Scope, Workload},
    },
};

/// More than the kernel buffers for an iterator on any page size, so that each read empties it.
const READ_SIZE: usize = 1 << 20;
/// With this many workloads, moves or samples waiting, the collector asks for an early sweep. Each
/// thread adds room for the two samples of a wait that spans a sweep, which no sweep would save.
const MAX_BACKLOG: usize = 8192;
/// Every workload has a long wait now and then. Under this many seconds a second, they get no series.
const HELD_UP_FLOOR: f64 = 0.02;

pub struct OffCpu {
    programs: Programs,
    resolver: Resolver,
    context: Option<Scope>,
    ledger: Ledger,
    /// When the last sweep ended. Batches run from one to the next, as the threads' time does.
    swept: Moment,
    /// Of all waits for a CPU, and of the long ones alone.
    shares: Shares,
    long_shares: Shares,
    stacks: Option<Stacks>,
    open_stacks: OpenStacks,
    newcomers: Newcomers,
    has_user_stacks: bool,
    cpu_times: CpuTimes,
    controls: ControlsReader,
    /// `None` if nobody wants them.
    events: Option<Vec<Event>>,
    /// As last read, in the order of [`STALL_STATES`].
    stalls: [Stalls; STALL_STATES.len()],
    buffer: Vec<u8>,
    max_threads: u32,
    is_full: bool,
    /// The samples of blame that found no room before the last sweep.
    lost_blame: u64,
}

fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

impl OffCpu {
    pub fn start(config: &Config, services: &Services) -> Result<Self, State> {
        let resolver = services.resolver()?;
        let programs = Programs::load(config, services)?;
        let learner = Arc::clone(&programs.attention.learner);
        let stacks =
            config.stacks.then(|| Stacks::new(services.symbols(config.user_stacks), learner));
        let has_user_stacks = config.user_stacks
            && stacks.as_ref().is_some_and(|stacks| stacks.symbols.reads_workloads());
        let mut session = Self {
            resolver,
            context: services.context.clone(),
            programs,
            ledger: Ledger::default(),
            swept: clock::now(),
            shares: Shares::default(),
            long_shares: Shares::default(),
            stacks,
            open_stacks: OpenStacks::new(has_user_stacks, config.is_short_look),
            newcomers: Newcomers::new(config.is_short_look),
            has_user_stacks,
            events: services.wants_events.then(Vec::new),
            cpu_times: CpuTimes::new(&services.host),
            controls: ControlsReader::new(&services.host, &services.scope),
            stalls: Zeroable::zeroed(),
            buffer: vec![0; READ_SIZE],
            max_threads: config.max_threads,
            is_full: false,
            lost_blame: 0,
        };
        session.update_scope();
        // The first sweep finds the threads that already exist. Measuring begins with the quicker second.
        let failed = |error| State::Failed(sweep_failed(&error));
        let present: Vec<_> = session.sweep().map_err(failed)?.0.into_keys().collect();
        session.programs.causes.begin(&session.resolver, &present);
        session.sweep().map_err(failed)?;
        drop(session.ledger.roles.take());
        Ok(session)
    }

    fn update_scope(&mut self) {
        self.programs.scope_map.update(&self.resolver);
        self.programs.attention.update_watched();
    }

    /// Enters `swept` records and those in the ring, in the order of their times.
    fn enter(&mut self, swept: usize, stuck: &mut Vec<Stuck>) {
        let mut records = Vec::new();
        let mut rest = &self.buffer[..swept];
        while let Some((record, after)) = Record::parse(rest) {
            records.push((record, true));
            rest = after;
        }
        self.programs
            .reports
            .drain(|bytes| records.extend(Record::parse(bytes).map(|(record, _)| (record, false))));
        self.ledger.detachment = self.programs.thinner.detachment;
        let mut ordered: Vec<_> = records.iter().collect();
        ordered.sort_by_key(|(record, _)| record.time());
        for (record, is_from_sweep) in ordered {
            match record {
                Record::Report(report) => self.ledger.enter(report, *is_from_sweep),
                Record::Move(record) => self.ledger.note(record),
                Record::LongQueueing(record) => self.ledger.count(record),
                Record::Stuck(record) => stuck.push(*record),
                Record::Started(record) if self.resolver.may_report_on(record.workload_id) => {
                    self.newcomers.add(record)
                }
                Record::Started(_) => {}
            }
        }
    }

    fn drain_waits(&mut self) {
        if let Some(stacks) = &self.stacks {
            for process in self.newcomers.take_due(clock::now()) {
                stacks.symbols.introduce(process, &self.programs.attention.learner);
            }
        }
        self.programs.waits.drain(|record| {
            let Some((wait, frames)) = parse::<Wait>(record) else { return };
            if wait.is_on_cpu == 0 {
                self.programs.thinner.count_stack();
                self.programs.causes.note_wait(model_state(wait.state), wait.interval.own);
            }
            // Before anything reads its binaries.
            if !self.resolver.may_report(&wait.thread_info) {
                return;
            }
            let stack = self.stacks.as_mut().and_then(|stacks| stacks.add(&wait, frames));
            if let Some(events) = self.events.as_mut().filter(|_| wait.traced != 0) {
                let waker = self.resolver.waker(&wait.waker);
                let thread = self.resolver.thread(&wait.thread_info);
                let culprit = self.resolver.culprit(wait.culprit);
                events.extend(spans::events(&wait, Participants { thread, waker, culprit, stack }));
            }
        });
    }

    fn sweep(&mut self) -> io::Result<(FxHashMap<WorkloadId, Tally>, Vec<Stuck>)> {
        let began = clock::now().as_nanos();
        let mut walk = self.programs.sweep.open()?;
        let mut stuck = Vec::new();
        self.ledger.open();
        loop {
            match walk.read(&mut self.buffer) {
                Ok(0) => break,
                Ok(length) => self.enter(length, &mut stuck),
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::Interrupted | io::ErrorKind::WouldBlock
                    ) => {}
                Err(error) => return Err(error),
            }
        }
        let ended = clock::now();
        self.enter(0, &mut stuck);
        let mut samples = Vec::new();
        take_all(&self.programs.blame, |key, weight| samples.push((key, weight)))?;
        // After all that can fail, so that a failed sweep loses no time.
        self.swept = ended;
        let tallies = self.ledger.close(began);
        self.lost_blame = self.programs.losses.take(Loss::BlameFull as usize);
        let is_incomplete = self.lost_blame > 0;
        let is_alive = |victim| tallies.contains_key(&victim);
        self.shares.update(
            samples.iter().map(|&(key, [short, long])| (key, short + long)),
            is_incomplete,
            is_alive,
        );
        self.long_shares.update(
            samples.iter().map(|&(key, [_, long])| (key, long)),
            is_incomplete,
            is_alive,
        );
        Ok((tallies, stuck))
    }

    fn write_tally(
        &self,
        batch: &mut Batch,
        id: WorkloadId,
        workload: Arc<Workload>,
        tally: Tally,
    ) -> WorkloadTimes {
        let times = ByState(tally.times.map(seconds));
        let mut held_up = ByState(tally.held_up.map(seconds));
        let mut write_blame = |culprit, seconds, held_up| {
            let culprit = self.resolver.culprit(culprit);
            let blame =
                Blame { state: ThreadState::Runqueue, culprit, resource: None, seconds, held_up };
            batch.blame.push(BlameEntry {
                victim: Arc::clone(&workload),
                blame,
                metric: Some(&metrics::BLAME),
            });
        };
        if times[ThreadState::Runqueue] > 0.0 {
            for (culprit, share) in self.shares.divide(id, times[ThreadState::Runqueue]) {
                write_blame(culprit, share, 0.0);
            }
        }
        if held_up.total() < HELD_UP_FLOOR * batch.end.since(batch.start).as_secs_f64() {
            held_up = ByState::default();
        } else {
            // The rest is the short waits of saturated threads.
            let rest =
                tally.held_up[ThreadState::Runqueue as usize].saturating_sub(tally.long_queueing);
            for (shares, time) in [(&self.long_shares, tally.long_queueing), (&self.shares, rest)] {
                for (culprit, share) in
                    shares.divide(id, seconds(time)).filter(|&(_, share)| share > 0.0)
                {
                    write_blame(culprit, 0.0, share);
                }
            }
        }
        batch.workload(&metrics::RUNQUEUE_WAIT, &workload, [], tally.waits);
        for (kind, count) in [("voluntary", tally.voluntary), ("involuntary", tally.involuntary)] {
            batch.workload(&metrics::SWITCHES, &workload, [kind.into()], count as f64);
        }
        let Tally { threads, voluntary: sleeps, .. } = tally;
        WorkloadTimes { workload, is_context: false, threads, sleeps, seconds: times, held_up }
    }

    fn in_context(&self, id: WorkloadId) -> Option<Arc<Workload>> {
        let context = self.context.as_ref()?;
        self.resolver.workload(id).filter(|workload| context.contains_cgroup(&workload.path))
    }

    /// `None` if its thread is not to be shown. Its mount is looked up as `pid` sees it.
    fn open_wait(&mut self, stuck: &Stuck, pid: u32) -> Option<OpenWait<Arc<Workload>>> {
        let thread = &stuck.thread_info;
        let attention = &self.programs.attention;
        let watched = || {
            self.resolver
                .workload(thread.workload_id)
                .filter(|_| attention.watched.contains(&thread.workload_id))
        };
        self.resolver
            .in_scope(thread.workload_id)
            .or_else(watched)
            .filter(|_| self.resolver.may_report(thread))?
            .shown()?;
        let symbols = self.stacks.as_ref().map(|stacks| &stacks.symbols);
        Some(OpenWait {
            thread: self.resolver.thread(thread),
            state: model_state(stuck.state),
            seen: Moment::from_nanos(stuck.time),
            age: Duration::from_nanos(stuck.age),
            predates_agent: stuck.predates_agent != 0,
            stack: symbols
                .map(|symbols| self.open_stacks.stack(stuck, symbols, &attention.learner)),
            mount: symbols
                .filter(|_| stuck.device != 0)
                .map(|symbols| symbols.mount(pid, stuck.device)),
        })
    }

    fn write_stalls(&mut self, batch: &mut Batch) {
        for (index, (state, last)) in STALL_STATES.into_iter().zip(&mut self.stalls).enumerate() {
            let Ok(per_cpu) = self.programs.stalls.get(&(index as u32), 0) else { continue };
            let advance = |last: &mut u64, pick: &dyn Fn(&Stalls) -> u64| {
                let total = per_cpu.iter().fold(0_u64, |sum, cpu| sum.wrapping_add(pick(&cpu.0)));
                total.wrapping_sub(std::mem::replace(last, total))
            };
            let mut gained = Histogram::default();
            gained.sum = seconds(advance(&mut last.sum, &|cpu| cpu.sum));
            for (bucket, last) in last.buckets.iter_mut().enumerate() {
                gained.add(bucket, advance(last, &|cpu| cpu.buckets[bucket]));
            }
            batch.node(&metrics::STALL, [model_state(state as u32).name().into()], gained);
        }
    }

    fn write_losses(&mut self, batch: &mut Batch) {
        for loss in Loss::ALL {
            let count = if loss == Loss::BlameFull {
                self.lost_blame
            } else {
                self.programs.losses.take(loss as usize)
            };
            if loss == Loss::ThreadsFull {
                self.is_full = count > 0;
            }
            batch.dropped(NAME, loss.name(), count);
        }
        if self.events.is_some() {
            self.programs.limits.write(batch, NAME);
        }
        batch.dropped(NAME, "skipped_run", self.programs.attached.take_skipped());
    }
}

fn sweep_failed(error: &io::Error) -> Problem {
    Problem::unexpected("reading the threads' accounts", error)
}

impl Session for OffCpu {
    fn collect(&mut self, batch: &mut Batch) -> Result<(), Problem> {
        self.update_scope();
        batch.start = self.swept;
        let (tallies, mut stuck) = self.sweep().map_err(|error| sweep_failed(&error))?;
        batch.end = self.swept;
        let unsampled = self.programs.thinner.take_unsampled(batch.end);
        let mut figures =
            ThreadFigures { unsampled, cpu: self.cpu_times.take(), ..ThreadFigures::default() };
        let mut all_waits = Histogram::default();
        let mut corrected = 0.0;
        let present: Vec<_> = tallies.keys().copied().collect();
        let mut ids = Vec::new();
        for (workload_id, tally) in tallies {
            let running = seconds(tally.times[ThreadState::Running as usize]);
            if let Some(workload) = self.resolver.in_scope(workload_id) {
                workload.note_running(running, batch.start, batch.end);
                all_waits.merge(&tally.waits);
                corrected += seconds(tally.corrected);
                ids.push(workload_id);
                figures.workloads.push(self.write_tally(batch, workload_id, workload, tally));
            } else if let Some(workload) = self.in_context(workload_id) {
                workload.note_running(running, batch.start, batch.end);
                let times = self.write_tally(batch, workload_id, workload, tally);
                ids.push(workload_id);
                figures.workloads.push(WorkloadTimes { is_context: true, ..times });
            } else if running > 0.0 {
                figures.neighbours.push((self.resolver.named(workload_id), running));
            }
        }
        let workloads = (&ids[..], &mut figures.workloads[..]);
        figures.has_causes = self.programs.causes.are_all_on();
        figures.resources =
            self.programs.causes.explain(batch, workloads, &self.resolver, &present);
        batch.node(&metrics::STALL, [ThreadState::Runqueue.name().into()], all_waits);
        batch.node(&metrics::CORRECTED, [], corrected);
        figures.has_user_stacks = self.has_user_stacks;
        figures.has_on_cpu = self.programs.has_on_cpu;
        let roles = self.ledger.roles.take().filter(|(id, _)| self.resolver.may_report_on(*id));
        figures
            .roles
            .extend(roles.filter_map(|(id, roles)| Some((self.resolver.in_scope(id)?, roles))));
        // Only so many get user frames, so those that matter most go first.
        let watched = &self.programs.attention.watched;
        stuck.sort_by_key(|stuck| {
            let class = model_state(stuck.state).class();
            (class != Class::Stalled && !watched.contains(&stuck.thread_info.workload_id), class)
        });
        self.open_stacks.begin_sweep();
        // Thousands of a workload's processes can hang on one mount, and the first speaks for them.
        let mut first = FxHashMap::default();
        figures.open_waits.extend(stuck.iter().filter_map(|stuck| {
            let thread = &stuck.thread_info;
            self.open_wait(
                stuck,
                *first.entry((thread.workload_id, stuck.device)).or_insert(thread.pid),
            )
        }));
        self.drain_waits();
        if let Some(stacks) = &mut self.stacks {
            figures.samples =
                stacks.take(batch.end, &self.resolver, &self.programs.attention.watched);
        }
        figures.controls = self.controls.read(&figures.workloads, &batch.blame);
        batch.threads = Some(figures);
        self.write_stalls(batch);
        self.write_losses(batch);
        Ok(())
    }

    fn limitation(&self) -> Option<Problem> {
        let full = self.is_full.then(|| {
            Problem::new(
                format!(
                    "some threads are not measured, since there is room for only {}",
                    self.max_threads
                ),
                "Raise collectors.offcpu.max_threads, and the agent's memory limit if it has one.",
            )
        });
        let symbols = self.stacks.as_ref().and_then(|stacks| stacks.symbols.limitation());
        let Programs { limitation, causes, .. } = &self.programs;
        [full, symbols, limitation.clone(), causes.limitation.clone()]
            .into_iter()
            .flatten()
            .reduce(Problem::and)
    }

    fn thin(&mut self, wanted: Sampling) -> Result<Option<Moment>, State> {
        let causes = self.programs.causes.thin(wanted.events.saturating_sub(STRIDE_STEPS))?;
        self.programs.attention.thin(wanted.stacks);
        let switches = self.programs.thinner.keep_to(wanted)?;
        Ok([switches, causes, self.newcomers.next_due()].into_iter().flatten().min())
    }

    fn take_events(&mut self) -> Vec<Event> {
        self.events.as_mut().map(std::mem::take).unwrap_or_default()
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.programs.reports.as_fd(), self.programs.waits.as_fd()]
    }

    fn drain(&mut self) -> bool {
        self.update_scope();
        self.enter(0, &mut Vec::new());
        self.drain_waits();
        self.programs.causes.drain(&self.resolver);
        let backlog = self.ledger.backlog() + self.stacks.as_ref().map_or(0, Stacks::backlog);
        backlog > MAX_BACKLOG + 2 * self.ledger.threads()
    }
}
