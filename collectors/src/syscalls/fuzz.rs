//! Fuzzes the pairing of records, or the printing of one call: the first byte says which.

use bytemuck::bytes_of;
use stallscope_ebpf::syscalls::{Entry, Exit, Head, ThreadExit};
use stallscope_model::Moment;

use super::{
    decode::{Decoded, fuzz as printing},
    pairing::{Paired, Pairing},
};
use crate::platform::bpf::parse;

pub fn check(input: &[u8]) -> bool {
    match input {
        [0, call @ ..] => printing::check(call),
        [_, records @ ..] => check_pairing(records),
        [] => false,
    }
}

/// Each record follows a byte with its length.
fn check_pairing(mut rest: &[u8]) -> bool {
    let (mut pairing, mut decoded) = (Pairing::default(), Decoded::default());
    let (mut entries, mut calls) = (0, 0);
    while let Some(record) = rest.split_off_first().and_then(|&n| rest.split_off(..usize::from(n)))
    {
        let flags = parse::<Head>(record).map_or(0, |(head, _)| head.flags);
        entries += usize::from(flags & Head::HAS_ENTRY != 0);
        pairing.add(record, |paired| {
            let Paired::Call(call) = paired else { return };
            assert_eq!(call.duration().is_some(), call.start.is_some() && call.end.is_some());
            call.decode(&printing::DECODER, &mut decoded);
            printing::check_text(&decoded);
            calls += 1;
        });
    }
    let (end, mut announced) = (Moment::from_nanos(u64::MAX), 0);
    for _ in 0..2 {
        pairing.announce(end, |_| announced += 1);
    }
    let open = pairing.take_open(end).len();
    assert_eq!(announced, open, "an open call is announced once");
    assert!(calls + open <= entries, "no call is made up or given twice");
    calls > 0
}

pub fn seeds() -> Vec<Vec<u8>> {
    let head = |flags| Head { tid: 1, flags };
    let entry = Entry { start: 10, number: libc::SYS_read as i32, ..Entry::default() };
    let exit = Exit { end: 15, result: 7 };
    let records = [
        [bytes_of(&head(Head::HAS_ENTRY)), bytes_of(&entry)].concat(),
        [bytes_of(&head(Head::HAS_EXIT)), bytes_of(&exit)].concat(),
        [bytes_of(&head(Head::HAS_ENTRY | Head::FOUND)), bytes_of(&entry)].concat(),
        bytes_of(&ThreadExit { head: head(Head::GONE), time: 20, pid: 1, status: 0 }).into(),
    ];
    let framed = records.map(|record| [vec![record.len() as u8], record].concat());
    let calls = printing::seeds().map(|call| [vec![0], call].concat());
    calls.chain([[vec![1], framed.concat()].concat()]).collect()
}
