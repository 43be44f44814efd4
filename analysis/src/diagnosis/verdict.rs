//! Diagnoses that have one root cause, as a few lines.

use std::{cmp::Reverse, collections::BTreeMap};

use serde::Serialize;
use stallscope_model::{Diagnosed, Identity, Span};

use super::types::{Diagnosis, Kind, When};
use crate::text::{list, sandbox_note, seconds};

const MAX_NAMED: usize = 3;

#[derive(Serialize)]
pub struct Verdict {
    /// The diagnosis that it opens with.
    pub workload: Identity,
    pub kind: Kind,
    pub culprit: Option<Identity>,
    pub summary: String,
    /// The figures of each hop, when it was, and who else has the same root cause.
    pub details: Vec<String>,
    pub remedy: String,
    pub ongoing: bool,
    /// How many workloads it is about.
    pub workloads: usize,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum RootCause<'a> {
    /// One that fills CPUs, or the node as a whole.
    Load(Option<&'a Identity>),
    Resource(Kind, &'a str),
}

fn root_cause(diagnosis: &Diagnosis) -> RootCause<'_> {
    let root = diagnosis.root();
    match root.kind {
        Kind::CpuNeighbour => {
            // Those that take CPUs from each other are one incident.
            let rival =
                root.next.as_ref().filter(|next| next.culprit.as_ref() == Some(&root.workload));
            RootCause::Load(
                rival.map_or(root.culprit.as_ref(), |rival| {
                    Some((&rival.workload).min(&root.workload))
                }),
            )
        }
        Kind::CpuOwnThreads => RootCause::Load(Some(&root.workload)),
        Kind::CpuQuota => {
            RootCause::Resource(root.kind, root.resource.as_deref().unwrap_or(&root.workload))
        }
        // Each pod has a mount under a path of its own.
        Kind::MountHung => {
            let source = root.evidence["source"].as_str().filter(|source| source.contains('/'));
            let name = root.culprit.as_deref().or(source).or(root.resource.as_deref());
            RootCause::Resource(root.kind, name.unwrap_or_default())
        }
        Kind::Child | Kind::AppLock | Kind::Gc | Kind::BusyThread => {
            RootCause::Resource(root.kind, &root.workload)
        }
        Kind::DiskNeighbour | Kind::DiskSlow | Kind::MemoryLimit => {
            RootCause::Resource(root.kind, root.resource.as_deref().unwrap_or_default())
        }
        Kind::DiskLimit => {
            RootCause::Resource(root.kind, root.evidence["cgroup"].as_str().unwrap_or_default())
        }
        Kind::MemoryNode => RootCause::Resource(root.kind, ""),
        Kind::FileLock | Kind::KernelLock => {
            RootCause::Resource(root.kind, root.culprit.as_ref().unwrap_or(&root.workload))
        }
        Kind::SlowPeer | Kind::Dns | Kind::Connect | Kind::Network => {
            // Each of a cycle's members sees it end somewhere else.
            let members = diagnosis.chain().map(|hop| &hop.workload);
            let members = members.skip_while(|name| Some(*name) != root.culprit.as_ref());
            let name = members.filter(|_| root.cycle).min().or(root.culprit.as_ref());
            let name = name.map(|name| &**name).or(root.resource.as_deref());
            RootCause::Resource(root.kind, name.unwrap_or_default())
        }
    }
}

/// The node of the root cause, unless that is the same thing from every node.
fn place(diagnosis: &Diagnosis) -> Option<&str> {
    diagnosis.root().node.as_deref().filter(|_| !is_cause_shared(diagnosis))
}

fn is_cause_shared(diagnosis: &Diagnosis) -> bool {
    let root = diagnosis.root();
    let names_pod = root.culprit.as_ref().is_some_and(|culprit| culprit.pod().is_some());
    // Such as server:/export.
    let is_export = root.evidence["source"].as_str().is_some_and(|source| source.contains(":/"));
    match root.kind {
        Kind::MountHung => root.culprit.is_none() && is_export,
        kind => kind.is_of_calls() && (names_pod || root.remote_address().is_some()),
    }
}

/// For the history: these diagnoses held during this span.
pub(super) fn records<'a>(
    leading: impl Iterator<Item = &'a Diagnosis>,
    span: Span,
) -> Vec<Diagnosed> {
    let record = |(rank, one): (usize, &Diagnosis)| Diagnosed {
        workload: one.workload.clone(),
        kind: one.kind.name().into(),
        culprit: one.culprit.clone(),
        root_cause: match root_cause(one) {
            RootCause::Load(hog) => format!("load {}", hog.map_or("", |hog| hog)).into(),
            RootCause::Resource(kind, name) => format!("{} {name}", kind.name()).into(),
        },
        is_first: rank == 0,
        summary: one.summary.as_str().into(),
        span,
        is_cause_shared: is_cause_shared(one),
        waits_at: one.root().remote_address().filter(|_| one.root().kind.waits_for_culprit()),
        explains_answers: one.explains_answers,
        node: None,
    };
    groups(leading)
        .into_iter()
        .flat_map(|group| group.into_iter().enumerate())
        .map(record)
        .collect()
}

