//! Turns the kernel's running totals of latencies and errors into what they have gained.

use std::time::Duration;

use aya::maps::{Array, HashMap, MapData};
use bytemuck::Zeroable;
use rustc_hash::FxHashMap;
use stallscope_ebpf::{
    tally::{Latencies, Overflow, Series},
    workload::WorkloadId,
};
use stallscope_model::Histogram;

use super::Table;
use crate::platform::{
    Batch, Problem, State,
    abi::errno_label,
    bpf::{Loading, Plain},
    clock,
    metric::{Label, Metric},
    workload::Resolver,
};

/// After a cgroup's removal, a call that began in it may still return.
const GRACE: Duration = Duration::from_secs(5);
const OTHER: &str = "other";

pub struct Tallies {
    latencies: Table<Series, Latencies>,
    errors: HashMap<MapData, Plain<Series>, Plain<u64>>,
    overflow: Array<MapData, Plain<Overflow>>,
    last_latencies: FxHashMap<(Series, bool), Latencies>,
    last_errors: FxHashMap<Series, u64>,
    last_overflow: Overflow,
    /// Whether the maps lacked room in the last period.
    overflowed: bool,
}

/// `None` if nothing was counted.
fn advance(last: &mut Latencies, total: &Latencies) -> Option<Histogram> {
    let mut gained = Histogram::default();
    gained.sum = total.nanoseconds.wrapping_sub(last.nanoseconds) as f64 / 1e9;
    for (bucket, (total, last)) in total.buckets.iter().zip(last.buckets).enumerate() {
        gained.add(bucket, total.wrapping_sub(last).into());
    }
    (std::mem::replace(last, *total) != *total).then_some(gained)
}

impl Tallies {
    pub fn sizes(max_series: u32) -> [(&'static str, u32); 2] {
        [("LATENCIES", max_series), ("ERRORS", max_series)]
    }

    pub fn open(loading: &mut Loading) -> Result<Self, State> {
        Ok(Self {
            latencies: Table::open(loading, "LATENCIES")?,
            errors: loading.map("ERRORS")?,
            overflow: loading.map("OVERFLOW")?,
            last_latencies: FxHashMap::default(),
            last_errors: FxHashMap::default(),
            last_overflow: Overflow::zeroed(),
            overflowed: false,
        })
    }

    /// Writes what each series gained under the `name` of its subject, and frees the entries of
    /// workloads that are gone.
    pub fn write(
        &mut self,
        batch: &mut Batch,
        [durations, errors]: [&'static Metric; 2],
        resolver: &Resolver,
        name: impl Fn(u32) -> Label,
    ) -> Result<(), Problem> {
        let now = clock::now();
        let mut workloads = FxHashMap::default();
        let mut workload_of = |workload_id| {
            let found = workloads.entry(workload_id).or_insert_with(|| {
                let is_gone = resolver.workload(workload_id).is_none_or(|workload| {
                    workload.removed().is_some_and(|removed| now.since(removed) > GRACE)
                });
                (resolver.named(workload_id), is_gone)
            });
            found.clone()
        };

        let mut gone = Vec::new();
        self.latencies.read(|series, is_in_front, total| {
            let last =
                self.last_latencies.entry((series, is_in_front)).or_insert(Zeroable::zeroed());
            match (advance(last, total), workload_of(series.workload_id)) {
                (Some(gained), (workload, _)) => {
                    batch.workload(durations, &workload, [name(series.subject)], gained)
                }
                (None, (_, is_gone)) => gone.extend(is_gone.then_some((series, is_in_front))),
            }
        });
        for (series, is_in_front) in gone {
            self.latencies.remove(series, is_in_front);
            self.last_latencies.remove(&(series, is_in_front));
        }

        let totals: Vec<_> = self.errors.iter().flatten().collect();
        for (Plain(series), Plain(total)) in totals {
            let count = total.wrapping_sub(self.last_errors.insert(series, total).unwrap_or(0));
            let (workload, is_gone) = workload_of(series.workload_id);
            if count > 0 && series.errno != 0 {
                let is_named = series.errno != Series::OTHER_ERROR;
                let errno = if is_named { errno_label(series.errno) } else { OTHER.into() };
                batch.workload(errors, &workload, [name(series.subject), errno], count as f64);
            } else if is_gone {
                let _ = self.errors.remove(&Plain(series));
                self.last_errors.remove(&series);
            }
        }

        let total = self.overflow.get(&0, 0);
        let total = total.map_err(|error| Problem::unexpected("reading the totals", &error))?.0;
        let latencies = advance(&mut self.last_overflow.latencies, &total.latencies);
        let count = total.errors.wrapping_sub(self.last_overflow.errors);
        self.last_overflow.errors = total.errors;
        self.overflowed = latencies.is_some() || count > 0;
        let shared = resolver.named(WorkloadId::UNKNOWN);
        if let Some(gained) = latencies {
            batch.workload(durations, &shared, [OTHER.into()], gained);
        }
        if count > 0 {
            batch.workload(errors, &shared, [OTHER.into(), OTHER.into()], count as f64);
        }
        Ok(())
    }

    /// The limits that a collector met in the last period, in which `threads_full` calls found no
    /// room for their thread.
    pub fn limitations(&self, collector: &str, threads_full: u64) -> Vec<Problem> {
        let limits = [
            (threads_full > 0, "some threads' calls are not measured", "max_threads"),
            (
                self.overflowed,
                "some calls are counted without their workload and name",
                "max_series",
            ),
        ];
        let problem =
            |(_, cause, key)| Problem::new(cause, format!("Raise collectors.{collector}.{key}."));
        limits.into_iter().filter(|&(is_met, ..)| is_met).map(problem).collect()
    }
}
