//! Adds up the collector's batches over all workloads, and shows them.

use std::{collections::BTreeMap, time::Duration};

use serde_json::json;
use stallscope_analysis::text;
use stallscope_collectors::{
    funclat::metrics,
    platform::{Batch, Point, Problem, metric::Value},
};
use stallscope_model::Histogram;

const PERCENTILES: [(&str, f64); 4] = [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("max", 1.0)];
const BAR: u64 = 40;

#[derive(Default)]
struct Function {
    mechanism: String,
    latencies: Histogram,
    errors: BTreeMap<String, u64>,
    /// `None` where the kernel keeps no count.
    missed: Option<u64>,
    /// By what is missing.
    unmatched: BTreeMap<String, u64>,
}

#[derive(Default)]
pub struct Report {
    length: Duration,
    functions: BTreeMap<String, Function>,
}

impl Report {
    pub fn add(&mut self, batch: Batch) {
        self.length += batch.end.since(batch.start);
        for Point { metric, labels, value, .. } in batch.points {
            if metric.labels.first() != Some(&"function") {
                continue;
            }
            let function = self.functions.entry(labels[0].to_string()).or_default();
            let count = value.total() as u64;
            let detail = labels.last().cloned().unwrap_or_default().into_owned();
            match value {
                Value::Histogram(gained) => function.latencies.merge(&gained),
                _ if *metric == metrics::ERRORS => {
                    *function.errors.entry(detail).or_default() += count
                }
                _ if *metric == metrics::UNMATCHED => {
                    *function.unmatched.entry(detail).or_default() += count
                }
                _ if *metric == metrics::MISSED => *function.missed.get_or_insert(0) += count,
                _ => function.mechanism = detail,
            }
        }
    }

    pub fn json(&self, problems: &[Problem]) -> serde_json::Value {
        let function = |(name, function): (&String, &Function)| {
            let Function { mechanism, latencies, errors, missed, unmatched } = function;
            let buckets = latencies.buckets().filter(|&(_, count)| count > 0);
            let buckets = buckets.map(
                |(bucket, count)| json!({ "le_seconds": Histogram::bound(bucket), "count": count }),
            );
            let percentiles = PERCENTILES
                .map(|(name, share)| (name.to_owned(), json!(latencies.quantile(share))));
            json!({
                "function": name,
                "mechanism": mechanism,
                "calls": latencies.count(),
                "seconds": latencies.sum,
                "percentile_seconds": serde_json::Map::from_iter(percentiles),
                "buckets": buckets.collect::<Vec<_>>(),
                "errors": errors,
                "missed": missed,
                "unmatched": unmatched,
            })
        };
        json!({
            "duration_seconds": self.length.as_secs_f64(),
            "functions": self.functions.iter().map(function).collect::<Vec<_>>(),
            "problems": problems,
        })
    }

    /// The functions that took the most time come last, where a terminal leaves them in sight.
    pub fn render(&self) -> String {
        let probed = self.functions.iter().filter(|(_, function)| function.mechanism != "none");
        let (mut busy, quiet): (Vec<_>, Vec<_>) =
            probed.partition(|(_, function)| function.has_news());
        busy.sort_by(|a, b| a.1.latencies.sum.total_cmp(&b.1.latencies.sum));
        let quiet: Vec<_> = quiet
            .iter()
            .map(|(name, function)| format!("{name} ({})", function.mechanism))
            .collect();
        let quiet = (!quiet.is_empty())
            .then(|| text::wrap(0, &format!("No call returned from {}.", quiet.join(", "))));
        let sections = busy.into_iter().map(|(name, function)| function.render(name));
        quiet.into_iter().chain(sections).collect::<Vec<_>>().join("\n")
    }
}

impl Function {
    fn has_news(&self) -> bool {
        self.latencies.count() + self.missed.unwrap_or(0) + self.unmatched.values().sum::<u64>() > 0
    }

    fn render(&self, name: &str) -> String {
        let Self { mechanism, latencies, errors, missed, unmatched } = self;
        let calls = latencies.count();
        let mut page = format!("{name} ({mechanism}): {}", text::count(calls as usize, "call"));
        let percentile =
            |(name, share)| Some(format!("{name} {}", time(latencies.quantile(share)?)));
        if calls > 0 {
            let figures: Vec<_> = PERCENTILES.into_iter().filter_map(percentile).collect();
            let total = time(latencies.sum);
            let mean = time(latencies.sum / calls as f64);
            page += &format!(", {total} in all\n  mean {mean}, {}", figures.join(", "));
        }
        let missed = missed.map_or("unknown".into(), |missed| missed.to_string());
        page += &format!(
            "\n  missed by the kernel: {missed}; unmatched: {}\n",
            unmatched.values().sum::<u64>()
        );
        if !errors.is_empty() {
            let errors: Vec<_> =
                errors.iter().map(|(errno, count)| format!("{count} {errno}")).collect();
            page += &text::wrap(2, &format!("errors: {}", errors.join(", ")));
        }
        page + &self.bars()
    }

    /// A row for each doubling.
    fn bars(&self) -> String {
        let mut rows = BTreeMap::<usize, u64>::new();
        for (bucket, count) in self.latencies.buckets() {
            *rows.entry(bucket.next_multiple_of(4)).or_default() += count;
        }
        let most = rows.values().copied().max().unwrap_or(0).max(1);
        let row = |(&last, &count): (&usize, &u64)| {
            let low = last.checked_sub(4).map_or("0".into(), |below| time(Histogram::bound(below)));
            let high = if last < Histogram::BUCKETS {
                time(Histogram::bound(last))
            } else {
                "more".into()
            };
            vec![
                low,
                "-".into(),
                high,
                count.to_string(),
                "#".repeat((count * BAR).div_ceil(most) as usize),
            ]
        };
        text::table(4, "rlrrl", &rows.iter().map(row).collect::<Vec<_>>())
    }
}

/// With two digits or three, which is as fine as the buckets are.
pub fn time(seconds: f64) -> String {
    let units = [(1e-6, "µs"), (1e-3, "ms"), (1.0, "s")];
    let (scale, unit) =
        units.into_iter().rfind(|&(scale, _)| seconds >= scale * 0.9995).unwrap_or(units[0]);
    let value = seconds / scale;
    format!("{value:.*} {unit}", usize::from(value < 9.95))
}
