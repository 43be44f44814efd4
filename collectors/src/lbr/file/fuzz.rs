//! Fuzzes the reader of `perf.data`, and with it the decoder of records.

use std::{
    fs::File,
    io::{Seek, Write},
};

use nix::sys::memfd::{MFdFlags, memfd_create};
use perf_event_open_sys::bindings::*;

use super::{Stream, profile};
use crate::{lbr::record::Record, platform::branches::Entry};

pub fn check(input: &[u8]) -> bool {
    let mut file = File::from(memfd_create(c"perf.data", MFdFlags::MFD_CLOEXEC).unwrap());
    file.write_all(input).and_then(|()| file.rewind()).unwrap();
    let Ok(mut stream) = Stream::open(&file) else { return false };
    let mut samples = 0;
    let mut entries = 0;
    let mut taken = 0;
    let mut names_files = false;
    let outcome = stream.read(|record| {
        match record {
            Record::Sample(sample) => {
                samples += 1;
                entries += sample.entries().count();
                taken += sample.entries().filter(|entry| entry.was_taken()).count() as u64;
            }
            Record::Mapping(mapping) => names_files |= mapping.path.starts_with(b"/"),
            _ => {}
        }
        Ok(())
    });
    assert!(entries * Entry::BYTES <= input.len());
    // The profile would open whatever file the fuzzer had named.
    if outcome.is_err() || names_files {
        return false;
    }
    (&file).rewind().unwrap();
    let (profile, notes) = profile(&file).expect("it was readable a moment ago");
    let total = profile.totals.get(&None).copied().unwrap_or_default();
    assert_eq!((total.samples, total.branches, notes), (samples, taken, stream.notes));
    assert_eq!(profile.edges.values().map(|counts| counts.branches).sum::<u64>(), taken);
    taken > 0
}

fn record(kind: u32, misc: u32, words: &[u64]) -> Vec<u64> {
    let size = 8 + 8 * words.len() as u64;
    [&[u64::from(kind) | u64::from(misc) << 32 | size << 48], words].concat()
}

/// The same recording as a file, and as written to a pipe.
pub fn seeds() -> Vec<Vec<u8>> {
    let [magic, path] = [*b"PERFILE2", *b"program\0"].map(u64::from_le_bytes);
    let fields = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_BRANCH_STACK;
    let attributes = [80 << 32, 0, 0, fields.into(), 0, 1 << 18, 0, 0, 0, 0];
    let (thread, id) = (7 | 7 << 32, 3);
    let timed = |kind, misc, words: &[u64]| record(kind, misc, &[words, &[thread, 1, id]].concat());
    let records = [
        timed(PERF_RECORD_COMM, PERF_RECORD_MISC_COMM_EXEC, &[thread, path]),
        timed(PERF_RECORD_MMAP2, 0, &[thread, 0x1000, 0x1000, 0, 0, 0, 0, 0, path]),
        timed(PERF_RECORD_MMAP, 0, &[thread, 0x1400, 0x100, 0, path]),
        timed(PERF_RECORD_FORK, 0, &[8 | 7 << 32, 8 | 7 << 32, 1]),
        record(PERF_RECORD_SAMPLE, 0, &[thread, 2, id, 2, 0x1010, 0x1410, 1, 0x1800, 0x3000, 0x52]),
        timed(PERF_RECORD_LOST, 0, &[id, 5]),
        // The end of a round.
        record(68, 0, &[]),
    ]
    .concat();
    let event = record(64, 0, &[&attributes[..], &[id]].concat());
    let pipe = [&[magic, 16], &event[..], &event, &records].concat();

    // A header, an id, an event, the records, and where to find the one feature: build IDs.
    let (start, size) = (208, 8 * records.len() as u64);
    let header = [magic, 104, 96, 112, 96, start, size, 0, 0, 1 << 2, 0, 0, 0];
    let build_ids =
        [&[start + size + 16, 48], &record(0, 0, &[1, 2, 3, path << 32, path >> 32])[..]].concat();
    let file = [&header[..], &[id], &attributes, &[104, 8], &records, &build_ids].concat();
    [pipe, file].map(|words| bytemuck::cast_slice(&words).to_vec()).into()
}
