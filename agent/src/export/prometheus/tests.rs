use std::time::UNIX_EPOCH;

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use prost::Message;
use stallscope_collectors::{
    offcpu::metrics::{RUNQUEUE_WAIT, STALL},
    platform::{clock, metric::THREAD_SECONDS},
};

use super::{protobuf::wire, *};

fn exemplar(seconds: f64, at: u64) -> Exemplar {
    let time = UNIX_EPOCH + Duration::from_millis(at * 1000 + 5);
    Exemplar { seconds, time, trace_id: [0x0a; 16], span_id: [0x0b; 8] }
}

/// Counted in the buckets that the kernel would choose.
fn histogram_of(waits: &[f64]) -> Histogram {
    let mut histogram = Histogram::default();
    for &seconds in waits {
        histogram.add(exemplar(seconds, 0).bucket(), 1);
        histogram.sum += seconds;
    }
    histogram
}

fn snapshot_of(metric: &'static Metric, histogram: Histogram) -> Snapshot {
    let mut snapshot = Snapshot::default();
    let labels = vec![("cgroup", "/a\"b\\\n".into())];
    snapshot.add(metric, labels, histogram.into(), Default::default());
    snapshot
}

fn text(format: Format, snapshot: &Snapshot, with_buckets: &[String]) -> String {
    let settings = config::Metrics { classic_buckets: with_buckets.into(), ..Default::default() };
    String::from_utf8(format.encode(snapshot, &settings, clock::both()).unwrap()).unwrap()
}

fn native(metric: &'static Metric, histogram: Histogram) -> wire::Histogram {
    let body = Format::Protobuf
        .encode(&snapshot_of(metric, histogram), &Default::default(), clock::both())
        .unwrap();
    let mut family = wire::MetricFamily::decode_length_delimited(&body[..]).unwrap();
    family.metrics.remove(0).histogram.unwrap()
}

/// Each bucket's index and count, as a scraper works them out.
fn expand(native: &wire::Histogram) -> Vec<(i32, i64)> {
    let mut index = 0;
    let mut count = 0;
    let mut deltas = native.deltas.iter();
    let mut buckets = Vec::new();
    for span in &native.spans {
        index += span.offset;
        for _ in 0..span.length {
            count += deltas.next().unwrap();
            buckets.push((index, count));
            index += 1;
        }
    }
    assert_eq!(deltas.next(), None);
    buckets
}

#[test]
fn a_workload_histogram_has_classic_buckets_only_on_request() {
    let snapshot = snapshot_of(&RUNQUEUE_WAIT, histogram_of(&[1.0, 1.0, 1.125]));
    for format in [Format::Classic, Format::OpenMetrics] {
        let plain = text(format, &snapshot, &[]);
        assert_eq!(
            plain.lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>(),
            [
                r#"stallscope_runqueue_wait_seconds_bucket{cgroup="/a\"b\\\n",le="+Inf"} 3"#,
                r#"stallscope_runqueue_wait_seconds_sum{cgroup="/a\"b\\\n"} 3.125"#,
                r#"stallscope_runqueue_wait_seconds_count{cgroup="/a\"b\\\n"} 3"#,
            ]
        );
        let full = text(format, &snapshot, &[RUNQUEUE_WAIT.name.into()]);
        for end in [r#""1.52587890625e-05"} 0"#, r#""0.25"} 0"#, r#""1.0"} 2"#, r#""4.0"} 3"#] {
            assert!(full.contains(&format!(",le={end}\n")), "{end} is not in {full}");
        }
    }
}

#[test]
fn openmetrics_names_a_counter_without_its_suffix_and_marks_the_end() {
    let mut snapshot = Snapshot::default();
    snapshot.add(&THREAD_SECONDS, Vec::new(), 1.5.into(), Default::default());
    let text = text(Format::OpenMetrics, &snapshot, &[]);
    assert_eq!(
        text.lines().filter(|line| !line.starts_with("# HELP")).collect::<Vec<_>>(),
        [
            "# TYPE stallscope_thread_seconds counter",
            "# UNIT stallscope_thread_seconds seconds",
            "stallscope_thread_seconds_total 1.5",
            "# EOF"
        ]
    );
}

