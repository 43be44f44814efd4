//! Synthetic recordings that are cut, damaged, or not what they should be.

use std::{
    fs::{self, File},
    io::{Seek, Write},
    process::Stdio,
};

use flate2::{Compression, write::GzEncoder};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use stallscope_collectors::lbr::file;

use crate::{support::*, synthetic::*};

const SAMPLE_BYTES: usize = 48 + 24;

fn three_samples() -> Recording {
    let mut recording = Recording::new(&[(BRANCH_STACK, ANY)]);
    recording.map(1, 7, [0x1000, 0x1000, 0], "/absent/program");
    (2..5).for_each(|time| recording.sample(0, time, 7, &[[0x1000 + time, 0x1100, 2]]));
    recording
}

fn opened(data: &[u8]) -> File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(data).and_then(|()| file.rewind()).unwrap();
    file
}

#[test]
fn what_cannot_be_read_gets_a_message_that_says_which() {
    let whole = three_samples().file();
    let changed =
        |at: usize, bytes: &[u8]| [&whole[..at], bytes, &whole[at + bytes.len()..]].concat();
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(&whole).unwrap();
    let mut compressed = three_samples();
    compressed.record(81, &[0]);
    let branchless = Recording::new(&[(PERIOD, 0)]);
    for (data, cause, remedy) in [
        (Vec::new(), "is empty", "record it again"),
        (b"some text, long enough".into(), "is not a perf.data", "perf record -b"),
        (whole[..150].into(), "is cut off before its first record", "record it again"),
        (changed(0, b"2ELIFREP"), "the other byte order", "perf script"),
        (changed(16, &[0; 8]), "has a damaged header", "record it again"),
        (changed(75, &[1]), "is a folder, or part of one", "--threads"),
        (
            changed(whole.len() - SAMPLE_BYTES + 6, &[0, 0]),
            "has a damaged record",
            "record it again",
        ),
        (gzip.finish().unwrap(), "is compressed with gzip", "gzip -d"),
        (compressed.file(), "perf record -z", "without `-z`"),
        (compressed.pipe(), "perf record -z", "without `-z`"),
        (branchless.file(), "has no branch stacks", "perf record -b"),
        (branchless.pipe(), "has no branch stacks", "perf record -b"),
    ] {
        let (stdout, stderr) = Folder::with(&data).run(&[DATA], 1);
        assert_eq!(stdout, "");
        ["error: perf.data ", cause, remedy].iter().for_each(|part| assert_mentions(&stderr, part));
    }
}

#[test]
fn a_wrong_path_or_stream_is_named() {
    let (whole, folder) = (three_samples().file(), Folder::with(&three_samples().file()));
    assert_mentions(&folder.run(&["absent"], 1).1, "can't read absent: No such file");
    assert_mentions(&folder.run(&["."], 1).1, "is a folder");
    assert_mentions(&folder.run(&[DATA, "-o", "./perf.data"], 2).1, "would overwrite perf.data");
    assert_eq!(fs::read(folder.path(DATA)).unwrap(), whole);

    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(&whole).unwrap();
    let output = folder.report(&["-"]).stdin(Stdio::from(reader)).output().unwrap();
    assert_mentions(&String::from_utf8_lossy(&output.stderr), "the input is a pipe, but wasn't");
}

#[test]
fn a_cut_anywhere_in_the_samples_keeps_those_before_it_and_is_noted() {
    for (whole, is_pipe) in [(three_samples().file(), false), (three_samples().pipe(), true)] {
        for kept in 0..=3 * SAMPLE_BYTES {
            let data = &whole[..whole.len() - 3 * SAMPLE_BYTES + kept];
            let (profile, notes) = file::profile(&opened(data)).unwrap();
            assert_eq!(profile.edges.len(), kept / SAMPLE_BYTES);
            // Nothing says how long a stream was meant to be.
            let looks_whole = data == whole || is_pipe && kept % SAMPLE_BYTES == 0;
            assert_eq!(notes.is_cut, !looks_whole, "{kept}");
        }
    }
}

#[test]
fn an_unfinished_file_with_losses_is_read_with_a_note_on_each() {
    let mut recording = three_samples();
    recording.lose(9, 41);
    recording.record(9, &[1, 0x1000, 7, 10, 500]);
    let mut data = recording.file();
    // perf writes the size of the records last.
    data[48..56].fill(0);
    let folder = Folder::with(&data);
    let (_, notes) = folder.run(&[DATA], 0);
    for part in ["never finished", "41 records that perf lost", "1 record too short"] {
        assert_mentions(&notes, part);
    }
    let report = folder.json(DATA);
    assert!(report["total"]["samples"] == 3 && report["cut"] == true && report["lost"] == 41);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

    #[test]
    fn changed_bytes_give_an_error_or_no_more_branches_than_the_file_has_room_for(
        is_pipe: bool,
        changes in vec((any::<prop::sample::Index>(), prop_oneof![Just(0), Just(255), any::<u8>()], 1..9_usize), 1..5),
    ) {
        let mut recording = three_samples();
        recording.fork(5, 8, 7);
        recording.map(6, 8, [0x1800, 0x1000, 0], "/absent/library");
        recording.lose(7, 1);
        let mut data = if is_pipe { recording.pipe() } else { recording.file() };
        for (at, byte, count) in changes {
            let at = at.index(data.len());
            data[at..].iter_mut().take(count).for_each(|old| *old = byte);
        }
        match file::profile(&opened(&data)) {
            Ok((profile, _)) => {
                let branches: u64 = profile.totals.values().map(|counts| counts.branches).sum();
                prop_assert!(branches as usize <= data.len() / 24);
            }
            Err(error) => prop_assert!(matches!(error, file::Error::Unreadable(_))),
        }
    }
}
