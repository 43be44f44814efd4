//! Finds when each workload was stalled, in periods that follow each other.

use std::time::Duration;

use rustc_hash::FxHashMap;
use stallscope_model::{
    Awaited, ByState, Coverage, Culprit, Episode, Identity, Level, Moment, Period, SERVING, Span,
    ThreadState, Timings, Traffic, Usage,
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
pub struct Finder {
    trends: FxHashMap<Identity, Trend>,
    /// By owner and container, the latest workload that has been seen calm.
    siblings: FxHashMap<(Identity, String), Identity>,
    /// The latest stretch of measurements without a gap.
    unbroken: Option<Span>,
}

/// A period, or one of the episodes that were found in it when it was added up from shorter ones.
#[derive(Clone, Copy)]
struct Piece<'a> {
    figures: &'a Period,
    stored: Option<&'a Episode>,
}

fn pieces<'a>(
    period: &'a Period,
    found: Option<&'a Vec<Episode>>,
) -> impl Iterator<Item = Piece<'a>> {
    let parts = found.into_iter().flatten();
    let parts = parts.map(|part| Piece { figures: &part.figures, stored: Some(part) });
    parts.chain(found.is_none().then_some(Piece { figures: period, stored: None }))
}

impl Piece<'_> {
    fn coverage(self) -> Coverage {
        self.figures.coverage.threads
    }

    fn usual(self) -> Option<ByState> {
        self.stored?.usual
    }

    fn usual_answer(self) -> Option<f64> {
        self.stored?.usual_answer
    }
}

fn family(name: &Identity) -> Option<(Identity, String)> {
    name.pod()?;
    Some((name.at(Level::Owner).clone(), name.label("container").unwrap_or_default().into()))
}

