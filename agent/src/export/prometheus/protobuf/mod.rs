//! Delimited protobuf, the only format with native histograms.

pub(super) mod wire;

use std::time::{SystemTime, UNIX_EPOCH};

use prost::{EncodeError, Message};
use stallscope_collectors::platform::metric::{Kind, Value};
use stallscope_model::{Clocks, Exemplar, Histogram};

use super::{classic_buckets, exemplar_labels, foremost, unit};
use crate::metrics::{Family, Series};

pub fn write(
    body: &mut Vec<u8>,
    family: &Family,
    has_buckets: bool,
    clocks: Clocks,
) -> Result<(), EncodeError> {
    let Family { metric, series } = family;
    let convert = |series: &Series| {
        let created = Some(timestamp(clocks.wall_time(series.start)));
        let mut one = wire::Metric { labels: pairs(&series.labels), ..Default::default() };
        match (&series.value, metric.kind) {
            (Value::Histogram(ours), _) => {
                one.histogram = Some(wire::Histogram { created, ..histogram(ours, has_buckets) })
            }
            (&Value::Number(value), Kind::Counter) => {
                one.counter = Some(wire::Counter { value, created })
            }
            (&Value::Number(value), _) => one.gauge = Some(wire::Gauge { value }),
        }
        one
    };
    let message = |series: &[Series]| wire::MetricFamily {
        name: metric.name.into(),
        help: metric.help.into(),
        kind: match metric.kind {
            Kind::Counter => wire::COUNTER,
            Kind::Gauge(_) => wire::GAUGE,
            Kind::Histogram => wire::HISTOGRAM,
        },
        metrics: series.iter().map(convert).collect(),
        unit: unit(metric).unwrap_or_default().into(),
    };
    // Prometheus 3.5 skips as many of a series' exemplars as it has read earlier in the message.
    let has_exemplars = |series: &Series| matches!(&series.value, Value::Histogram(ours) if !ours.exemplars().is_empty());
    series
        .split_inclusive(has_exemplars)
        .try_for_each(|part| message(part).encode_length_delimited(body))
}

fn histogram(ours: &Histogram, has_buckets: bool) -> wire::Histogram {
    // Prometheus refuses an exemplar that is older than the series' last.
    let mut exemplars: Vec<_> = ours.exemplars().iter().collect();
    exemplars.sort_by_key(|exemplar| exemplar.time);
    let mut native = wire::Histogram {
        count: ours.count(),
        sum: ours.sum,
        classic: classic(ours, has_buckets),
        schema: Histogram::SCHEMA,
        // This also marks an empty histogram as native.
        zero_threshold: Histogram::ZERO_THRESHOLD,
        exemplars: exemplars.into_iter().map(exemplar).collect(),
        ..Default::default()
    };
    let mut next_index = 0;
    let mut last_count = 0;
    for (bucket, count) in ours.buckets().filter(|&(_, count)| count > 0) {
        let index = bucket as i32 - Histogram::ONE_SECOND;
        match native.spans.last_mut() {
            Some(span) if index == next_index => span.length += 1,
            _ => native.spans.push(wire::Span { offset: index - next_index, length: 1 }),
        }
        native.deltas.push(count.wrapping_sub(last_count).cast_signed());
        next_index = index + 1;
        last_count = count;
    }
    native
}

/// Prometheus 2.42 gives a native histogram one exemplar a scrape: the first that it finds on the
/// classic buckets. So those below the foremost have none, or an old one would hide it for good.
fn classic(ours: &Histogram, has_buckets: bool) -> Vec<wire::Bucket> {
    let mut foremost = foremost(ours.exemplars().iter());
    let buckets = classic_buckets(ours, has_buckets).map(|bucket| {
        let shown = match foremost {
            Some(_) => foremost.take_if(|one| Histogram::bound(one.bucket()) <= bucket.bound),
            None => bucket.exemplar,
        };
        wire::Bucket {
            cumulative_count: bucket.cumulative_count,
            bound: bucket.bound,
            exemplar: shown.map(exemplar),
        }
    });
    buckets.collect()
}

fn exemplar(ours: &Exemplar) -> wire::Exemplar {
    wire::Exemplar {
        labels: pairs(&exemplar_labels(ours)),
        value: ours.seconds,
        time: Some(timestamp(ours.time)),
    }
}

fn pairs(labels: &[(&str, impl AsRef<str>)]) -> Vec<wire::LabelPair> {
    labels
        .iter()
        .map(|(name, value)| wire::LabelPair { name: (*name).into(), value: value.as_ref().into() })
        .collect()
}

fn timestamp(time: SystemTime) -> wire::Timestamp {
    let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    wire::Timestamp {
        seconds: since.as_secs().cast_signed(),
        nanos: since.subsec_nanos().cast_signed(),
    }
}
