//! Finds when each workload was stalled, in periods that follow each other.

use std::time::Duration;

use rustc_hash::FxHashMap;
use stallscope_model::{
    Awaited, ByState, Culprit, Episode, Identity, Moment, Period, SERVING, Span, ThreadState,
    Timings, Traffic, Usage,
};

use crate::{
    inside::{self, Suspicion},
    ratio,
    stall::{self, DECIDING_TIME},
};

/// A shorter pause doesn't end a stall, nor a diagnosis.
pub const LONGEST_PAUSE: Duration = Duration::from_secs(20);
/// Of one workload's, the smallest earlier one gives way.
const MAX_EPISODES: usize = 4;
/// A stall that gets this many times worse or milder is another one.
const STEP: f64 = 3.0;
/// Requests that wait for a peer, on average.
const CALLING: f64 = 0.04;

#[derive(Default)]
struct Trend {
    /// Its time while it wasn't stalled.
    calm: Option<ByState>,
    stall: Option<Stall>,
    episodes: Vec<Episode>,
    /// Its answers while it was neither stalled nor waiting for a peer.
    calm_answers: Timings,
    /// The latest stretch in which it waited for peers.
    calling: Option<Span>,
    call_episodes: Vec<Episode>,
    /// The latest stretch in which its stacks could have given a diagnosis, and its answers in no such stretch.
    suspect: Option<(Span, Suspicion)>,
    unsuspected_answers: Timings,
    inner_episodes: Vec<Episode>,
}

/// The latest.
#[derive(Clone, Copy)]
struct Stall {
    state: ThreadState,
    span: Span,
    held_up: f64,
}

impl Stall {
    fn threads(self) -> f64 {
        ratio(self.held_up, self.span.length().as_secs_f64())
    }

    fn goes_on_as(self, next: Self, held_up: &ByState) -> bool {
        let is_alike = (1.0 / STEP..STEP).contains(&ratio(next.threads(), self.threads()));
        next.span.length() < DECIDING_TIME
            || is_alike && held_up[self.state] >= held_up[next.state] / 2.0
    }
}

/// Whether a neighbour that had hardly a part `earlier` has a large one `now`.
fn has_new_culprit(earlier: &Usage, now: &Usage) -> bool {
    let share = |usage: &Usage, culprit: &Culprit| {
        let blame = usage.blame.iter().filter(|blame| blame.culprit == *culprit);
        ratio(blame.map(|blame| blame.held_up).sum(), usage.held_up.total())
    };
    let mut neighbours =
        now.blame.iter().map(|blame| &blame.culprit).filter(|one| one.neighbour().is_some());
    neighbours.any(|one| share(now, one) >= 0.4 && share(earlier, one) < share(now, one) / STEP)
}

/// Whether a rule about peers could find something. A watch beside quick answers isn't enough.
fn is_waiting_for_peers(traffic: &Traffic, length: Duration) -> bool {
    let length = length.as_secs_f64();
    let has_callers = traffic.answers.count >= SERVING * length || traffic.answers.waited() > 0.0;
    let waits = traffic.calls.iter().map(|call| {
        let alone = match call.awaited {
            _ if has_callers => 0.0,
            Awaited::Reply => {
                call.timings.slow_seconds + call.timings.unread_seconds + call.network.open
            }
            _ => call.timings.waited(),
        };
        call.held.ended + call.held.open + call.refused / 10.0 + alone
    });
    waits.sum::<f64>() >= CALLING * length
}

/// Adds a period to the latest episode if that `began` then, and otherwise starts another.
fn extend(episodes: &mut Vec<Episode>, next: Episode, size: impl Fn(&Period) -> f64) {
    if let Some(last) = episodes.last_mut().filter(|last| last.began == next.began) {
        last.figures.add(&next.figures);
        if last.figures.stacks.iter().len() > 2 * Period::KEPT_STACKS {
            last.figures.shrink(usize::MAX, Period::KEPT_STACKS);
        }
        return;
    }
    if episodes.len() == MAX_EPISODES {
        let size = |at: &usize| size(&episodes[*at].figures);
        let smallest = (0..MAX_EPISODES).min_by(|a, b| size(a).total_cmp(&size(b)));
        episodes.remove(smallest.unwrap_or_default());
    }
    episodes.push(next);
}

#[derive(Default)]
pub struct Finder(FxHashMap<Identity, Trend>);

impl Trend {
    /// If it waited for peers in this span, when that began. To be called after [`note`](Self::note).
    fn note_traffic(&mut self, span: Span, traffic: Option<&Traffic>) -> Option<Moment> {
        let is_recent = |last: &Span| span.start.since(last.end) <= LONGEST_PAUSE;
        let recent = self.calling.filter(is_recent);
        let traffic = traffic?;
        if is_waiting_for_peers(traffic, span.length()) {
            return Some(
                self.calling.insert(Span { end: span.end, ..recent.unwrap_or(span) }).start,
            );
        }
        if recent.is_none() && !self.stall.is_some_and(|stall| is_recent(&stall.span)) {
            self.calm_answers += &traffic.answers;
        }
        None
    }

