//! The running collector: reads the kernel's tallies, and turns slow calls into events.

use std::{
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
};

use aya::maps::{Array, MapData};
use bytemuck::bytes_of;
use stallscope_ebpf::funclat::{Call, Loss, Missing, Settings, Thread};
use stallscope_model::Moment;

use super::{
    Config, Mechanism, NAME, Pool, metrics,
    probes::{Probed, Probes, Refused},
    snapshots::Snapshots,
};
use crate::platform::{
    Attribute, Batch, Event, OpenCall, Problem, Services, Session, State,
    abi::errno_label,
    bpf::{Attached, Loading, Losses, Ring, parse},
    clock,
    metric::Label,
    symbols::Symbols,
    timing::{Limits, Scanner, Table, Tallies},
    workload::{Resolver, ScopeMap},
};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/funclat.o");

const RING_BYTES: u32 = 1 << 20;
/// How many functions' troubles one message tells of.
const MAX_REPORTED: usize = 8;

/// What only spans need.
struct Spans {
    calls: Ring,
    symbols: Arc<Symbols>,
    threads: Table<u64, Thread>,
    limits: Limits,
    scanner: Scanner,
    snapshots: Option<Snapshots>,
    events: Vec<Event>,
}

pub struct Funclat {
    probes: Probes,
    /// The kernel's count for each function, as last read.
    missed: Vec<u64>,
    counts_skips: bool,
    resolver: Resolver,
    scope_map: ScopeMap,
    tallies: Tallies,
    unmatched: Losses,
    losses: Losses,
    spans: Option<Spans>,
    /// What went wrong in the last period.
    problems: Vec<Problem>,
    lifecycle: Attached,
    began: Moment,
}

fn about(function: &str, problem: &Problem) -> Problem {
    Problem::new(format!("{function}: {}", problem.cause), &problem.remedy)
}

/// Several problems as one, with each remedy once.
fn combine(problems: impl Iterator<Item = Problem>) -> Option<Problem> {
    problems.take(MAX_REPORTED).reduce(|all, next| match all.remedy.contains(&next.remedy) {
        true => Problem::new(format!("{}; and {}", all.cause, next.cause), all.remedy),
        false => all.and(next),
    })
}

impl Funclat {
    pub fn start(config: &Config, services: &Services) -> Result<Self, State> {
        let wants_events = services.wants_events;
        let snapshots = (wants_events && config.lbr).then(|| Snapshots::start(services));
        let settings = Settings {
            snapshots: snapshots.as_ref().is_some_and(|snapshots| snapshots.are_taken).into(),
            trace_threshold: if wants_events {
                config.trace_threshold.as_nanos() as u64
            } else {
                0
            },
            trace_failed: config.trace_failed.into(),
        };
        let gaps = Limits::gaps(config.workload_traces_per_second, config.node_traces_per_second);
        let globals = [("SETTINGS", bytes_of(&settings)), ("TRACE_GAPS", bytes_of(&gaps))];
        let mut sizes =
            vec![("CALLS", if wants_events { RING_BYTES } else { 1 }), Limits::size(wants_events)];
        sizes.extend(Tallies::sizes(config.max_series));
        let mut loading = Loading::for_threads(
            (NAME, OBJECT),
            services.loader(),
            config.max_threads,
            &globals,
            &sizes,
        )?;
        let resolver = services.resolver()?;
        let mut scope_map = ScopeMap::open(&mut loading, &services.host)?;
        scope_map.update(&resolver);
        loading.follow_callers("on_task_free", "sched_process_free")?;
        let lifecycle = loading.finish();

        let mut since: Array<MapData, u64> = loading.map("ATTACHED")?;
        let note = |function| _ = since.set(function, clock::now().as_nanos(), 0);
        let probes =
            Probes::attach(config, services, &mut loading, note).map_err(State::Unsupported)?;
        if probes.probed.is_empty() {
            let problems =
                probes.refused.iter().map(|refused| about(&refused.name, &refused.problem));
            return Err(combine(problems).map_or(State::Disabled, State::Unsupported));
        }
        for Probed { name, mechanism, .. } in &probes.probed {
            tracing::debug!("{name} is probed by {}", mechanism.name());
        }
        for pool in &config.maxactive_for {
            if !probes.probed.iter().any(|probed| pool.functions.matches(&probed.name)) {
                tracing::warn!(
                    "the pool size {pool} is for no function that is probed; correct its name, or remove it"
                );
            }
        }
        let spans = wants_events.then(|| -> Result<_, State> {
            Ok(Spans {
                calls: loading.map("CALLS")?,
                symbols: services.symbols(false),
                threads: Table::open(&mut loading, "THREADS")?,
                limits: Limits::open(&mut loading)?,
                scanner: Scanner::default(),
                snapshots,
                events: Vec::new(),
            })
        });
        Ok(Self {
            spans: spans.transpose()?,
            missed: vec![0; probes.probed.len()],
            counts_skips: services.capabilities.types().is_ok_and(|types| types.counts_skips),
            probes,
            resolver,
            scope_map,
            tallies: Tallies::open(&mut loading)?,
            unmatched: loading.map("UNMATCHED")?,
            losses: loading.map("LOSSES")?,
            problems: Vec::new(),
            lifecycle,
            began: clock::now(),
        })
    }

