//! Who is to blame for a wait.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Identity, Level, ThreadState};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Culprit<W = Identity> {
    /// The victim's own threads. [`Culprit::for_victim`] tells these apart, so collectors needn't.
    Itself(W),
    Workload(W),
    /// Kernel threads.
    Kernel,
    /// Nobody: the CPU was waking from idle.
    Idle,
    /// Unknown, not to be named, or too small to be kept by name.
    Other,
}

/// The `culprit_kind` of metrics and reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(into = "&str")]
pub enum CulpritKind {
    Itself,
    Pod,
    Cgroup,
    Kernel,
    Idle,
    Other,
}

impl From<CulpritKind> for &'static str {
    fn from(kind: CulpritKind) -> Self {
        kind.name()
    }
}

impl CulpritKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Itself => "self",
            Self::Pod => "pod",
            Self::Cgroup => "cgroup",
            Self::Kernel => "kernel",
            Self::Idle => "idle",
            Self::Other => "other",
        }
    }
}

impl<W> Culprit<W> {
    pub fn workload(&self) -> Option<&W> {
        match self {
            Self::Itself(workload) | Self::Workload(workload) => Some(workload),
            Self::Kernel | Self::Idle | Self::Other => None,
        }
    }

    /// Its workload, if that isn't the victim.
    pub fn neighbour(&self) -> Option<&W> {
        self.workload().filter(|_| matches!(self, Self::Workload(_)))
    }

    /// Gives its workload another name. Without one, it is [`Culprit::Other`].
    pub fn rename<V>(&self, name: impl FnOnce(&W) -> Option<V>) -> Culprit<V> {
        match self {
            Self::Itself(workload) => name(workload).map_or(Culprit::Other, Culprit::Itself),
            Self::Workload(workload) => name(workload).map_or(Culprit::Other, Culprit::Workload),
            Self::Kernel => Culprit::Kernel,
            Self::Idle => Culprit::Idle,
            Self::Other => Culprit::Other,
        }
    }
}

impl Culprit {
    /// As seen by this victim, where pods are told apart down to `level`.
    pub fn for_victim(self, victim: &Identity, level: Level) -> Self {
        match self {
            Self::Workload(name) if name.at(level) == victim => Self::Itself(name),
            other => other,
        }
    }

    pub fn kind(&self) -> CulpritKind {
        match self {
            Self::Itself(_) => CulpritKind::Itself,
            Self::Workload(name) if name.pod().is_some() => CulpritKind::Pod,
            Self::Workload(_) => CulpritKind::Cgroup,
            Self::Kernel => CulpritKind::Kernel,
            Self::Idle => CulpritKind::Idle,
            Self::Other => CulpritKind::Other,
        }
    }
}

/// The resources of blame for a lock in the kernel.
pub const KERNEL_LOCKS: [&str; 2] = ["mutex", "rwsem"];

/// The part of a victim's time in one state that one culprit caused. It is kept with its victim.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blame<W = Identity> {
    pub state: ThreadState,
    pub culprit: Culprit<W>,
    /// What they contend for, such as a device or a file. CPUs have no name.
    pub resource: Option<Arc<str>>,
    pub seconds: f64,
    /// The part that did harm. Its clients and its own threads cause many waits, but short ones.
    pub held_up: f64,
}
