//! Runs the off-CPU and socket collectors on a target for a while.

use std::{
    future::pending,
    process::ExitCode,
    sync::{Arc, Mutex},
    time::Duration,
};

use stallscope_collectors::{
    offcpu,
    platform::{Batch, Collector, clock, lock, workload::Scope},
};
use stallscope_model::{Moment, Period};

use crate::{
    commands::{Signals, names, scope_of, target, target::Target},
    config::Config,
    history::{History, Window},
    runtime::{Runtime, Sink},
    terminal,
};

/// A short look needs more samples than the daemon takes.
const STACK_THRESHOLD: Duration = Duration::from_millis(5);

struct Recorder {
    /// It is taken when measuring ends.
    history: Mutex<Option<History>>,
    min_age: Duration,
}

impl Sink for Recorder {
    fn write(&self, _: &'static str, batch: Batch) {
        let increment = batch.increment(self.min_age, clock::both());
        if let Some((history, increment)) = lock(&self.history).as_mut().zip(increment) {
            history.add(&increment);
        }
    }
}

/// Returns the measurements, and the status to exit with.
pub async fn measure(
    target: &Target,
    duration: Option<Duration>,
    config: &Config,
) -> anyhow::Result<(Period, ExitCode)> {
    let mut services = target::services(target, config).await?;
    services.context = Some(scope_of(&config.scope.cgroups, &config.host)?.0);
    // A short-lived cgroup that the user asked about must not be folded into its parent.
    let min_age =
        if matches!(services.scope, Scope::Node) { config.metrics.min_age } else { Duration::ZERO };
    let history = History::endless(config.metrics.max_workloads as usize);
    let recorder = Arc::new(Recorder { history: Mutex::new(Some(history)), min_age });
    let usual = config.collectors.offcpu.clone();
    let collector = offcpu::Config {
        enabled: true,
        wakers: true,
        is_short_look: true,
        stack_threshold: usual.stack_threshold.min(STACK_THRESHOLD),
        ..usual
    };
    let mut collectors: Vec<Arc<dyn Collector>> = vec![Arc::new(collector)];
    if config.collectors.sockets.enabled {
        collectors.push(Arc::new(config.collectors.sockets.clone()));
    }
    let runtime = Runtime::start(collectors, services, recorder.clone())?;
    runtime.started().await;
    require_measuring(&runtime)?;

    let finish = async || {
        runtime.refresh().await;
        lock(&recorder.history)
            .take()
            .map(|history| history.sum(Window::since(Moment::default()), |_| true))
    };
    let signals = Signals::catch()?;
    let length = target::announce(target, duration);
    let (period, status) = target::watch(target, signals, length, pending(), finish).await?;
    require_measuring(&runtime)?;
    names::wait(&runtime.services).await?;
    for problem in runtime.states().filter_map(|(_, state)| state?.problem().cloned()) {
        terminal::print_error!("note: {problem}");
    }
    runtime.stop().await;
    let mut period = period.unwrap_or_default();
    period.list_only_listed();
    Ok((period, status))
}

fn require_measuring(runtime: &Runtime) -> anyhow::Result<()> {
    runtime.require_measuring(offcpu::NAME).map_err(anyhow::Error::msg)
}
