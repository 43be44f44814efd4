//! Loss or delay between the workload and a peer.

use stallscope_model::Awaited;

use super::calls::{self, Harm, Wait};
use crate::{
    diagnosis::{
        case::Case,
        types::{Diagnosis, Kind, Words},
    },
    text,
};

/// Above the 40 ms for which a delayed acknowledgement holds a small write back.
const SLOW_TRIP: f64 = 0.07;
/// Of the wait for replies.
const SHARE: f64 = 0.6;

pub fn rule(case: &Case) -> Vec<Diagnosis> {
    let is_on_the_way = |wait: &&Wait| {
        wait.harm != Harm::Partial
            && wait.call.full_backlog.is_none()
            && wait.network_share() >= SHARE
            && wait.lasts(SLOW_TRIP)
    };
    let waits = calls::waits(case, Awaited::Reply);
    let found = waits.iter().filter(is_on_the_way).map(|wait| {
        let (whom, when) = (wait.whom(), case.when());
        let cause = format!("{} for the network between it and {whom}", when.tense("waits", "waited"));
        let figures = format!(
            "{}. {} of that wait {} spent on the way, in round trips and retransmissions",
            wait.figures(case, &wait.whom_and_where()),
            text::percent(wait.network_share()),
            when.tense("is", "was"),
        );
        let remedy = format!(
            "Look for packet loss, a full queue or a long route on the way to {}; ss -ti shows round trips and retransmissions.",
            wait.target.unwrap_or(whom),
        );
        let found = wait.diagnosis(case, Kind::Network, Words { cause, figures }, remedy);
        Diagnosis { culprit: None, ..found }
    });
    found.collect()
}
