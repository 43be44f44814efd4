//! The page's list of workloads, and who waits behind whom.

use serde::Serialize;
use stallscope_model::{
    Blame, ByState, Class, Culprit, CulpritKind, Identity, Period, ThreadState,
};

use super::time::briefly;
use crate::{ranking::Ranked, ratio, stall, text};

pub const MAX_ROWS: usize = 50;
const MAX_BLAME: usize = 6;
/// Smaller shares of a victim's waiting, or of the longest wait, are noise.
const BLAME_FLOOR: f64 = 0.05;

#[derive(Serialize)]
pub struct Row {
    name: Identity,
    threads: u32,
    #[serde(serialize_with = "briefly")]
    seconds: ByState,
    stalled_seconds: f64,
    stall_ratio: f64,
    stalled: bool,
    cause: Option<ThreadState>,
    stuck_threads: usize,
}

#[derive(Serialize)]
pub struct BlameRow {
    victim: Identity,
    state: ThreadState,
    /// A name, or words such as "kernel threads".
    culprit: String,
    kind: CulpritKind,
    /// Whether the culprit is another workload with figures of its own.
    is_measured: bool,
    seconds: f64,
    /// Of the time for which that state held the victim up.
    share: f64,
}

impl From<&Ranked<'_>> for Row {
    fn from(workload: &Ranked) -> Self {
        let seconds = workload.usage.seconds;
        Self {
            name: workload.name.clone(),
            threads: workload.usage.threads,
            seconds,
            stalled_seconds: seconds.in_class(Class::Stalled),
            stall_ratio: stall::stall_ratio(&seconds),
            stalled: workload.stalled,
            cause: workload.cause,
            stuck_threads: workload.stuck.len(),
        }
    }
}

/// The longest waits of the chosen workloads, and of others behind them.
pub fn blame(period: &Period, all: &[Ranked], is_wanted: impl Fn(&str) -> bool) -> Vec<BlameRow> {
    // A thousandth of the time is less than anyone notices.
    let floor = period.length().as_secs_f64() / 1000.0;
    let mut suffered = Vec::new();
    let mut caused = Vec::new();
    // Every workload has some waits behind its neighbours, for which they aren't to blame.
    for victim in all.iter().filter(|workload| workload.stalled) {
        for blame in &victim.usage.blame {
            if blame.held_up < floor.max(BLAME_FLOOR * victim.usage.held_up[blame.state]) {
                continue;
            }
            if is_wanted(victim.name) {
                suffered.push((victim, blame));
            } else if blame.culprit.workload().is_some_and(|name| is_wanted(name)) {
                caused.push((victim, blame));
            }
        }
    }
    let row = |(victim, blame): (&Ranked, &Blame)| BlameRow {
        victim: victim.name.clone(),
        state: blame.state,
        culprit: text::culprit(blame),
        kind: blame.culprit.kind(),
        is_measured: blame
            .culprit
            .neighbour()
            .is_some_and(|name| period.workloads.contains_key(name)),
        seconds: blame.held_up,
        share: ratio(blame.held_up, victim.usage.held_up[blame.state]),
    };
    longest(suffered).chain(longest(caused)).map(row).collect()
}

fn longest<V>(mut waits: Vec<(V, &Blame)>) -> impl Iterator<Item = (V, &Blame)> {
    // Waits behind a neighbour come first, since only they have someone else to blame.
    let is_own = |blame: &Blame| matches!(blame.culprit, Culprit::Itself(_));
    waits.sort_by(|(_, a), (_, b)| is_own(a).cmp(&is_own(b)).then(b.held_up.total_cmp(&a.held_up)));
    let least = waits.first().map_or(0.0, |(_, first)| BLAME_FLOOR * first.held_up);
    waits.into_iter().filter(move |(_, blame)| blame.held_up >= least).take(MAX_BLAME)
}
