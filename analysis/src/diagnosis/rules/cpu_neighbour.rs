//! Other workloads on its CPUs.

use serde_json::json;
use stallscope_model::{Culprit, Identity, ThreadState::Runqueue, Usage};

use crate::{
    diagnosis::{
        case::Case,
        settings,
        types::{Confidence, Diagnosis, Kind, Words},
    },
    ratio,
    stall::{HOG_CPUS, MUCH_STEAL, SATURATED, SHARES_CPUS},
    text::{list, percent},
    weights::Contest,
};

/// Threads that others hold up on average.
const FLOOR: f64 = 0.04;
/// That time, as a share of itself and the running time.
const HARM: f64 = 0.25;
/// That time for each wakeup. Beside a server at 70% load, only a few wakeups meet a full queue.
const DELAY_SECONDS: f64 = 0.001;
/// Runtimes and busy servers wake so often that no delay shows. From this many threads on, none has to.
const GRAVE: f64 = 0.3;
/// A workload that runs this long between sleeps computes, and takes whatever CPU time it gets.
const BURST_SECONDS: f64 = 0.01;
/// One that runs this long serves no requests, so its CPUs are never idle.
const ENDLESS_BURST_SECONDS: f64 = 0.05;
/// A hog with this share of the CPU time that both got is a cause, though the victim mostly waits behind itself.
const TAKEN: f64 = 0.3;
/// Neighbours that use fewer CPUs between them were merely in the way.
const MIN_CPUS: f64 = 0.2;
/// Of the waits behind others: what makes one the culprit, what does if it computes, and what is worth telling.
const STANDS_OUT: f64 = 0.4;
const HOG_STANDS_OUT: f64 = 0.2;
const WORTH_NAMING: f64 = 0.15;
/// With this many times its culprit's weight, more would hardly help.
const OUTWEIGHS: u64 = 8;

struct Neighbour<'a> {
    name: &'a Identity,
    /// The victim's time behind it.
    held_up: f64,
    cpus: f64,
    /// `None` if it is outside the scope.
    usage: Option<&'a Usage>,
}

/// The victim's held-up time, by whom it waited behind. A CPU that wakes from idle is nobody.
#[derive(Default)]
struct Waits<'a> {
    own: f64,
    kernel: f64,
    unknown: f64,
    /// The largest first.
    neighbours: Vec<Neighbour<'a>>,
    /// Behind its own victims.
    excused: f64,
}

fn runs_for(burst: f64, usage: &Usage) -> bool {
    usage.running() >= burst * usage.sleeps as f64
}

fn computes(usage: &Usage) -> bool {
    runs_for(BURST_SECONDS, usage)
}

fn is_harm(case: &Case, usage: &Usage, held_up: f64) -> bool {
    case.reaches(held_up, FLOOR) && ratio(held_up, held_up + usage.running()) >= HARM
}

impl Neighbour<'_> {
    fn may_compute(&self) -> bool {
        self.usage.is_none_or(computes)
    }

    /// Where two wait behind each other, the one that computes or that gets far more is the hog.
    fn is_victim_of(&self, case: &Case) -> bool {
        let Some(usage) = self.usage else { return false };
        let mut blame = usage.blame.iter().filter(|blame| blame.state == Runqueue);
        let Some(blame) = blame.find(|blame| blame.culprit.neighbour() == Some(case.name)) else {
            return false;
        };
        let is_hog = match [computes(case.usage), computes(usage)] {
            // Unless it is starved.
            [true, false] => case.threads(case.usage.running()) >= HOG_CPUS.min(TAKEN * self.cpus),
            [false, true] => false,
            _ => case.usage.running() >= 2.0 * usage.running(),
        };
        is_hog && blame.held_up >= self.held_up / 4.0
    }
}

impl<'a> Waits<'a> {
    fn of(case: &Case<'a>) -> Self {
        let mut waits = Self::default();
        for blame in case.blame(Runqueue) {
            match &blame.culprit {
                Culprit::Itself(_) => waits.own += blame.held_up,
                Culprit::Kernel => waits.kernel += blame.held_up,
                Culprit::Other => waits.unknown += blame.held_up,
                Culprit::Idle => {}
                Culprit::Workload(name) => {
                    let neighbour = Neighbour {
                        name,
                        held_up: blame.held_up,
                        cpus: case.figures.cpus_used(name).unwrap_or_default(),
                        usage: case.figures.workloads.get(name),
                    };
                    if neighbour.is_victim_of(case) {
                        waits.excused += blame.held_up;
                    } else {
                        waits.neighbours.push(neighbour);
                    }
                }
            }
        }
        waits
    }

    fn behind_others(&self) -> f64 {
        let named: f64 = self.neighbours.iter().map(|neighbour| neighbour.held_up).sum();
        // A hog's victims can be too many to be kept by name.
        named + self.kernel + if self.excused > named { 0.0 } else { self.unknown }
    }

