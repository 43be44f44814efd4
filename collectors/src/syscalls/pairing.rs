//! Joins the records of a call's entry and exit.

use std::time::Duration;

use rustc_hash::FxHashMap;
use stallscope_ebpf::{
    syscalls::{Entry, Exit, Head, Thread, ThreadExit},
    workload::{Caller, ThreadInfo},
};
use stallscope_model::Moment;

use super::{
    catalog::{self, Abi},
    decode::{self, Decoded, Decoder},
};
use crate::platform::bpf::parse;

/// One system call.
#[derive(Clone, Debug)]
pub struct Call {
    /// As the call began.
    pub thread_info: ThreadInfo,
    pub is_compat: bool,
    pub number: i32,
    /// `None` if that wasn't seen: it was before tracing began, or seccomp refused the call.
    pub start: Option<Moment>,
    /// With the result. `None` if it hasn't returned.
    pub end: Option<(Moment, i64)>,
    /// The thread was asleep in it when tracing began.
    pub was_found: bool,
    arguments: [u64; 6],
    items: Vec<u8>,
}

impl Call {
    fn new(head: &Head, entry: &Entry, items: Vec<u8>) -> Self {
        Self {
            thread_info: ThreadInfo {
                tid: head.tid,
                pid: entry.pid,
                workload_id: entry.workload_id,
                name: entry.name,
            },
            is_compat: head.flags & Head::COMPAT != 0,
            number: entry.number,
            start: (entry.start != 0).then(|| Moment::from_nanos(entry.start)),
            end: None,
            was_found: head.flags & Head::FOUND != 0,
            arguments: entry.arguments,
            items,
        }
    }

    /// The call that a thread is in, without what its arguments point to.
    pub(super) fn of(thread: &Thread) -> Option<Self> {
        let Thread { caller, start, arguments, number, is_compat, .. } = *thread;
        let head = Head { tid: caller.tid, flags: u32::from(is_compat) * Head::COMPAT };
        let Caller { pid, workload_id, .. } = caller;
        let entry = Entry { start, pid, number, arguments, workload_id, name: [0; 16] };
        (start != 0).then(|| Self::new(&head, &entry, Vec::new()))
    }

    pub fn name(&self) -> Option<&'static str> {
        catalog::name(Abi::of(self.is_compat), self.number)
    }

    pub fn duration(&self) -> Option<Duration> {
        Some(self.end?.0.since(self.start?))
    }

    pub fn decode(&self, decoder: &Decoder, into: &mut Decoded) {
        let Self { number, arguments, ref items, .. } = *self;
        let abi = Abi::of(self.is_compat);
        let result = self.end.map(|(_, result)| result);
        decoder.decode(&decode::Call { abi, number, arguments, result, items }, into);
    }
}

/// A thread's end.
#[derive(Clone, Copy, Debug)]
pub struct Ending {
    pub tid: u32,
    pub pid: u32,
    pub time: Moment,
    /// As `wait` gives it. `None` if an exec in another thread has taken its place.
    pub status: Option<i32>,
}

pub enum Paired<'a> {
    Call(&'a Call),
    Ending(Ending),
}

struct Open {
    call: Call,
    is_announced: bool,
}

#[derive(Default)]
pub struct Pairing {
    /// By the thread's id at entry, which the exit's record repeats even if an exec changed it.
    open: FxHashMap<u32, Open>,
    spare: Vec<u8>,
}

impl Pairing {
    pub fn add(&mut self, record: &[u8], mut done: impl FnMut(Paired)) -> Option<()> {
        let (head, rest) = parse::<Head>(record)?;
        let has = |flag| head.flags & flag != 0;
        let (exit, rest) = parse_if::<Exit>(has(Head::HAS_EXIT), rest)?;
        let (entry, items) = parse_if::<Entry>(has(Head::HAS_ENTRY), rest)?;

        if has(Head::FOUND) && self.open.contains_key(&head.tid) {
            return None;
        }
        let mut call = self.open.remove(&head.tid).map(|open| open.call);
        // Its return is a whole record, which can have more of its arguments.
        let found = call.take_if(|call| call.start.is_none() && has(Head::HAS_ENTRY));
        // It never returned, or its result was lost.
        if let Some(earlier) = call.take_if(|_| has(Head::HAS_ENTRY | Head::GONE)) {
            done(Paired::Call(&earlier));
        }
        if has(Head::GONE) {
            let ThreadExit { time, pid, status, .. } = parse(record)?.0;
            let time = Moment::from_nanos(time);
            let status = (!has(Head::REPLACED)).then_some(status);
            done(Paired::Ending(Ending { tid: head.tid, pid, time, status }));
            return Some(());
        }
        let begin = || Some(Call::new(&head, &entry?, std::mem::take(&mut self.spare)));
        let mut call = call.or_else(begin)?;
        call.items.extend_from_slice(items);
        call.was_found |= found.is_some() && call.start.is_none();
        let Some(exit) = exit else {
            self.open.insert(head.tid, Open { call, is_announced: false });
            return Some(());
        };
        if !has(Head::WITHDRAWN) {
            call.end = Some((Moment::from_nanos(exit.end), exit.result));
            done(Paired::Call(&call));
        }
        self.spare = call.items;
        self.spare.clear();
        Some(())
    }

