//! Turns the kernel's running totals of latencies and errors into what they have gained.

use std::{io, sync::Arc, time::Duration};

use aya::maps::{Array, HashMap, MapData};
use bytemuck::Zeroable;
use rustc_hash::FxHashMap;
use stallscope_ebpf::{
    owner::Owner,
    tally::{Latencies, Overflow, Series},
};

use super::Table;
use crate::{
    State,
    bpf::{Loading, Plain},
    model::{Histogram, Label, Moment},
    syscalls::catalog::errno_label,
    workload::{Owners, Workload},
};

/// How many pairs of a subject and an error a workload can have by name.
const NAMED_ERRORS: usize = 16;
/// After a cgroup's removal, a call that began in it may still return.
const GRACE: Duration = Duration::from_secs(5);
const OTHER: &str = "other";

pub enum Gain {
    Latencies(Histogram),
    Errors { errno: Label, count: u64 },
}

pub struct Tallies {
    latencies: Table<Series, Latencies>,
    errors: HashMap<MapData, Plain<Series>, Plain<u64>>,
    overflow: Array<MapData, Plain<Overflow>>,
    last_latencies: FxHashMap<(Series, bool), Latencies>,
    last_errors: FxHashMap<Series, u64>,
    last_overflow: Overflow,
    /// First come, first named, so that no counter ever moves to another label.
    named_errors: FxHashMap<Owner, Vec<Series>>,
    /// Whether the maps lacked room in the last period.
    pub overflowed: bool,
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
            named_errors: FxHashMap::default(),
            overflowed: false,
        })
    }

    /// Gives each gain with its workload and the `name` of its subject, and frees the entries of
    /// workloads that are gone.
    pub fn collect(
        &mut self,
        owners: &Owners,
        name: impl Fn(u32) -> Label,
        mut write: impl FnMut(&Arc<Workload>, Label, Gain),
    ) -> io::Result<()> {
        let now = Moment::now();
        let mut workloads = FxHashMap::default();
        let mut workload_of = |owner| {
            let found = workloads.entry(owner).or_insert_with(|| {
                let is_gone = owners.workload(owner).is_none_or(|workload| {
                    workload.removed().is_some_and(|removed| now.since(removed) > GRACE)
                });
                (owners.named(owner), is_gone)
            });
            found.clone()
        };

        let mut gone = Vec::new();
        self.latencies.read(|series, is_in_front, total| {
            let last =
                self.last_latencies.entry((series, is_in_front)).or_insert(Zeroable::zeroed());
            match (advance(last, total), workload_of(series.owner)) {
                (Some(gained), (workload, _)) => {
                    write(&workload, name(series.subject), Gain::Latencies(gained))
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
            let (workload, is_gone) = workload_of(series.owner);
            if count > 0 {
                let errno = self.name_error(series);
                write(&workload, name(series.subject), Gain::Errors { errno, count });
            } else if is_gone {
                let _ = self.errors.remove(&Plain(series));
                self.last_errors.remove(&series);
                self.named_errors.remove(&series.owner);
            }
        }

        let total = self.overflow.get(&0, 0).map_err(io::Error::other)?.0;
        let latencies = advance(&mut self.last_overflow.latencies, &total.latencies);
        let count = total.errors.wrapping_sub(self.last_overflow.errors);
        self.last_overflow.errors = total.errors;
        let errors = (count > 0).then_some(Gain::Errors { errno: OTHER.into(), count });
        self.overflowed = latencies.is_some() || errors.is_some();
        for gain in latencies.map(Gain::Latencies).into_iter().chain(errors) {
            write(&owners.named(Owner::UNKNOWN), OTHER.into(), gain);
        }
        Ok(())
    }

    fn name_error(&mut self, series: Series) -> Label {
        let named = self.named_errors.entry(series.owner).or_default();
        if !named.contains(&series) {
            if named.len() == NAMED_ERRORS {
                return OTHER.into();
            }
            named.push(series);
        }
        errno_label(series.errno)
    }
}
