//! Child processes that can't outlive their test.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::process::{Child, Command, ExitStatus};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use super::clock::wait_for;
use super::sys::{Confinement, confine};

/// A child that is killed and reaped when dropped.
pub struct Process(pub Child);

impl Process {
    pub fn spawn(command: &mut Command, confinement: Confinement) -> Result<Self> {
        confine(command, confinement);
        let child = command.spawn().with_context(|| format!("starting {command:?}"))?;
        Ok(Self(child))
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.0.id().cast_signed())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A child whose output goes to files, so that it never blocks on a full pipe.
pub struct Logged {
    process: Process,
    dir: TempDir,
}

impl Logged {
    pub fn spawn(command: &mut Command, confinement: Confinement) -> Result<Self> {
        let dir = TempDir::new()?;
        command.stdout(File::create(dir.path().join("stdout"))?);
        command.stderr(File::create(dir.path().join("stderr"))?);
        let process = Process::spawn(command, confinement)?;
        Ok(Self { process, dir })
    }

    pub fn pid(&self) -> Pid {
        self.process.pid()
    }

    pub fn stderr(&self) -> Result<String> {
        self.read("stderr")
    }

    fn read(&self, stream: &str) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(self.dir.path().join(stream))?).into_owned())
    }

    /// The first loopback address that follows `marker` in what has been logged so far.
    pub fn address_in_log(&self, marker: &str) -> Result<SocketAddr> {
        let log = self.stderr()?;
        let port = || {
            let (_, rest) = log.split_once(marker)?.1.split_once("127.0.0.1:")?;
            rest.split_once(|c: char| !c.is_ascii_digit())?.0.parse().ok()
        };
        let port: u16 = port().with_context(|| format!("no {marker:?} in the log:\n{log}"))?;
        Ok((Ipv4Addr::LOCALHOST, port).into())
    }

    pub fn wait_for_address(&mut self, marker: &str) -> Result<SocketAddr> {
        wait_for(&format!("{marker:?} in the log"), || {
            if let Some(status) = self.process.0.try_wait()? {
                bail!("the server ended with {status}");
            }
            Ok(self.address_in_log(marker).ok())
        })
        .with_context(|| self.log_for_report())
    }

    pub fn log_for_report(&self) -> String {
        format!("stderr so far:\n{}", self.stderr().unwrap_or_default())
    }

    pub fn terminate(self) -> Result<Output> {
        kill(self.pid(), Signal::SIGTERM)?;
        self.finish()
    }

    /// Waits without a timer, whose sleeps a probe would see. The lab ends a guest that hangs.
    pub fn finish_quietly(mut self) -> Result<Output> {
        self.process.0.wait()?;
        self.finish()
    }

    pub fn finish(mut self) -> Result<Output> {
        let status = wait_for("the process to exit", || Ok(self.process.0.try_wait()?))
            .with_context(|| self.log_for_report())?;
        Ok(Output { status, stdout: self.read("stdout")?, stderr: self.stderr()? })
    }
}

#[derive(Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn exits(&self, code: i32) -> Result<&Self> {
        let Self { status, stdout, stderr } = self;
        ensure!(
            status.code() == Some(code),
            "expected exit status {code}, got {status}\nstdout:\n{stdout}\nstderr:\n{stderr}"
        );
        Ok(self)
    }

    pub fn complains_of(&self, text: &str) -> Result<()> {
        ensure!(self.stderr.contains(text), "no {text:?} on stderr:\n{}", self.stderr);
        Ok(())
    }

    pub fn json(&self) -> Result<Value> {
        serde_json::from_str(&self.stdout).with_context(|| format!("not JSON:\n{}", self.stdout))
    }
}
