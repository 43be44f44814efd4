//! Judges a report against what was staged.

use super::catalogue::Fault;
use super::resources::DISK;
use crate::support::report::{Diagnosis, Report, Row};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Score {
    Right,
    /// The right kind, without its culprit, resource or chain.
    Partial,
    Silent,
    Wrong,
}

/// The name of its cgroup on the stage.
fn role(path: &str) -> &str {
    path.split('/').nth(2).unwrap_or_default()
}

/// A hog, or an overloaded victim, holds up the other programs too.
fn is_side_effect(row: &Row, diagnosis: &Diagnosis, fault: &Fault) -> bool {
    let source = if fault.has_culprit { "culprit" } else { "victim" };
    match (fault.kind, &*diagnosis.kind) {
        ("cpu_neighbour", "cpu_own_threads") => role(&row.name) == source,
        ("cpu_neighbour" | "cpu_own_threads", "cpu_neighbour") => {
            diagnosis.culprit.as_deref().map(role) == Some(source)
        }
        ("kernel_lock", "disk_limit") | ("file_lock", "cpu_quota") => role(&row.name) == source,
        ("disk_neighbour", "disk_neighbour") => {
            diagnosis.culprit.as_deref().map(role) == Some(source)
        }
        // Those who call a victim wait for it, and the hops of a chain wait for each other.
        (_, "slow_peer") if role(&row.name) == "clients" => {
            let hog = diagnosis.next.as_ref().and_then(|next| next.culprit.as_deref());
            diagnosis.culprit.as_deref().map(role) == Some("victim")
                || hog.map(role) == Some(source)
        }
        (_, kind) if fault.chain.is_some() => match role(&row.name) {
            "culprit" => kind == "slow_peer",
            "root" => fault.chain.is_some_and(|(last, _)| kind == last),
            _ => kind.starts_with("cpu_") && role(&row.name) == "hog",
        },
        _ => false,
    }
}

fn of_victim(diagnosis: &Diagnosis, fault: &Fault) -> Score {
    let has_culprit =
        diagnosis.culprit.as_deref().map(|name| fault.has_culprit && role(name) == "culprit");
    let has_resource = diagnosis.resource.as_ref().map(|name| {
        fault.resource.is_some_and(|part| match part {
            DISK => !name.contains('/'),
            _ if matches!(fault.kind, "kernel_lock" | "busy_thread") => name.contains(part),
            _ => name.ends_with(part) || name.starts_with(part),
        })
    });
    let hops: Vec<_> = std::iter::successors(Some(diagnosis), |hop| hop.next.as_deref()).collect();
    let has_chain = fault.chain.is_none_or(|(kind, before)| {
        let is_told = diagnosis.summary.contains(match (kind, before) {
            ("slow_peer", _) => "in a cycle",
            (_, 1) if fault.kind == "file_lock" => "/culprit is ",
            _ => "/root ",
        });
        hops.get(before).is_some_and(|last| last.kind == kind) && is_told
    });
    if diagnosis.kind != fault.kind || [has_culprit, has_resource].contains(&Some(false)) {
        Score::Wrong
    } else if has_culprit.is_some() == fault.has_culprit
        && has_resource.is_some() == fault.resource.is_some()
        && has_chain
        && diagnosis.summary.contains(fault.says)
    {
        Score::Right
    } else {
        Score::Partial
    }
}

/// Every workload's leading diagnosis counts. Without a fault, any is wrong.
pub fn score(report: &Report, fault: Option<&Fault>) -> Score {
    let of_row = |row: &Row| match (row.leading(), fault) {
        (None, Some(_)) if role(&row.name) == "victim" => Score::Silent,
        (None, _) => Score::Right,
        (Some(diagnosis), Some(fault)) if role(&row.name) == "victim" => {
            of_victim(diagnosis, fault)
        }
        (Some(diagnosis), Some(fault)) if is_side_effect(row, diagnosis, fault) => Score::Right,
        (Some(_), _) => Score::Wrong,
    };
    report.workloads.iter().map(of_row).max().unwrap_or(Score::Silent)
}
