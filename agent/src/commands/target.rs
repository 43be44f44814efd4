//! The command, process, pod or cgroup that a one-shot command looks at.

use std::{
    ffi::OsString,
    future::pending,
    process::ExitCode,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use clap::{Args, builder::NonEmptyStringValueParser};
use nix::unistd::gettid;
use procfs::process::{Stat, Status};
use stallscope_analysis::target::nearest;
use stallscope_collectors::platform::{Host, Services, duration, workload::Scope};
use stallscope_model::{CgroupPath, PodName, Selector};
use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};

use super::{Signals, child::run_command, named, scope_of};
use crate::{config::Config, kubernetes, terminal, usage_error::UsageError};

const DEFAULT_DURATION: Duration = Duration::from_secs(10);

/// Whom a command looks at.
#[derive(Args)]
#[group(id = "target", multiple = false)]
pub struct Target {
    /// Look at this process
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..1 << 31))]
    pub pid: Option<u32>,
    /// Look at this cgroup and its descendants
    #[arg(long, value_name = "PATH")]
    pub cgroup: Option<CgroupPath>,
    /// Look at this pod of this node, or at the pods of the owner with this name
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    pub pod: Option<PodName>,
    /// Look at this node's pods of this Deployment, StatefulSet, DaemonSet or job
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    pub owner: Option<PodName>,
    /// Look at this container: its name, POD/NAME, NAMESPACE/POD/NAME or its id
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub container: Option<String>,
    /// Look at this systemd unit
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub unit: Option<String>,
    /// Run this command, and look at it and its descendants
    #[arg(last = true)]
    pub command: Vec<OsString>,
    /// Whether the command's stdout goes to stderr, since ours is for the result.
    #[arg(skip)]
    pub diverts_stdout: bool,
}

impl Target {
    /// `None` for a process, a command, or no target.
    pub fn selector(&self) -> Option<Selector> {
        (self.cgroup.clone().map(Selector::Cgroup))
            .or(self.pod.clone().map(Selector::Pod))
            .or(self.owner.clone().map(Selector::Owner))
            .or(self.container.as_ref().map(|name| Selector::Container(name.trim().into())))
            .or(self.unit.as_ref().map(|name| Selector::Unit(name.trim().into())))
    }
}

/// How long to measure. Without a command, which would end it, the user is told.
pub fn announce(target: &Target, asked: Option<Duration>) -> Option<Duration> {
    if !target.command.is_empty() {
        return asked;
    }
    let length = asked.unwrap_or(DEFAULT_DURATION);
    terminal::print_error!(
        "Measuring for {}. Press Ctrl-C to finish early.",
        duration::format(length)
    );
    Some(length)
}

/// Runs the target's command, if it has one. Calls `finish` when that ends, after `length`, when
/// `enough` is ready, or at a signal. Returns its result, and the status to exit with.
pub(super) async fn watch<T>(
    target: &Target,
    mut signals: Signals,
    length: Option<Duration>,
    enough: impl Future<Output = ()>,
    finish: impl AsyncFnOnce() -> T,
) -> anyhow::Result<(T, ExitCode)> {
    let over = async {
        tokio::select! {
            () = async { match length { Some(length) => sleep(length).await, None => pending().await } } => {}
            () = enough => {}
        }
    };
    let Some((program, rest)) = target.command.split_first() else {
        tokio::select! {
            () = over => {}
            _ = signals.next() => {}
        }
        return Ok((unless_signalled(finish(), &mut signals).await?, ExitCode::SUCCESS));
    };
    let status = {
        let command = run_command(program, rest, target.diverts_stdout, &mut signals);
        tokio::pin!(command);
        tokio::select! {
            status = &mut command => status,
            () = over => return Ok((finish().await, command.await?)),
        }
    };
    Ok((unless_signalled(finish(), &mut signals).await?, status?))
}

