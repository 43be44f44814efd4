//! Properties of the decoder and the tally. Every record here is synthetic.

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use stallscope_model::Counts;

use super::{
    order::Order,
    record::{Layout, Record},
    session::figures,
    tally::{CodeOffset, Tally},
    *,
};
use crate::platform::{branches::Entry, capability::Machine, workload::Scope};

const BRANCH_STACK: u64 = 1 << 11;
const HW_INDEX: u64 = 1 << 17;

fn record(kind: u64, words: &[u64]) -> Vec<u8> {
    let header = kind | (8 + 8 * words.len() as u64) << 48;
    bytemuck::cast_slice(&[&[header], words].concat()).to_vec()
}

/// A sample's fields in the order of perf_event_open(2), each under its bit of `sample_type`.
fn sample(layout: Layout, entries: &[[u64; 3]], filler: &[u64]) -> Vec<u8> {
    let (count, format) = (filler.len() as u64, layout.read_format);
    let ones = |bits: u64| vec![7; (format & bits).count_ones() as usize];
    let read = match format & 8 {
        0 => [vec![7], ones(0b1_0111)].concat(),
        _ => [vec![count], ones(0b11), [vec![7], ones(0b1_0100)].concat().repeat(filler.len())]
            .concat(),
    };
    let index = vec![31; usize::from(layout.branch_sample_type & HW_INDEX != 0)];
    let fields = [
        (16, vec![77]),
        (0, vec![0x40_1000]),
        (1, vec![12 | 13 << 32]),
        (2, vec![99]),
        (3, vec![7]),
        (6, vec![77]),
        (9, vec![7]),
        (7, vec![7]),
        (8, vec![7]),
        (4, read),
        (5, [&[count], filler].concat()),
        (10, [&[4 + 8 * count], filler].concat()),
        (11, [vec![entries.len() as u64], index, entries.concat()].concat()),
        (12, [&[2], filler].concat()),
        (14, vec![7]),
        (15, vec![7]),
        (19, vec![7]),
        (21, vec![555]),
        (22, vec![7]),
        (23, vec![7]),
    ];
    let present = fields.into_iter().filter(|(bit, _)| layout.sample_type >> bit & 1 == 1);
    record(9, &present.flat_map(|(_, words)| words).collect::<Vec<_>>())
}

fn layouts() -> impl Strategy<Value = Layout> {
    (0..1_u64 << 24, 0..32_u64, 0..1_u64 << 20, any::<bool>()).prop_map(
        |(fields, read_format, branch_sample_type, has_trailer)| {
            // Without AUX data, which the writer above doesn't know.
            Layout {
                sample_type: fields & !(1 << 20),
                read_format,
                branch_sample_type,
                has_trailer,
            }
        },
    )
}

