//! `stallscope run`: the daemon.

use std::{
    process::ExitCode,
    sync::{Arc, Mutex},
};

use stallscope_collectors::{Services, State, model::Batch};
use tracing::{error, info, warn};

use super::{Signals, scope_of};
use crate::{
    cli,
    config::Config,
    export::{Snapshot, own},
    http,
    runtime::{Runtime, Sink, lock},
    store::Store,
};

/// All that the daemon keeps of what collectors write.
struct Memory {
    store: Mutex<Store>,
}

impl Sink for Memory {
    fn write(&self, collector: &'static str, batch: Batch) {
        lock(&self.store).write(collector, batch.points, batch.end);
    }

    fn note(&self, collector: &'static str, state: &State) {
        lock(&self.store).set_visible(collector, state.is_measuring());
        let name = state.name();
        match (state, state.problem()) {
            (State::Failed(problem), _) => {
                error!(collector, remedy = problem.remedy, "collector is {name}: {}", problem.cause)
            }
            (_, Some(problem)) => {
                warn!(collector, remedy = problem.remedy, "collector is {name}: {}", problem.cause)
            }
            (_, None) => info!(collector, "collector is {name}"),
        }
    }
}

pub struct Daemon {
    pub config: Config,
    pub runtime: Runtime,
    memory: Arc<Memory>,
}

impl Daemon {
    /// Every series, freshly measured.
    pub async fn snapshot(&self) -> Snapshot {
        self.runtime.refresh().await;
        let mut snapshot = lock(&self.memory.store).export();
        own::add(&mut snapshot, self.runtime.states());
        snapshot
    }
}

pub async fn run(arguments: cli::Run, mut config: Config) -> anyhow::Result<ExitCode> {
    config.http.listen = arguments.listen.unwrap_or(config.http.listen);
    if !arguments.cgroups.is_empty() {
        config.scope.cgroups = arguments.cgroups;
    }
    let (scope, missing) = scope_of(&config.scope.cgroups, &config.host)?;
    let mut signals = Signals::catch()?;
    let listener = http::bind(config.http.listen, "--listen or http.listen").await?;
    info!(version = env!("CARGO_PKG_VERSION"), "listening on {}", listener.local_addr()?);
    for path in missing {
        warn!("the cgroup {path} doesn't exist; it will be measured once it does");
    }

    let memory =
        Arc::new(Memory { store: Mutex::new(Store::new(config.metrics.clone(), scope.clone())) });
    let services = Services::new(config.host.clone(), scope);
    let runtime = Runtime::start(config.collectors.all(), services, memory.clone())?;
    let daemon = Arc::new(Daemon { config, runtime, memory });
    tokio::select! {
        served = axum::serve(listener, http::metrics::routes(Arc::clone(&daemon))) => served?,
        signal = signals.next() => info!("stopping on {signal}"),
    }
    daemon.runtime.stop().await;
    Ok(ExitCode::SUCCESS)
}
