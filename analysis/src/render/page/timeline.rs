//! The history at a glance: stalled threads, incidents, and the time that wasn't measured.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use serde::Serialize;
use stallscope_model::{
    ByState, Class, Diagnosed, Identity, Moment, Period, Span, Stretch, Timings,
};

use super::time::{briefly, unix, unix_span};
use crate::incidents;

/// A young agent's few bars can still be seen.
const SHORTEST: Duration = Duration::from_mins(3);
const MAX_BARS: u32 = 100;
const MAX_INCIDENTS: usize = 50;
/// A shorter gap is the time between a measurement and the question.
const SHORTEST_GAP: Duration = Duration::from_secs(5);

/// What the timeline needs of one period, for one workload or for all together.
#[derive(Clone, Copy, Debug, Default)]
pub struct Slice {
    pub span: Span,
    /// Of the stalled states only.
    pub seconds: ByState,
    pub answers: Timings,
}

impl Slice {
    /// Of one workload, or of all together. `times` are those of the period's workloads.
    pub fn of<'a>(
        period: &Period,
        times: impl Iterator<Item = (&'a Identity, ByState)>,
        workload: Option<&str>,
    ) -> Option<Self> {
        let mut sum = ByState::default();
        times
            .filter(|(name, _)| workload.is_none_or(|only| *only == ***name))
            .for_each(|(_, seconds)| sum += &seconds);
        let traffic = workload.and_then(|name| period.traffic.get(name));
        Some(Self {
            span: period.coverage.threads.span?,
            seconds: sum.iter().filter(|(state, _)| state.class() == Class::Stalled).collect(),
            answers: traffic.map(|own| own.answers).unwrap_or_default(),
        })
    }
}

/// A history without its details, in wall time. Each list is in the order of time.
#[derive(Debug, Default)]
pub struct Outline {
    /// The first stretch that the history has, even if that is before its slices.
    pub oldest: Option<Span>,
    pub slices: Vec<Slice>,
    /// The node's pressure, which stands in where threads aren't measured.
    pub pressure: Vec<Slice>,
    pub diagnosed: Vec<Diagnosed>,
    /// Why a part is missing.
    pub problem: Option<String>,
}

impl Outline {
    /// Adds a later one. The two can have some time in common.
    pub fn extend(&mut self, later: Self) {
        let end = self.slices.last().map(|last| last.span.end).unwrap_or_default();
        let is_new = |slice: &Slice| slice.span.start + slice.span.length() / 2 > end;
        self.oldest = self.oldest.or(later.oldest);
        self.slices.extend(later.slices.into_iter().filter(is_new));
        self.pressure.extend(later.pressure);
        self.diagnosed.extend(later.diagnosed);
    }
}

/// How much of the history the timeline shows.
#[derive(Clone, Copy, Default)]
pub struct Scale {
    /// `None` is all of it.
    pub length: Option<Duration>,
    /// An instant that must be in it. `None` is the present.
    pub around: Option<Moment>,
}

impl Scale {
    pub fn window(self, oldest: Moment, now: Moment) -> Span {
        let whole = now.since(oldest).max(SHORTEST);
        let length = self.length.map_or(whole, |length| length.clamp(SHORTEST, whole));
        // In steps, so that it stands still while the reader picks one bar after another.
        let step = (length / 2).as_nanos() as u64;
        let after = |at: Moment| Moment::from_nanos(at.as_nanos() / step * step) + length * 3 / 4;
        let end = self.around.map_or(now, after).max(oldest + length).min(now);
        Span { start: end.minus(length), end }
    }
}

#[derive(Serialize)]
pub struct Timeline {
    window: [f64; 2],
    oldest: [f64; 2],
    /// Whether the bars are the node's pressure, since no thread was measured.
    is_pressure: bool,
    bars: Vec<Bar>,
    gaps: Vec<[f64; 2]>,
    incident_count: usize,
    /// The longest, with the latest first.
    incidents: Vec<Mark>,
    problem: Option<String>,
}

#[derive(Serialize)]
struct Bar {
    start: f64,
    end: f64,
    #[serde(serialize_with = "briefly")]
    seconds: ByState,
}

#[derive(Serialize)]
struct Mark {
    start: f64,
    end: f64,
    ongoing: bool,
    workload: Identity,
    summary: Arc<str>,
}

fn is_gap(before: Moment, after: Moment) -> bool {
    after.since(before) >= SHORTEST_GAP
}

/// Joins slices that would be too thin to see. No bar reaches over a gap.
fn bars(slices: &[&Slice], window: Span) -> Vec<Bar> {
    // A power of two, so that bars keep their bounds while the window grows.
    let width = (window.length() / MAX_BARS).as_secs().next_power_of_two();
    let column = |slice: &Slice| slice.span.start.since(Moment::default()).as_secs() / width;
    let belong_together =
        |a: &&Slice, b: &&Slice| column(a) == column(b) && !is_gap(a.span.end, b.span.start);
    let bar = |parts: &[&Slice]| {
        let mut seconds = ByState::default();
        parts.iter().for_each(|part| seconds += &part.seconds);
        let (first, last) = (parts.first()?, parts.last()?);
        Some(Bar { start: unix(first.span.start), end: unix(last.span.end), seconds })
    };
    slices.chunk_by(belong_together).filter_map(bar).collect()
}

