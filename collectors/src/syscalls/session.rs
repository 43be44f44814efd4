//! The running collector: reads the kernel's tallies, and turns slow calls into events.

use std::{
    os::fd::{AsFd, BorrowedFd},
    time::Duration,
};

use stallscope_ebpf::syscalls::{Loss, Mode, Thread, nature};

use super::{
    Call, Config, DURATION, ERRORS, NAME,
    catalog::{self, Selection, errno_label},
    decode::{Capture, Decoded, Decoder},
    pairing::{Paired, Pairing},
    programs::{Programs, Setup, name_in},
};
use crate::platform::{
    Attribute, Batch, Event, OpenCall, Problem, Services, Session, State,
    metric::Label,
    timing::{Limits, Scanner},
    workload::Resolver,
};

const RING_BYTES: u32 = 1 << 20;
/// An exec's entry is forgotten if its exit hasn't come by then.
const LONGEST_EXEC: Duration = Duration::from_secs(600);

/// What only spans need.
struct Spans {
    decoder: Decoder,
    pairing: Pairing,
    scanner: Scanner,
    events: Vec<Event>,
}

pub struct Syscalls {
    programs: Programs,
    spans: Option<Spans>,
    limitation: Option<Problem>,
}

fn label(name: Option<&'static str>) -> Label {
    name.unwrap_or("unknown").into()
}

impl Syscalls {
    pub fn start(config: &Config, services: &Services) -> Result<Self, State> {
        let selection = Selection::parse(&config.calls).map_err(|mistake| {
            State::Failed(Problem::new(mistake, "Correct collectors.syscalls.calls."))
        })?;
        let capture = Capture {
            buffer_bytes: config.buffer_bytes as u16,
            command_lines: config.command_lines,
        };
        let spans = (services.wants_events && !config.only_counts).then(|| Spans {
            decoder: Decoder::new(services.capabilities.btf().ok().as_ref(), capture),
            pairing: Pairing::default(),
            scanner: Scanner::default(),
            events: Vec::new(),
        });
        let setup = Setup {
            mode: if spans.is_some() { Mode::Spans } else { Mode::Count },
            selection: &selection,
            decoder: spans.as_ref().map(|spans| &spans.decoder),
            min_duration: config.trace_threshold,
            failed: config.trace_failed,
            max_threads: config.max_threads,
            max_series: config.max_series,
            ring_bytes: if spans.is_some() { RING_BYTES } else { 1 },
            trace_gaps: Limits::gaps(
                config.workload_traces_per_second,
                config.node_traces_per_second,
            ),
        };
        Ok(Self { programs: Programs::load(&setup, services)?, spans, limitation: None })
    }

    fn write_losses(&mut self, batch: &mut Batch) {
        let programs = &mut self.programs;
        let full = programs.take_lost(Loss::ThreadsFull);
        let skipped = programs.attached.take_skipped();
        batch.dropped(NAME, "threads_full", full);
        batch.dropped(NAME, "skipped_run", skipped);
        batch.dropped(NAME, "missed_exit", programs.take_lost(Loss::MissedExit));
        let spans = programs.take_lost(Loss::Call) + programs.take_lost(Loss::Result);
        batch.dropped(NAME, "records_full", spans);
        let preempted =
            (skipped > 0 && programs.can_be_preempted).then(Programs::preemption_problem);
        let problems = programs.tallies.limitations(NAME, full).into_iter().chain(preempted);
        self.limitation = problems.reduce(Problem::and);
    }
}

/// `None` if the call hasn't returned.
fn event(call: &Call, decoder: &Decoder, resolver: &Resolver) -> Option<Event> {
    let (end, _) = call.end?;
    let mut decoded = Decoded::default();
    call.decode(decoder, &mut decoded);
    let name = decoded.name().to_owned();
    let mut event =
        Event::new(name, resolver.thread(&call.thread_info), call.start.unwrap_or(end), end);
    let arguments = decoded.arguments().map(|argument| {
        (format!("stallscope.syscall.arg.{}", argument.name).into(), argument.text)
    });
    let rest = [
        ("stallscope.syscall.name", decoded.name()),
        ("stallscope.syscall.result", decoded.result()),
    ];
    event.attributes = (rest.into_iter().map(|(key, text)| (Label::from(key), text)))
        .chain(arguments)
        .map(|(key, text)| (key, Attribute::text(text.to_owned())))
        .collect();
    event.failure = decoded.errno().map(errno_label);
    event.counted_in.extend(call.start.map(|_| (&DURATION, vec![label(call.name())])));
    Some(event)
}

fn open_calls(thread: &Thread) -> Option<OpenCall> {
    let call = Call::of(thread)?;
    let is_idle = call.name().map_or(0, catalog::nature) & nature::IDLE != 0;
    (!is_idle).then_some(OpenCall { tid: call.thread_info.tid, start: call.start? })
}

impl Session for Syscalls {
    fn collect(&mut self, batch: &mut Batch) -> Result<(), Problem> {
        let Programs { tallies, resolver, limits, .. } = &mut self.programs;
        let name = |row| label(name_in(row as usize));
        tallies.write(batch, [&DURATION, &ERRORS], resolver, name)?;
        if let Some(spans) = &mut self.spans {
            limits.write(batch, NAME);
            spans.pairing.take_open(batch.end.minus(LONGEST_EXEC));
        }
        self.write_losses(batch);
        Ok(())
    }

    fn limitation(&self) -> Option<Problem> {
        self.limitation.clone()
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.programs.records.as_fd()]
    }

    fn drain(&mut self) -> bool {
        let Programs { resolver, scope_map, records, threads, .. } = &mut self.programs;
        scope_map.update(resolver);
        if let Some(Spans { decoder, pairing, scanner, events }) = &mut self.spans {
            scanner.scan(threads, open_calls);
            records.drain(|record| {
                pairing.add(record, |paired| {
                    if let Paired::Call(call) = paired {
                        events.extend(event(call, decoder, resolver));
                    }
                });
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
