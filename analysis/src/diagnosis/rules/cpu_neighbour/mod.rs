//! Other workloads on its CPUs.

mod waits;
mod words;

use serde_json::json;
use stallscope_model::{ThreadState::Runqueue, Usage};

use self::{
    waits::{MIN_CPUS, Neighbour, TAKEN, WORTH_NAMING, Waits, computes, never_rests},
    words::{remedy, words},
};
use crate::{
    diagnosis::{
        case::Case,
        types::{Confidence, Diagnosis, Kind, Words},
    },
    ratio,
    stall::{HOG_CPUS, MUCH_STEAL, SATURATED, SHARES_CPUS},
    text::percent,
    weights::Contest,
};

/// Threads that others hold up on average.
const FLOOR: f64 = 0.04;
/// That time, as a share of itself and the running time.
const HARM: f64 = 0.25;
/// That time for each wakeup. Beside a server at 70% load, only a few wakeups meet a full queue.
const DELAY_SECONDS: f64 = 0.001;
/// Runtimes and busy servers wake so often that no delay shows. Then it takes more threads: beside a
/// hog on a full node; on any full node, or beside a hog that never rests; and anywhere.
const FLOORS_WITHOUT_DELAY: [f64; 3] = [0.15, 0.3, 0.5];
/// In place of `HARM`, for the last of those.
const GRAVE_HARM: f64 = 0.65;

fn is_harm(case: &Case, usage: &Usage, held_up: f64) -> bool {
    case.reaches(held_up, FLOOR) && ratio(held_up, held_up + usage.running()) >= HARM
}

pub fn rule(case: &Case) -> Option<Diagnosis> {
    let waits = Waits::of(case);
    let cpu = case.figures.cpu;
    let busy = case.node_busy();
    let (culprit, seconds, confidence) = match direct(case, &waits, busy) {
        Some(culprit) => (culprit, waits.behind_others(), Confidence::Measured),
        None => {
            let (hog, seconds) = crowded_out(case, &waits, busy)?;
            (Some(hog), seconds, Confidence::Likely)
        }
    };
    let is_hog = culprit.is_some_and(|culprit| culprit.cpus >= HOG_CPUS);
    let steal = Some(ratio(cpu.steal, cpu.busy)).filter(|&steal| !is_hog && steal >= MUCH_STEAL);
    if let Some(steal) = steal {
        return Some(stolen(case, seconds, steal));
    }
    let contest =
        culprit.and_then(|culprit| Contest::between(case.name, culprit.name, &case.whole.controls));
    // A batch job that was given little weight is meant to wait for servers.
    let is_meant = computes(case.usage)
        && culprit.is_some_and(|culprit| !culprit.may_compute())
        && contest.as_ref().is_some_and(Contest::favours_culprit);
    let confidence = if is_meant { Confidence::Possible } else { confidence };
    let is_named =
        |neighbour: &&Neighbour| neighbour.held_up >= WORTH_NAMING * waits.behind_others();
    let named: Vec<_> = waits.neighbours.iter().filter(is_named).collect();
    let total = case.usage.held_up[Runqueue];
    let shares = named.iter().map(|neighbour| {
        json!({ "name": neighbour.name, "share": ratio(neighbour.held_up, total), "cpus_used": neighbour.cpus })
    });
    let words = words(case, &waits, culprit, &named);
    let remedy = remedy(case, &waits, culprit, contest.as_ref());
    Some(Diagnosis {
        confidence,
        culprit: culprit.map(|culprit| culprit.name.clone()),
        accomplices: named.iter().map(|neighbour| neighbour.name.clone()).collect(),
        evidence: json!({
            "share": case.share(Runqueue),
            "usual_share": case.usual_share(Runqueue),
            "cpus_used": case.threads(case.usage.running()),
            "own_share": ratio(waits.own, total),
            "kernel_share": ratio(waits.kernel, total),
            "neighbours": shares.collect::<Vec<_>>(),
            "weights": contest,
        }),
        // With fewer CPUs left, its threads queue behind each other.
        shadows: if is_meant { &[] } else { &[Kind::CpuOwnThreads] },
        ..case.diagnosis(Kind::CpuNeighbour, seconds, words, remedy)
    })
}

