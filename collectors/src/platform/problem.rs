//! The states that a collector can be in, and why.

use std::{error::Error, fmt};

use serde::Serialize;

/// Why something doesn't work, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("{cause}\n  {remedy}")]
pub struct Problem {
    pub cause: String,
    pub remedy: String,
}

impl Problem {
    pub fn new(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: remedy.into() }
    }

    /// Both problems as one.
    pub fn and(self, other: Self) -> Self {
        Self::new(
            format!("{}; and {}", self.cause, other.cause),
            format!("{} {}", self.remedy, other.remedy),
        )
    }

    /// An error that no setting or privilege explains.
    pub fn unexpected(doing: &str, error: &dyn Error) -> Self {
        let mut cause = format!("{doing}: {error}");
        let mut source = error.source();
        while let Some(inner) = source {
            cause = format!("{cause}: {inner}");
            source = inner.source();
        }
        Self::new(cause, "Please report this, with the output of `stallscope doctor`.")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    /// Switched off in the config.
    Disabled,
    /// This kernel, or the agent's privileges, don't allow it.
    Unsupported(Problem),
    Running,
    /// Running, without some of its figures.
    Degraded(Problem),
    /// Without any of them for now, to keep the agent within its budget. It shows as `degraded`.
    Paused(Problem),
    /// It should work here, and doesn't.
    Failed(Problem),
}

impl State {
    pub const NAMES: [&str; 5] = ["disabled", "unsupported", "running", "degraded", "failed"];

    /// That of a collector which measures.
    pub fn with(limitations: impl IntoIterator<Item = Problem>) -> Self {
        limitations.into_iter().reduce(Problem::and).map_or(Self::Running, Self::Degraded)
    }

    pub fn name(&self) -> &'static str {
        Self::NAMES[match self {
            Self::Disabled => 0,
            Self::Unsupported(_) => 1,
            Self::Running => 2,
            Self::Degraded(_) | Self::Paused(_) => 3,
            Self::Failed(_) => 4,
        }]
    }

    pub fn problem(&self) -> Option<&Problem> {
        match self {
            Self::Disabled | Self::Running => None,
            Self::Unsupported(problem)
            | Self::Degraded(problem)
            | Self::Paused(problem)
            | Self::Failed(problem) => Some(problem),
        }
    }

    pub fn is_measuring(&self) -> bool {
        matches!(self, Self::Running | Self::Degraded(_))
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        self.problem().map_or(Ok(()), |problem| write!(f, ": {problem}"))
    }
}
