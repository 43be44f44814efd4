//! The kernel's side: the file, and the sysctl that makes most of it count.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::PathBuf,
};

use super::{FORMATS, Snapshot};
use crate::platform::{Host, Problem, State, host::trimmed};

/// Enough for 8,192 CPUs with five levels.
pub const MAX_BYTES: u64 = 128 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Unavailable(Problem),
    #[error(transparent)]
    Broken(Problem),
}

impl From<ReadError> for State {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Unavailable(problem) => Self::Unsupported(problem),
            ReadError::Broken(problem) => Self::Failed(problem),
        }
    }
}

impl From<ReadError> for Problem {
    fn from((ReadError::Unavailable(problem) | ReadError::Broken(problem)): ReadError) -> Self {
        problem
    }
}

/// Dropping it puts the sysctl back.
pub struct Source {
    file: PathBuf,
    sysctl: PathBuf,
    must_restore: bool,
    text: String,
}

impl Source {
    pub fn new(host: &Host) -> Self {
        Self {
            file: host.procfs.join("schedstat"),
            sysctl: host.procfs.join("sys/kernel/sched_schedstats"),
            must_restore: false,
            text: String::new(),
        }
    }

    pub fn read(&mut self) -> Result<Snapshot, ReadError> {
        let path = self.file.display();
        self.text.clear();
        let read = File::open(&self.file)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut self.text));
        let failed = |error: &dyn std::error::Error| {
            ReadError::Broken(Problem::unexpected(&format!("reading {path}"), error))
        };
        let length = read.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => ReadError::Unavailable(Problem::new(
                format!("{path} does not exist"),
                "Use a kernel built with CONFIG_SCHEDSTATS, or set host.procfs if the host's /proc is mounted elsewhere. Run-queue time by workload comes from the offcpu collector, which doesn't need this file.",
            )),
            io::ErrorKind::PermissionDenied => ReadError::Unavailable(Problem::new(
                format!("can't read {path}: {error}"),
                "Allow it in the security policy that confines the agent.",
            )),
            _ => failed(&error),
        })?;
        if length as u64 > MAX_BYTES {
            return Err(failed(&io::Error::from(io::ErrorKind::FileTooLarge)));
        }
        Snapshot::parse(&self.text).map_err(|error| failed(&error))
    }

    /// The text of the last [`read`](Self::read).
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether `kernel.sched_schedstats` is on, if it can be read.
    pub fn is_counting(&self) -> Option<bool> {
        trimmed(self.sysctl.clone()).map(|value| value != "0")
    }

    /// Tells whether [`switch_on`](Self::switch_on) is allowed, and changes nothing.
    pub(super) fn may_switch_on(&self) -> Result<(), Problem> {
        self.write("")
    }

    /// Sets the sysctl to 1 for as long as `self` lives.
    pub fn switch_on(&mut self) -> Result<(), Problem> {
        if self.is_counting() == Some(false) {
            self.write("1\n")?;
            self.must_restore = true;
        }
        Ok(())
    }

    fn write(&self, value: &str) -> Result<(), Problem> {
        let file = fs::OpenOptions::new().write(true).open(&self.sysctl);
        file.and_then(|mut file| file.write_all(value.as_bytes())).map_err(|error| {
            Problem::new(
                format!("can't write {}: {error}", self.sysctl.display()),
                "That takes root with CAP_SYS_ADMIN, and a /proc/sys that isn't read-only. Or run `sysctl kernel.sched_schedstats=1` on the host.",
            )
        })
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        if self.must_restore
            && let Err(problem) = self.write("0\n")
        {
            tracing::warn!("kernel.sched_schedstats is left at 1: {}", problem.cause);
        }
    }
}

/// What is missing from a snapshot because of its version, if anything.
pub fn version_problem(snapshot: &Snapshot) -> Option<Problem> {
    let [oldest, .., newest] = &FORMATS;
    snapshot.format().is_none().then(|| {
        let kept = match snapshot.cpus[..] {
            [] => "nothing is read",
            _ => "only running time, waiting time and time slices are read",
        };
        Problem::new(
            format!("schedstat version {} is unknown, so {kept}", snapshot.version),
            format!(
                "This release of stallscope knows versions {} to {}; look for a newer one.",
                oldest.version, newest.version
            ),
        )
    })
}
