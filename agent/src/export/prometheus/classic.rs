//! The classic text format, which has neither exemplars nor native histograms.

use std::io::Write;

use prometheus::{TextEncoder, proto};
use stallscope_collectors::platform::metric::{Kind, Value};
use stallscope_model::Histogram;

use super::{classic_buckets, le};
use crate::metrics::{Family, Series};

pub fn write(body: &mut Vec<u8>, family: &Family, has_buckets: bool) -> anyhow::Result<()> {
    let Family { metric, series } = family;
    let mut family = proto::MetricFamily::default();
    family.set_name(metric.name.into());
    family.set_help(metric.help.into());
    family.set_field_type(match metric.kind {
        Kind::Counter => proto::MetricType::COUNTER,
        Kind::Gauge(_) => proto::MetricType::GAUGE,
        Kind::Histogram => proto::MetricType::HISTOGRAM,
    });
    family.set_metric(series.iter().map(|one| convert(one, metric.kind, has_buckets)).collect());

    let bucket = format!("{}_bucket", metric.name);
    for line in TextEncoder::new().encode_to_string(&[family])?.split_inclusive('\n') {
        match line.starts_with(&bucket).then(|| split_at_bound(line)).flatten() {
            // The library has a spelling of its own.
            Some((before, bound, after)) => write!(body, "{before}\"{}\"{after}", le(bound))?,
            None => body.extend(line.as_bytes()),
        }
    }
    Ok(())
}

/// A bucket's last label is `le`.
fn split_at_bound(line: &str) -> Option<(&str, f64, &str)> {
    let (rest, after) = line.rsplit_once('"')?;
    let (before, bound) = rest.rsplit_once('"')?;
    Some((before, bound.parse().ok()?, after))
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
    // The library adds `+Inf`.
    let finite = classic_buckets(histogram, has_buckets).filter(|ours| ours.bound.is_finite());
    let buckets = finite.map(|ours| {
        let mut bucket = proto::Bucket::default();
        bucket.set_upper_bound(ours.bound);
        bucket.set_cumulative_count(ours.cumulative_count);
        bucket
    });
    let mut classic = proto::Histogram::default();
    classic.set_sample_count(histogram.count());
    classic.set_sample_sum(histogram.sum);
    classic.set_bucket(buckets.collect());
    classic
}
