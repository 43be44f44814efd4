//! Running programs against one cluster, and waiting for it.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::Value;

use super::kit::Kit;
use crate::process::{self, CommandExt as _, Owned};

/// The node is emulated, on a machine that may be busy.
pub const TIMEOUT: Duration = Duration::from_secs(300);

pub struct Client<'a> {
    pub kit: &'a Kit,
    pub repository: &'a Path,
    /// Goes with the cluster.
    pub scratch: &'a Path,
    /// Stays.
    pub logs: &'a Path,
    path: OsString,
}

impl<'a> Client<'a> {
    pub fn new(kit: &'a Kit, repository: &'a Path, scratch: &'a Path, logs: &'a Path) -> Self {
        let mut path = OsString::new();
        for dir in kit.path.iter().chain([&scratch.join("bin")]) {
            path.extend([dir.as_os_str(), ":".as_ref()]);
        }
        path.extend(env::var_os("PATH"));
        Self { kit, repository, scratch, logs, path }
    }

    /// A command that has the kit's programs, and knows no cluster but this one.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = process::tied(program.as_ref());
        command.current_dir(self.repository).env("PATH", &self.path);
        command.env("KUBECONFIG", self.scratch.join("admin.conf"));
        command.env("KUBECACHEDIR", self.scratch.join("kubectl"));
        command
    }

    /// Starts a server, with its output in `NAME.log`.
    pub fn serve(&self, name: &str, command: &mut Command) -> Result<Owned> {
        let path = self.logs.join(format!("{name}.log"));
        let log = File::options().create(true).append(true).open(path)?;
        let command = command.current_dir(self.scratch).stdin(Stdio::null());
        Owned::spawn(command.stdout(log.try_clone()?).stderr(log))
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.scratch.join(name);
        fs::write(&path, contents).with_context(|| format!("can't write {}", path.display()))?;
        Ok(path)
    }

    /// A command that is ended once it has taken too long.
    pub fn bounded(&self, program: impl AsRef<Path>) -> Command {
        let mut command = self.command("timeout");
        command.arg(TIMEOUT.as_secs().to_string()).arg(program.as_ref());
        command
    }

    /// Runs kubectl with `words`, which spaces separate.
    pub fn kubectl(&self, words: &str) -> Result<String> {
        self.bounded("kubectl").args(words.split(' ')).read()
    }

    pub fn get(&self, words: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.kubectl(&format!("get --output=json {words}"))?)?)
    }

    pub fn apply(&self, manifest: &str) -> Result<()> {
        let file = self.write("manifest.yaml", manifest)?;
        self.bounded("kubectl").args(["apply", "--filename"]).arg(file).read().map(drop)
    }

    pub fn fetch(&self, url: &str) -> Result<String> {
        self.bounded(&self.kit.busybox).args(["wget", "-q", "-O-", url]).read()
    }
}

/// Runs one check, and says how it went. Returns whether it passed.
pub fn report(name: &str, check: impl FnOnce() -> Result<()>) -> bool {
    let started = Instant::now();
    let outcome = check();
    match &outcome {
        Ok(()) => eprintln!("  {name} ... ok in {:.0?}", started.elapsed()),
        Err(error) => eprintln!("  {name} ... FAILED: {error:#}"),
    }
    outcome.is_ok()
}

/// Tries until it succeeds, or gives the last error.
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        match attempt() {
            Err(_) if started.elapsed() < TIMEOUT => thread::sleep(Duration::from_secs(2)),
            outcome => return outcome.with_context(|| format!("waited {TIMEOUT:?} for {what}")),
        }
    }
}