    /// Gives each call that began before `limit` and hasn't returned, once.
    pub fn announce(&mut self, limit: Moment, mut each: impl FnMut(&Call)) {
        for open in self.open.values_mut().filter(|open| open.call.start < Some(limit)) {
            if !std::mem::replace(&mut open.is_announced, true) {
                each(&open.call);
            }
        }
    }

    /// Takes the calls that began before `limit` and haven't returned.
    pub fn take_open(&mut self, limit: Moment) -> Vec<Call> {
        let old = self.open.extract_if(|_, open| open.call.start < Some(limit));
        old.map(|(_, open)| open.call).collect()
    }
}

fn parse_if<T: bytemuck::Pod>(is_there: bool, bytes: &[u8]) -> Option<(Option<T>, &[u8])> {
    if is_there { parse(bytes).map(|(part, rest)| (Some(part), rest)) } else { Some((None, bytes)) }
}

#[cfg(test)]
mod tests {
    use bytemuck::bytes_of;
    use proptest::prelude::*;

    use super::{super::decode::Capture, *};

    fn record(tid: u32, start: u64, flags: u32, rest: &[u8]) -> Vec<u8> {
        let mut record = bytes_of(&Head { tid, flags }).to_vec();
        if flags & Head::HAS_EXIT != 0 {
            record.extend(bytes_of(&Exit { end: start + 5, result: 7 }));
        }
        if flags & Head::HAS_ENTRY != 0 {
            record.extend(bytes_of(&Entry {
                start,
                number: libc::SYS_read as i32,
                ..Entry::default()
            }));
        }
        [&record, rest].concat()
    }

    #[test]
    fn a_result_joins_its_own_entry_and_no_other() {
        let (entry, exit) = (Head::HAS_ENTRY, Head::HAS_EXIT);
        let (mut pairing, mut seen) = (Pairing::default(), Vec::new());
        for record in [
            record(1, 10, entry, b"a"),
            record(2, 11, entry, b"b"),
            record(1, 10, exit, b"c"),
            // The result of the call at 11 was lost.
            record(2, 20, entry | exit, b"d"),
            record(1, 30, entry, b""),
            record(1, 30, exit | Head::WITHDRAWN, b""),
            record(1, 40, entry, b"e"),
            bytes_of(&ThreadExit {
                head: Head { tid: 1, flags: Head::GONE },
                time: 50,
                pid: 1,
                status: 7,
            })
            .into(),
        ] {
            pairing.add(&record, |paired| {
                seen.push(match paired {
                    Paired::Call(call) => {
                        format!("{} {:?}", call.items.escape_ascii(), call.duration())
                    }
                    Paired::Ending(ending) => format!("{:?}", ending.status),
                })
            });
        }
        assert_eq!(seen, ["ac Some(5ns)", "b None", "d Some(5ns)", "e None", "Some(7)"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(6),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn no_records_cause_a_panic_or_more_calls_than_entries(
            records in prop::collection::vec((0..3_u32, 0..3_u64, 0..128_u32, any::<Vec<u8>>(), 0..300_usize), 0..20),
        ) {
            let decoder = Decoder::new(None, Capture { buffer_bytes: 32, command_lines: true });
            let (mut pairing, mut calls) = (Pairing::default(), 0);
            for (tid, start, flags, items, length) in &records {
                let mut record = record(*tid, *start, *flags, items);
                record.truncate(*length);
                pairing.add(&record, |paired| if let Paired::Call(call) = paired {
                    call.decode(&decoder, &mut Decoded::default());
                    calls += 1;
                });
            }
            let entries = records.iter().filter(|record| record.2 & Head::HAS_ENTRY != 0);
            prop_assert!(calls <= entries.count());
        }
    }
}
