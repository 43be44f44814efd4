//! Catches the signals that end a command.

use std::io;

use procfs::process::Status;
use stallscope_collectors::platform::Host;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// SIGTERM, SIGHUP and SIGINT, which no longer end the process once this exists.
pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
    /// `None` under `nohup`.
    hangup: Option<Signal>,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: (!ignores_hangups()).then(|| signal(SignalKind::hangup())).transpose()?,
        })
    }

    /// A hangup counts as SIGTERM.
    pub async fn next(&mut self) -> nix::sys::signal::Signal {
        tokio::select! {
            _ = self.terminate.recv() => nix::sys::signal::SIGTERM,
            Some(()) = async { self.hangup.as_mut()?.recv().await } => nix::sys::signal::SIGTERM,
            _ = self.interrupt.recv() => nix::sys::signal::SIGINT,
        }
    }
}

fn ignores_hangups() -> bool {
    Host::default().parse("self/status").is_some_and(|status: Status| status.sigign & 1 != 0)
}
