//! What the page opens with: each root cause with its chain, or what was ruled out.

use std::sync::Arc;

use serde::Serialize;
use stallscope_model::Identity;

use crate::{
    diagnosis::{Diagnosis, Kind, Verdict},
    render::verdict::{ruled_out, unexplained},
    report::Report,
};

const MAX_VERDICTS: usize = 10;
const MAX_UNEXPLAINED: usize = 3;

#[derive(Serialize)]
pub struct Conclusions {
    verdict_count: usize,
    verdicts: Vec<Cause>,
    /// Stalls of which no rule is sure.
    unexplained: Vec<Unexplained>,
    /// For when there is no verdict.
    ruled_out: Vec<String>,
}

#[derive(Serialize)]
struct Cause {
    #[serde(flatten)]
    verdict: Verdict,
    /// From its workload to the root cause.
    chain: Vec<Hop>,
}

/// An arrow, and what it points at.
#[derive(Debug, PartialEq, Serialize)]
struct Hop {
    arrow: &'static str,
    /// `None` if it points at a thing.
    workload: Option<Identity>,
    /// The thing, or what the workload is waited for at.
    resource: Option<String>,
    node: Option<Arc<str>>,
}

#[derive(Serialize)]
struct Unexplained {
    workload: Identity,
    text: String,
}

/// The words on the arrow, and the thing that it points at if no culprit or resource names that.
fn words(kind: Kind) -> (&'static str, &'static str) {
    match kind {
        Kind::CpuNeighbour => ("waits for CPUs used by", "other workloads"),
        Kind::CpuOwnThreads => ("waits for CPUs used by", "its own threads"),
        Kind::CpuQuota => ("is held back by", "a CPU limit"),
        Kind::MountHung => ("gets no answer from", "a mount"),
        Kind::Child => ("waits for its child", "a process"),
        Kind::SlowPeer => ("waits for replies from", "a peer"),
        Kind::Dns => ("waits for DNS answers from", "a resolver"),
        Kind::Connect => ("waits to connect to", "a peer"),
        Kind::Network => ("waits for the network to", "a peer"),
        Kind::DiskNeighbour => ("waits for a disk used by", "other workloads"),
        Kind::DiskLimit => ("is held back by", "an I/O limit"),
        Kind::DiskSlow => ("waits for the disk", "a disk"),
        Kind::MemoryLimit => ("is held back by", "a memory limit"),
        Kind::MemoryNode => ("waits for memory used by", "the node's workloads"),
        Kind::FileLock => ("waits for a file lock of", "another process"),
        Kind::KernelLock => ("waits for a kernel lock of", "another thread"),
        Kind::AppLock => ("waits for its own lock", "a lock"),
        Kind::Gc => ("is paused by", "garbage collection"),
        Kind::BusyThread => ("is kept busy by", "a long computation"),
    }
}

impl Hop {
    fn after(victim: &Diagnosis) -> Self {
        let (arrow, thing) = words(victim.kind);
        let resource = match (victim.kind, &victim.culprit) {
            // The resource of these is only where the limit is set.
            (Kind::CpuQuota | Kind::DiskLimit | Kind::MemoryLimit, _) => Some(thing.into()),
            (_, Some(_)) => victim.resource.clone(),
            (_, None) => victim.resource.clone().or(Some(thing.into())),
        };
        let node = victim.next.as_ref().map_or(&victim.node, |next| &next.node).clone();
        Self { arrow, workload: victim.culprit.clone(), resource, node }
    }
}

impl Conclusions {
    /// Each node has a report. With `is_one`, one workload was asked about.
    pub fn new<'a>(
        leading: impl Iterator<Item = &'a Diagnosis>,
        reports: &[&Report],
        is_one: bool,
    ) -> Self {
        let groups = Verdict::with_diagnoses(leading);
        let cause = |(verdict, diagnoses): (_, Vec<&Diagnosis>)| Cause {
            verdict,
            chain: diagnoses[0].to_root().map(Hop::after).collect(),
        };
        let workloads: Vec<_> = reports.iter().flat_map(|report| &report.workloads).collect();
        let unexplained = workloads.iter().filter_map(|one| {
            let text = unexplained(one, is_one && groups.is_empty())?;
            Some(Unexplained { workload: one.name.clone(), text })
        });
        Self {
            verdict_count: groups.len(),
            unexplained: unexplained.take(MAX_UNEXPLAINED).collect(),
            ruled_out: ruled_out(reports, &workloads),
            verdicts: groups.into_iter().take(MAX_VERDICTS).map(cause).collect(),
        }
    }
}
