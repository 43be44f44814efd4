//! `io.max` or `blkio.throttle.*`.

use serde_json::json;

use super::disks::{is_harm, state};
use crate::{
    diagnosis::{
        case::Case,
        settings,
        types::{Diagnosis, Kind, Words},
    },
    text,
};

pub fn rule(case: &Case) -> Option<Diagnosis> {
    let limits = case.resources()?.disk_limits.iter();
    let limit = limits.max_by(|a, b| a.seconds.total_cmp(&b.seconds))?;
    is_harm(case, limit.seconds).then_some(())?;
    let way = if limit.is_for_writes { "writes" } else { "reads" };
    let rate = match limit.is_for_bytes {
        true => format!("{} of {way} a second", text::bytes(limit.a_second)),
        false => format!("{:.0} {way} a second", limit.a_second),
    };
    let is = case.when().tense("is", "was");
    let cause = match case.shared_place(&limit.cgroup) {
        Some(place) => format!("{is} at the limit of {rate} that {place} has on {}", limit.disk),
        None => format!("{is} at its limit of {rate} on {}", limit.disk),
    };
    let verb = case.when().tense("waits", "waited");
    let figures =
        format!("{} {verb} for a disk for {}", case.name, case.share_in_words(state(case)));
    let remedy = format!("Raise {}.", settings::disk_limit(case.name, limit));
    Some(Diagnosis {
        resource: Some(limit.disk.to_string()),
        evidence: json!({
            "share": case.share(state(case)),
            "usual_share": case.usual_share(state(case)),
            "cgroup": limit.cgroup,
            "direction": way,
            "limit_bytes_per_second": limit.is_for_bytes.then_some(limit.a_second),
            "limit_requests_per_second": (!limit.is_for_bytes).then_some(limit.a_second),
        }),
        ..case.diagnosis(Kind::DiskLimit, limit.seconds, Words { cause, figures }, remedy)
    })
}
