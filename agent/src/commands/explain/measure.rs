//! Runs the off-CPU collector on a target for a while.

use std::{
    future::pending,
    process::ExitCode,
    sync::{Arc, Mutex},
    time::Duration,
};

use stallscope_collectors::{
    model::{Batch, Moment},
    offcpu,
    workload::Scope,
};

use crate::{
    cli,
    commands::{Signals, names, target},
    config::Config,
    history::{History, Period},
    runtime::{Runtime, Sink, lock},
    text,
};

/// A short look needs more samples than the daemon takes.
const STACK_THRESHOLD: Duration = Duration::from_millis(5);

/// The history is taken when measuring ends.
struct Recorder(Mutex<Option<History>>);

impl Sink for Recorder {
    fn write(&self, _: &'static str, batch: Batch) {
        lock(&self.0).iter_mut().for_each(|history| history.add(&batch));
    }
}

/// Returns the measurements, and the status to exit with.
pub async fn measure(
    arguments: &cli::Explain,
    config: &Config,
) -> anyhow::Result<(Period, ExitCode)> {
    let services = target::services(&arguments.target, config).await?;
    // A short-lived cgroup that the user asked about must not be folded into its parent.
    let min_age =
        if matches!(services.scope, Scope::Node) { config.metrics.min_age } else { Duration::ZERO };
    let history = History::endless(min_age, config.metrics.max_workloads as usize);
    let recorder = Arc::new(Recorder(Mutex::new(Some(history))));
    let usual = config.collectors.offcpu.clone();
    let collector = offcpu::Config {
        enabled: true,
        wakers: true,
        open_waits: usual.stacks,
        stack_threshold: usual.stack_threshold.min(STACK_THRESHOLD),
        ..usual
    };
    let runtime = Runtime::start(vec![Arc::new(collector)], services, recorder.clone())?;
    runtime.started().await;
    require_measuring(&runtime)?;

    let finish = async || {
        runtime.refresh().await;
        lock(&recorder.0).take().map(|history| history.since(Moment::default()))
    };
    let signals = Signals::catch()?;
    let length = target::announce(&arguments.target, arguments.duration);
    let (period, status) =
        target::watch(&arguments.target, signals, length, pending(), finish).await?;
    require_measuring(&runtime)?;
    names::wait(&runtime.services).await?;
    for problem in runtime.states().filter_map(|(_, state)| state?.problem().cloned()) {
        text::tell!("note: {problem}");
    }
    runtime.stop().await;
    Ok((period.unwrap_or_default(), status))
}

fn require_measuring(runtime: &Runtime) -> anyhow::Result<()> {
    runtime.require_measuring(offcpu::NAME).map_err(anyhow::Error::msg)
}
