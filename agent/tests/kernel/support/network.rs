//! Network namespaces, in which any port is free and nothing leaves the test.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::process::Command;
use std::thread;

use anyhow::{Result, anyhow};
use nix::sched::{CloneFlags, setns, unshare};

use crate::support::cgroup::Cgroup;
use crate::support::clock::wait_until;
use crate::support::peer;
use crate::support::process::Logged;
use crate::support::sys::Confinement;

pub struct Network(File);

fn in_a_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| scope.spawn(work).join()).map_err(|_| anyhow!("a thread panicked"))?
}

impl Network {
    pub fn new() -> Result<Self> {
        let network = in_a_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET)?;
            Ok(Self(File::open("/proc/thread-self/ns/net")?))
        })?;
        network.run("ip link set lo up")?;
        Ok(network)
    }

    /// By which another process can join it.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    pub fn run(&self, script: &str) -> Result<()> {
        in_a_thread(|| {
            setns(&self.0, CloneFlags::CLONE_NEWNET)?;
            let mut shell = Command::new("sh");
            Logged::spawn(shell.args(["-ec", script]), Confinement::None)?.finish()?.exits(0)?;
            Ok(())
        })
    }

    /// Starts [`peer`] with these arguments, and waits until it listens.
    pub fn peer(&self, cgroup: &Cgroup, arguments: &str) -> Result<Logged> {
        let (reader, mut go) = io::pipe()?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args([peer::SUBCOMMAND, "--network", &self.path()]).args(arguments.split(' '));
        let process = Logged::spawn(command.stdin(reader), Confinement::None)?;
        cgroup.admit(process.pid())?;
        writeln!(go)?;
        wait_until("a peer to start", || Ok(process.stderr()?.contains(peer::READY)))
            .map_err(|error| error.context(process.log_for_report()))?;
        Ok(process)
    }
}
