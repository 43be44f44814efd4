//! A culprit as a victim sees it.

use std::time::Duration;

use serde::Serialize;

use super::{Culprit, Moment};
use crate::workload::{Identity, Level, Standing};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum SuspectKind {
    #[serde(rename = "self")]
    Itself,
    Pod,
    Cgroup,
    Kernel,
    Idle,
    Other,
}

impl SuspectKind {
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

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Suspect {
    pub kind: SuspectKind,
    pub name: Option<Identity>,
}

impl Suspect {
    pub const OTHER: Self = Self { kind: SuspectKind::Other, name: None };

    /// A cgroup that was removed younger than `min_age` is blamed through its surviving ancestor.
    pub fn of(culprit: &Culprit, min_age: Duration, now: Moment) -> Self {
        let nameless = |kind| Self { kind, name: None };
        let naming = match culprit {
            Culprit::Workload(workload) => workload.or_survivor(min_age, now).naming(now),
            Culprit::Kernel => return nameless(SuspectKind::Kernel),
            Culprit::Idle => return nameless(SuspectKind::Idle),
            Culprit::Unknown => return Self::OTHER,
        };
        let kind = match (naming.standing, naming.identity.pod()) {
            (Standing::Hidden, _) | (Standing::Quiet, None) => return Self::OTHER,
            (_, Some(_)) => SuspectKind::Pod,
            (_, None) => SuspectKind::Cgroup,
        };
        Self { kind, name: Some(naming.identity) }
    }

    /// As seen by this victim, where pods are told apart down to `level`.
    pub fn for_victim(self, victim: &Identity, level: Level) -> Self {
        match &self.name {
            Some(name) if name.at(level) == victim => Self { kind: SuspectKind::Itself, ..self },
            _ => self,
        }
    }

    /// Whether it is another workload.
    pub fn is_neighbour(&self) -> bool {
        matches!(self.kind, SuspectKind::Pod | SuspectKind::Cgroup)
    }
}
