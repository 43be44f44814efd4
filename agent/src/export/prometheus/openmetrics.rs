//! OpenMetrics 1.0: text with exemplars. It has no `_created` series, which would double the bill.

use std::{
    io::{self, Write},
    time::UNIX_EPOCH,
};

use stallscope_collectors::platform::metric::{Kind, Value};
use stallscope_model::Exemplar;

use super::{classic_buckets, exemplar_labels, le, unit};
use crate::metrics::Family;

pub fn write(body: &mut Vec<u8>, family: &Family, has_buckets: bool) -> io::Result<()> {
    let Family { metric, series } = family;
    let name = metric.name;
    let (stem, kind) = match metric.kind {
        Kind::Counter => (name.strip_suffix("_total").unwrap_or(name), "counter"),
        Kind::Gauge(_) => (name, "gauge"),
        Kind::Histogram => (name, "histogram"),
    };
    writeln!(body, "# TYPE {stem} {kind}")?;
    if let Some(unit) = unit(metric) {
        writeln!(body, "# UNIT {stem} {unit}")?;
    }
    writeln!(body, "# HELP {stem} {}", escape(metric.help))?;

    for series in series {
        let pairs = pairs(&series.labels);
        let (labels, comma) =
            if pairs.is_empty() { (String::new(), "") } else { (format!("{{{pairs}}}"), ",") };
        match &series.value {
            Value::Number(number) => writeln!(body, "{name}{labels} {number}")?,
            Value::Histogram(histogram) => {
                for bucket in classic_buckets(histogram, has_buckets) {
                    let le = le(bucket.bound);
                    let count = bucket.cumulative_count;
                    let exemplar = bucket.exemplar.map(annotation).unwrap_or_default();
                    writeln!(body, "{name}_bucket{{{pairs}{comma}le=\"{le}\"}} {count}{exemplar}")?;
                }
                writeln!(body, "{name}_sum{labels} {}", histogram.sum)?;
                writeln!(body, "{name}_count{labels} {}", histogram.count())?;
            }
        }
    }
    Ok(())
}

fn annotation(exemplar: &Exemplar) -> String {
    let time = exemplar.time.duration_since(UNIX_EPOCH).unwrap_or_default();
    let labels = pairs(&exemplar_labels(exemplar));
    format!(" # {{{labels}}} {} {}.{:03}", exemplar.seconds, time.as_secs(), time.subsec_millis())
}

fn pairs(labels: &[(&str, impl AsRef<str>)]) -> String {
    let pairs = labels.iter().map(|(name, value)| format!("{name}=\"{}\"", escape(value.as_ref())));
    pairs.collect::<Vec<_>>().join(",")
}

fn escape(text: &str) -> String {
    text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}
