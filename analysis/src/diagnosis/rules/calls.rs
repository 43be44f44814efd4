//! Which of a workload's calls do harm, for the rules about peers.
//!
//! A long poll, a watch and a blocking pop are slow replies too. They differ from a fault in that
//! nobody waits for the workload meanwhile.

use std::collections::BTreeMap;

use serde_json::json;
use stallscope_model::{Awaited, Call, Culprit, Identity, Level, SERVING, Timings, Traffic};

use crate::{
    diagnosis::{
        case::Case,
        types::{Confidence, Diagnosis, Kind, Words},
    },
    ratio,
    stall::DECIDING_TIME,
    text,
};

/// Requests that are held up on average, by calls that ended and by calls that haven't.
const ENDED_FLOOR: f64 = 0.05;
const OPEN_FLOOR: f64 = 0.3;
/// Of the time of its slow answers.
const SHARE: f64 = 0.5;
/// Polls are held for a second or more. A proxy passes some on among its other requests, so waits of
/// that length count only if they are this share of its requests.
pub const POLL: f64 = 0.9;
const POLL_SHARE: f64 = 0.05;
/// Kafka's consumers poll for half a second. A workload whose slow answers are that long, and this
/// share of them for callers who wait in the background, only passes polls on.
const SHORT_POLL: f64 = 0.45;
const BACKGROUND_SHARE: f64 = 0.7;

/// Of the waits at one port, the part that one address or one owner's pods must have to be named alone.
const STANDS_OUT: f64 = 0.7;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Harm {
    /// It has no callers, and does little but wait.
    Unknown,
    /// Callers wait, but these calls explain only a part of that.
    Partial,
    Callers,
}

/// A workload's waits for one peer, under all its addresses.
pub struct Wait<'a> {
    pub call: Call<()>,
    pub peer: Option<&'a Identity>,
    /// Whether that is on another node. It is then the one behind `target`.
    is_remote: bool,
    /// The one that had the most of it.
    pub target: Option<&'a str>,
    /// Such as "10.0.3.7:80 and 2 other addresses", where that one doesn't stand out.
    several: Option<String>,
    pub harm: Harm,
    /// Whether the evidence is calls that haven't ended.
    pub is_open: bool,
    /// It counts only if the peer has a cause for it.
    may_be_passed_on: bool,
    pub seconds: f64,
    /// Of the time of the workload's slow answers.
    share: f64,
}

/// The calls of one kind, added up by peer. Those to other machines go together by port, since a
/// service there has many addresses.
pub fn by_peer<'a>(case: &Case<'a>, awaited: Awaited) -> Vec<(Wait<'a>, f64)> {
    let calls = case.traffic().into_iter().flat_map(|traffic| &traffic.calls);
    let answers = case.answers();
    let held = |call: &Call| held_at_most(call, &answers);
    let mut groups = BTreeMap::<_, Vec<&Call>>::new();
    for call in calls.filter(|call| call.awaited == awaited) {
        let target = call.target.as_deref().unwrap_or_default();
        let service = match call.peer {
            Culprit::Itself(_) if awaited == Awaited::Reply => continue,
            Culprit::Workload(_) => "",
            _ => target.rsplit(':').next().unwrap_or_default(),
        };
        groups.entry((call.peer.neighbour(), service)).or_default().push(call);
    }
    let sum = |((peer, _), calls): ((Option<&'a Identity>, _), Vec<&'a Call>)| {
        let mut call = Call::new(awaited, Culprit::Other, None);
        calls.iter().for_each(|one| call.add(one));
        let size = |call: &Call| {
            held(call) + call.held.open + call.refused + call.timings.waited() / 100.0
        };
        let largest = calls.iter().max_by(|a, b| size(a).total_cmp(&size(b)));
        let target = largest.and_then(|call| call.target.as_deref());
        let owner = |call: &'a Call| call.remote.as_ref().map(|name| name.at(Level::Owner));
        let same_owner = largest.and_then(|call| owner(call));
        let is_same = |call: &&&'a Call| {
            call.target.as_deref() == target || same_owner.is_some() && owner(call) == same_owner
        };
        let [own, all] = [
            calls.iter().filter(is_same).map(|call| size(call)).sum::<f64>(),
            calls.iter().map(|call| size(call)).sum(),
        ];
        let stands_out = peer.is_some() || own >= STANDS_OUT * all;
        let remote = largest.and_then(|call| call.remote.as_ref()).filter(|_| stands_out);
        let others = match calls.len() - 1 {
            1 => "another address".into(),
            more => format!("{more} other addresses"),
        };
        let several = target.filter(|_| !stands_out).map(|target| format!("{target} and {others}"));
        let wait = Wait {
            call,
            peer: peer.or(remote),
            is_remote: remote.is_some(),
            target,
            several,
            harm: Harm::Unknown,
            is_open: false,
            may_be_passed_on: false,
            seconds: 0.0,
            share: 0.0,
        };
        (wait, calls.into_iter().map(held).sum())
    };
    groups.into_iter().map(sum).collect()
}

