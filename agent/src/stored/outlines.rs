//! The stored history as the page's timeline needs it. A file never changes, so each is read once.

use std::{
    collections::hash_map::Entry,
    io,
    time::{Duration, Instant},
};

use rustc_hash::FxHashMap;
use stallscope_analysis::render::page::{Outline, Scale, Slice};
use stallscope_model::{Diagnosed, Moment, Period};

use super::{files::Level, reader::Reader};

/// The directory is listed again after this long. Memory has what was written meanwhile.
const LISTING_LIFE: Duration = Duration::from_mins(1);
/// The timeline gets at least this many files, where there are such short ones.
const LEAST_BARS: u32 = 8;

/// With more, all are forgotten.
const MAX_SUMMARIES: usize = 2000;

#[derive(Default)]
pub struct Outlines {
    listing: Option<(Reader, Instant)>,
    /// By the name of a file, and that of the workload that was asked about.
    summaries: FxHashMap<(String, Option<String>), Summary>,
}

struct Summary {
    slice: Slice,
    diagnosed: Vec<Diagnosed>,
}

impl Summary {
    fn of(mut period: Period, workload: Option<&str>) -> Self {
        period.diagnosed.retain(|one| workload.is_none_or(|only| *only == *one.workload));
        let times = period.workloads.iter().map(|(name, usage)| (name, usage.seconds));
        Self {
            slice: Slice::of(&period, times, workload).unwrap_or_default(),
            diagnosed: period.diagnosed,
        }
    }
}

impl Outlines {
    /// `open` lists the directory.
    pub fn outline(
        &mut self,
        open: impl FnOnce() -> io::Result<Reader>,
        workload: Option<&str>,
        scale: Scale,
        now: Moment,
    ) -> io::Result<Outline> {
        self.listing.take_if(|(_, listed)| listed.elapsed() >= LISTING_LIFE);
        let (reader, _) = match &mut self.listing {
            Some(listing) => listing,
            none => none.insert((open()?, Instant::now())),
        };
        let Some(first) = reader.files.0.first() else { return Ok(Outline::default()) };
        let mut outline = Outline { oldest: Some(first.span()), ..Outline::default() };
        let window = scale.window(first.span().start, now);
        let level = Level::within(window.length() / LEAST_BARS);
        if self.summaries.len() > MAX_SUMMARIES {
            self.summaries = FxHashMap::default();
        }
        reader.files.cover_at(level, window, Moment::MAX, |file| {
            let summary = match self.summaries.entry((file.name(), workload.map(String::from))) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => match reader.read(file) {
                    Ok((period, _)) => place.insert(Summary::of(period, workload)),
                    Err(_) => return false,
                },
            };
            outline.slices.push(Slice { span: file.span(), ..summary.slice });
            outline.diagnosed.extend(summary.diagnosed.iter().cloned());
            true
        });
        Ok(outline)
    }
}
