//! What a collector is.

use std::{os::fd::BorrowedFd, sync::Arc, time::Duration};

use stallscope_model::Moment;

use crate::platform::{
    Batch, Event, OpenCall, Problem, Services, State,
    capability::{Environment, Needs},
    metric::Metric,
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

    /// Whether it can take `CAP_SYS_ADMIN` here, although it has `CAP_BPF` and `CAP_PERFMON`.
    fn can_need_admin(&self, _environment: &Environment) -> bool {
        false
    }

    fn priority(&self) -> Priority {
        Priority::Optional
    }

    /// Itself with less detail, for when the agent is over its budget.
    fn lean(&self, _services: &Services) -> Option<Lean> {
        None
    }

    /// How many times [`Session::thin`] can halve its events, and its stacks.
    fn thinning_steps(&self) -> u8 {
        0
    }

    /// Starts measuring. The error is [`State::Unsupported`] or [`State::Failed`].
    fn start(&self, services: &Services) -> Result<Box<dyn Session>, State>;

    /// Starts it if it has what it needs, whether or not it is enabled.
    fn start_if_supported(&self, services: &Services) -> Result<Box<dyn Session>, State> {
        services.capabilities.require(&self.needs()).map_err(State::Unsupported)?;
        self.start(services)
    }
}

/// When a collector is paused to keep the agent within its budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// Never: it does nothing between scrapes.
    Free,
    Optional,
    /// Never: it is thinned instead.
    Essential,
}

/// How thinly a collector is to sample.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sampling {
    /// How many times it is to halve the share of events that it looks at, and the stacks that it takes.
    pub events: u8,
    pub stacks: u8,
    /// The time over which its cost is judged.
    pub interval: Duration,
}

pub struct Lean {
    pub collector: Arc<dyn Collector>,
    /// Completes "it goes without ...".
    pub lacks: &'static str,
}

/// A started collector. Dropping it undoes all that it did to the kernel.
pub trait Session {
    /// Writes what happened since the last call, or since the start.
    fn collect(&mut self, batch: &mut Batch) -> Result<(), Problem>;

    /// What it can't measure at present, if anything.
    fn limitation(&self) -> Option<Problem> {
        None
    }

    /// Called before each `drain`, and again by the moment that it returns.
    fn thin(&mut self, _wanted: Sampling) -> Result<Option<Moment>, State> {
        Ok(None)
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
    fn take_open_calls(&mut self) -> Option<Vec<OpenCall>> {
        None
    }
}
