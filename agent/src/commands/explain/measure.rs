//! Runs the off-CPU collector on a target for a while.

use std::{
    fs,
    process::ExitCode,
    sync::{Arc, Mutex},
    time::Duration,
};

use nix::unistd::gettid;
use stallscope_collectors::{
    Host, Services, duration,
    model::{Batch, Moment},
    offcpu,
    workload::Scope,
};
use tokio::time::sleep;

use crate::{
    cli::{self, UsageError},
    commands::{Signals, child::run_command, scope_of},
    config::Config,
    history::{History, Period},
    runtime::{Runtime, Sink, lock},
};

/// A short look needs more samples than the daemon takes.
const STACK_THRESHOLD: Duration = Duration::from_millis(5);
const USUAL_DURATION: Duration = Duration::from_secs(10);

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
    let scope = scope(arguments, config)?;
    // A short-lived cgroup that the user asked about must not be folded into its parent.
    let min_age =
        if matches!(scope, Scope::Node) { config.metrics.min_age } else { Duration::ZERO };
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
    let runtime = Runtime::start(
        vec![Arc::new(collector)],
        Services::new(config.host.clone(), scope),
        recorder.clone(),
    )?;
    runtime.started().await;
    require_measuring(&runtime)?;

    let mut signals = Signals::catch()?;
    let finish = async || {
        runtime.refresh().await;
        lock(&recorder.0).take().map(|history| history.since(Moment::default()))
    };
    let (period, status) = if let Some((program, rest)) = arguments.command.split_first() {
        let command = run_command(program, rest, &mut signals);
        tokio::pin!(command);
        tokio::select! {
            status = &mut command => (finish().await, status?),
            () = sleep(arguments.duration.unwrap_or_default()), if arguments.duration.is_some() => (finish().await, command.await?),
        }
    } else {
        let length = arguments.duration.unwrap_or(USUAL_DURATION);
        eprintln!("Measuring for {}. Press Ctrl-C to finish early.", duration::format(length));
        tokio::select! {
            () = sleep(length) => {}
            _ = signals.next() => {}
        }
        (finish().await, ExitCode::SUCCESS)
    };
    require_measuring(&runtime)?;
    runtime.settle_symbols().await;
    for problem in runtime.states().filter_map(|(_, state)| state?.problem().cloned()) {
        eprintln!("note: {problem}");
    }
    runtime.stop().await;
    Ok((period.unwrap_or_default(), status))
}

fn require_measuring(runtime: &Runtime) -> anyhow::Result<()> {
    runtime.require_measuring(offcpu::NAME).map_err(anyhow::Error::msg)
}

fn scope(arguments: &cli::Explain, config: &Config) -> Result<Scope, UsageError> {
    if let Some(pid) = arguments.pid {
        return process_scope(pid, &config.host);
    }
    if let Some(program) = arguments.command.first() {
        // Only the program: arguments can hold secrets, and reports get pasted.
        return Ok(Scope::ChildrenOf {
            tid: gettid().as_raw() as u32,
            name: program.to_string_lossy().into(),
        });
    }
    let paths = arguments.cgroup.as_ref().map_or(&config.scope.cgroups[..], std::slice::from_ref);
    match scope_of(paths, &config.host)? {
        (_, missing) if arguments.cgroup.is_some() && !missing.is_empty() => {
            Err(UsageError(format!(
                "the cgroup {} does not exist\n  Count the path from the cgroup root. /proc/PID/cgroup shows that of a process.",
                missing[0]
            )))
        }
        (scope, _) => Ok(scope),
    }
}

fn process_scope(id: u32, host: &Host) -> Result<Scope, UsageError> {
    let status = fs::read(host.procfs.join(format!("{id}/status"))).map_err(|_| {
        UsageError(format!(
            "the process {id} does not exist\n  Give a process id as `ps` shows it here."
        ))
    })?;
    let status = String::from_utf8_lossy(&status);
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    // The id may be that of one of its threads.
    let pid = field("Tgid:").and_then(|pid| pid.parse().ok()).unwrap_or(id);
    Ok(Scope::Process { pid, name: format!("{} (pid {pid})", field("Name:").unwrap_or("process")) })
}