fn gaps(slices: &[&Slice], window: Span) -> Vec<Span> {
    let ends = [window.start].into_iter().chain(slices.iter().map(|slice| slice.span.end));
    let starts = slices.iter().map(|slice| slice.span.start).chain([window.end]);
    let between = ends.zip(starts).filter(|&(end, start)| is_gap(end, start));
    between.map(|(start, end)| Span { start, end }).collect()
}

impl Timeline {
    /// `None` for an outline that has nothing.
    pub fn new(
        outline: &Outline,
        scale: Scale,
        now: Moment,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Option<Self> {
        let is_pressure = outline.oldest.is_none();
        let all = if is_pressure { &outline.pressure } else { &outline.slices };
        let oldest = outline.oldest.or(all.first().map(|first| first.span))?;
        let window = scale.window(oldest.start, now);
        let slices: Vec<_> = all.iter().filter(|slice| slice.span.overlaps(window)).collect();

        let diagnosed = outline.diagnosed.iter().filter(|one| is_wanted(&one.workload));
        let span = Span { start: oldest.start, end: now };
        let period = Period {
            diagnosed: diagnosed.cloned().collect(),
            stretch: Some(Stretch { span, unmeasured: Vec::new(), problems: Vec::new() }),
            ..Period::default()
        };
        let mut incidents = incidents::list(&period);
        incidents.retain(|incident| incident.span.overlaps(window));
        let incident_count = incidents.len();
        incidents.sort_by_key(|incident| (!incident.ongoing, Reverse(incident.span.length())));
        incidents.truncate(MAX_INCIDENTS);
        incidents.sort_by_key(|incident| Reverse(incident.span.start));
        let marks = incidents.iter().map(|incident| Mark {
            start: unix(incident.span.start),
            end: unix(incident.span.end),
            ongoing: incident.ongoing,
            workload: incident.diagnoses[0].workload.clone(),
            summary: Arc::clone(&incident.diagnoses[0].summary),
        });
        Some(Self {
            window: unix_span(window),
            oldest: unix_span(oldest),
            is_pressure,
            bars: bars(&slices, window),
            gaps: gaps(&slices, window).into_iter().map(unix_span).collect(),
            incident_count,
            incidents: marks.collect(),
            problem: outline.problem.clone(),
        })
    }
}

#[cfg(test)]
mod tests {
    use stallscope_model::ThreadState;

    use super::*;

    fn at(seconds: u64) -> Moment {
        Moment::default() + Duration::from_secs(seconds)
    }

    /// Periods of 15 s in these stretches, in which one thread waits for a disk.
    fn outline(stretches: &[std::ops::Range<u64>]) -> Outline {
        let starts = stretches.iter().flat_map(|stretch| stretch.clone().step_by(15));
        let slices: Vec<_> = starts
            .map(|start| Slice {
                span: Span { start: at(start), end: at(start + 15) },
                seconds: ByState::from_iter([(ThreadState::Io, 15.0)]),
                ..Slice::default()
            })
            .collect();
        Outline { oldest: Some(slices[0].span), slices, ..Outline::default() }
    }

    #[test]
    fn a_long_history_has_few_bars_with_all_its_time_and_none_over_a_gap() {
        let outline = outline(&[3000..30_000, 30_060..86_400]);
        let timeline = Timeline::new(&outline, Scale::default(), at(86_400), |_| true).unwrap();
        assert_eq!(timeline.gaps, [[30_000.0, 30_060.0]]);
        assert!(timeline.bars.len() <= 102, "{}", timeline.bars.len());
        let is_whole = |bar: &Bar| bar.seconds[ThreadState::Io] == bar.end - bar.start;
        assert!(timeline.bars.iter().all(is_whole));
        let total: f64 = timeline.bars.iter().map(|bar| bar.seconds.total()).sum();
        assert_eq!(total, 86_400.0 - 3000.0 - 60.0);
    }

    #[test]
    fn a_close_look_has_the_chosen_instant_and_stays_within_the_history() {
        for around in (1000..=9000).step_by(7) {
            let scale = Scale { length: Some(Duration::from_mins(15)), around: Some(at(around)) };
            let Span { start, end } = scale.window(at(1000), at(9000));
            assert!((start..=end).contains(&at(around)), "{around}");
            assert!(start >= at(1000) && end <= at(9000) && end.since(start).as_secs() == 900);
        }
    }

    #[test]
    fn time_that_is_both_stored_and_in_memory_counts_once() {
        let mut stored = outline(std::slice::from_ref(&(0..600)));
        stored.extend(outline(std::slice::from_ref(&(300..900))));
        assert_eq!(stored.slices.len(), 60);
    }
}
