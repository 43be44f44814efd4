//! The command, process or cgroup that a one-shot command looks at.

use std::{fs, future::pending, process::ExitCode, time::Duration};

use nix::unistd::gettid;
use stallscope_collectors::{Host, duration, workload::Scope};
use tokio::time::{sleep, timeout};

use super::{Signals, child::run_command, scope_of};
use crate::{
    cli::{Target, UsageError},
    config::Config,
    text,
};

const USUAL_DURATION: Duration = Duration::from_secs(10);

/// How long to measure. Without a command, which would end it, the user is told.
pub fn announce(target: &Target, asked: Option<Duration>) -> Option<Duration> {
    if !target.command.is_empty() {
        return asked;
    }
    let length = asked.unwrap_or(USUAL_DURATION);
    text::tell!("Measuring for {}. Press Ctrl-C to finish early.", duration::format(length));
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
        let command = run_command(program, rest, &mut signals);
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

/// Without a target, it is the configured scope.
pub fn scope(arguments: &Target, config: &Config) -> Result<Scope, UsageError> {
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
