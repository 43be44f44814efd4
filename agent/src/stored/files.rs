//! What the names of a history's files say, and which files to read, merge and delete.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use stallscope_model::{Clocks, Moment, Span};

const EXTENSION: &str = ".stallscope";
const DIAGNOSED: &str = "diagnosed";
/// A clock can be far off until it is set, which is done well within this.
pub const CLOCK_SETTLED: Duration = Duration::from_mins(5);
/// Files of each level stay for this long. Memory begins 15 minutes ago, in the middle of their sums.
const NEEDED_FOR: [Duration; 3] =
    [Duration::from_mins(25), Duration::from_mins(80), Duration::ZERO];

/// A question about a day reads about 24 hours, and some shorter files at each end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Period,
    FiveMinutes,
    Hour,
}

impl Level {
    const ALL: [Self; 3] = [Self::Period, Self::FiveMinutes, Self::Hour];

    fn name(self) -> &'static str {
        ["period", "5m", "1h"][self as usize]
    }

    fn length(self) -> Duration {
        [Duration::from_nanos(1), Duration::from_mins(5), Duration::from_hours(1)][self as usize]
    }

    /// The coarsest whose files are no longer than this.
    pub fn within(length: Duration) -> Self {
        Self::ALL.into_iter().rfind(|level| level.length() <= length).unwrap_or(Self::Period)
    }

    /// The start of the stretch of this level that holds a moment.
    pub fn floor(self, moment: Moment) -> Moment {
        let length = self.length().as_nanos() as u64;
        Moment::from_nanos(moment.as_nanos() / length * length)
    }
}

/// Names have whole milliseconds.
pub fn rounded(moment: Moment) -> Moment {
    Moment::from_nanos(moment.as_nanos() / 1_000_000 * 1_000_000)
}

