//! Name lookups that are slow or unanswered.

use stallscope_model::Awaited;

use super::calls;
use crate::diagnosis::{
    case::Case,
    types::{Diagnosis, Kind, Words},
};

/// A resolver that has to ask others takes tens of milliseconds.
const SLOW_LOOKUP: f64 = 0.1;

pub fn rule(case: &Case) -> Vec<Diagnosis> {
    let waits = calls::waits(case, Awaited::Lookup);
    let slow = waits.iter().filter(|wait| wait.lasts(SLOW_LOOKUP));
    slow.map(|wait| {
        let whom = wait.whom();
        let is_dropped = wait.is_open || wait.call.unanswered > wait.call.timings.slow / 4.0;
        let cause = match is_dropped {
            true => format!("{} no answer to name lookups from {whom}", case.when().tense("gets", "got")),
            false => format!("{} for name lookups at {whom}", case.when().tense("waits", "waited")),
        };
        let figures = wait.figures(case, &format!("the resolver {}", wait.whom_and_where()));
        let remedy = format!(
            "Check the resolver {whom}{}. To ask it less often, cache names, and lower ndots or end names with a dot.",
            if is_dropped { " and the way to it" } else { " and those that it asks" },
        );
        wait.diagnosis(case, Kind::Dns, Words { cause, figures }, remedy)
    })
    .collect()
}