/// An answer that follows a call at once is charged to it whole, which can be too much.
fn held_at_most(call: &Call, answers: &Timings) -> f64 {
    // Requests share a lookup that is underway.
    let sharers = if call.awaited == Awaited::Lookup { answers.slow } else { 0.0 };
    let most = call.timings.slow_mean().unwrap_or_default() * call.timings.slow.max(sharers);
    call.held.ended.min(most)
}

pub fn has_callers(case: &Case) -> bool {
    let answers = case.answers();
    answers.waited() > 0.0 || case.reaches(answers.count, SERVING)
}

/// The waits of this kind that may do harm, the clearest first.
pub fn waits<'a>(case: &Case<'a>, awaited: Awaited) -> Vec<Wait<'a>> {
    let Some(traffic) = case.traffic() else { return Vec::new() };
    let judge = |(wait, held): (Wait<'a>, f64)| {
        let call = &wait.call;
        // Calls of a few seconds are seen both open and ended, and the ended ones say more.
        let is_open = call.timings.open_seconds > 3.0 * call.timings.slow_seconds;
        let ((harm, seconds, share), is_open) = if has_callers(case) {
            let ended = of_ended(case, traffic, call, held).map(|found| (found, false));
            let open = of_open(case, &traffic.answers, call).map(|found| (found, true));
            ended
                .into_iter()
                .chain(open)
                .max_by_key(|&((harm, ..), open)| (harm, open == is_open))?
        } else {
            let waited = call.timings.waited();
            let is_idle = case.usage.running() < waited / 4.0;
            (case.reaches(waited, OPEN_FLOOR) && is_idle).then_some(())?;
            ((Harm::Unknown, waited, 0.0), is_open)
        };
        let wait = Wait { harm, seconds, share, is_open, ..wait };
        Some(Wait { may_be_passed_on: is_passed_on(&wait, traffic), ..wait })
    };
    let mut waits: Vec<_> = by_peer(case, awaited).into_iter().filter_map(judge).collect();
    waits.sort_by(|a, b| b.harm.cmp(&a.harm).then(b.seconds.total_cmp(&a.seconds)));
    waits
}

/// Whether it looks like a poll that the workload passes on, as a proxy does.
fn is_passed_on(wait: &Wait, Traffic { answers, background, .. }: &Traffic) -> bool {
    let share = match wait.is_open {
        true => ratio(background.open, answers.open_seconds),
        false => ratio(background.ended, answers.slow_seconds),
    };
    let may_be_poll = wait.call.awaited == Awaited::Reply && !is_unread(&wait.call);
    may_be_poll && wait.lasts(SHORT_POLL) && share >= BACKGROUND_SHARE
}

fn of_ended(
    case: &Case,
    traffic: &Traffic,
    call: &Call<()>,
    held: f64,
) -> Option<(Harm, f64, f64)> {
    let answers = &traffic.answers;
    // A request that passes through two of its own processes is answered twice.
    let inner = traffic
        .calls
        .iter()
        .filter(|call| call.awaited == Awaited::Reply && matches!(call.peer, Culprit::Itself(_)));
    let slow_seconds =
        answers.slow_seconds - inner.map(|call| held_at_most(call, answers)).sum::<f64>();
    let is_polling = call.timings.slow_mean()? >= POLL && answers.slow < POLL_SHARE * answers.count;
    let is_slow = answers.slow >= 2.0 && answers.slow_seconds >= answers.seconds / 2.0;
    (is_slow && !is_polling && case.reaches(held, ENDED_FLOOR)).then_some(())?;
    let share = ratio(held, slow_seconds).min(1.0);
    if share >= SHARE {
        Some((Harm::Callers, held, share))
    } else {
        // Requests that queue for a pool's connections wait for longer than any call.
        (call.held.ended >= SHARE * slow_seconds).then_some((Harm::Partial, held, share))
    }
}

