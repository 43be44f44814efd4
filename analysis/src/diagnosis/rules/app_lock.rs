//! A lock inside the program: a mutex, a monitor, the GIL, or one of a database's.

use rustc_hash::FxHashMap;
use serde_json::json;
use stallscope_model::{Class, SERVING, ThreadState, Waits};

use crate::{
    diagnosis::{
        case::Case,
        types::{Confidence, Diagnosis, Kind, Words},
    },
    inside::{
        self, Place,
        known::{Holder, Known},
    },
    ratio,
};

/// Threads that wait on average: where callers feel it, where nobody calls, and where answers are
/// quick all the same.
const FLOOR: f64 = 0.15;
const ALONE: f64 = 0.5;
const CROWD: f64 = 3.0;
/// Of the time of slow answers.
const EXPLAINS: f64 = 0.3;
/// Waits that take longer than all answers together are those of workers with no work.
const FITS: f64 = 2.0;
/// A contended lock always has a holder, so that is one thread, less the error of sampling.
const HOLDING: f64 = 0.3;

/// The waits for one lock, as far as stacks tell locks apart.
struct Queue<'a> {
    known: &'static Known,
    caller: Option<&'a str>,
    role: Option<&'a str>,
    seconds: f64,
}

struct Holding<'a> {
    state: ThreadState,
    place: Place<'a>,
    /// It is in the function that takes the lock, and not merely of the waiters' role.
    is_sure: bool,
}

fn total<'a>(stacks: impl IntoIterator<Item = &'a Waits>) -> f64 {
    stacks.into_iter().map(|waits| waits.seconds).sum()
}

fn is_in(waits: &Waits, function: Option<&str>) -> bool {
    inside::functions(waits.frames()).any(|name| Some(name) == function)
}

/// A pool's idle workers queue for a lock, while the first waits for work with it.
fn is_idle_pool(case: &Case, (role, site): (Option<&str>, Option<&str>), stacks: &[Waits]) -> bool {
    let is_idle = |waits: &&Waits| {
        matches!(inside::state(waits), ThreadState::Futex | ThreadState::Poll | ThreadState::Pipe)
            && waits.doer.role.as_deref() == role
            && is_in(waits, site)
            && inside::lock(waits).is_none()
    };
    case.threads(total(stacks.iter().filter(is_idle))) >= HOLDING && !is_calling(case)
}

/// The longest. One lock is taken in many places, so those of its kind are added up.
fn queue<'a>(case: &Case, stacks: &'a [Waits]) -> Option<Queue<'a>> {
    let family = |known: &'static Known| known.refines.as_ref().unwrap_or(&known.what);
    let mut all: Vec<Queue> = Vec::new();
    let mut idle_pools = FxHashMap::default();
    for waits in stacks {
        let Some((known, caller)) = inside::lock(waits) else { continue };
        // A thread's closure can be inlined into the library function that starts it.
        let pool = (waits.doer.role.as_deref(), caller.or_else(|| inside::frame_above_lock(waits)));
        if known.holder == Holder::SameRole
            && *idle_pools.entry(pool).or_insert_with(|| is_idle_pool(case, pool, stacks))
        {
            continue;
        }
        let is_same = |queue: &&mut Queue| family(queue.known) == family(known);
        match all.iter_mut().find(is_same) {
            Some(queue) => {
                queue.seconds += waits.seconds;
                if known.refines.is_some() {
                    queue.known = known;
                }
            }
            None => all.push(Queue {
                known,
                caller,
                role: waits.doer.role.as_deref(),
                seconds: waits.seconds,
            }),
        }
    }
    all.into_iter().max_by(|a, b| a.seconds.total_cmp(&b.seconds))
}

/// Whether a call to a peer is under way most of the time, and callers wait meanwhile.
fn is_calling(case: &Case) -> bool {
    let mut calls = case.traffic().into_iter().flat_map(|traffic| &traffic.calls);
    case.has_slow_answers()
        && calls.any(|call| {
            case.reaches(call.held.ended.max(call.held.open).min(call.timings.waited()), ALONE)
        })
}

fn holding<'a>(case: &Case, queue: &Queue, stacks: &'a [Waits]) -> Option<Holding<'a>> {
    let others = || stacks.iter().filter(|waits| inside::lock(waits).is_none());
    let is_of_role = |waits: &&Waits| waits.doer.role.as_deref() == queue.role;
    // A call with a timeout waits in `poll`.
    let state_of = |waits: &Waits| match inside::state(waits) {
        ThreadState::Poll if is_of_role(&waits) && is_calling(case) => ThreadState::Socket,
        state => state,
    };
    let busiest = |candidates: Vec<&'a Waits>, is_sure| {
        let in_state =
            |state| candidates.iter().copied().filter(move |waits| state_of(waits) == state);
        let state = ThreadState::ALL
            .into_iter()
            .max_by(|&a, &b| total(in_state(a)).total_cmp(&total(in_state(b))))?;
        let place = Place::of(&in_state(state).collect::<Vec<_>>());
        (case.threads(total(candidates.iter().copied())) >= HOLDING).then_some(Holding {
            state,
            place,
            is_sure,
        })
    };
    let is_in_caller = |waits: &&Waits| is_in(waits, queue.caller);
    // Those in other states are most likely waiting for work.
    let is_at_work = |waits: &&Waits| {
        let state = state_of(waits);
        state.class() <= Class::Stalled || matches!(state, ThreadState::Sleep | ThreadState::Socket)
    };
    match queue.known.holder {
        Holder::Unknown => None,
        Holder::Running => {
            busiest(others().filter(|waits| waits.state == ThreadState::Running).collect(), true)
        }
        Holder::SameRole => {
            // A first thread that only sleeps has the others' name, and no part in their work.
            let is_worker = |waits: &&Waits| {
                inside::functions(waits.frames()).all(|name| !name.starts_with("__libc_start"))
            };
            let at_work = || others().filter(is_at_work);
            busiest(others().filter(is_in_caller).collect(), true)
                .or_else(|| {
                    busiest(at_work().filter(is_of_role).filter(is_worker).collect(), false)
                })
                .or_else(|| busiest(at_work().filter(is_of_role).collect(), false))
                .or_else(|| {
                    busiest(at_work().filter(|waits| waits.doer.is_long_run).collect(), false)
                })
        }
    }
}

