//! A snapshot as export requests. The SDK can't take a histogram that is already aggregated, so
//! this fills the protocol's own types.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use opentelemetry_proto::tonic::{
    collector::metrics::v1::ExportMetricsServiceRequest,
    common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value},
    metrics::v1::{self as proto, exponential_histogram_data_point::Buckets, metric::Data},
    resource::v1::Resource,
};
use prost::Message;
use stallscope_collectors::platform::metric::{Kind, Metric, Unit, Value};
use stallscope_model::{Clocks, Exemplar, Histogram, Identity, Labels, Moment};

use super::{
    PIECE_ITEMS, Request,
    delta::{Delivered, Total},
    pack,
    resource::Resources,
};
use crate::{
    config::otlp::Histograms,
    metrics::{Series, Snapshot},
};

/// OpenTelemetry's bucket -1 ends at 1 s.
const INDEX_OF_BUCKET_0: i32 = -1 - Histogram::ONE_SECOND;
/// An explicit bucket takes this many of the kernel's, so that each bound is twice the last.
const PER_EXPLICIT_BUCKET: usize = 1 << Histogram::SCHEMA;
const CLOCK_STEP: Duration = Duration::from_secs(1);

/// Keeps the `old` reading unless the wall clock was stepped. Two readings differ by nanoseconds,
/// and a backend takes any change of a start time for a reset.
pub fn steady(old: Clocks, new: Clocks) -> Clocks {
    let drift = old.wall_time(new.monotonic).duration_since(new.wall);
    if drift.unwrap_or_else(|behind| behind.duration()) < CLOCK_STEP { old } else { new }
}

/// How one export is written.
#[derive(Clone, Copy)]
pub struct Form<'a> {
    pub clocks: Clocks,
    pub now: Moment,
    pub histograms: Histograms,
    /// `None` sends totals.
    pub deltas: Option<&'a Delivered>,
}

pub fn encode(snapshot: &Snapshot, resources: &Resources, form: Form) -> Vec<Request> {
    let mut subjects = BTreeMap::<Option<&Labels>, Vec<_>>::new();
    for family in snapshot.families() {
        for series in &family.series {
            let labels = series.workload.as_ref().map(Identity::labels);
            subjects.entry(labels).or_default().push((family.metric, series));
        }
    }
    let mut requests = Vec::new();
    for all in subjects.into_values() {
        let workload = all[0].1.workload.as_ref();
        let attributes = workload.map_or_else(|| resources.node(), |own| resources.workload(own));
        let attributes = attributes.iter().map(|(key, value)| attribute(key, value)).collect();
        let resource = Resource { attributes, ..Resource::default() };
        for piece in all.chunks(PIECE_ITEMS) {
            let metrics = piece
                .chunk_by(|a, b| a.0.name == b.0.name)
                .map(|family| metric(family[0].0, family.iter().map(|&(_, series)| series), form));
            let body = request(resource.clone(), metrics.collect()).encode_to_vec();
            let totals = piece.iter().filter(|(metric, _)| {
                form.deltas.is_some() && !matches!(metric.kind, Kind::Gauge(_))
            });
            let totals =
                totals.map(|(metric, series)| Total::of(metric.name, series, form.now)).collect();
            pack(&mut requests, Request { body, items: piece.len() as u64, totals });
        }
    }
    requests
}

fn request(resource: Resource, metrics: Vec<proto::Metric>) -> ExportMetricsServiceRequest {
    let scope = Some(InstrumentationScope {
        name: "stallscope".into(),
        version: env!("CARGO_PKG_VERSION").into(),
        ..InstrumentationScope::default()
    });
    ExportMetricsServiceRequest {
        resource_metrics: vec![proto::ResourceMetrics {
            resource: Some(resource),
            scope_metrics: vec![proto::ScopeMetrics { scope, metrics, ..Default::default() }],
            ..Default::default()
        }],
    }
}

