//! Prometheus's three formats, and the view of a histogram that they share.

mod classic;
mod openmetrics;
mod protobuf;

use std::time::Duration;

use stallscope_collectors::platform::metric::{Metric, Unit};
use stallscope_model::{Clocks, Exemplar, Histogram};

use crate::{
    config,
    metrics::{Family, Snapshot},
};

/// For this long, an exemplar keeps its place against shorter ones, so that a scrape gets to see it.
const EXEMPLAR_HOLD: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Classic,
    OpenMetrics,
    Protobuf,
}

impl Format {
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Classic => "text/plain; version=0.0.4; charset=utf-8",
            Self::OpenMetrics => "application/openmetrics-text; version=1.0.0; charset=utf-8",
            Self::Protobuf => {
                "application/vnd.google.protobuf; proto=io.prometheus.client.MetricFamily; encoding=delimited"
            }
        }
    }

    pub fn encode(
        self,
        snapshot: &Snapshot,
        settings: &config::Metrics,
        clocks: Clocks,
    ) -> anyhow::Result<Vec<u8>> {
        let mut body = Vec::new();
        for family @ Family { metric, .. } in snapshot.families() {
            let has_buckets = settings.has_classic_buckets(metric);
            match self {
                Self::Classic => classic::write(&mut body, family, has_buckets)?,
                Self::OpenMetrics => openmetrics::write(&mut body, family, has_buckets)?,
                Self::Protobuf => protobuf::write(&mut body, family, has_buckets, clocks)?,
            }
        }
        if self == Self::OpenMetrics {
            body.extend(b"# EOF\n");
        }
        Ok(body)
    }
}

struct ClassicBucket<'a> {
    bound: f64,
    cumulative_count: u64,
    exemplar: Option<&'a Exemplar>,
}

/// Every eighth bucket, so each bound is 4 times the last: from 15 µs to 64 s. Then `+Inf`, which
/// every histogram has.
fn classic_buckets(
    histogram: &Histogram,
    has_buckets: bool,
) -> impl Iterator<Item = ClassicBucket<'_>> {
    let finite = (16..Histogram::BUCKETS - 1).step_by(8).filter(move |_| has_buckets);
    let ends = finite.map(|last| (last, Histogram::bound(last)));
    let mut first = 0;
    let mut cumulative_count = 0;
    ends.chain([(Histogram::BUCKETS, f64::INFINITY)]).map(move |(last, bound)| {
        let covered = std::mem::replace(&mut first, last + 1)..=last;
        let counts = histogram.buckets().filter(|(index, _)| covered.contains(index));
        cumulative_count += counts.map(|(_, count)| count).sum::<u64>();
        let exemplars = histogram.exemplars().iter().filter(|one| covered.contains(&one.bucket()));
        ClassicBucket { bound, cumulative_count, exemplar: foremost(exemplars) }
    })
}

/// Where only one exemplar fits: the longest of the latest.
fn foremost<'a>(exemplars: impl Iterator<Item = &'a Exemplar> + Clone) -> Option<&'a Exemplar> {
    let latest = exemplars.clone().map(|exemplar| exemplar.time).max()?;
    exemplars
        .filter(|exemplar| {
            latest.duration_since(exemplar.time).is_ok_and(|age| age <= EXEMPLAR_HOLD)
        })
        .max_by(|a, b| a.seconds.total_cmp(&b.seconds))
}

fn exemplar_labels(exemplar: &Exemplar) -> [(&'static str, String); 2] {
    [
        ("trace_id", format!("{:032x}", u128::from_be_bytes(exemplar.trace_id))),
        ("span_id", format!("{:016x}", u64::from_be_bytes(exemplar.span_id))),
    ]
}

/// A bound, spelt as Prometheus spells one that it got as protobuf. Version 2 keeps the spelling of
/// a text format, so any other would name another series.
fn le(bound: f64) -> String {
    if bound.is_infinite() {
        return "+Inf".into();
    }
    let shortest = format!("{bound:?}");
    match shortest.split_once("e-") {
        Some((digits, exponent)) => format!("{digits}e-{exponent:0>2}"),
        None => shortest,
    }
}

/// Prometheus refuses a scrape in which a unit isn't also the end of its metric's name.
fn unit(metric: &Metric) -> Option<&'static str> {
    let is_named = metric.name.trim_end_matches("_total").ends_with("_seconds");
    (metric.unit == Unit::Seconds && is_named).then_some("seconds")
}

#[cfg(test)]
mod tests;
