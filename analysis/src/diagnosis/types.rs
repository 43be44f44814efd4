//! A diagnosis, as every output has it.

use std::{net::SocketAddr, sync::Arc};

use serde::{Serialize, Serializer};
use stallscope_model::{Identity, Span, ThreadState};

/// A culprit that loses less of its own time has another reason not to answer.
pub(super) const PASSED_ON: f64 = 0.75;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    CpuNeighbour,
    CpuOwnThreads,
    CpuQuota,
    MountHung,
    Child,
    SlowPeer,
    Dns,
    Connect,
    Network,
    DiskNeighbour,
    DiskLimit,
    DiskSlow,
    MemoryLimit,
    MemoryNode,
    FileLock,
    KernelLock,
    AppLock,
    Gc,
    BusyThread,
}

impl Kind {
    pub const ALL: [Self; 19] = [
        Self::CpuNeighbour,
        Self::CpuOwnThreads,
        Self::CpuQuota,
        Self::MountHung,
        Self::Child,
        Self::SlowPeer,
        Self::Dns,
        Self::Connect,
        Self::Network,
        Self::DiskNeighbour,
        Self::DiskLimit,
        Self::DiskSlow,
        Self::MemoryLimit,
        Self::MemoryNode,
        Self::FileLock,
        Self::KernelLock,
        Self::AppLock,
        Self::Gc,
        Self::BusyThread,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::CpuNeighbour => "cpu_neighbour",
            Self::CpuOwnThreads => "cpu_own_threads",
            Self::CpuQuota => "cpu_quota",
            Self::MountHung => "mount_hung",
            Self::Child => "child",
            Self::SlowPeer => "slow_peer",
            Self::Dns => "dns",
            Self::Connect => "connect",
            Self::Network => "network",
            Self::DiskNeighbour => "disk_neighbour",
            Self::DiskLimit => "disk_limit",
            Self::DiskSlow => "disk_slow",
            Self::MemoryLimit => "memory_limit",
            Self::MemoryNode => "memory_node",
            Self::FileLock => "file_lock",
            Self::KernelLock => "kernel_lock",
            Self::AppLock => "app_lock",
            Self::Gc => "gc",
            Self::BusyThread => "busy_thread",
        }
    }

    /// The states whose waits it explains, the usual one first. An event loop that waits for a peer
    /// looks idle, so those kinds have none.
    pub fn states(self) -> &'static [ThreadState] {
        match self {
            Self::CpuNeighbour | Self::CpuOwnThreads => &[ThreadState::Runqueue],
            Self::CpuQuota => &[ThreadState::Throttled],
            Self::MountHung => &[ThreadState::Io, ThreadState::Memory, ThreadState::Kernel],
            Self::Child | Self::SlowPeer | Self::Dns | Self::Connect | Self::Network => &[],
            Self::DiskNeighbour | Self::DiskLimit | Self::DiskSlow => {
                &[ThreadState::Io, ThreadState::Memory]
            }
            Self::MemoryLimit | Self::MemoryNode => &[ThreadState::Memory, ThreadState::Io],
            Self::AppLock | Self::Gc => &[ThreadState::Futex],
            Self::BusyThread => &[ThreadState::Running],
            Self::FileLock => &[ThreadState::FileLock],
            Self::KernelLock => &[ThreadState::Kernel, ThreadState::Io, ThreadState::Memory],
        }
    }

    /// Whether the victim waits for its culprit to answer, so that what holds the culprit up is the
    /// cause. Helping a hog would only harm its victim.
    pub(super) fn waits_for_culprit(self) -> bool {
        match self {
            Self::CpuNeighbour | Self::CpuOwnThreads | Self::CpuQuota => false,
            Self::Child | Self::Network => false,
            Self::MountHung | Self::SlowPeer | Self::Dns | Self::Connect => true,
            Self::DiskNeighbour | Self::DiskLimit | Self::DiskSlow => false,
            Self::MemoryLimit | Self::MemoryNode => false,
            Self::FileLock | Self::KernelLock => true,
            Self::AppLock | Self::Gc | Self::BusyThread => false,
        }
    }

    /// Whether it comes from outside the workload, and so holds for a sandbox as for a program. A
    /// sandbox's own threads, locks and sockets say nothing of the program in it.
    pub(super) fn holds_for_sandbox(self) -> bool {
        matches!(
            self,
            Self::CpuNeighbour
                | Self::CpuQuota
                | Self::MountHung
                | Self::DiskNeighbour
                | Self::DiskLimit
                | Self::DiskSlow
                | Self::MemoryLimit
                | Self::MemoryNode
        )
    }

    /// Whether it is found from a workload's calls, and not from its threads' states.
    pub fn is_of_calls(self) -> bool {
        self.states().is_empty()
    }
}

