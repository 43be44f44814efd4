//! What a rule gets to look at.

use stallscope_model::{
    Blame, Culprit, Episode, Identity, Moment, Period, Resources, SERVING, Span, ThreadState,
    Timings, Traffic, Usage, Waits,
};

use super::types::{Confidence, Diagnosis, Kind, PASSED_ON, When, Words};
use crate::{inside::Runtime, ratio, stall::DECIDING_TIME, text};

/// Of the time in which a workload has slow answers.
const EXPLAINS: f64 = 0.3;
const MIN_SLOW_ANSWERS: f64 = 10.0;
/// Answers are as they should be with less of their time in slow ones, and up to this many times
/// their usual length.
const FEW_SLOW: f64 = 0.25;
const NEAR_USUAL: f64 = 2.0;

/// One workload, over an episode or a whole period.
pub struct Case<'a> {
    pub name: &'a Identity,
    pub usage: &'a Usage,
    /// Of that time.
    pub figures: &'a Period,
    /// Settings and stuck threads are only here.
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
        // As it was then, since a container that is replaced gets another cgroup.
        let (name, usage) = figures.workloads.get_key_value(name)?;
        Some(Self { name, usage, figures, whole, episode })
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

    pub fn resources(&self) -> Option<&'a Resources> {
        self.figures.resources.get(self.name)
    }

    /// What to call a cgroup that has a limit. `None` if it is the workload's own.
    pub fn shared_place<'c>(&self, cgroup: &'c str) -> Option<&'c str> {
        text::place(cgroup, self.name)
            .filter(|_| self.whole.controls.cgroup_of(self.name) != Some(cgroup))
    }

    pub fn traffic(&self) -> Option<&'a Traffic> {
        self.figures.traffic.get(self.name)
    }

    pub fn answers(&self) -> Timings {
        self.traffic().map(|traffic| traffic.answers).unwrap_or_default()
    }

    pub fn usual_answer(&self) -> Option<f64> {
        self.episode?.usual_answer
    }

    /// Such as "answers in 310 ms (usually 2 ms)".
    pub fn answers_in_words(&self) -> Option<String> {
        let answers = self.answers();
        let verb = self.when().tense("answers", "answered");
        let usual = self.usual_answer().map(|usual| format!(" (usually {})", text::seconds(usual)));
        let usual = usual.unwrap_or_default();
        // The mean would hide a few slow ones.
        let has_tail =
            answers.slow_seconds > answers.seconds / 2.0 && answers.slow < 0.9 * answers.count;
        Some(if has_tail {
            let share = match answers.slow / answers.count {
                ..0.01 => "some".into(),
                share => text::percent(share),
            };
            format!(
                "{verb} {share} of its requests in {}{usual}",
                text::seconds(answers.slow_mean()?)
            )
        } else {
            format!("{verb} in {}{usual}", text::seconds(answers.mean()?))
        })
    }

    /// Whether waits of so many seconds are enough to be why its answers are slow. One thread that
    /// waits can hold up any number of requests.
    pub fn explains_answers(&self, seconds: f64) -> bool {
        let waited = self.answers().waited();
        waited > 0.0 && seconds >= EXPLAINS * waited.min(self.figures.length().as_secs_f64())
    }

    /// Whether its callers feel those waits: most of its answers' time is in slow ones, which they
    /// explain.
    pub fn slows_answers(&self, seconds: f64) -> bool {
        let answers = self.answers();
        answers.slow >= MIN_SLOW_ANSWERS
            && answers.slow_seconds >= answers.seconds / 2.0
            && self.explains_answers(seconds)
    }

    /// Whether most of its answers' time is in slow ones, ended or not, and those aren't rare.
    pub fn has_slow_answers(&self) -> bool {
        let answers = self.answers();
        self.reaches(answers.waited(), Traffic::SLOW) && answers.waited() >= answers.seconds / 2.0
    }

    /// Whether it is held up by the scheduler for much of the time that it runs.
    pub fn is_short_of_cpu(&self) -> bool {
        let held_up = &self.usage.held_up;
        held_up[ThreadState::Runqueue] + held_up[ThreadState::Throttled]
            > self.usage.running() / 2.0
    }

    /// The time for which its own threads held it up.
    pub fn own_queueing(&self) -> f64 {
        let own = self
            .blame(ThreadState::Runqueue)
            .into_iter()
            .filter(|blame| matches!(blame.culprit, Culprit::Itself(_)));
        own.map(|blame| blame.held_up).sum()
    }

    /// A sentence to add to a remedy, on how to name the functions that its runtime generates.
    pub fn naming(&self, stacks: &[Waits]) -> String {
        let how = stacks.iter().find_map(|waits| Runtime::of(waits.frames())?.naming());
        how.map(|how| format!(" For the function's name, {how}.")).unwrap_or_default()
    }

    /// Whether it has callers, and they have no reason to complain.
    pub fn answers_well(&self) -> bool {
        let answers = self.answers();
        let usual = answers.mean().zip(self.usual_answer());
        self.reaches(answers.count, SERVING)
            && answers.waited() < FEW_SLOW * answers.seconds
            && usual.is_none_or(|(now, usual)| now <= NEAR_USUAL * usual)
    }

    pub fn when(&self) -> When {
        let mut span = self.figures.coverage.threads.span.unwrap_or_default();
        span.start = self.episode.map_or(span.start, |episode| episode.began);
        // The newest period can be too short to tell.
        let ongoing = self.whole.end().unwrap_or_default().since(span.end) < DECIDING_TIME;
        let is_start_known =
            self.episode.is_some_and(|episode| episode.usual.is_some() && !episode.follows_gap);
        self.during(span, is_start_known, ongoing)
    }

    pub fn during(&self, span: Span, is_start_known: bool, ongoing: bool) -> When {
        let time = |moment: Moment| text::timestamp(self.whole.wall_time(moment)?);
        When {
            ongoing,
            began: time(span.start).filter(|_| is_start_known),
            ended: time(span.end).filter(|_| !ongoing),
            lasted_seconds: span.length().as_secs_f64(),
            span,
        }
    }

    /// Adds how the workload answers to what a rule has found.
    pub fn with_answers(&self, mut found: Diagnosis) -> Diagnosis {
        let Some(words) = self.answers_in_words() else { return found };
        if !found.kind.is_of_calls() {
            found.words.figures += &format!(". It {words}");
        }
        if let Some(evidence) = found.evidence.as_object_mut() {
            evidence.insert("answer_seconds".into(), self.answers().mean().into());
            evidence.insert("usual_answer_seconds".into(), self.usual_answer().into());
        }
        found
    }

    /// For a rule to fill in.
    pub fn diagnosis(&self, kind: Kind, seconds: f64, words: Words, remedy: String) -> Diagnosis {
        let severity = ratio(seconds, seconds + self.usage.running());
        Diagnosis {
            workload: self.name.clone(),
            node: None,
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
            is_effect: false,
            severity,
            // A resolver's answers, for one, aren't timed.
            explains_answers: match self.answers().waited() {
                0.0 => severity >= PASSED_ON,
                _ => self.explains_answers(seconds),
            },
            needs_cause: false,
            confirms_peer: false,
            is_mere_client: false,
            is_remote: false,
            part: 0,
        }
    }
}

impl When {
    /// What held a culprit up at night is not why its victim waited at noon.
    pub(super) fn coincides_with(&self, other: &Self) -> bool {
        self.ongoing == other.ongoing && (self.ongoing || self.span.overlaps(other.span))
    }

    /// Two nodes' periods end at different times, so a stall can be over in just one of them.
    pub(super) fn coincides_across_nodes(&self, other: &Self) -> bool {
        self.ongoing && other.ongoing || self.span.overlaps(other.span)
    }

    pub(super) fn tense<'a>(&self, present: &'a str, past: &'a str) -> &'a str {
        if self.ongoing { present } else { past }
    }
}