#[test]
fn a_lone_bucket_shows_the_longest_of_the_latest_exemplars() {
    let mut waits = histogram_of(&[5.0, 0.3, 0.03]);
    for (seconds, at) in [(5.0, 100), (0.3, 200), (0.03, 210)] {
        waits.add_exemplar(exemplar(seconds, at));
    }
    let snapshot = snapshot_of(&RUNQUEUE_WAIT, waits.clone());
    let end = r#"le="+Inf"} 3 # {trace_id="0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a0a",span_id="0b0b0b0b0b0b0b0b"} 0.3 200.005"#;
    assert!(text(Format::OpenMetrics, &snapshot, &[]).lines().any(|line| line.ends_with(end)));
    assert!(!text(Format::Classic, &snapshot, &[]).contains("trace_id"));

    let native = native(&RUNQUEUE_WAIT, waits);
    let [only] = &native.classic[..] else { panic!("{native:?}") };
    assert_eq!((only.bound, only.exemplar.as_ref().unwrap().value), (f64::INFINITY, 0.3));
}

#[test]
fn protobuf_has_every_exemplar_in_order_of_time_and_the_foremost_on_the_first_bucket() {
    let mut waits = histogram_of(&[5.0, 0.3, 0.03]);
    for (seconds, at) in [(0.3, 200), (5.0, 110), (0.03, 100)] {
        waits.add_exemplar(exemplar(seconds, at));
    }
    let native = native(&STALL, waits);
    let all = native.exemplars.iter().map(|one| (one.value, one.time.as_ref().unwrap().seconds));
    assert_eq!(all.collect::<Vec<_>>(), [(0.03, 100), (5.0, 110), (0.3, 200)]);
    let classic =
        native.classic.iter().filter_map(|one| Some((one.bound, one.exemplar.as_ref()?.value)));
    assert_eq!(classic.collect::<Vec<_>>(), [(1.0, 0.3), (16.0, 5.0)]);
}

#[test]
fn native_buckets_end_at_powers_of_two_and_an_empty_histogram_is_native() {
    let some = native(&STALL, histogram_of(&[1e-7, 0.5, 1.0, 1.0, 1.1, 4.0]));
    assert_eq!((some.schema, some.count, some.zero_count), (2, 6, 0));
    assert_eq!(expand(&some), [(-80, 1), (-4, 1), (0, 2), (1, 1), (8, 1)]);
    assert_eq!(native(&STALL, Histogram::default()).zero_threshold, 1.0 / 2_097_152.0);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    /// Both ends of the bucket are checked, so it holds however a scraper interpolates.
    #[test]
    fn the_bucket_of_the_p99_is_within_a_fifth_of_the_truth(
        longest in -5.9..2.33_f64,
        shares in prop::collection::vec(0.0..=1.0_f64, 1..500),
    ) {
        // From 1 µs to 214 s.
        let wait = |share: &f64| 10_f64.powf(-6.0 + share * (longest + 6.0));
        let mut waits: Vec<f64> = shares.iter().map(wait).collect();
        waits.sort_by(f64::total_cmp);
        let rank = (waits.len() * 99).div_ceil(100);
        let truth = waits[rank - 1];

        let native = native(&STALL, histogram_of(&waits));
        let mut seen = 0;
        let (index, _) = expand(&native).into_iter().find(|(_, count)| {
            seen += count;
            seen >= rank as i64
        }).unwrap();
        for end in [index - 1, index] {
            let bound = 2_f64.powf(f64::from(end) / 2_f64.powi(native.schema));
            prop_assert!((bound / truth - 1.0).abs() <= 0.2, "{bound} for {truth}");
        }
    }
}

#[test]
fn no_protobuf_message_has_two_series_with_exemplars() {
    let mut snapshot = Snapshot::default();
    for (state, has_exemplar) in [("runqueue", false), ("io", true), ("memory", true)] {
        let mut waits = histogram_of(&[0.3]);
        if has_exemplar {
            waits.add_exemplar(exemplar(0.3, 100));
        }
        snapshot.add(&STALL, vec![("state", state.into())], waits.into(), Default::default());
    }
    let body = Format::Protobuf.encode(&snapshot, &Default::default(), clock::both()).unwrap();
    let mut rest = &body[..];
    let next = |_| wire::MetricFamily::decode_length_delimited(&mut rest).unwrap().metrics.len();
    assert_eq!(([(); 2].map(next), rest.len()), ([2, 1], 0));
}
