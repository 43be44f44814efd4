//! What a collector is, and the states that it can be in.

use std::{
    error::Error,
    fmt,
    os::fd::BorrowedFd,
    sync::{Arc, Mutex, OnceLock, PoisonError},
    time::Duration,
};

use serde::Serialize;

use crate::{
    Host,
    capability::{Capabilities, Needs},
    model::{Batch, Event, Metric, Underway},
    symbols::Symbols,
    workload::{Cgroups, Directory, Namespaces, Scope, Workload},
};

/// A source of measurements. The type that implements this is the collector's settings.
pub trait Collector: Send + Sync {
    /// The same in the config, the metrics and the manual.
    fn name(&self) -> &'static str;

    fn is_enabled(&self) -> bool;

    /// Checked before [`start`](Self::start), so that what is missing gets a precise message.
    fn needs(&self) -> Needs;

    fn metrics(&self) -> Vec<&'static Metric>;

    /// Whether it has workloads' code named, for which a helper reads their files.
    fn wants_user_symbols(&self) -> bool {
        false
    }

    /// How long the agent's exit waits for it. The kernel detaches programs when the process ends.
    fn stop_time(&self) -> Duration {
        Duration::from_secs(2)
    }

    /// Starts measuring. The error is [`State::Unsupported`] or [`State::Failed`].
    fn start(&self, services: &Services) -> Result<Box<dyn Session>, State>;
}

/// A started collector. Dropping it undoes all that it did to the kernel.
pub trait Session {
    /// Writes what happened since the last call, or since the start.
    fn collect(&mut self, batch: &mut Batch) -> Result<(), Problem>;

    /// What it can't measure at present, if anything.
    fn shortfall(&self) -> Option<Problem> {
        None
    }

    /// Descriptors that become readable when [`drain`](Self::drain) is urgent.
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    /// Empties the kernel's buffers; called several times a second. Returns whether so much has
    /// piled up that [`collect`](Self::collect) should be called now.
    fn drain(&mut self) -> bool {
        false
    }

    /// The timed events that have ended since the last call, which comes after each `drain`.
    fn take_events(&mut self) -> Vec<Event> {
        Vec::new()
    }

    /// If there is news: all that was underway before the last `drain`. Called after `take_events`.
    fn take_underway(&mut self) -> Option<Vec<Underway>> {
        None
    }
}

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
    /// It should work here, and doesn't.
    Failed(Problem),
}

impl State {
    pub const NAMES: [&str; 5] = ["disabled", "unsupported", "running", "degraded", "failed"];

    pub fn of(session: &dyn Session) -> Self {
        session.shortfall().map_or(Self::Running, Self::Degraded)
    }

    pub fn name(&self) -> &'static str {
        Self::NAMES[match self {
            Self::Disabled => 0,
            Self::Unsupported(_) => 1,
            Self::Running => 2,
            Self::Degraded(_) => 3,
            Self::Failed(_) => 4,
        }]
    }

    pub fn problem(&self) -> Option<&Problem> {
        match self {
            Self::Disabled | Self::Running => None,
            Self::Unsupported(problem) | Self::Degraded(problem) | Self::Failed(problem) => {
                Some(problem)
            }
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

/// What all collectors of one agent share.
pub struct Services {
    pub host: Host,
    pub scope: Scope,
    pub capabilities: Capabilities,
    /// Names pods and containers. Replace it, if at all, before a collector starts.
    pub directory: Arc<Directory>,
    /// Whether anyone reads timed events. If not, collectors don't pay for them.
    pub wants_events: bool,
    /// Whether any collector will ask for user symbols. The first to ask for symbols may not.
    pub wants_user_symbols: bool,
    cgroups: Mutex<Option<Arc<Cgroups>>>,
    symbols: OnceLock<Arc<Symbols>>,
}

impl Services {
    /// The subcommand with which the agent's own binary must call [`crate::symbols::serve`].
    pub const SYMBOL_HELPER: &str = "symbol-helper";

    pub fn new(host: Host, scope: Scope) -> Self {
        Self {
            capabilities: Capabilities::probe(&host),
            host,
            scope,
            directory: Directory::new(Namespaces::default()),
            wants_events: false,
            wants_user_symbols: false,
            cgroups: Mutex::default(),
            symbols: OnceLock::new(),
        }
    }

    /// Starts a collector if it has what it needs, whether or not it is enabled.
    pub fn start(&self, collector: &dyn Collector) -> Result<Box<dyn Session>, State> {
        self.capabilities.require(&collector.needs()).map_err(State::Unsupported)?;
        collector.start(self)
    }

    /// Waits, for no longer than `limit`, until the stacks written so far have their names.
    pub fn settle_symbols(&self, limit: Duration) {
        self.symbols.get().iter().for_each(|symbols| symbols.settle(limit));
    }

    /// Every cgroup of the node that has held a thread, in scope or not.
    pub fn workloads(&self) -> Result<Vec<Arc<Workload>>, State> {
        Ok(self.cgroups()?.live())
    }

    /// The service that names stacks, which starts when it is first asked for.
    pub(crate) fn symbols(&self, user_symbols: bool) -> Arc<Symbols> {
        Arc::clone(self.symbols.get_or_init(|| {
            // This link still works after an upgrade has replaced the file.
            let helper =
                vec![Host::default().procfs.join("self/exe").into(), Self::SYMBOL_HELPER.into()];
            Symbols::start(
                &self.host,
                self.capabilities.privileges,
                user_symbols || self.wants_user_symbols,
                helper,
            )
        }))
    }

    /// The service that names cgroups, which starts when it is first asked for.
    pub(crate) fn cgroups(&self) -> Result<Arc<Cgroups>, State> {
        let mut slot = self.cgroups.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(Arc::clone(match &*slot {
            Some(cgroups) => cgroups,
            None => slot.insert(Cgroups::start(self)?),
        }))
    }
}
