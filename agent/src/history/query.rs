//! Any stretch of the history, and its outline, at a cost that allows asking again and again.

use stallscope_analysis::{
    episodes::Finder,
    inside,
    render::page::{Outline, Slice},
};
use stallscope_model::{Clocks, Diagnosed, Identity, Moment, OpenWait, Period, SlowEvent, Span};

use super::{History, Sum};

/// What is asked about. Every period that reaches into it counts whole.
#[derive(Clone, Copy, Debug)]
pub struct Window(Span);

impl Window {
    /// Without `to`, up to the present.
    pub fn new(from: Moment, to: Option<Moment>) -> Self {
        Self(Span { start: from, end: to.unwrap_or(Moment::MAX) })
    }

    pub fn since(from: Moment) -> Self {
        Self::new(from, None)
    }

    fn overlaps(self, span: Option<Span>) -> bool {
        span.is_some_and(|span| self.0.overlaps(span))
    }
}

impl History {
    /// Every period, oldest first. Those that are finished lack their workloads and stacks.
    pub(super) fn outlines(&self) -> impl DoubleEndedIterator<Item = &Period> {
        self.finished.iter().map(|packed| &packed.rest).chain([&*self.growing])
    }

    /// The sum of the periods in a window, with the stacks of the workloads that are `wanted`. Its
    /// stuck threads are as last seen, which can be after its end.
    pub fn sum(&self, window: Window, wanted: impl Fn(&Identity) -> bool) -> Period {
        self.add_to(Sum::default(), window, wanted, Sum::finish)
    }

    /// The same, after the older periods that are in `sum`.
    pub fn add_to(
        &self,
        mut sum: Sum,
        window: Window,
        wanted: impl Fn(&Identity) -> bool,
        finish: impl FnOnce(Sum) -> Period,
    ) -> Period {
        let is_in = |period: &Period| window.overlaps(period.coverage.threads.span.or(period.span));
        let finished = self.finished.iter().filter(|packed| is_in(&packed.rest));
        let growing = is_in(&self.growing).then(|| Period::clone(&self.growing));
        self.recall_before(window, &mut sum.episodes);
        // A lock that is never released has no other stacks, and only the newest period has these.
        let locked: Vec<_> =
            self.growing.open_waits.iter().filter(|wait| inside::is_for_lock(wait)).collect();
        for mut period in finished.map(|packed| packed.unpack(&wanted)).chain(growing) {
            let own = std::mem::take(&mut period.open_waits);
            let earlier = locked.iter().copied().filter(|wait| !period.part_of(wait).is_zero());
            period.open_waits =
                if own.is_empty() { earlier.cloned().collect() } else { own.clone() };
            sum.episodes.add(&period);
            period.open_waits = own;
            sum.add_figures(&mut period, &wanted);
        }
        let is_from_memory = self.outlines().any(is_in);
        let mut sum = finish(sum);
        let Some(end) = sum.end().filter(|_| is_from_memory) else { return sum };
        // Only the newest period has the open waits, and a freed thread is in the one in which it ended.
        let was_stuck = |wait: &&OpenWait| wait.is_blocked() && wait.start() < end;
        let is_later =
            |period: &&Period| !is_in(period) && period.span.is_some_and(|span| span.end > end);
        for later in self.outlines().filter(is_later) {
            // A file can have an earlier sighting of the same wait.
            let again = later.open_waits.iter().chain(&later.freed).filter(was_stuck);
            sum.freed.retain(|old| {
                !again
                    .clone()
                    .any(|wait| wait.thread.tid == old.thread.tid && wait.start() < old.seen)
            });
            sum.open_waits.extend(later.open_waits.iter().filter(was_stuck).cloned());
            sum.add_freed(later.freed.iter().filter(was_stuck).cloned());
        }
        sum
    }

    /// What was usual before a window, and who was stalled already.
    fn recall_before(&self, window: Window, finder: &mut Finder) {
        for packed in &self.finished {
            let Some(span) = packed.rest.coverage.threads.span else { continue };
            if span.end <= window.0.start {
                packed.times().for_each(|(name, seconds, held_up)| {
                    let traffic = packed.rest.traffic.get(name);
                    finder.recall(
                        name,
                        span,
                        (&seconds, &held_up),
                        traffic,
                        packed.suspects.get(name).copied(),
                    )
                });
            }
        }
    }

    /// The sum of a window's branches alone.
    pub fn branches(&self, window: Window) -> Period {
        let mut sum = Period::default();
        self.outlines()
            .filter(|period| window.overlaps(period.coverage.branches.span))
            .for_each(|period| sum.add(period));
        sum
    }

    /// For the timeline of one workload, or of all together. In wall time.
    pub fn outline(&self, workload: Option<&str>, clocks: Clocks) -> Outline {
        let finished = self.finished.iter().map(|packed| {
            Slice::of(
                &packed.rest,
                packed.times().map(|(name, seconds, _)| (name, seconds)),
                workload,
            )
        });
        let times = self.growing.workloads.iter().map(|(name, usage)| (name, usage.seconds));
        let slices = finished.chain([Slice::of(&self.growing, times, workload)]).flatten();
        let slices: Vec<_> =
            slices.map(|slice| Slice { span: slice.span.in_wall_time(clocks), ..slice }).collect();
        let pressure = self.outlines().filter_map(|period| {
            let span = period.coverage.pressure.span?.in_wall_time(clocks);
            Some(Slice { span, seconds: period.pressure, ..Slice::default() })
        });
        let diagnosed = self.outlines().flat_map(|period| &period.diagnosed);
        Outline {
            oldest: slices.first().map(|first| first.span),
            slices,
            pressure: pressure.collect(),
            diagnosed: diagnosed
                .map(|one| Diagnosed { span: one.span.in_wall_time(clocks), ..one.clone() })
                .collect(),
            problem: None,
        }
    }

    /// What the page shows of a window, in wall time. It has every workload's figures, but only this one's stacks.
    pub fn page(&self, window: Window, workload: Option<&str>, clocks: Clocks) -> Period {
        let mut period = self.sum(window, |name| workload == Some(name));
        // An event is kept in the period in which it became known, which can be the next.
        let whole = period
            .coverage
            .threads
            .span
            .map_or(window.0, |span| Span { end: span.end.max(window.0.end), ..span });
        let is_in = |event: &&SlowEvent| whole.overlaps(event.span);
        period.events =
            self.outlines().flat_map(|period| &period.events).filter(is_in).cloned().collect();
        period.move_to_wall_time(clocks);
        period
    }
}
