//! Prometheus's classic text format.

use prometheus::{TextEncoder, proto};
use stallscope_collectors::model::{Histogram, Kind, Subject, Value};

use super::{Family, Series, Snapshot};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Every eighth bucket, so each bound is 4 times the last: from 15 µs to 64 s.
fn classic_buckets() -> impl Iterator<Item = usize> {
    (16..Histogram::BUCKETS - 1).step_by(8)
}

/// Node histograms get buckets, and so do the workload histograms in `with_buckets`.
pub fn encode(snapshot: &Snapshot, with_buckets: &[String]) -> prometheus::Result<String> {
    let mut text = String::new();
    for Family { metric, series } in snapshot.families() {
        let has_buckets =
            metric.subject == Subject::Node || with_buckets.iter().any(|name| name == metric.name);
        let mut family = proto::MetricFamily::default();
        family.set_name(metric.name.into());
        family.set_help(metric.help.into());
        family.set_field_type(match metric.kind {
            Kind::Counter => proto::MetricType::COUNTER,
            Kind::Gauge(_) => proto::MetricType::GAUGE,
            Kind::Histogram => proto::MetricType::HISTOGRAM,
        });
        family.set_metric(
            series.iter().map(|series| convert(series, metric.kind, has_buckets)).collect(),
        );
        TextEncoder::new().encode_utf8(&[family], &mut text)?;
    }
    Ok(text)
}

fn convert(series: &Series, kind: Kind, has_buckets: bool) -> proto::Metric {
    let pairs = series.labels.iter().map(|(name, value)| {
        let mut pair = proto::LabelPair::default();
        pair.set_name((*name).into());
        pair.set_value(value.to_string());
        pair
    });
    let mut metric = proto::Metric::from_label(pairs.collect());
    match (&series.value, kind) {
        (Value::Histogram(histogram), _) => metric.set_histogram(coarsen(histogram, has_buckets)),
        (Value::Number(total), Kind::Counter) => {
            let mut counter = proto::Counter::default();
            counter.set_value(*total);
            metric.set_counter(counter);
        }
        (Value::Number(level), _) => {
            let mut gauge = proto::Gauge::default();
            gauge.set_value(*level);
            metric.set_gauge(gauge);
        }
    }
    metric
}

fn coarsen(histogram: &Histogram, has_buckets: bool) -> proto::Histogram {
    let buckets = classic_buckets().filter(|_| has_buckets).map(|last| {
        let mut bucket = proto::Bucket::default();
        bucket.set_upper_bound(Histogram::bound(last));
        bucket.set_cumulative_count(
            histogram.buckets().filter(|&(index, _)| index <= last).map(|(_, count)| count).sum(),
        );
        bucket
    });
    let mut classic = proto::Histogram::default();
    classic.set_sample_count(histogram.count());
    classic.set_sample_sum(histogram.sum);
    classic.set_bucket(buckets.collect());
    classic
}

#[cfg(test)]
mod tests {
    use stallscope_collectors::offcpu::metrics::RUNQUEUE_WAIT;

    use super::*;

    #[test]
    fn a_workload_histogram_has_buckets_only_on_request() {
        let mut waits = Histogram::default();
        // Bucket 80 ends at exactly 1 s.
        waits.add(80, 2);
        waits.add(81, 1);
        waits.sum = 3.0;
        let mut snapshot = Snapshot::default();
        snapshot.add(
            &RUNQUEUE_WAIT,
            vec![("cgroup", "/a\"b\\".into())],
            waits.into(),
            Default::default(),
        );

        let plain = encode(&snapshot, &[]).unwrap();
        assert_eq!(
            plain.lines().skip(2).collect::<Vec<_>>(),
            [
                r#"stallscope_runqueue_wait_seconds_bucket{cgroup="/a\"b\\",le="+Inf"} 3"#,
                r#"stallscope_runqueue_wait_seconds_sum{cgroup="/a\"b\\"} 3"#,
                r#"stallscope_runqueue_wait_seconds_count{cgroup="/a\"b\\"} 3"#,
            ]
        );
        let full = encode(&snapshot, &[RUNQUEUE_WAIT.name.into()]).unwrap();
        for line in [r#"le="0.25"} 0"#, r#"le="1"} 2"#, r#"le="4"} 3"#] {
            assert!(full.contains(line), "{line} is not in {full}");
        }
    }
}