fn metric<'a>(metric: &Metric, all: impl Iterator<Item = &'a Series>, form: Form) -> proto::Metric {
    let time = |moment| nanoseconds(form.clocks.wall_time(moment));
    let (mut numbers, mut exponentials, mut explicits) = (Vec::new(), Vec::new(), Vec::new());
    for series in all {
        let attributes = series.labels.iter().map(|(key, value)| attribute(key, value)).collect();
        let gain;
        let (value, start_time_unix_nano) = match (metric.kind, form.deltas) {
            (Kind::Gauge(_), _) => (&series.value, 0),
            (_, None) => (&series.value, time(series.start)),
            (_, Some(delivered)) => {
                gain = delivered.gain(metric.name, series, form.now);
                (&gain.0, time(gain.1))
            }
        };
        let time_unix_nano = time(form.now);
        match (value, form.histograms) {
            (Value::Number(number), _) => numbers.push(proto::NumberDataPoint {
                attributes,
                start_time_unix_nano,
                time_unix_nano,
                value: Some(proto::number_data_point::Value::AsDouble(*number)),
                ..Default::default()
            }),
            (Value::Histogram(histogram), Histograms::Exponential) => {
                exponentials.push(proto::ExponentialHistogramDataPoint {
                    attributes,
                    start_time_unix_nano,
                    time_unix_nano,
                    ..exponential(histogram)
                })
            }
            (Value::Histogram(histogram), Histograms::Explicit) => {
                explicits.push(proto::HistogramDataPoint {
                    attributes,
                    start_time_unix_nano,
                    time_unix_nano,
                    ..explicit(histogram)
                })
            }
        }
    }
    let aggregation_temporality = match form.deltas {
        Some(_) => proto::AggregationTemporality::Delta.into(),
        None => proto::AggregationTemporality::Cumulative.into(),
    };
    let data = match (metric.kind, form.histograms) {
        (Kind::Gauge(_), _) => Data::Gauge(proto::Gauge { data_points: numbers }),
        (Kind::Counter, _) => Data::Sum(proto::Sum {
            data_points: numbers,
            aggregation_temporality,
            is_monotonic: true,
        }),
        (Kind::Histogram, Histograms::Exponential) => {
            Data::ExponentialHistogram(proto::ExponentialHistogram {
                data_points: exponentials,
                aggregation_temporality,
            })
        }
        (Kind::Histogram, Histograms::Explicit) => {
            Data::Histogram(proto::Histogram { data_points: explicits, aggregation_temporality })
        }
    };
    // The standard translation to Prometheus puts these suffixes back.
    let name = metric.name.trim_end_matches("_total");
    let (name, unit) = match metric.unit {
        Unit::Seconds => (name.trim_end_matches("_seconds"), "s"),
        Unit::Bytes => (name.trim_end_matches("_bytes"), "By"),
        Unit::Ratio => (name.trim_end_matches("_ratio"), "1"),
        // With "1", a gauge would be taken for a ratio.
        Unit::Count => (name, "{count}"),
    };
    proto::Metric {
        name: name.replacen('_', ".", 1),
        description: metric.help.into(),
        unit: unit.into(),
        data: Some(data),
        ..Default::default()
    }
}

fn exponential(histogram: &Histogram) -> proto::ExponentialHistogramDataPoint {
    proto::ExponentialHistogramDataPoint {
        count: histogram.count(),
        sum: Some(histogram.sum),
        scale: Histogram::SCHEMA,
        zero_threshold: Histogram::ZERO_THRESHOLD,
        positive: histogram.buckets().next().map(|(first, _)| Buckets {
            offset: first as i32 + INDEX_OF_BUCKET_0,
            bucket_counts: histogram.buckets().map(|(_, count)| count).collect(),
        }),
        exemplars: histogram.exemplars().iter().map(exemplar).collect(),
        ..Default::default()
    }
}

fn explicit(histogram: &Histogram) -> proto::HistogramDataPoint {
    let ends = (0..Histogram::BUCKETS - 1).step_by(PER_EXPLICIT_BUCKET);
    let explicit_bounds: Vec<_> = ends.map(Histogram::bound).collect();
    let mut bucket_counts = vec![0; explicit_bounds.len() + 1];
    for (bucket, count) in histogram.buckets() {
        bucket_counts[bucket.div_ceil(PER_EXPLICIT_BUCKET)] += count;
    }
    proto::HistogramDataPoint {
        count: histogram.count(),
        sum: Some(histogram.sum),
        explicit_bounds,
        bucket_counts,
        exemplars: histogram.exemplars().iter().map(exemplar).collect(),
        ..Default::default()
    }
}

fn exemplar(exemplar: &Exemplar) -> proto::Exemplar {
    proto::Exemplar {
        time_unix_nano: nanoseconds(exemplar.time),
        trace_id: exemplar.trace_id.into(),
        span_id: exemplar.span_id.into(),
        value: Some(proto::exemplar::Value::AsDouble(exemplar.seconds)),
        ..Default::default()
    }
}

fn attribute(key: &str, text: &str) -> KeyValue {
    let value = AnyValue { value: Some(any_value::Value::StringValue(text.into())) };
    KeyValue { key: key.into(), value: Some(value), ..KeyValue::default() }
}

fn nanoseconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64)
}