    fn standing_out(&self) -> Option<&Neighbour<'a>> {
        self.neighbours.first().filter(|first| {
            let least = if first.may_compute() { HOG_STANDS_OUT } else { STANDS_OUT };
            first.cpus >= MIN_CPUS && first.held_up >= least * self.behind_others()
        })
    }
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
    if !is_hog && ratio(cpu.steal, cpu.busy) >= MUCH_STEAL {
        return None;
    }
    let contest =
        culprit.and_then(|culprit| Contest::between(case.name, culprit.name, &case.whole.controls));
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
        shadows: &[Kind::CpuOwnThreads],
        ..case.diagnosis(Kind::CpuNeighbour, seconds, words, remedy)
    })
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
    let is_endless = |usage| runs_for(ENDLESS_BURST_SECONDS, usage);
    let never_rests =
        culprit.is_some_and(|hog| hog.cpus >= HOG_CPUS && hog.usage.is_none_or(is_endless));
    let cpus_are_full = match busy >= SATURATED {
        true => is_hog || case.reaches(held_up, GRAVE),
        false => never_rests && case.reaches(held_up, GRAVE),
    };
    // An overloaded server waits behind its clients too.
    let least_share = if is_hog { TAKEN } else { 0.5 };
    let their_cpus: f64 = waits.neighbours.iter().map(|neighbour| neighbour.cpus).sum();
    let is_cause = is_harm(case, case.usage, held_up)
        && (are_long || cpus_are_full)
        && held_up >= least_share * (held_up + waits.own + waits.excused)
        && (their_cpus >= MIN_CPUS
            || busy >= SATURATED
            || waits.kernel > held_up / 2.0 && are_long);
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
    let is_cause = busy >= SATURATED
        && hog.cpus >= HOG_CPUS
        && taken >= TAKEN
        && waits.own > waits.behind_others()
        && is_harm(case, case.usage, seconds);
    is_cause.then_some((hog, seconds))
}

fn words(case: &Case, waits: &Waits, culprit: Option<&Neighbour>, named: &[&Neighbour]) -> Words {
    let when = case.when();
    let verb = when.tense("waits", "waited");
    let users = match culprit {
        Some(culprit) if &**culprit.name == "/" => {
            format!("programs in the root cgroup {}", when.tense("are", "were"))
        }
        Some(culprit) => format!("{} {}", culprit.name, when.tense("is", "was")),
        None if waits.kernel > waits.behind_others() / 2.0 => {
            format!("kernel threads {}", when.tense("are", "were"))
        }
        None => format!("other workloads {}", when.tense("are", "were")),
    };
    let share = |seconds| percent(ratio(seconds, case.usage.held_up[Runqueue]));
    let mut parts: Vec<_> = named
        .iter()
        .map(|one| format!("{} behind {} ({:.2} CPUs)", share(one.held_up), one.name, one.cpus))
        .collect();
    for (seconds, whom) in [(waits.kernel, "kernel threads"), (waits.own, "itself")] {
        if seconds >= WORTH_NAMING * case.usage.held_up[Runqueue] {
            parts.push(format!("{} behind {whom}", share(seconds)));
        }
    }
    let parts =
        if parts.is_empty() { "no one neighbour stands out".into() } else { list(&parts, 4) };
    Words {
        cause: format!("{verb} for CPUs that {users} using"),
        figures: format!(
            "{} {verb} for a CPU for {}: {parts}",
            case.name,
            case.share_in_words(Runqueue)
        ),
    }
}

fn remedy(
    case: &Case,
    waits: &Waits,
    culprit: Option<&Neighbour>,
    contest: Option<&Contest>,
) -> String {
    let controls = &case.whole.controls;
    // The weight that counts can be an ancestor's.
    let deciding = contest.and_then(|contest| contest.victim.as_ref());
    let own = deciding.map(|weight| &*weight.cgroup).or(controls.cgroup_of(case.name));
    let raise = match own.filter(|cgroup| *cgroup != "/") {
        Some(cgroup) if deciding.is_some() || !controls.is_process(case.name) => {
            format!("Raise {}", settings::weight(case.name, cgroup, controls))
        }
        _ => format!("Raise the priority of {} with renice", case.name),
    };
    let Some(culprit) = culprit else {
        return match waits.kernel > waits.behind_others() / 2.0 {
            true => "Find the busy kernel threads with top: reclaim and heavy network traffic are the usual causes.".into(),
            false => format!("{raise}, or move some workloads to another node."),
        };
    };
    let theirs =
        controls.cgroup_of(culprit.name).filter(|&cgroup| cgroup != "/" && Some(cgroup) != own);
    let limit = match theirs {
        _ if culprit.name.pod().is_some() => {
            format!("give {} a CPU limit or another node", culprit.name)
        }
        Some(cgroup) => format!("set {}", settings::limit(culprit.name, cgroup, controls)),
        None => format!("renice or stop the busy programs in {}", culprit.name),
    };
    let weights = deciding.zip(contest.and_then(|contest| contest.culprit.as_ref()));
    if weights.is_some_and(|(own, theirs)| own.weight / OUTWEIGHS >= theirs.weight) {
        return format!(
            "{} has far more weight already, so {limit}, and check it for real-time threads.",
            case.name
        );
    }
    format!("{raise}, or {limit}.")
}
