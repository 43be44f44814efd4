//! Whom a workload waited behind, and which of them may be a hog.

use stallscope_model::{Culprit, Identity, ThreadState::Runqueue, Usage};

use crate::{diagnosis::case::Case, stall::HOG_CPUS};

/// A workload that runs this long between sleeps computes, and takes whatever CPU time it gets.
const BURST_SECONDS: f64 = 0.01;
/// One that runs this long serves no requests, so its CPUs are never idle.
const ENDLESS_BURST_SECONDS: f64 = 0.05;
/// A hog with this share of the CPU time that both got is a cause, though the victim mostly waits behind itself.
pub const TAKEN: f64 = 0.3;
/// Neighbours that use fewer CPUs between them were merely in the way.
pub const MIN_CPUS: f64 = 0.2;
/// Of the waits behind others: what makes one the culprit, what does if it computes, and what is worth telling.
const STANDS_OUT: f64 = 0.4;
const HOG_STANDS_OUT: f64 = 0.2;
pub const WORTH_NAMING: f64 = 0.15;

pub struct Neighbour<'a> {
    pub name: &'a Identity,
    /// The victim's time behind it.
    pub held_up: f64,
    pub cpus: f64,
    /// `None` if it is outside the scope.
    pub usage: Option<&'a Usage>,
}

/// The victim's held-up time, by whom it waited behind. A CPU that wakes from idle is nobody.
#[derive(Default)]
pub struct Waits<'a> {
    pub own: f64,
    pub kernel: f64,
    unknown: f64,
    /// The largest first.
    pub neighbours: Vec<Neighbour<'a>>,
    /// Behind its own victims.
    pub excused: f64,
}

pub fn computes(usage: &Usage) -> bool {
    usage.running() >= BURST_SECONDS * usage.sleeps as f64
}

pub fn never_rests(usage: &Usage) -> bool {
    usage.running() >= ENDLESS_BURST_SECONDS * usage.sleeps as f64
}

impl Neighbour<'_> {
    pub fn may_compute(&self) -> bool {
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
    pub fn of(case: &Case<'a>) -> Self {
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

    pub fn behind_others(&self) -> f64 {
        let named: f64 = self.neighbours.iter().map(|neighbour| neighbour.held_up).sum();
        // A hog's victims can be too many to be kept by name.
        named + self.kernel + if self.excused > named { 0.0 } else { self.unknown }
    }

    pub fn standing_out(&self) -> Option<&Neighbour<'a>> {
        self.neighbours.first().filter(|first| {
            let least = if first.may_compute() { HOG_STANDS_OUT } else { STANDS_OUT };
            first.cpus >= MIN_CPUS
                && first.held_up
                    >= (least * self.behind_others()).max(self.kernel).max(self.unknown)
        })
    }
}