    fn write_misses(&mut self, batch: &mut Batch) {
        let profile = self
            .probes
            .events
            .as_ref()
            .ok()
            .and_then(|events| events.misses().ok())
            .unwrap_or_default();
        let mut all_missed = 0;
        let mut all_unmatched = 0;
        for ((probed, last), number) in self.probes.probed.iter().zip(&mut self.missed).zip(0..) {
            let name = || Label::from(probed.name.clone());
            batch.node(&metrics::MECHANISM, [name(), probed.mechanism.name().into()], 1.0);
            let [_, returns] =
                [(Missing::Entry, "entry"), (Missing::Return, "return")].map(|(missing, label)| {
                    let count = self.unmatched.take(missing.place(number));
                    batch.node(&metrics::UNMATCHED, [name(), label.into()], count as f64);
                    all_unmatched += count;
                    count
                });
            // Only tracefs tells a kretprobe's misses.
            let is_kretprobe = probed.mechanism == Mechanism::Kretprobe;
            if !(if is_kretprobe { probed.pool.is_some() } else { self.counts_skips }) {
                continue;
            }
            let no_slot: u64 =
                probed.events.iter().filter_map(|event| profile.get(&event.name)).sum();
            let total = (no_slot + probed.attached.skipped_runs()).max(*last);
            let missed = total - std::mem::replace(last, total);
            batch.node(&metrics::MISSED, [name()], missed as f64);
            all_missed += missed;
            if let Some(pool) = probed.pool.filter(|_| no_slot > 0 && missed + returns > 0) {
                self.problems.push(pool_too_small(&probed.name, pool));
            }
        }
        for Refused { name, .. } in self.probes.refused.iter().filter(|refused| refused.is_named) {
            batch.node(&metrics::MECHANISM, [name.clone().into(), "none".into()], 1.0);
        }
        batch.dropped(NAME, "missed", all_missed);
        batch.dropped(NAME, "unmatched", all_unmatched);
    }

    fn default_pools(&self) -> Option<Problem> {
        let error = self.probes.events.as_ref().err()?;
        self.probes.probed.iter().find(|probed| probed.mechanism == Mechanism::Kretprobe)?;
        Some(Problem::new(
            format!(
                "tracefs isn't writable ({error}), so kretprobes have the kernel's small default pool, and miss returns of functions that sleep"
            ),
            "Mount tracefs writable at /sys/kernel/tracing and run as root, or grant CAP_SYS_ADMIN where it isn't mounted.",
        ))
    }
}

fn pool_too_small(function: &str, pool: u32) -> Problem {
    let remedy = match pool {
        Pool::LARGEST.. => "That is the kernel's limit. Use fexit, which has no pool.".into(),
        _ => format!(
            "Raise it: collectors.funclat.maxactive_for = [\"{function}={0}\"], or --maxactive {function}={0}.",
            Pool::LARGEST
        ),
    };
    Problem::new(
        format!("{function}: returns were missed, since its maxactive is only {pool}"),
        remedy,
    )
}

