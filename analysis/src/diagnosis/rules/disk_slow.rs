//! A disk that is slow, or full of the workload's own requests.

use serde_json::json;

use super::{
    disk_neighbour,
    disks::{Waits, is_harm, state},
};
use crate::{
    diagnosis::{
        case::Case,
        types::{Diagnosis, Kind, Words},
    },
    ratio, text,
};

const SLOW_REQUEST: f64 = 0.01;
/// In a second of being busy, any sound disk moves this many bytes or ends this many requests. One
/// that does is working at its speed, which harms only callers who wait.
const SOUND_BYTES: f64 = 20e6;
const SOUND_REQUESTS: f64 = 300.0;

pub fn rule(case: &Case) -> Option<Diagnosis> {
    let waits = Waits::of(case)?;
    let disk = waits.disk;
    let mut all = disk.own;
    all += disk.others;
    all += disk.kernel;
    let is_sound = all.bytes >= SOUND_BYTES * all.busy_seconds
        || all.requests >= SOUND_REQUESTS * all.busy_seconds;
    // Waiting behind others makes a quick disk look slow.
    let is_shared = disk.own.busy_seconds < all.busy_seconds / 2.0
        && disk.quiet_seconds < SLOW_REQUEST * disk.own.requests;
    let is_full = case.slows_answers(waits.held_up);
    let is_cause = is_harm(case, waits.held_up)
        && waits.latency() >= SLOW_REQUEST
        && !is_shared
        && (!is_sound || is_full)
        && disk_neighbour::rule(case).is_none();
    is_cause.then_some(())?;

    let (name, when) = (&disk.name, case.when());
    let (what, remedy) = match is_sound {
        true => (
            "full of its own requests",
            format!("Give {} a faster disk, or have it read and write less.", case.name),
        ),
        false => (
            "slow",
            format!(
                "Check the health of {name}, and any limit or burst balance of the volume behind it."
            ),
        ),
    };
    let cause = format!(
        "{} for the disk {name}, which {} {what}",
        when.tense("waits", "waited"),
        when.tense("is", "was")
    );
    let figures = format!(
        "{}. The disk {} {:.0} requests and {} a second",
        waits.figures(case),
        when.tense("does", "did"),
        case.threads(all.requests),
        text::bytes(case.threads(all.bytes)),
    );
    Some(Diagnosis {
        resource: Some(name.to_string()),
        evidence: json!({
            "share": case.share(state(case)),
            "usual_share": case.usual_share(state(case)),
            "request_seconds": waits.latency(),
            "requests_per_second": case.threads(all.requests),
            "bytes_per_second": case.threads(all.bytes),
            "own_share": ratio(disk.own.busy_seconds, all.busy_seconds),
        }),
        ..case.diagnosis(Kind::DiskSlow, waits.held_up, Words { cause, figures }, remedy)
    })
}