fn stolen(case: &Case, seconds: f64, steal: f64) -> Diagnosis {
    let verb = case.when().tense("waits", "waited");
    let words = Words {
        cause: format!(
            "{verb} for CPUs, of whose busy time the hypervisor took {}",
            percent(steal)
        ),
        figures: format!("{} {verb} for a CPU for {}", case.name, case.share_in_words(Runqueue)),
    };
    let remedy = "Look at the load of the host, or at the CPU credits of the instance.".into();
    Diagnosis {
        confidence: Confidence::Possible,
        evidence: json!({ "share": case.share(Runqueue), "steal_share": steal }),
        ..case.diagnosis(Kind::CpuNeighbour, seconds, words, remedy)
    }
}

/// If it is harmed by its waits behind others: the one of them that stands out, if any does.
fn direct<'w, 'a>(
    case: &Case,
    waits: &'w Waits<'a>,
    busy: f64,
) -> Option<Option<&'w Neighbour<'a>>> {
    let held_up = waits.behind_others();
    let culprit = waits.standing_out();
    let is_hog = culprit.is_some_and(Neighbour::may_compute);
    let are_long = held_up >= DELAY_SECONDS * case.usage.sleeps as f64;
    let big = culprit.filter(|culprit| culprit.cpus >= HOG_CPUS);
    let is_full = busy >= SATURATED;
    let circumstances = [
        is_full && is_hog,
        is_full || big.is_some_and(|hog| hog.usage.is_none_or(never_rests)),
        big.is_some() && ratio(held_up, held_up + case.usage.running()) >= GRAVE_HARM,
    ];
    let mut floors = circumstances.into_iter().zip(FLOORS_WITHOUT_DELAY);
    let are_many = floors.any(|(applies, floor)| applies && case.reaches(held_up, floor));
    // An overloaded server waits behind its clients too.
    let least_share = if is_hog { TAKEN } else { 0.5 };
    let their_cpus: f64 = waits.neighbours.iter().map(|neighbour| neighbour.cpus).sum();
    // Servers take turns. Where there is room, that matters only if their callers feel it.
    let takes_turns = !is_full && !is_hog && !are_many && case.answers_well();
    let is_cause = is_harm(case, case.usage, held_up)
        && !takes_turns
        && (are_long || are_many)
        && held_up >= least_share * (held_up + waits.own + waits.excused)
        && (their_cpus >= MIN_CPUS || is_full || waits.kernel > held_up / 2.0 && are_long);
    is_cause.then_some(culprit)
}

/// A hog that keeps a CPU to itself gets little blame: it pushes the victim's threads onto the other
/// CPUs, where they wait behind each other. Also gives the waiting that it explains.
fn crowded_out<'w, 'a>(
    case: &Case,
    waits: &'w Waits<'a>,
    busy: f64,
) -> Option<(&'w Neighbour<'a>, f64)> {
    let total = case.usage.held_up[Runqueue];
    let shares_cpus = |hog: &&Neighbour| hog.may_compute() && hog.held_up >= SHARES_CPUS * total;
    let hog =
        waits.neighbours.iter().filter(shares_cpus).max_by(|a, b| a.cpus.total_cmp(&b.cpus))?;
    let taken = ratio(hog.cpus, hog.cpus + case.threads(case.usage.running()));
    let seconds = hog.held_up + taken * waits.own;
    // Of two batch jobs, the one with more threads is no victim.
    let is_cause = busy >= SATURATED
        && !never_rests(case.usage)
        && hog.cpus >= HOG_CPUS
        && taken >= TAKEN
        && waits.own > waits.behind_others()
        && is_harm(case, case.usage, seconds);
    is_cause.then_some((hog, seconds))
}