    /// If it is one of [`inside::suspects`] in this span, since when it has been much as it is now.
    fn note_suspicion(
        &mut self,
        span: Span,
        suspicion: Option<Suspicion>,
        traffic: Option<&Traffic>,
    ) -> Option<Moment> {
        let recent = self.suspect.filter(|(last, _)| span.start.since(last.end) <= LONGEST_PAUSE);
        if let Some(traffic) = traffic.filter(|_| suspicion.is_none() && recent.is_none()) {
            self.unsuspected_answers += &traffic.answers;
        }
        let now = suspicion?;
        // An idle pool can queue for a lock all day, and that would dilute an incident.
        let goes_on = |(_, then): &(Span, Suspicion)| {
            span.length() < DECIDING_TIME || then.is_like(now, STEP)
        };
        let (first, suspicion) = recent.filter(goes_on).unwrap_or((span, now));
        self.suspect = Some((Span { end: span.end, ..first }, suspicion));
        Some(first.start)
    }

    /// If it was stalled in this span, when that began.
    fn note(&mut self, span: Span, seconds: &ByState, held_up: &ByState) -> Option<Moment> {
        let recent = self.stall.filter(|last| span.start.since(last.span.end) <= LONGEST_PAUSE);
        // A period that has only just begun can go on with a stall, and can't start one.
        let shortest = if recent.is_some() { Duration::ZERO } else { stall::MIN_INTERVAL };
        if !stall::is_stalled(seconds, held_up, span.length().max(shortest)) {
            if recent.is_none() {
                *self.calm.get_or_insert_default() += seconds;
            }
            return None;
        }
        let (state, _) = *stall::causes(seconds, held_up).first()?;
        let next = Stall { state, span, held_up: held_up.total() };
        let stall = match recent.filter(|last| last.goes_on_as(next, held_up)) {
            Some(last) => Stall {
                span: Span { end: span.end, ..last.span },
                held_up: last.held_up + next.held_up,
                ..last
            },
            None => next,
        };
        Some(self.stall.insert(stall).span.start)
    }
}

impl Finder {
    /// A workload's figures in a period before those that are asked about.
    pub fn recall(
        &mut self,
        name: &Identity,
        span: Span,
        (seconds, held_up): (&ByState, &ByState),
        traffic: Option<&Traffic>,
        suspicion: Option<Suspicion>,
    ) {
        let trend = self.0.entry(name.clone()).or_default();
        trend.note(span, seconds, held_up);
        trend.note_traffic(span, traffic);
        trend.note_suspicion(span, suspicion, traffic);
    }

    pub fn add(&mut self, period: &Period) {
        let Some(span) = period.coverage.threads.span else { return };
        let suspects = inside::suspects(period);
        for (name, usage) in &period.workloads {
            let trend = self.0.entry(name.clone()).or_default();
            let last = trend.episodes.last().map(|last| &last.figures.workloads[name]);
            if span.length() >= DECIDING_TIME
                && last.is_some_and(|last| has_new_culprit(last, usage))
            {
                trend.stall = None;
            }
            // For one that is always a little stalled, that is what is usual.
            let usual = trend.calm.or(last.map(|last| last.seconds));
            let usual_answer = trend.calm_answers.mean();
            let episode =
                |began, usual| Episode { figures: period.around(name), began, usual, usual_answer };
            // With no calm answer before it, it may be older than the measurements.
            let calm = trend.calm.filter(|_| usual_answer.is_some());
            if let Some(began) = trend.note(span, &usage.seconds, &usage.held_up) {
                let size = |figures: &Period| figures.workloads[name].held_up.total();
                extend(&mut trend.episodes, episode(began, usual), size);
            }
            if let Some(began) = trend.note_traffic(span, period.traffic.get(name)) {
                let size = |figures: &Period| figures.traffic[name].answers.waited();
                extend(&mut trend.call_episodes, episode(began, calm), size);
            }
            let usual_answer = trend.unsuspected_answers.mean();
            if let Some(began) =
                trend.note_suspicion(span, suspects.get(name).copied(), period.traffic.get(name))
            {
                let usual = trend.calm.filter(|_| usual_answer.is_some());
                let next = Episode { figures: period.inside(name), began, usual, usual_answer };
                extend(&mut trend.inner_episodes, next, |figures| figures.length().as_secs_f64());
            }
        }
    }

    /// Gives the sum of those periods its episodes.
    pub fn finish(self, sum: &mut Period) {
        for (name, Trend { episodes, call_episodes, inner_episodes, .. }) in self.0 {
            for (all, own) in [
                (&mut sum.episodes, episodes),
                (&mut sum.call_episodes, call_episodes),
                (&mut sum.inner_episodes, inner_episodes),
            ] {
                if !own.is_empty() {
                    all.insert(name.clone(), own);
                }
            }
        }
    }
}