impl Serialize for Kind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Confidence {
    /// Seen directly.
    Measured,
    /// Inferred from strong evidence.
    Likely,
    /// Only a hint: it never leads, counts or alerts.
    Possible,
}

#[derive(Clone, Debug, Serialize)]
pub struct Diagnosis {
    pub workload: Identity,
    /// Only where several nodes were asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<Arc<str>>,
    pub kind: Kind,
    pub confidence: Confidence,
    pub culprit: Option<Identity>,
    pub resource: Option<String>,
    pub summary: String,
    pub remedy: String,
    /// The waiting that it explains, summed over threads.
    pub seconds: f64,
    pub evidence: serde_json::Value,
    #[serde(flatten)]
    pub when: When,
    /// The culprit's own leading diagnosis.
    pub next: Option<Box<Diagnosis>>,
    /// The culprit is earlier in this chain.
    pub cycle: bool,
    #[serde(skip)]
    pub(super) words: Words,
    /// Other workloads that have a part in it.
    #[serde(skip)]
    pub(super) accomplices: Vec<Identity>,
    /// Kinds that are mere effects of this one, where they are found too.
    #[serde(skip)]
    pub(super) shadows: &'static [Kind],
    /// It waits for a lock that it may hold itself, so whatever else holds it up is the cause.
    #[serde(skip)]
    pub(super) is_effect: bool,
    /// The share of its time with work to do that it lost, for ranking.
    #[serde(skip)]
    pub(super) severity: f64,
    /// It is large enough to be why the workload answers slowly.
    #[serde(skip)]
    pub(super) explains_answers: bool,
    /// It stands only if the culprit has a diagnosis that explains its answers.
    #[serde(skip)]
    pub(super) needs_cause: bool,
    /// Its requests queue behind a call, so a peer that explains only a part of their time is the cause.
    #[serde(skip)]
    pub(super) confirms_peer: bool,
    /// It waits for a peer, and nobody is known to wait for it.
    #[serde(skip)]
    pub(super) is_mere_client: bool,
    /// Its culprit is on another node.
    #[serde(skip)]
    pub(super) is_remote: bool,
    /// Which of the periods that were judged together it is from.
    #[serde(skip)]
    pub(super) part: usize,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct When {
    /// Whether it still held at the end of the period.
    pub ongoing: bool,
    /// `None` if it may be older than the measurements.
    pub began: Option<String>,
    pub ended: Option<String>,
    /// A lower bound, unless it is known when it began.
    pub lasted_seconds: f64,
    #[serde(skip)]
    pub(super) span: Span,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Words {
    /// Completes "... is slow because it".
    pub cause: String,
    /// A sentence with the figures, which has no full stop.
    pub figures: String,
}

impl Diagnosis {
    pub fn is_hint(&self) -> bool {
        self.confidence == Confidence::Possible
    }

    /// The address of the peer that it waits for, unless that is known to be on its own node.
    pub(super) fn remote_address(&self) -> Option<SocketAddr> {
        let is_elsewhere = self.kind.is_of_calls() && (self.is_remote || self.culprit.is_none());
        let address: SocketAddr = self.resource.as_ref().filter(|_| is_elsewhere)?.parse().ok()?;
        Some(address).filter(|address| !address.ip().to_canonical().is_loopback())
    }

    /// This one, its culprit's, and so on.
    pub fn chain(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |hop| hop.next.as_deref())
    }

    /// The hop at which something must change.
    pub fn root(&self) -> &Self {
        self.to_root().last().unwrap_or(self)
    }

    /// The part of the chain that ends at the [root](Self::root).
    pub fn to_root(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |hop| {
            hop.next.as_deref().filter(|next| hop.is_due_to(next))
        })
    }

    pub(super) fn is_due_to(&self, next: &Self) -> bool {
        let is_enough = if self.kind.is_of_calls() {
            next.explains_answers
        } else {
            next.severity >= PASSED_ON
        };
        self.kind.waits_for_culprit() && is_enough
    }
}
