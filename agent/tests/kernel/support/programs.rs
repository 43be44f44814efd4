//! Starts real programs in cgroups, on the tests' first two CPUs.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::signal::{Signal, kill};
use tempfile::TempDir;

use crate::support::cgroup::Cgroup;
use crate::support::clock::wait_until;
use crate::support::machine;
use crate::support::process::Logged;
use crate::support::sys::{Confinement, NOBODY};

/// A shell holds it back until it is in place, so that all its children are too.
pub fn launch_as(
    user: Confinement,
    cgroup: &Cgroup,
    program: &Path,
    args: &[impl AsRef<OsStr>],
) -> Result<Logged> {
    let (reader, mut go) = io::pipe()?;
    let mut command = Command::new("sh");
    command.args(["-c", r#"read -r _ && exec "$@""#, "sh"]).arg(program).args(args);
    command.stdin(reader).current_dir("/").env_clear().env("PGUSER", "postgres");
    command.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/bin");
    let process = Logged::spawn(&mut command, user)?;
    let mut cpus = CpuSet::new();
    (0..2).try_for_each(|index| anyhow::Ok(cpus.set(machine::nth_cpu(index)?)?))?;
    sched_setaffinity(process.pid(), &cpus)?;
    cgroup.admit(process.pid())?;
    writeln!(go)?;
    Ok(process)
}

/// Postgres won't run as root.
fn launch(cgroup: &Cgroup, program: &Path, args: &[impl AsRef<OsStr>]) -> Result<Logged> {
    launch_as(Confinement::UNPRIVILEGED, cgroup, program, args)
}

/// On a disk, where `/tmp` may be in memory.
pub fn folder() -> Result<TempDir> {
    let folder = TempDir::new_in("/var/tmp")?;
    chown(&folder, Some(NOBODY), None)?;
    Ok(folder)
}

/// `service.go`.
pub struct Services(TempDir);

impl Services {
    pub fn build() -> Result<Self> {
        let services = Self(folder()?);
        let mut go = Command::new("go");
        go.args(["build", "-o"]).arg(services.program());
        go.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kernel/support/service.go"));
        Logged::spawn(&mut go, Confinement::None)?.finish_quietly()?.exits(0)?;
        Ok(services)
    }

    pub fn program(&self) -> PathBuf {
        self.0.path().join("service")
    }

    /// Also gives its address.
    pub fn listen(&self, cgroup: &Cgroup, args: &[&str]) -> Result<(Logged, String)> {
        let mut process = launch(cgroup, &self.program(), args)?;
        let address = process.wait_for_address("listening on ")?;
        Ok((process, address.to_string()))
    }

    pub fn load(&self, cgroup: &Cgroup, address: &str, rate: u32) -> Result<Logged> {
        launch(cgroup, &self.program(), &["load", address, &rate.to_string()])
    }
}

/// It listens only on a Unix socket in its own folder.
pub struct Postgres {
    server: Logged,
    folder: TempDir,
}

/// Debian keeps the server's programs off the path.
fn program(name: &str) -> Result<PathBuf> {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let mut folders = versions.map(|version| version.path().join("bin")).chain(["/usr/bin".into()]);
    let folder =
        folders.find(|folder| ["initdb", "pgbench"].iter().all(|name| folder.join(name).exists()));
    Ok(folder.context("needs the PostgreSQL server and pgbench")?.join(name))
}

impl Postgres {
    pub fn is_installed() -> Result<()> {
        program("postgres").map(drop)
    }

    pub fn start(cgroup: &Cgroup) -> Result<Self> {
        let folder = folder()?;
        let path = &*folder.path().to_string_lossy().into_owned();
        launch(cgroup, &program("initdb")?, &["--no-sync", "--username=postgres", path])?
            .finish()?
            .exits(0)?;
        let server = launch(cgroup, &program("postgres")?, &["-D", path, "-k", path, "-h", ""])?;
        wait_until("Postgres to start", || Ok(server.stderr()?.contains("ready to accept")))?;
        let postgres = Self { server, folder };
        postgres.pgbench(cgroup, &["--initialize", "--scale=10"])?.finish_quietly()?.exits(0)?;
        Ok(postgres)
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.path().join(".s.PGSQL.5432")
    }

    fn pgbench(&self, cgroup: &Cgroup, args: &[&str]) -> Result<Logged> {
        let host = format!("--host={}", self.folder.path().display());
        launch(cgroup, &program("pgbench")?, &[&[&*host], args].concat())
    }

    pub fn bench(&self, cgroup: &Cgroup, args: &[&str]) -> Result<Logged> {
        self.pgbench(cgroup, &[&["--time=120", "--no-vacuum"], args].concat())
    }

    /// Has pgbench's connections run this again and again.
    pub fn repeat(&self, cgroup: &Cgroup, sql: &str, args: &[&str]) -> Result<Logged> {
        let script = self.folder.path().join("script.sql");
        fs::write(&script, sql)?;
        self.bench(cgroup, &[&["-f", &script.to_string_lossy()], args].concat())
    }

    /// Eight connections, each of which holds one row for 50 ms.
    pub fn contend_for_a_row(&self, cgroup: &Cgroup) -> Result<Logged> {
        let update = "UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = 1";
        self.repeat(cgroup, &format!("BEGIN;\n{update};\nSELECT pg_sleep(0.05);\nEND;\n"), &["-c8"])
    }
}

impl Drop for Postgres {
    /// SIGKILL would leave its shared memory behind.
    fn drop(&mut self) {
        let _ = kill(self.server.pid(), Signal::SIGQUIT);
        let _ =
            wait_until("Postgres to stop", || Ok(self.server.stderr()?.contains("is shut down")));
    }
}