fn of_open(case: &Case, answers: &Timings, call: &Call<()>) -> Option<(Harm, f64, f64)> {
    let held = call.held.open;
    let may_be_poll = call.awaited == Awaited::Reply;
    case.reaches(held, if may_be_poll { OPEN_FLOOR } else { OPEN_FLOOR / 2.0 }).then_some(())?;
    let share = ratio(held, answers.open_seconds - answers.unread_seconds).min(1.0);
    let recent_answers = case.threads(answers.count) * DECIDING_TIME.as_secs_f64();
    let is_common = case.threads(held) >= POLL_SHARE * recent_answers;
    let is_clear = is_common && (share >= SHARE || !may_be_poll)
        || is_unread(call)
        || call.network.open > held / 2.0;
    Some((if is_clear { Harm::Callers } else { Harm::Partial }, held, share))
}

/// No long poll is left unread.
pub fn is_unread(call: &Call<()>) -> bool {
    call.timings.unread_seconds > call.timings.open_seconds / 2.0
}

impl Wait<'_> {
    /// The mean of the slow calls that ended.
    pub fn length(&self) -> f64 {
        self.call.timings.slow_mean().unwrap_or_default()
    }

    /// Whether the calls haven't ended, or took at least so many seconds.
    pub fn lasts(&self, seconds: f64) -> bool {
        self.is_open || self.length() >= seconds
    }

    /// The share of it that was spent on the way.
    pub fn network_share(&self) -> f64 {
        let Call { network, timings, .. } = self.call;
        match self.is_open {
            true => ratio(network.open, timings.open_seconds),
            false => ratio(network.ended, timings.slow_seconds),
        }
    }

    /// The peer's name if it has one, or else its address.
    pub fn whom(&self) -> &str {
        self.peer
            .map(|peer| &**peer)
            .or(self.several.as_deref())
            .or(self.target)
            .unwrap_or("another service")
    }

    /// Both, where there are both.
    pub fn whom_and_where(&self) -> String {
        match (self.peer, self.target) {
            (Some(peer), Some(target)) => format!("{peer}, {target}"),
            _ => self.whom().into(),
        }
    }

    /// `what` completes "... is waiting for".
    pub fn figures(&self, case: &Case, what: &str) -> String {
        let (name, when) = (case.name, case.when());
        let open = case.threads(self.seconds).round().max(1.0) as usize;
        match (self.harm, self.is_open) {
            (_, true) => format!(
                "{name} {} {} waiting for {what}, with no end so far",
                when.tense("has", "had"),
                text::count(open, if self.harm == Harm::Unknown { "call" } else { "request" }),
            ),
            (Harm::Unknown, false) => format!(
                "{name} {} for {what}, {} each time",
                when.tense("waits", "waited"),
                text::seconds(self.length()),
            ),
            (Harm::Partial, false) => format!(
                "{name} {}. Its requests {} in line for {what}, where a call {} {}",
                case.answers_in_words().unwrap_or_default(),
                when.tense("wait", "waited"),
                when.tense("takes", "took"),
                text::seconds(self.length()),
            ),
            (Harm::Callers, false) => format!(
                "{name} {}. {} of that {} waiting for {what}",
                case.answers_in_words().unwrap_or_default(),
                text::percent(self.share),
                when.tense("is", "was"),
            ),
        }
    }

    pub fn diagnosis(&self, case: &Case, kind: Kind, words: Words, remedy: String) -> Diagnosis {
        let Call { timings, unanswered, refused, full_backlog, .. } = self.call;
        let mut diagnosis = case.diagnosis(kind, self.seconds, words, remedy);
        diagnosis.evidence = json!({
            "share_of_answers": (self.harm != Harm::Unknown).then_some(self.share),
            "slow_calls": timings.slow,
            "slow_call_seconds": timings.slow_mean(),
            "open_calls": case.threads(timings.open_seconds),
            "unread_calls": case.threads(timings.unread_seconds),
            "network_share": self.network_share(),
            "unanswered": unanswered,
            "refused": refused,
            "full_backlog": full_backlog,
        });
        diagnosis.culprit = self.peer.cloned();
        diagnosis.resource = self.target.map(String::from);
        diagnosis.is_remote = self.is_remote;
        diagnosis.explains_answers = true;
        diagnosis.is_mere_client = self.harm == Harm::Unknown;
        if self.harm == Harm::Partial || self.may_be_passed_on {
            diagnosis.confidence = Confidence::Likely;
            diagnosis.needs_cause = true;
        }
        diagnosis
    }
}