/// Finishing can take for ever, as when nobody reads the output.
async fn unless_signalled<T>(
    work: impl Future<Output = T>,
    signals: &mut Signals,
) -> anyhow::Result<T> {
    // A Ctrl-C that has just ended the command isn't meant for this.
    let signal = async {
        let _ = timeout(Duration::from_millis(500), async {
            loop {
                signals.next().await;
            }
        })
        .await;
        signals.next().await
    };
    tokio::select! {
        result = work => Ok(result),
        signal = signal => anyhow::bail!("stopped by {signal} before the output was complete"),
    }
}

/// Like [`watch`], while `read` runs on another thread until its flag is set. It is also over when
/// that returns by itself, or when the process in scope ends.
pub(super) async fn watch_beside<T: Send + 'static>(
    target: &Target,
    signals: Signals,
    length: Option<Duration>,
    services: &Services,
    read: impl FnOnce(&AtomicBool) -> T + Send + 'static,
    detach: impl FnOnce(),
) -> anyhow::Result<(T, ExitCode)> {
    let process = match services.scope {
        Scope::Process { pid, .. } => Some(pid),
        _ => None,
    };
    let must_stop = Arc::new(AtomicBool::new(false));
    let (is_reading, reader_ended) = oneshot::channel::<()>();
    let reader = tokio::task::spawn_blocking({
        let must_stop = Arc::clone(&must_stop);
        move || {
            let _is_reading = is_reading;
            read(&must_stop)
        }
    });
    let enough = async {
        tokio::select! {
            _ = reader_ended => {}
            () = end_of(process, &services.host) => {}
        }
    };
    let finish = async || {
        detach();
        must_stop.store(true, Relaxed);
        reader.await
    };
    let (outcome, status) = watch(target, signals, length, enough, finish).await?;
    Ok((outcome?, status))
}

/// Waits until a process has gone, or is only a zombie. Without one, it waits for good.
async fn end_of(process: Option<u32>, host: &Host) {
    let has_ended = |pid| {
        let stat: Option<Stat> = host.parse(format!("{pid}/stat"));
        stat.is_none_or(|stat| stat.state == 'Z' && stat.num_threads == 1)
    };
    while !process.is_some_and(has_ended) {
        sleep(Duration::from_millis(100)).await;
    }
}

/// What collectors share, with the target as their scope.
pub async fn services(target: &Target, config: &Config) -> anyhow::Result<Services> {
    let mut services = kubernetes::services(config, scope(target, config)?)?;
    if let Some(selector) = target.selector().filter(|_| target.cgroup.is_none()) {
        services.scope = named::scope(&selector, &services.scope, &services).await?;
    }
    // What is left of a cgroup or a pod would pass for the whole.
    if let Some(problem) = services.hidden_threads().filter(|_| target.selector().is_some()) {
        return Err(problem.into());
    }
    Ok(services)
}

/// Without a target, it is the configured scope.
fn scope(arguments: &Target, config: &Config) -> Result<Scope, UsageError> {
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
            let known = Services::new(config.host.clone(), Scope::Node)
                .names(&scope_of(&config.scope.cgroups, &config.host)?.0);
            let nearest = nearest(&Selector::Cgroup(missing[0].clone()), &known);
            Err(UsageError(format!(
                "the cgroup {} does not exist\n  {}Count the path from the cgroup root. /proc/PID/cgroup shows that of a process.",
                missing[0],
                nearest.map_or(String::new(), |sentence| sentence + " ")
            )))
        }
        (scope, _) => Ok(scope),
    }
}

fn process_scope(id: u32, host: &Host) -> Result<Scope, UsageError> {
    let stat: Stat = host.parse(format!("{id}/stat")).ok_or_else(|| {
        UsageError(format!(
            "the process {id} does not exist\n  Give a process id as `ps` shows it here."
        ))
    })?;
    // The id may be that of one of its threads.
    let pid = host.parse(format!("{id}/status")).map_or(id, |status: Status| status.tgid as u32);
    Ok(Scope::Process { pid, name: format!("{} (pid {pid})", stat.comm) })
}
