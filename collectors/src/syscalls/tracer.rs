//! Gives every call that is asked for, for `stallscope trace`.

use std::{os::fd::AsFd, sync::Arc, time::Duration};

use nix::poll::{PollFd, PollFlags, poll};
use rustc_hash::FxHashMap;
use serde::Serialize;
use stallscope_ebpf::{
    syscalls::{Loss, Mode},
    workload::WorkloadId,
};
use stallscope_model::Moment;

use super::{
    Call, Ending,
    catalog::Selection,
    decode::{Capture, Decoded, Decoder},
    needs,
    pairing::{Paired, Pairing},
    programs::{Programs, Setup},
};
use crate::platform::{
    Problem, Services, State, clock,
    workload::{Resolver, Workload},
};

/// The kernel wakes the reader sooner if the ring is filling.
const POLL_MILLISECONDS: u16 = 20;
const UPKEEP_GAP: Duration = Duration::from_millis(100);
/// A call that has taken this long is shown before it returns.
const SHOW_UNFINISHED_AFTER: Duration = Duration::from_secs(1);

pub struct Request {
    pub selection: Selection,
    /// `None` reads no memory, and gives arguments as numbers.
    pub capture: Option<Capture>,
    pub min_duration: Duration,
    pub only_failed: bool,
    pub max_threads: u32,
    pub ring_bytes: u32,
}

pub enum Seen<'a> {
    /// It has returned, or will never be seen to.
    Call(&'a Call, &'a Decoded, &'a Workload),
    /// It is taking long, and will be given again.
    Waiting(&'a Call, &'a Decoded),
    Ending(Ending),
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Lost {
    /// Calls that weren't given.
    pub calls: u64,
    /// Calls that were given without their results.
    pub results: u64,
    /// How often there was no room for a thread, whose calls then go unseen.
    pub threads: u64,
    /// How often the kernel skipped a program, for any thread of the node. Each can hide one call.
    pub skipped_runs: u64,
}

/// Dresses calls for the reader.
struct CallFormatter {
    decoder: Decoder,
    decoded: Decoded,
    /// Asking for a name takes a lock.
    workloads: FxHashMap<WorkloadId, Arc<Workload>>,
}

impl CallFormatter {
    fn call<'a>(&'a mut self, call: &'a Call, resolver: &Resolver) -> Seen<'a> {
        call.decode(&self.decoder, &mut self.decoded);
        let workload_id = call.thread_info.workload_id;
        Seen::Call(
            call,
            &self.decoded,
            self.workloads.entry(workload_id).or_insert_with(|| resolver.named(workload_id)),
        )
    }
}

pub struct Tracer {
    request: Request,
    programs: Programs,
    pairing: Pairing,
    formatter: CallFormatter,
    began: Moment,
    kept_up: Moment,
}

impl Request {
    fn filters_results(&self) -> bool {
        self.only_failed || !self.min_duration.is_zero()
    }

    /// Whether a call has lasted long enough by `now`, as far as is known since tracing `began`.
    fn is_long(&self, call: &Call, began: Moment, now: Moment) -> bool {
        let end = call.end.map_or(now, |(end, _)| end);
        end.since(call.start.unwrap_or(if call.was_found { began } else { end }))
            >= self.min_duration
    }
}

impl Tracer {
    pub fn start(request: Request, services: &Services) -> Result<Self, State> {
        services.capabilities.require(&needs()).map_err(State::Unsupported)?;
        let btf = request.capture.and_then(|_| services.capabilities.btf().ok());
        let nothing = Capture { buffer_bytes: 0, command_lines: false };
        let decoder = Decoder::new(btf.as_ref(), request.capture.unwrap_or(nothing));
        let setup = Setup {
            mode: if request.filters_results() { Mode::Filter } else { Mode::Stream },
            selection: &request.selection,
            decoder: request.capture.map(|_| &decoder),
            min_duration: request.min_duration,
            failed: request.only_failed,
            max_threads: request.max_threads,
            max_series: 1,
            ring_bytes: request.ring_bytes,
            trace_gaps: [0; 2],
        };
        let programs = Programs::load(&setup, services)?;
        let formatter =
            CallFormatter { decoder, decoded: Decoded::default(), workloads: FxHashMap::default() };
        Ok(Self {
            request,
            programs,
            pairing: Pairing::default(),
            formatter,
            began: clock::now(),
            kept_up: clock::now(),
        })
    }

    /// Takes the programs out of the kernel, even while the reader is held up by its output.
    pub fn detacher(&self) -> impl FnOnce() + use<> {
        let attached = Arc::clone(&self.programs.attached);
        move || attached.detach()
    }

    /// Waits a moment, and gives what has happened, in order for each thread.
    pub fn read(&mut self, mut each: impl FnMut(Seen)) {
        let ring = PollFd::new(self.programs.records.as_fd(), PollFlags::POLLIN);
        let _ = poll(&mut [ring], POLL_MILLISECONDS);
        let now = clock::now();
        if self.drain(&mut each) && now.since(self.kept_up) >= UPKEEP_GAP {
            self.kept_up = now;
            self.programs.scope_map.update(&self.programs.resolver);
            let CallFormatter { decoder, decoded, workloads } = &mut self.formatter;
            workloads.clear();
            if !self.request.filters_results() {
                self.pairing.announce(now.minus(SHOW_UNFINISHED_AFTER), |call| {
                    call.decode(decoder, decoded);
                    each(Seen::Waiting(call, decoded));
                });
            }
        }
    }

    /// Gives the rest, and then the calls that haven't returned.
    pub fn finish(mut self, mut each: impl FnMut(Seen)) -> (Lost, Option<Problem>) {
        self.programs.attached.detach();
        while !self.drain(&mut each) {}
        let now = clock::now();
        let mut open = self.pairing.take_open(now);
        if self.request.filters_results() {
            self.programs.threads.read(|_, _, thread| open.extend(Call::of(thread)));
            open.sort_by_key(|call| (call.thread_info.tid, std::cmp::Reverse(call.start)));
            open.dedup_by_key(|call| call.thread_info.tid);
        }
        open.retain(|call| {
            !self.request.only_failed && self.request.is_long(call, self.began, now)
        });
        open.sort_by_key(|call| call.start);
        for call in &open {
            each(self.formatter.call(call, &self.programs.resolver));
        }

        let programs = &mut self.programs;
        let lost = Lost {
            calls: programs.take_lost(Loss::Call),
            results: programs.take_lost(Loss::Result) + programs.take_lost(Loss::MissedExit),
            threads: programs.take_lost(Loss::ThreadsFull),
            skipped_runs: programs.attached.take_skipped(),
        };
        let is_preempted = lost.skipped_runs > 0 && programs.can_be_preempted;
        (lost, is_preempted.then(Programs::preemption_problem))
    }

    fn drain(&mut self, each: &mut impl FnMut(Seen)) -> bool {
        let Programs { records, resolver, .. } = &mut self.programs;
        records.drain(|record| {
            self.pairing.add(record, |paired| match paired {
                Paired::Call(call) if self.request.is_long(call, self.began, self.kept_up) => {
                    each(self.formatter.call(call, resolver))
                }
                Paired::Ending(ending) if !self.request.filters_results() => {
                    each(Seen::Ending(ending))
                }
                _ => {}
            });
        })
    }
}
