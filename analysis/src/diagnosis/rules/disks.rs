//! What the rules about disks have in common.

use stallscope_model::{
    Blame, Disk, Resources,
    ThreadState::{self, Io, Memory},
};

use crate::{diagnosis::case::Case, ratio, text};

/// Threads that are held up on average, and their share of its time with work to do.
const FLOOR: f64 = 0.1;
const SHARE: f64 = 0.25;

/// Whether so many seconds of waiting for a disk, for memory or in the kernel are worth a diagnosis.
pub fn is_harm(case: &Case, seconds: f64) -> bool {
    case.reaches(seconds, FLOOR)
        && (seconds >= SHARE * case.usage.seconds.active() || case.slows_answers(seconds))
}

/// The one in which it waits for disks. With mapped files, that is in page faults.
pub fn state(case: &Case) -> ThreadState {
    let on_disks = |state| {
        case.blame(state)
            .iter()
            .filter(|blame| blame.resource.is_some())
            .map(|blame| blame.held_up)
            .sum::<f64>()
    };
    if on_disks(Memory) > on_disks(Io) { Memory } else { Io }
}

/// The disk that has held a workload up the most.
pub struct Waits<'a> {
    pub disk: &'a Disk,
    /// The largest first.
    pub blame: Vec<&'a Blame>,
    pub held_up: f64,
}

impl<'a> Waits<'a> {
    pub fn of(case: &Case<'a>) -> Option<Self> {
        let resources = case.resources()?;
        let on = |disk: &'a Disk| {
            let mut blame = case.blame(state(case));
            blame.retain(|blame| blame.resource.as_ref() == Some(&disk.name));
            let limits = resources.disk_limits.iter().filter(|limit| limit.disk == disk.name);
            let held_up = blame.iter().map(|blame| blame.held_up).sum::<f64>()
                - limits.map(|limit| limit.seconds).sum::<f64>();
            Self { disk, blame, held_up }
        };
        resources
            .disks
            .iter()
            .take(Resources::MAX_DISKS)
            .map(on)
            .max_by(|a, b| a.held_up.total_cmp(&b.held_up))
    }

    /// The mean of its own requests.
    pub fn latency(&self) -> f64 {
        ratio(self.disk.latency_seconds, self.disk.own.requests)
    }

    pub fn figures(&self, case: &Case) -> String {
        let when = case.when();
        format!(
            "{} {} for a disk for {}. Its requests to {} {} {}",
            case.name,
            when.tense("waits", "waited"),
            case.share_in_words(state(case)),
            self.disk.name,
            when.tense("take", "took"),
            text::seconds(self.latency()),
        )
    }
}