fn corrected(span: Span, correction: Option<Clocks>) -> Span {
    correction.map_or(span, |clocks| span.in_wall_time(clocks))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct File {
    /// It rises at each start of the agent and each step of the clock, so it orders files whatever
    /// their times are.
    pub run: u32,
    pub level: Level,
    /// In wall time, as the clock then had it. It has no gap.
    pub written_span: Span,
    pub is_diagnosed: bool,
    /// A hash of the settings that left workloads out, if any did.
    pub filter: Option<u32>,
    /// Gives its true times, if other runs show that its clock was wrong.
    pub correction: Option<Clocks>,
    /// These two are known only to the writer.
    pub bytes: u64,
    pub is_damaged: bool,
}

impl File {
    pub fn new(
        (run, filter): (u32, Option<u32>),
        level: Level,
        span: Span,
        is_diagnosed: bool,
    ) -> Self {
        let written_span = Span { start: rounded(span.start), end: rounded(span.end) };
        let (correction, bytes, is_damaged) = Default::default();
        Self { run, level, written_span, is_diagnosed, filter, correction, bytes, is_damaged }
    }

    pub fn span(&self) -> Span {
        corrected(self.written_span, self.correction)
    }

    pub fn clock_error(&self) -> Duration {
        let (written, real) = (self.written_span.start, self.span().start);
        written.since(real).max(real.since(written))
    }

    pub fn name(&self) -> String {
        let Span { start, end } = self.written_span;
        let [start, end] = [start, end].map(|moment| moment.as_nanos() / 1_000_000);
        let mut parts = vec![format!("{:06}-{start}-{end}-{}", self.run, self.level.name())];
        parts.extend(self.filter.map(|hash| format!("{hash:08x}")));
        parts.extend(self.is_diagnosed.then(|| DIAGNOSED.into()));
        parts.join("-") + EXTENSION
    }

    pub fn name_differs(&self, other: &Self) -> bool {
        let key = |file: &Self| (file.run, file.written_span, file.level, file.is_diagnosed);
        key(self) != key(other)
    }

    /// `None` for a file that isn't the history's, which is left alone.
    pub fn parse(name: &str) -> Option<Self> {
        let mut parts = name.strip_suffix(EXTENSION)?.split('-');
        let run = parts.next()?.parse().ok()?;
        let mut moment =
            || Some(Moment::from_nanos(parts.next()?.parse::<u64>().ok()?.checked_mul(1_000_000)?));
        let span = Span { start: moment()?, end: moment()? };
        let level = parts.next()?;
        let level = Level::ALL.into_iter().find(|known| known.name() == level)?;
        let filter = parts.clone().find_map(|part| u32::from_str_radix(part, 16).ok());
        let file = Self::new((run, filter), level, span, parts.any(|part| part == DIAGNOSED));
        Some(file).filter(|file| file.name() == name)
    }
}

/// In the order of time, with each sum before its parts.
#[derive(Default)]
pub struct Files(pub Vec<File>);

impl Files {
    /// Puts them in order. A run whose clock was wrong is moved to just before the run that followed it.
    pub fn arrange(&mut self) {
        let mut runs = BTreeMap::<u32, Span>::new();
        for File { run, written_span: span, .. } in &self.0 {
            let sum = runs.entry(*run).or_insert(*span);
            *sum = Span { start: sum.start.min(span.start), end: sum.end.max(span.end) };
        }
        let newest = runs.last_key_value().map(|(&run, &span)| (run, span)).unwrap_or_default();
        let is_trusted = |run: u32, span: Span| run == newest.0 || span.length() >= CLOCK_SETTLED;
        let mut placed = BTreeMap::<u32, Span>::new();
        let mut corrections = BTreeMap::new();
        // Those that lasted go first, so that a clock that was wrong for a minute moves no day.
        for trusted in [true, false] {
            for (&run, &span) in
                runs.iter().rev().filter(|(run, span)| is_trusted(**run, **span) == trusted)
            {
                let next = placed.range(run..).next().map(|(_, next)| next.start);
                let last = placed.range(..run).next_back().map(|(_, last)| last.end);
                let is_wrong = match trusted {
                    true => {
                        span.start >= newest.1.end
                            || placed.values().any(|other| other.overlaps(span))
                    }
                    false => Some(span.end) > next || Some(span.start) < last,
                };
                let correction = next
                    .filter(|_| is_wrong)
                    .map(|next| Clocks { monotonic: span.end, wall: Clocks::WALL.wall_time(next) });
                corrections.insert(run, correction);
                placed.insert(run, corrected(span, correction));
            }
        }
        self.0.iter_mut().for_each(|file| file.correction = corrections[&file.run]);
        self.0.sort_by_key(|file| (file.span().start, Reverse(file.level)));
    }

    pub fn span(&self) -> Option<Span> {
        self.0.iter().map(|file| Some(file.span())).fold(None, Span::union)
    }

    /// Offers `take` the fewest files that cover a window, of those that end by `limit`. Where it
    /// refuses a sum, it gets the parts.
    pub fn cover(&self, window: Span, limit: Moment, take: impl FnMut(&File) -> bool) {
        self.cover_at(Level::Hour, window, limit, take);
    }

    /// The same, with coarser files than `level` only where their parts are gone.
    pub fn cover_at(
        &self,
        level: Level,
        window: Span,
        limit: Moment,
        mut take: impl FnMut(&File) -> bool,
    ) {
        let is_candidate = |file: &&File| file.span().overlaps(window) && file.span().end <= limit;
        let candidates: Vec<_> = self.0.iter().filter(is_candidate).collect();
        let mut reached = Moment::default();
        for (index, file) in candidates.iter().enumerate() {
            let span = file.span();
            let needed =
                Span { start: span.start.max(window.start), end: span.end.min(window.end) };
            let parts_suffice = || {
                let parts = candidates[index + 1..].iter().map(|part| part.span());
                let parts = parts.take_while(|part| part.end <= span.end);
                let go_on = |end: Moment, part: Span| {
                    if part.start <= end { end.max(part.end) } else { end }
                };
                parts.fold(needed.start, go_on) >= needed.end
            };
            let fits = needed == span && file.level <= level;
            if span.start >= reached && (fits || !parts_suffice()) && take(file) {
                reached = span.end;
            }
        }
    }

    /// Each, with whether a sum has it too.
    fn with_merged(&self) -> impl Iterator<Item = (&File, bool)> {
        let mut runs = BTreeMap::<u32, [Moment; Level::ALL.len()]>::new();
        self.0.iter().map(move |file| {
            let (end, ends) = (file.written_span.end, runs.entry(file.run).or_default());
            let is_merged = ends[file.level as usize + 1..].iter().any(|&sum| sum >= end);
            if !file.is_damaged {
                ends[file.level as usize] = end;
            }
            (file, is_merged)
        })
    }

    /// The next files to add up, and the level of their sum. `newest` is the last that was written.
    pub fn to_merge(&self, newest: &File) -> Option<(Level, Vec<File>)> {
        Level::ALL.windows(2).find_map(|pair| {
            let slot = |file: &File| (file.run, pair[1].floor(file.written_span.start));
            let is_due = |(file, is_merged): &(&File, bool)| {
                file.level == pair[0]
                    && !is_merged
                    && !file.is_damaged
                    && slot(file) != slot(newest)
            };
            let due: Vec<_> = self.with_merged().filter(is_due).map(|(file, _)| *file).collect();
            let belong_together =
                |a: &File, b: &File| slot(a) == slot(b) && a.span().end == b.span().start;
            Some((pair[1], due.chunk_by(belong_together).next()?.to_vec()))
        })
    }

    /// Those that ended before the `horizon`, and as many more as leaves `room` bytes. Detail goes
    /// before any time is lost, and that of calm times first.
    pub fn to_delete(&self, horizon: Moment, room: u64) -> Vec<File> {
        let mut excess = self.0.iter().map(|file| file.bytes).sum::<u64>().saturating_sub(room);
        let mut all: Vec<_> = self.with_merged().collect();
        all.retain(|(file, _)| excess > 0 || file.span().end < horizon);
        let end = self.span().unwrap_or_default().end;
        all.sort_by_key(|&(file, is_merged)| {
            let is_merged =
                is_merged && end.since(file.span().end) >= NEEDED_FOR[file.level as usize];
            let is_current = file.span().end >= horizon;
            (is_current, !is_merged, is_merged.then_some((file.is_diagnosed, file.level)))
        });
        let must_go = |file: &File| {
            let must_go = excess > 0 || file.span().end < horizon;
            excess = excess.saturating_sub(file.bytes);
            must_go
        };
        all.into_iter().map(|(file, _)| *file).take_while(must_go).collect()
    }
}