fn event(call: &Call, probes: &Probes, resolver: &Resolver, symbols: &Symbols) -> Option<Event> {
    let Probed { name, mechanism, has_result, .. } = probes.probed.get(call.function as usize)?;
    let start = Moment::from_nanos(call.start);
    let end = Moment::from_nanos(call.end);
    let mut event = Event::new(name.clone(), resolver.thread(&call.thread_info), start, end);
    event.attributes = vec![
        ("code.function.name".into(), Attribute::text(name.clone())),
        ("stallscope.function.mechanism".into(), Attribute::text(mechanism.name())),
    ];
    event.attributes.extend(
        has_result.then(|| ("stallscope.function.result".into(), Attribute::Integer(call.result))),
    );
    event.failure = (call.errno() != 0).then(|| errno_label(call.errno()));
    event.stack = Some(symbols.stack(None, call.frames.get(..call.depth as usize)?, &[]));
    event.counted_in.push((&metrics::DURATION, vec![name.clone().into()]));
    Some(event)
}

impl Session for Funclat {
    fn collect(&mut self, batch: &mut Batch) -> Result<(), Problem> {
        let probed = &self.probes.probed;
        let name = |number: u32| {
            probed.get(number as usize).map(|probed| probed.name.clone()).unwrap_or_default().into()
        };
        self.tallies.write(batch, [&metrics::DURATION, &metrics::ERRORS], &self.resolver, name)?;
        let full = self.losses.take(Loss::ThreadsFull as usize);
        batch.dropped(NAME, "threads_full", full);
        batch.dropped(NAME, "skipped_run", self.lifecycle.take_skipped());
        self.problems = self.tallies.limitations(NAME, full);
        self.write_misses(batch);
        if let Some(spans) = &mut self.spans {
            batch.dropped(NAME, "records_full", self.losses.take(Loss::CallsFull as usize));
            spans.limits.write(batch, NAME);
            spans.snapshots.iter_mut().for_each(|snapshots| snapshots.write(batch));
        }
        Ok(())
    }

    fn limitation(&self) -> Option<Problem> {
        let refused = self.probes.refused.iter().filter(|refused| refused.is_named);
        let refused = refused.map(|refused| about(&refused.name, &refused.problem));
        let snapshots =
            self.spans.as_ref().and_then(|spans| spans.snapshots.as_ref()?.limitation());
        combine(
            self.problems
                .iter()
                .cloned()
                .chain(self.default_pools())
                .chain(snapshots)
                .chain(refused),
        )
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.spans.iter().map(|spans| spans.calls.as_fd()).collect()
    }

    fn drain(&mut self) -> bool {
        self.scope_map.update(&self.resolver);
        if let Some(Spans { calls, symbols, threads, scanner, snapshots, events, .. }) =
            &mut self.spans
        {
            scanner.scan(threads, |thread| {
                let start = Moment::from_nanos(thread.outermost()?.start);
                // An earlier one may have begun before its return was probed.
                (start >= self.began).then_some(OpenCall { tid: thread.caller.tid, start })
            });
            calls.drain(|record| {
                let Some((call, rest)) = parse::<Call>(record) else { return };
                let Some(mut event) = event(&call, &self.probes, &self.resolver, symbols) else {
                    return;
                };
                if let Some((snapshots, (snapshot, _))) = snapshots.as_mut().zip(parse(rest)) {
                    let starts = &self.probes.probed[call.function as usize].addresses;
                    event.last_branches = snapshots.last_branches(starts, &snapshot, symbols);
                }
                events.push(event);
            });
        }
        false
    }

    fn take_events(&mut self) -> Vec<Event> {
        self.spans.as_mut().map(|spans| std::mem::take(&mut spans.events)).unwrap_or_default()
    }

    fn take_open_calls(&mut self) -> Option<Vec<OpenCall>> {
        self.spans.as_mut()?.scanner.news.take()
    }
}
