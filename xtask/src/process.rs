//! Running other programs.

use std::env;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

pub trait CommandExt {
    /// Runs to a successful end, with all output on our stderr.
    fn run(&mut self) -> Result<()>;
    /// Runs to a successful end and returns stdout. Stderr is shown only on failure.
    fn read(&mut self) -> Result<String>;
}

impl CommandExt for Command {
    fn run(&mut self) -> Result<()> {
        let status = self
            .stdout(std::io::stderr())
            .status()
            .with_context(|| format!("can't start {}", self.get_program().display()))?;
        ensure!(status.success(), "`{}` failed ({status})", describe(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self
            .stdin(Stdio::null())
            .output()
            .with_context(|| format!("can't start {}", self.get_program().display()))?;
        ensure!(
            output.status.success(),
            "`{}` failed ({})\n{}",
            describe(self),
            output.status,
            String::from_utf8_lossy(&output.stderr).trim_end()
        );
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

fn describe(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
    words.join(" ")
}

/// A command whose process is killed when xtask ends, however it ends.
pub fn tied(program: &Path) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL"]).arg(program);
    command
}

/// A child process that is killed and reaped on drop.
pub struct Owned(Child);

impl Owned {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let child = command.spawn().map(Self);
        child.with_context(|| format!("can't start {}", command.get_program().display()))
    }
}

impl Deref for Owned {
    type Target = Child;

    fn deref(&self) -> &Child {
        &self.0
    }
}

impl DerefMut for Owned {
    fn deref_mut(&mut self) -> &mut Child {
        &mut self.0
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        if self.0.kill().is_ok() {
            drop(self.0.wait());
        }
    }
}

/// Looks on `PATH`, and in the `sbin` folders that Debian leaves off a user's `PATH`.
pub fn find(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path)
        .chain(["/usr/sbin", "/sbin"].map(PathBuf::from))
        .map(|dir| dir.join(program))
        .find(|candidate| candidate.is_file())
}

/// Like [`find`], with an error that names the Debian package to install.
pub fn require(program: &str, package: &str) -> Result<PathBuf> {
    find(program).with_context(|| format!("{program} is not installed; Debian has it in {package}"))
}
