//! Other workloads' requests on the same disk.

use serde_json::json;
use stallscope_model::{Blame, Culprit, Load};

use super::disks::{Waits, is_harm, state};
use crate::{
    diagnosis::{
        case::Case,
        settings,
        types::{Confidence, Diagnosis, Kind, Words},
    },
    ratio,
    text::{self, percent},
};

/// Of its waits on that disk. Equals that stream side by side get half each.
const BEHIND_OTHERS: f64 = 0.6;
/// Of those behind others: what makes one the culprit, and what is worth telling.
const STANDS_OUT: f64 = 0.4;
const WORTH_NAMING: f64 = 0.15;
/// Each second. A disk that less keeps busy is itself the trouble.
const HEAVY_BYTES: f64 = 5e6;
const HEAVY_REQUESTS: f64 = 80.0;
/// The journal writes for the victim too, though never this many times as much as the victim does.
const TIMES_OWN: f64 = 10.0;

pub fn rule(case: &Case) -> Option<Diagnosis> {
    let waits = Waits::of(case)?;
    let disk = waits.disk;
    let is_heavy = |load: Load| {
        case.threads(load.bytes) >= HEAVY_BYTES || case.threads(load.requests) >= HEAVY_REQUESTS
    };
    let is_writeback = case.threads(disk.kernel.bytes) >= HEAVY_BYTES
        && disk.kernel.bytes >= TIMES_OWN * disk.own.bytes;
    let counts = |blame: &&Blame| match blame.culprit {
        Culprit::Itself(_) => false,
        Culprit::Kernel => is_writeback,
        _ => is_heavy(disk.others),
    };
    let others: Vec<&Blame> = waits.blame.iter().copied().filter(counts).collect();
    let seconds: f64 = others.iter().map(|blame| blame.held_up).sum();
    (is_harm(case, seconds) && seconds >= BEHIND_OTHERS * waits.held_up).then_some(())?;

    let first = others.first().filter(|first| first.held_up >= STANDS_OUT * seconds);
    let culprit = first.and_then(|first| first.culprit.neighbour());
    let is_kernel = first.is_some_and(|first| first.culprit == Culprit::Kernel);
    let (name, when) = (&disk.name, case.when());
    let whom = |blame: &Blame| match &blame.culprit {
        Culprit::Workload(name) => name.to_string(),
        Culprit::Kernel => "writeback".into(),
        _ => "others".into(),
    };
    let cause = match first {
        Some(first) if culprit.is_some() || is_kernel => {
            format!(
                "{} for the disk {name}, which {} {} busy",
                when.tense("waits", "waited"),
                whom(first),
                when.tense("keeps", "kept")
            )
        }
        _ => format!(
            "{} for the disk {name}, which other workloads {} busy",
            when.tense("waits", "waited"),
            when.tense("keep", "kept")
        ),
    };
    let named: Vec<_> =
        others.iter().filter(|blame| blame.held_up >= WORTH_NAMING * seconds).collect();
    let share = |blame: &Blame| ratio(blame.held_up, case.usage.held_up[state(case)]);
    let shares: Vec<_> = named
        .iter()
        .map(|blame| format!("{} behind {}", percent(share(blame)), whom(blame)))
        .collect();
    let traffic = case.threads(disk.others.bytes + disk.kernel.bytes);
    let figures = format!(
        "{}{}{}. Others {} {} a second there",
        waits.figures(case),
        if shares.is_empty() { "" } else { ": " },
        text::list(&shares, 3),
        when.tense("move", "moved"),
        text::bytes(traffic),
    );
    let remedy = match culprit {
        Some(culprit) => {
            format!("{}, or move one of the two to another disk.", settings::limit_disk(culprit))
        }
        None if is_kernel => format!(
            "Find who writes to {name} through the page cache, and limit it or have it write directly."
        ),
        None => format!("Move some workloads off {name}, or use a faster disk."),
    };
    let neighbours = named.iter().filter_map(|blame| {
        Some(json!({ "name": blame.culprit.neighbour()?, "share": share(blame) }))
    });
    Some(Diagnosis {
        confidence: if is_kernel { Confidence::Likely } else { Confidence::Measured },
        culprit: culprit.cloned(),
        resource: Some(name.to_string()),
        accomplices: named.iter().filter_map(|blame| blame.culprit.neighbour().cloned()).collect(),
        evidence: json!({
            "share": case.share(state(case)),
            "usual_share": case.usual_share(state(case)),
            "request_seconds": waits.latency(),
            "quiet_request_seconds": ratio(disk.quiet_seconds, disk.own.requests),
            "others_bytes_per_second": traffic,
            "neighbours": neighbours.collect::<Vec<_>>(),
        }),
        shadows: &[Kind::DiskSlow],
        ..case.diagnosis(Kind::DiskNeighbour, seconds, Words { cause, figures }, remedy)
    })
}