fn tally(samples: &[Vec<[u64; 3]>]) -> Tally {
    let mut tally = Tally::default();
    for entries in samples {
        let sample = Sample { branches: Some(bytemuck::cast_slice(entries)), ..Sample::default() };
        tally.add(0, &sample, |offset| CodeOffset { image: 0, offset });
    }
    tally
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn fields_are_found_whatever_lies_around_them(
        layout in layouts(),
        entries in vec(any::<[u64; 3]>(), 0..33),
        filler in vec(any::<u64>(), 0..5),
    ) {
        let bytes = sample(layout, &entries, &filler);
        let given = |bits: u64, value: u64| Some(value).filter(|_| layout.sample_type & bits != 0);
        let expected = Sample {
            ip: given(1, 0x40_1000).unwrap_or(0),
            pid: given(2, 12).unwrap_or(0) as u32,
            tid: given(2, 13).unwrap_or(0) as u32,
            cgroup: given(1 << 21, 555).unwrap_or(0),
            branches: given(BRANCH_STACK, 0).map(|_| bytemuck::cast_slice(&entries)),
        };
        prop_assert_eq!(layout.decode(&bytes), Some(Record::Sample(expected)));
        prop_assert_eq!(layout.time(&bytes), given(4, 99));
        prop_assert_eq!(layout.id(&bytes), given(1 << 16 | 1 << 6, 77));
    }

    #[test]
    fn a_sample_that_is_cut_in_or_before_its_entries_is_refused(
        layout in layouts(),
        entries in vec(any::<[u64; 3]>(), 0..4),
    ) {
        let layout = Layout { sample_type: layout.sample_type & 0x1_0fff | BRANCH_STACK, ..layout };
        let bytes = sample(layout, &entries, &[1, 2]);
        for length in 0..bytes.len() {
            prop_assert_eq!(layout.decode(&bytes[..length]), None);
        }
    }

    #[test]
    fn any_bytes_give_no_more_entries_than_they_hold(
        layout in layouts(),
        kind in prop_oneof![Just(9), 0..24_u64],
        words in vec(prop_oneof![0..4_u64, any::<u64>(), Just(u64::MAX / 3 + 1)], 0..40),
    ) {
        let bytes = record(kind, &words);
        let _ = (layout.time(&bytes), layout.id(&bytes));
        if let Some(Record::Sample(sample)) = layout.decode(&bytes) {
            prop_assert!(sample.entries().count() * Entry::BYTES < bytes.len());
        }
    }

    #[test]
    fn edges_add_up_to_what_the_entries_say(
        samples in vec(vec((0..3_u64, 0..3_u64, 0..3_u64, 0..3_u64), 0..9), 1..9),
    ) {
        let entry = |&(from, to, verdict, cycles)| [from, to, verdict | cycles << 4];
        let tally = tally(&samples.iter().map(|all| all.iter().map(entry).collect()).collect::<Vec<_>>());
        let filled: Vec<_> = samples.concat().into_iter().filter(|all| all.0 + all.1 > 0).collect();
        let mut sum = Counts { samples: samples.len() as u64, ..Counts::default() };
        for (edge, counts) in tally.edges() {
            let own = || filled.iter().filter(|all| (all.0, all.1) == (edge.from.offset, edge.to.unwrap().offset));
            prop_assert_eq!(counts, Counts {
                samples: 0,
                branches: own().count() as u64,
                judged: own().filter(|all| all.2 != 0).count() as u64,
                mispredicted: own().filter(|all| all.2 == 1).count() as u64,
                timed: own().filter(|all| all.3 != 0).count() as u64,
                cycles: own().map(|all| all.3).sum(),
            });
            sum += counts;
        }
        prop_assert_eq!((tally.totals[&0], sum.branches), (sum, filled.len() as u64));
    }

    #[test]
    fn records_leave_whole_and_in_order_of_time(times in vec(0..20_u8, 0..50), early in 0..20_u64) {
        let mut expected: Vec<_> =
            times.iter().enumerate().map(|(index, &time)| vec![time; index + 1]).collect();
        let (mut order, mut released) = (Order::default(), Vec::new());
        expected.iter().for_each(|record| order.push(record[0].into(), record, ()));
        for until in [early, u64::MAX] {
            order.release(until, |record, ()| {
                released.push(record.to_vec());
                if u64::from(record[0]) <= until { Ok(()) } else { Err("too early") }
            }).unwrap();
        }
        expected.sort();
        prop_assert_eq!(released, expected);
    }
}

#[test]
fn a_flood_of_edges_leaves_the_table_bounded_and_the_hot_one_and_the_totals_exact() {
    let samples: Vec<_> = (2..300_002).map(|cold| vec![[1, 1, 0], [cold, cold, 0]]).collect();
    let tally = tally(&samples);
    assert!(tally.edges().count() <= table::MAX_ROWS);
    assert_eq!(tally.edges().map(|(_, counts)| counts.branches).max(), Some(300_000));
    assert_eq!(tally.totals[&0].branches, 600_000);
}

#[test]
fn a_figure_that_the_hardware_does_not_give_has_no_series() {
    // PERF_BR_SPEC_WRONG_PATH, and PERF_BR_NON_SPEC_CORRECT_PATH.
    assert_eq!(tally(&[vec![[1, 2, 1 << 24], [1, 2, 2 << 24]]]).totals[&0].branches, 1);
    let metrics = |flags| -> Vec<_> {
        let counts = tally(&[vec![[1, 2, flags]; 3]]).totals[&0];
        figures(counts).map(|(metric, value)| (&metric.name[15..], value)).collect()
    };
    let always = [("samples_total", 1), ("branches_total", 3)];
    assert_eq!(metrics(0), always);
    assert_eq!(metrics(0b10)[2..], [("mispredicted_branches_total", 0)]);
    assert_eq!(
        metrics(5 << 4 | 1)[2..],
        [("mispredicted_branches_total", 3), ("cycles_total", 15)]
    );
}

#[test]
fn brs_refuses_a_filter_by_kind_before_the_kernel_does() {
    let (machine, filter) = (Machine::zen3(), "any_call".parse().unwrap());
    let services = Services::new(machine.host(), Scope::Node);
    let state = Sampler::start(&Config { filter, ..Config::default() }, &services).err().unwrap();
    assert!(state.to_string().starts_with("unsupported: AMD BRS can't choose"), "{state}");
}
