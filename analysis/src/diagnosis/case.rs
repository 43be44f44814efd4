//! What a rule gets to look at.

use stallscope_model::{Blame, Episode, Identity, Moment, Period, Span, ThreadState, Usage};

use super::types::{Confidence, Diagnosis, Kind, When, Words};
use crate::{ratio, stall::DECIDING_TIME, text};

/// One workload, over an episode or a whole period.
pub struct Case<'a> {
    pub name: &'a Identity,
    pub usage: &'a Usage,
    /// Of that time.
    pub figures: &'a Period,
    /// Settings, stacks and stuck threads are only here.
    pub whole: &'a Period,
    episode: Option<&'a Episode>,
}

impl<'a> Case<'a> {
    pub fn new(
        name: &'a Identity,
        whole: &'a Period,
        episode: Option<&'a Episode>,
    ) -> Option<Self> {
        let figures = episode.map_or(whole, |episode| &episode.figures);
        Some(Self { name, usage: figures.workloads.get(name)?, figures, whole, episode })
    }

    /// Seconds a second, which is the average number of threads.
    pub fn threads(&self, seconds: f64) -> f64 {
        ratio(seconds, self.figures.length().as_secs_f64())
    }

    /// Whether that is at least so many threads on average.
    pub fn reaches(&self, seconds: f64, threads: f64) -> bool {
        seconds >= threads * self.figures.length().max(DECIDING_TIME).as_secs_f64()
    }

    /// The blame for the time that did harm, the largest first.
    pub fn blame(&self, state: ThreadState) -> Vec<&'a Blame> {
        let did_harm = |blame: &&Blame| blame.state == state && blame.held_up > 0.0;
        let mut all: Vec<_> = self.usage.blame.iter().filter(did_harm).collect();
        all.sort_by(|a, b| b.held_up.total_cmp(&a.held_up).then(a.culprit.cmp(&b.culprit)));
        all
    }

    /// The share of the node's CPU time that wasn't idle.
    pub fn node_busy(&self) -> f64 {
        ratio(self.figures.cpu.busy, self.figures.cpu.busy + self.figures.cpu.idle)
    }

    /// Of its time with work to do.
    pub fn share(&self, state: ThreadState) -> f64 {
        ratio(self.usage.seconds[state], self.usage.seconds.active())
    }

    pub fn usual_share(&self, state: ThreadState) -> Option<f64> {
        let usual = self.episode?.usual.filter(|usual| usual.active() > 0.0)?;
        Some(usual[state] / usual.active())
    }

    /// Such as "80% of the time that it has work (usually 2%)".
    pub fn share_in_words(&self, state: ThreadState) -> String {
        let usual =
            self.usual_share(state).map(|share| format!(" (usually {})", text::percent(share)));
        format!(
            "{} of the time that it {} work{}",
            text::percent(self.share(state)),
            self.when().tense("has", "had"),
            usual.unwrap_or_default()
        )
    }

    pub fn when(&self) -> When {
        let mut span = self.figures.coverage.threads.span.unwrap_or_default();
        span.start = self.episode.map_or(span.start, |episode| episode.began);
        // The newest period can be too short to tell.
        let ongoing = self.whole.end().unwrap_or_default().since(span.end) < DECIDING_TIME;
        self.during(span, self.episode.is_some_and(|episode| episode.usual.is_some()), ongoing)
    }

    pub fn during(&self, span: Span, is_start_known: bool, ongoing: bool) -> When {
        let time = |moment: Moment| text::timestamp(self.whole.wall_time(moment)?);
        When {
            ongoing,
            began: time(span.start).filter(|_| is_start_known),
            ended: time(span.end).filter(|_| !ongoing),
            lasted_seconds: span.length().as_secs_f64(),
        }
    }

    /// For a rule to fill in.
    pub fn diagnosis(&self, kind: Kind, seconds: f64, words: Words, remedy: String) -> Diagnosis {
        Diagnosis {
            workload: self.name.clone(),
            kind,
            confidence: Confidence::Measured,
            culprit: None,
            resource: None,
            summary: String::new(),
            remedy,
            seconds,
            evidence: serde_json::Value::Null,
            when: self.when(),
            next: None,
            cycle: false,
            words,
            accomplices: Vec::new(),
            shadows: &[],
            severity: ratio(seconds, seconds + self.usage.running()),
        }
    }
}

impl When {
    pub(super) fn tense<'a>(&self, present: &'a str, past: &'a str) -> &'a str {
        if self.ongoing { present } else { past }
    }
}
