//! A culprit as a victim sees it.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use stallscope_collectors::{model::Culprit, workload::Workload};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum SuspectKind {
    #[serde(rename = "self")]
    Itself,
    Cgroup,
    Kernel,
    Idle,
    Other,
}

impl SuspectKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Itself => "self",
            Self::Cgroup => "cgroup",
            Self::Kernel => "kernel",
            Self::Idle => "idle",
            Self::Other => "other",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
pub struct Suspect {
    pub kind: SuspectKind,
    pub name: Option<Arc<str>>,
}

impl Suspect {
    pub const OTHER: Self = Self { kind: SuspectKind::Other, name: None };

    /// A cgroup that was removed younger than `min_age` is blamed through its surviving ancestor.
    pub fn of(culprit: &Culprit, victim: &Workload, min_age: Duration) -> Self {
        let (kind, name) = match culprit {
            Culprit::Workload(workload) if workload.name == victim.name => {
                (SuspectKind::Itself, Some(&victim.name))
            }
            Culprit::Workload(workload) => {
                (SuspectKind::Cgroup, Some(&workload.or_survivor(min_age).name))
            }
            Culprit::Kernel => (SuspectKind::Kernel, None),
            Culprit::Idle => (SuspectKind::Idle, None),
            Culprit::Unknown => (SuspectKind::Other, None),
        };
        Self { kind, name: name.cloned() }
    }

    /// As seen from the workload that the victim has been folded into.
    pub fn for_victim(self, victim: &Arc<str>) -> Self {
        if self.kind == SuspectKind::Itself || self.name.as_ref() == Some(victim) {
            Self { kind: SuspectKind::Itself, name: Some(Arc::clone(victim)) }
        } else {
            self
        }
    }
}
