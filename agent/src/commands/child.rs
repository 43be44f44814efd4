//! Runs the user's `-- COMMAND`.

use std::{
    ffi::OsString,
    fmt,
    io::{self, ErrorKind},
    os::unix::process::ExitStatusExt,
    process::{ExitCode, Stdio},
};

use nix::{
    sys::signal::{SIGTERM, kill},
    unistd::Pid,
};
use stallscope_analysis::text;
use tokio::process::Command;

use super::Signals;

/// A command that didn't start.
#[derive(Debug)]
pub struct CantRun {
    program: OsString,
    error: io::Error,
}

impl CantRun {
    /// The exit status that a shell would give.
    pub fn status(&self) -> u8 {
        if self.error.kind() == ErrorKind::NotFound { 127 } else { 126 }
    }
}

impl fmt::Display for CantRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "can't run {}: {}", text::printable(&self.program.to_string_lossy()), self.error)
    }
}

impl std::error::Error for CantRun {}

/// Waits for the command, passes SIGTERM on to it, and returns the status to exit with.
pub(super) async fn run_command(
    program: &OsString,
    arguments: &[OsString],
    diverts_stdout: bool,
    signals: &mut Signals,
) -> anyhow::Result<ExitCode> {
    let stdout = if diverts_stdout { io::stderr().into() } else { Stdio::inherit() };
    let child = Command::new(program).args(arguments).stdout(stdout).spawn();
    let mut child = child.map_err(|error| CantRun { program: program.clone(), error })?;
    loop {
        let id = child.id();
        tokio::select! {
            status = child.wait() => {
                let status = status?;
                return Ok(ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8));
            }
            // The terminal sends Ctrl-C to the command too.
            signal = signals.next() => if let (SIGTERM, Some(id)) = (signal, id) {
                let _ = kill(Pid::from_raw(id as i32), SIGTERM);
            },
        }
    }
}
