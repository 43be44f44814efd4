use proptest::{prelude::*, strategy::ValueTree, test_runner::TestRunner};

use super::*;
use crate::period::tests::{content, period, seeded, totals};

fn sample() -> Period {
    let mut runner = TestRunner::new(seeded());
    let mut sum = Period::default();
    (0..10).for_each(|n| sum.add(&period(n).new_tree(&mut runner).unwrap().current()));
    sum
}

fn bytes() -> Vec<u8> {
    Recording::new(sample(), None).into_bytes().unwrap()
}

fn with_content(content: &[u8]) -> Vec<u8> {
    let mut gzip = GzEncoder::new(b"stallscope recording 1\n".to_vec(), Compression::fast());
    gzip.write_all(content).unwrap();
    gzip.finish().unwrap()
}

fn error(input: impl Read) -> Error {
    Recording::read(input).unwrap_err()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_period_comes_back_whole(period in period(0)) {
        let recording = Recording::new(period, Some("node".into()));
        let expected = content(&recording.period);
        let read = Recording::read(&recording.into_bytes().unwrap()[..]).unwrap();
        prop_assert_eq!(content(&read.period), expected);
    }
}

#[test]
fn every_cut_is_called_one() {
    let bytes = bytes();
    assert!(matches!(error(&bytes[..0]), Error::Empty));
    for length in (1..bytes.len())
        .filter(|length| length % 16 == 0 || *length < 64 || bytes.len() - length < 16)
    {
        assert!(matches!(error(&bytes[..length]), Error::CutShort), "{length}");
    }
}

#[test]
fn a_changed_byte_is_noticed() {
    let mut bytes = bytes();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    assert!(matches!(error(&bytes[..]), Error::Damaged(_) | Error::CutShort));
    assert!(matches!(error(&with_content(b"\xa1\x61a\x01")[..]), Error::Damaged(_)));
}

#[test]
fn other_files_are_told_apart_by_their_first_line() {
    assert!(matches!(error(&b"stallscope recording 2\nanything"[..]), Error::Newer(2)));
    for foreign in [&b"{\"workloads\": []}"[..], b"\x1f\x8b\x08\0", b"stallscope recording 0\n"] {
        assert!(matches!(error(foreign), Error::Foreign));
    }
    assert!(matches!(error(io::repeat(0)), Error::Foreign));
    let utf16: Vec<u8> =
        "\u{feff}stallscope recording 1\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for text in
        [&b"stallscope recording 1\r\n"[..], b"\xef\xbb\xbfstallscope recording 1\n", &utf16]
    {
        assert!(matches!(error(text), Error::TreatedAsText));
    }
}

#[test]
fn too_much_is_refused_whether_packed_or_not() {
    assert!(matches!(error(b"stallscope recording 1\n".chain(io::repeat(0))), Error::TooLarge));
    let bomb = with_content(&vec![0; MAX_BYTES as usize + 1]);
    assert!(matches!(error(&bomb[..]), Error::TooLarge));
}

#[test]
fn a_period_that_is_too_large_is_folded_until_it_fits_and_keeps_its_time() {
    let period = sample();
    let mut whole = Vec::new();
    ciborium::into_writer(&period, &mut whole).unwrap();
    let limit = whole.len() as u64 * 2 / 3;
    let bytes = Recording::new(period.clone(), None).into_bytes_within(limit).unwrap();
    let read = Recording::read(&bytes[..]).unwrap().period;
    assert!(read.stacks.iter().len() < period.stacks.by_name(true).len());
    assert_eq!(totals(&read), totals(&period));
}