/// By root cause: those that go on, that have the most victims and that do the most harm come first.
fn groups<'a>(leading: impl Iterator<Item = &'a Diagnosis>) -> Vec<Vec<&'a Diagnosis>> {
    let mut groups = BTreeMap::<_, Vec<&Diagnosis>>::new();
    for diagnosis in leading {
        let key = (!diagnosis.when.ongoing, root_cause(diagnosis), place(diagnosis));
        groups.entry(key).or_default().push(diagnosis);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    for group in &mut groups {
        // The service with the longest chain leads, and a victim before the hog that waits behind itself.
        let key = |one: &Diagnosis| {
            (one.is_mere_client, Reverse(one.to_root().count()), one.culprit.is_none())
        };
        group.sort_by(|a, b| {
            key(a)
                .cmp(&key(b))
                .then(b.severity.total_cmp(&a.severity))
                .then(a.workload.cmp(&b.workload))
        });
    }
    let key = |group: &[&Diagnosis]| (group[0].when.ongoing, group.len());
    groups.sort_by(|a, b| key(b).cmp(&key(a)).then(b[0].severity.total_cmp(&a[0].severity)));
    groups
}

impl Verdict {
    /// One for each root cause, the most pressing first.
    pub fn of<'a>(leading: impl Iterator<Item = &'a Diagnosis>) -> Vec<Self> {
        groups(leading).iter().map(|group| Self::new(group[0], &group[1..])).collect()
    }

    /// The same, each with the diagnoses that it stands for.
    pub fn with_diagnoses<'a>(
        leading: impl Iterator<Item = &'a Diagnosis>,
    ) -> Vec<(Self, Vec<&'a Diagnosis>)> {
        groups(leading).into_iter().map(|group| (Self::new(group[0], &group[1..]), group)).collect()
    }

    fn new(first: &Diagnosis, others: &[&Diagnosis]) -> Self {
        let mut last_node = None;
        let figures = |hop: &Diagnosis| match &hop.node {
            Some(node) if last_node.replace(node.clone()).as_ref() != Some(node) => {
                format!("On {node}: {}.", hop.words.figures)
            }
            _ => format!("{}.", hop.words.figures),
        };
        let mut details: Vec<_> = first.chain().map(figures).collect();
        let is_told = |name: &Identity| first.chain().any(|hop| hop.workload == *name);
        let names = others.iter().map(|other| &other.workload).filter(|name| !is_told(name));
        let names: Vec<&str> = names.map(|name| &**name).collect();
        if !names.is_empty() {
            details.push(format!("Also held up: {}.", list(&names, MAX_NAMED)));
        }
        details.extend(in_words(&first.when));
        details.extend(first.chain().filter_map(|hop| sandbox_note(&hop.workload)));
        Self {
            workload: first.workload.clone(),
            kind: first.kind,
            culprit: first.culprit.clone(),
            summary: first.summary.clone(),
            details,
            remedy: first.remedy.clone(),
            ongoing: first.when.ongoing,
            workloads: 1 + others.len(),
        }
    }
}

fn in_words(when: &When) -> Option<String> {
    fn clock(time: Option<&String>) -> Option<&str> {
        time?.get(11..19)
    }
    let lasted = match when.lasted_seconds {
        ..120.0 => seconds(when.lasted_seconds),
        long => format!("{:.0} min", long / 60.0),
    };
    match [clock(when.began.as_ref()), clock(when.ended.as_ref())] {
        [Some(began), None] => Some(format!("Since about {began} UTC, for {lasted}.")),
        [Some(began), Some(ended)] => Some(format!("From about {began} to {ended} UTC.")),
        [None, Some(ended)] => Some(format!("Until about {ended} UTC, for at least {lasted}.")),
        [None, None] => (when.lasted_seconds >= 30.0).then(|| format!("For at least {lasted}.")),
    }
}
