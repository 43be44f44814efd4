//! The stored history as the page's timeline needs it. A file never changes, so each is read once.

use std::{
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
const LEAST_BARS: u32 = 12;

#[derive(Default)]
pub struct Outlines {
    listing: Option<(Reader, Instant)>,
    /// By name, of the files that the last timeline had.
    summaries: FxHashMap<String, Summary>,
}

struct Summary {
    all: Slice,
    workloads: FxHashMap<Box<str>, Slice>,
    diagnosed: Vec<Diagnosed>,
}

impl Summary {
    fn of(period: Period) -> Self {
        let empty =
            Slice { span: period.coverage.threads.span.unwrap_or_default(), ..Slice::default() };
        let mut all = empty;
        let workloads = period.workloads.iter().map(|(name, usage)| {
            let answers = period.traffic.get(name).map(|own| own.answers).unwrap_or_default();
            let mut own = Slice { answers, ..empty };
            own.add_stalls(&usage.seconds);
            all.add_stalls(&usage.seconds);
            (Box::from(&**name), own)
        });
        let workloads = workloads.collect();
        Self { all, workloads, diagnosed: period.diagnosed }
    }

    fn slice(&self, workload: Option<&str>) -> Slice {
        let absent = Slice { span: self.all.span, ..Slice::default() };
        workload.map_or(self.all, |name| self.workloads.get(name).copied().unwrap_or(absent))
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
        let mut earlier = std::mem::take(&mut self.summaries);
        reader.files.cover_at(level, window, Moment::MAX, |file| {
            let known =
                earlier.remove(&file.name()).filter(|known| known.all.span.overlaps(file.span()));
            let read = || Some(Summary::of(reader.read(file).ok()?.0));
            let Some(summary) = known.or_else(read) else { return false };
            outline.slices.push(summary.slice(workload));
            outline.diagnosed.extend(summary.diagnosed.iter().cloned());
            self.summaries.insert(file.name(), summary);
            true
        });
        Ok(outline)
    }
}
