//! A command that the workload runs, and waits for, while its own callers wait.

use stallscope_model::{
    Awaited,
    ThreadState::{Runqueue, Throttled},
};

use super::calls::{self, Harm, Wait};
use crate::{
    diagnosis::{
        case::Case,
        types::{Diagnosis, Kind, Words},
    },
    text,
};

const SLOW_COMMAND: f64 = 0.1;
/// A shell lasts as long as the command that it runs, which says more.
const WRAPPERS: [&str; 7] = ["sh", "bash", "dash", "ash", "env", "sudo", "timeout"];
/// A container runtime waits for these by design, as for each exec probe.
const RUNTIMES: [&str; 4] = ["runc", "crun", "runsc", "conmon"];

pub fn rule(case: &Case) -> Vec<Diagnosis> {
    let children = calls::by_peer(case, Awaited::Child);
    if children.iter().any(|(child, _)| RUNTIMES.contains(&child.whom())) {
        return Vec::new();
    }
    // A command that is slow for want of a CPU is that shortage's shadow.
    let starved = case.usage.held_up[Runqueue] + case.usage.held_up[Throttled];
    let is_slow = |wait: &&Wait| {
        wait.harm == Harm::Callers && wait.lasts(SLOW_COMMAND) && starved < wait.seconds / 2.0
    };
    let waits = calls::waits(case, Awaited::Child);
    let chosen = waits.iter().filter(is_slow).min_by_key(|wait| WRAPPERS.contains(&wait.whom()));
    let found = chosen.map(|wait| {
        let command = wait.whom();
        let cause =
            format!("{} for its child process {command}", case.when().tense("waits", "waited"));
        let what = format!("{command}, which takes {}", text::seconds(wait.length()));
        let remedy = format!("Make {command} quicker, or don't run it while a request waits.");
        wait.diagnosis(
            case,
            Kind::Child,
            Words { cause, figures: wait.figures(case, &what) },
            remedy,
        )
    });
    found.into_iter().collect()
}
