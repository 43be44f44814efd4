//! A shortage of memory, under a limit or on the node.

use serde_json::json;
use stallscope_model::{Memory, ThreadState};

use super::disks::is_harm;
use crate::{
    diagnosis::{
        case::Case,
        settings,
        types::{Confidence, Diagnosis, Kind, Words},
    },
    ratio,
    text::{bytes, count, percent},
};

pub fn limit_rule(case: &Case) -> Option<Diagnosis> {
    let memory = &case.resources()?.memory;
    let limit = memory.limit.as_ref().filter(|_| is_harm(case, memory.limit_seconds))?;
    let (is, size) = (case.when().tense("is", "was"), bytes(limit.bytes));
    let cause = match case.shared_place(&limit.cgroup) {
        Some(place) => format!("{is} short of memory under the limit of {size} on {place}"),
        None => format!("{is} short of memory under its limit of {size}"),
    };
    let remedy =
        format!("Raise {}, or have it use less.", settings::memory_limit(case.name, limit));
    let mut found = diagnosis(case, Kind::MemoryLimit, memory, memory.limit_seconds, cause, remedy);
    found.evidence["limit_bytes"] = limit.bytes.into();
    found.evidence["setting"] = limit.file.as_str().into();
    Some(Diagnosis { resource: Some(limit.cgroup.clone()), ..found })
}

pub fn node_rule(case: &Case) -> Option<Diagnosis> {
    let memory = &case.resources()?.memory;
    is_harm(case, memory.node_seconds).then_some(())?;
    let blame = case.blame(ThreadState::Memory);
    let culprit = blame
        .iter()
        .find(|blame| blame.resource.is_none())
        .and_then(|blame| blame.culprit.neighbour());
    let when = case.when();
    let shortage = format!(
        "{} on a node that {} short of memory",
        when.tense("is", "was"),
        when.tense("is", "was")
    );
    let (cause, remedy) = match culprit.zip(memory.culprit_share) {
        Some((culprit, share)) => (
            format!(
                "{shortage}, of which {culprit} {} {}",
                when.tense("has taken", "had taken"),
                percent(share)
            ),
            format!("Find out why {culprit} needs so much, and limit its memory or move it."),
        ),
        None => (shortage, "Move some workloads off the node, or give it more memory.".into()),
    };
    let mut found = diagnosis(case, Kind::MemoryNode, memory, memory.node_seconds, cause, remedy);
    found.evidence["culprit_share"] = culprit.and(memory.culprit_share).into();
    Some(Diagnosis { culprit: culprit.cloned(), ..found })
}

fn diagnosis(
    case: &Case,
    kind: Kind,
    memory: &Memory,
    seconds: f64,
    cause: String,
    remedy: String,
) -> Diagnosis {
    let when = case.when();
    let share = ratio(seconds, case.usage.seconds.active()).min(1.0);
    let refaults = case.threads(memory.refaulted_bytes);
    let mut figures = format!(
        "That {} {} {} of the time that it {} work",
        when.tense("costs", "cost"),
        case.name,
        percent(share),
        when.tense("has", "had"),
    );
    if memory.refaulted_bytes > 0.0 {
        figures += &format!(
            ". Each second it {} {} again that it had to give up",
            when.tense("reads", "read"),
            bytes(refaults)
        );
    }
    if memory.oom_kills > 0 {
        figures += &format!(". It had {}", count(memory.oom_kills as usize, "OOM kill"));
    }
    Diagnosis {
        confidence: if memory.is_estimate { Confidence::Likely } else { Confidence::Measured },
        evidence: json!({
            "share": share,
            "refaulted_bytes_per_second": refaults,
            "reclaim_cpus": case.threads(memory.reclaim_seconds),
            "oom_kills": memory.oom_kills,
        }),
        shadows: &[Kind::DiskNeighbour, Kind::DiskLimit, Kind::DiskSlow],
        ..case.diagnosis(kind, seconds, Words { cause, figures }, remedy)
    }
}
