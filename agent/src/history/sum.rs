//! Adds up periods that follow each other, and finds the episodes in them.

use std::time::Duration;

use stallscope_analysis::{episodes::Finder, times::Range};
use stallscope_model::{Identity, Moment, Period, Span, Stretch};

/// A shorter gap is the time between a measurement and the question.
const SHORTEST_GAP: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Sum {
    period: Period,
    pub episodes: Finder,
    /// In the order of time.
    measured: Vec<Span>,
    /// What kept a part of the history from being read.
    pub problems: Vec<String>,
}

impl Sum {
    pub fn add(&mut self, mut period: Period, wanted: impl Fn(&Identity) -> bool) {
        self.episodes.add(&period);
        self.add_figures(&mut period, wanted);
    }

    /// Of a period that [`episodes`](Self::episodes) has seen.
    pub(super) fn add_figures(&mut self, period: &mut Period, wanted: impl Fn(&Identity) -> bool) {
        period.mark_as_interval();
        self.period.add_with_stacks_of(period, wanted);
        self.period.stay_in_bounds();
        self.measured.extend(period.coverage.threads.span);
    }

    pub fn finish(mut self) -> Period {
        self.episodes.finish(&mut self.period);
        self.period
    }

    /// As the answer about a range, in wall time. It says what was used and what is missing.
    pub fn answer(mut self, range: Range, now: Moment) -> Period {
        let used = self.period.coverage.threads.span;
        let end = range.end.unwrap_or(now);
        let asked = Span { start: range.start.or(used.map(|used| used.start)).unwrap_or(end), end };
        let span = Span::union(Some(asked), used).unwrap_or(asked);
        self.measured.push(Span { start: span.end, end: span.end });
        let mut reached = span.start;
        let mut unmeasured = Vec::new();
        for part in &self.measured {
            let gap = Span { start: reached, end: part.start };
            unmeasured.extend((gap.length() >= SHORTEST_GAP).then_some(gap));
            reached = reached.max(part.end);
        }
        let problems = std::mem::take(&mut self.problems);
        Period { stretch: Some(Stretch { span, unmeasured, problems }), ..self.finish() }
    }
}