fn does_harm(case: &Case, queue: &Queue, holding: Option<&Holding>, stacks: &[Waits]) -> bool {
    let (answers, seconds) = (case.answers(), queue.seconds);
    let state = holding.map(|holding| holding.state);
    let answering = answers.seconds + answers.open_seconds;
    if case.has_slow_answers() {
        let of_role = total(stacks.iter().filter(|waits| waits.doer.role.as_deref() == queue.role));
        // Once a pool's threads all wait, further requests wait for those.
        let is_exhausted = seconds >= of_role / 2.0 && case.explains_answers(seconds);
        return (seconds >= EXPLAINS * answers.waited() || is_exhausted)
            && seconds <= FITS * answering;
    }
    if queue.known.is_common || case.is_short_of_cpu() {
        return false;
    }
    let running = case.usage.running();
    // Health checks are no callers.
    if case.reaches(answers.count, 2.0 * SERVING) {
        let fills_answers = (0.6 * answering..FITS * answering).contains(&seconds);
        return fills_answers && case.reaches(seconds, CROWD) && seconds >= CROWD * running;
    }
    // Then the holder may be waiting for work, in a wait that has no stack yet.
    let polling: f64 = [ThreadState::Poll, ThreadState::Socket, ThreadState::Pipe]
        .map(|state| {
            case.usage.seconds[state] - total(stacks.iter().filter(|waits| waits.state == state))
        })
        .iter()
        .sum();
    let is_seen = holding.is_some_and(|holding| {
        holding.is_sure || queue.caller.is_none() || !case.reaches(polling, ALONE)
    });
    is_seen
        && state != Some(ThreadState::Socket)
        && case.reaches(seconds, ALONE)
        && seconds >= running / 2.0
}

fn doing(holding: &Holding, is_ongoing: bool) -> String {
    let [now, then] = match holding.state {
        ThreadState::Running => ["computes", "computed"].map(String::from),
        ThreadState::Sleep => ["sleeps", "slept"].map(String::from),
        ThreadState::Socket => ["waits for a peer", "waited for a peer"].map(String::from),
        state => ["is", "was"].map(|verb| format!("{verb} {}", state.meaning())),
    };
    let place = holding.place.function().map(|name| format!(" in {name}")).unwrap_or_default();
    (if is_ongoing { now } else { then }) + &place
}

pub fn rule(case: &Case, stacks: &[Waits]) -> Option<Diagnosis> {
    let queue = queue(case, stacks).filter(|queue| case.reaches(queue.seconds, FLOOR))?;
    let holding = holding(case, &queue, stacks);
    does_harm(case, &queue, holding.as_ref(), stacks).then_some(())?;

    let (name, when, known) = (case.name, case.when(), queue.known);
    let resource = known.resource.as_deref().or(queue.caller);
    let place =
        resource.filter(|_| known.holder != Holder::Running).map(|name| format!(" in {name}"));
    let holder = holding.as_ref().map(|holding| {
        let likely = if holding.is_sure { "" } else { "most likely " };
        format!(", whose holder {likely}{}", doing(holding, when.ongoing))
    });
    let waits = when.tense("waits", "waited");
    let cause = format!(
        "{waits} for {}{}{}",
        known.what,
        place.unwrap_or_default(),
        holder.unwrap_or_default()
    );
    let threads = case.threads(queue.seconds);
    let role = queue.role.map(|role| format!(" ({role})")).unwrap_or_default();
    let figures = format!(
        "On average {threads:.1} threads of {name}{role} {} for it, while {:.1} {}",
        when.tense("wait", "waited"),
        case.threads(case.usage.running()),
        when.tense("run", "ran"),
    );
    let state = holding.as_ref().map(|holding| holding.state);
    let usual = match state {
        Some(ThreadState::Running) => {
            "Do less while the lock is held, or divide what it guards among several locks."
        }
        Some(_) => "Let go of the lock before that wait.",
        None => "Take a thread dump to see who holds the lock, and why.",
    };
    let naming = if resource.is_none() { case.naming(stacks) } else { String::new() };
    let remedy = known.remedy.as_deref().unwrap_or(usual).to_owned() + &naming;
    let is_holder_free = matches!(state, Some(ThreadState::Running | ThreadState::Sleep));
    Some(Diagnosis {
        confidence: Confidence::Likely,
        resource: resource.map(String::from),
        evidence: json!({
            "lock": known.what,
            "waiting_threads": threads,
            "waiting_role": queue.role,
            "share_of_answers": Some(ratio(queue.seconds, case.answers().waited()).min(1.0)).filter(|&share| share > 0.0),
            "holder_state": state,
            "holder_function": holding.and_then(|holding| holding.place.function()),
        }),
        confirms_peer: state == Some(ThreadState::Socket),
        is_effect: !is_holder_free || case.is_short_of_cpu(),
        ..case.diagnosis(Kind::AppLock, queue.seconds, Words { cause, figures }, remedy)
    })
}