impl Trend {
    /// If it waited for peers in this span, when that began. To be called after [`note`](Self::note).
    fn note_traffic(&mut self, time: Coverage, traffic: Option<&Traffic>) -> Option<Moment> {
        let span = time.span?;
        let is_recent = |last: &Span| span.start.since(last.end) <= LONGEST_PAUSE;
        let recent = self.calling.filter(is_recent);
        let traffic = traffic?;
        if is_waiting_for_peers(traffic, time.measured) {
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
    fn note(&mut self, time: Coverage, seconds: &ByState, held_up: &ByState) -> Option<Moment> {
        let span = time.span?;
        let recent = self.stall.filter(|last| span.start.since(last.span.end) <= LONGEST_PAUSE);
        // A period that has only just begun can go on with a stall, and can't start one.
        let shortest = if recent.is_some() { Duration::ZERO } else { stall::MIN_INTERVAL };
        if !stall::is_stalled(seconds, held_up, time.measured.max(shortest)) {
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

/// Each takes a workload's next piece of time. `resumed` is when measuring last began.
impl Trend {
    fn add_stall(&mut self, name: &Identity, piece: Piece, resumed: Moment) -> Option<()> {
        let usage = piece.figures.workloads.get(name)?;
        let last = self.episodes.last().and_then(|last| last.figures.workloads.get(name));
        if piece.coverage().measured >= DECIDING_TIME
            && last.is_some_and(|last| has_new_culprit(last, usage))
        {
            self.stall = None;
        }
        // For one that is always a little stalled, that is what is usual.
        let usual = self.calm.or(piece.usual()).or(last.map(|last| last.seconds));
        let usual_answer = self.calm_answers.mean().or(piece.usual_answer());
        let began = self.note(piece.coverage(), &usage.seconds, &usage.held_up)?;
        let (figures, follows_gap) = (piece.figures.around(name), began <= resumed);
        let size =
            |figures: &Period| figures.workloads.get(name).map_or(0.0, |own| own.held_up.total());
        extend(
            &mut self.episodes,
            Episode { figures, began, usual, usual_answer, follows_gap },
            size,
        );
        Some(())
    }

    fn add_calls(&mut self, name: &Identity, piece: Piece, resumed: Moment) -> Option<()> {
        let usual_answer = self.calm_answers.mean().or(piece.usual_answer());
        // With no calm answer before it, it may be older than the measurements.
        let usual = self.calm.or(piece.usual()).filter(|_| usual_answer.is_some());
        let began = self.note_traffic(piece.coverage(), piece.figures.traffic.get(name))?;
        let (figures, follows_gap) = (piece.figures.around(name), began <= resumed);
        let size =
            |figures: &Period| figures.traffic.get(name).map_or(0.0, |own| own.answers.waited());
        extend(
            &mut self.call_episodes,
            Episode { figures, began, usual, usual_answer, follows_gap },
            size,
        );
        Some(())
    }

    fn add_inside(
        &mut self,
        name: &Identity,
        (piece, suspicion): (Piece, Option<Suspicion>),
        resumed: Moment,
    ) -> Option<()> {
        let usual_answer = self.unsuspected_answers.mean().or(piece.usual_answer());
        let usual = self.calm.or(piece.usual()).filter(|_| usual_answer.is_some());
        let traffic = piece.figures.traffic.get(name);
        let began = self.note_suspicion(piece.coverage().span?, suspicion, traffic)?;
        let (figures, follows_gap) = (piece.figures.inside(name), began <= resumed);
        let size = |figures: &Period| figures.length().as_secs_f64();
        extend(
            &mut self.inner_episodes,
            Episode { figures, began, usual, usual_answer, follows_gap },
            size,
        );
        Some(())
    }
}

impl Finder {
    /// Returns when measuring last began.
    fn note_span(&mut self, span: Span) -> Moment {
        let recent = self.unbroken.filter(|last| span.start.since(last.end) <= LONGEST_PAUSE);
        self.unbroken.insert(Span { end: span.end, ..recent.unwrap_or(span) }).start
    }

    /// A new pod starts with what was usual for an earlier one of its owner.
    fn update(&mut self, name: &Identity, change: impl FnOnce(&mut Trend)) {
        let was_calm = self.trends.get(name).map(|trend| trend.calm.is_some());
        if was_calm.is_none() {
            let sibling = family(name).and_then(|key| self.trends.get(self.siblings.get(&key)?));
            let inherited =
                sibling.map(|&Trend { calm, calm_answers, unsuspected_answers, .. }| Trend {
                    calm,
                    calm_answers,
                    unsuspected_answers,
                    ..Trend::default()
                });
            self.trends.insert(name.clone(), inherited.unwrap_or_default());
        }
        let Some(trend) = self.trends.get_mut(name) else { return };
        change(trend);
        if was_calm != Some(true) && trend.calm.is_some() {
            self.siblings.extend(family(name).map(|key| (key, name.clone())));
        }
    }

    /// A workload's figures in a period before those that are asked about.
    pub fn recall(
        &mut self,
        name: &Identity,
        span: Span,
        (seconds, held_up): (&ByState, &ByState),
        traffic: Option<&Traffic>,
        suspicion: Option<Suspicion>,
    ) {
        self.note_span(span);
        self.update(name, |trend| {
            trend.note(Coverage::of(span), seconds, held_up);
            trend.note_traffic(Coverage::of(span), traffic);
            trend.note_suspicion(span, suspicion, traffic);
        });
    }

    /// It can be a sum that has episodes of its own.
    pub fn add(&mut self, period: &Period) {
        let Some(span) = period.coverage.threads.span else { return };
        let resumed = self.note_span(span);
        let suspects = inside::suspects(period);
        for name in period.workloads.keys() {
            self.update(name, |trend| {
                for piece in pieces(period, period.episodes.get(name)) {
                    trend.add_stall(name, piece, resumed);
                }
                for piece in pieces(period, period.call_episodes.get(name)) {
                    trend.add_calls(name, piece, resumed);
                }
                for piece in pieces(period, period.inner_episodes.get(name)) {
                    let suspicion = match piece.stored {
                        Some(_) => inside::suspects(piece.figures).get(name).copied(),
                        None => suspects.get(name).copied(),
                    };
                    trend.add_inside(name, (piece, suspicion), resumed);
                }
            });
        }
    }

    /// What has been added so far only tells what is usual, and who is stalled already.
    pub fn forget_episodes(&mut self) {
        for trend in self.trends.values_mut() {
            (trend.episodes, trend.call_episodes, trend.inner_episodes) = Default::default();
        }
    }

    /// Gives the sum of those periods its episodes.
    pub fn finish(self, sum: &mut Period) {
        for (name, Trend { episodes, call_episodes, inner_episodes, .. }) in self.trends {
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
