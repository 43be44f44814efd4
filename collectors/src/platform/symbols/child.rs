//! Starts a helper, puts a deadline on each request, and replaces a helper that fails.

use std::{
    ffi::OsString,
    io::{self, Read, Write},
    os::{fd::AsFd, unix::process::CommandExt},
    path::PathBuf,
    process::{Child, ChildStdin, ChildStdout, Command, Stdio},
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use nix::{
    fcntl::{FcntlArg, OFlag, fcntl},
    poll::{PollFd, PollFlags, poll},
    time::clock_getcpuclockid,
    unistd::Pid,
};

use super::{
    avoid::Avoided,
    lock,
    pending::Shared,
    wire::{Hazard, Reply, Request, Role},
};
use crate::platform::Problem;

/// For a request on which the helper keeps working, as on a large binary. The kernel's helper has
/// none: its work is bounded, and on a node that is short of CPU it would start over for ever.
const DEADLINE: Duration = Duration::from_secs(15);
/// A helper that uses no CPU time for this long while it reads a workload is hung.
const HUNG_AFTER: Duration = Duration::from_millis(750);
/// The same where no workload is involved, and a hang is thus unlikely.
const TRUSTED_HUNG_AFTER: Duration = Duration::from_secs(5);
const POLL_MILLISECONDS: u8 = 50;
const RESTART_AFTER: Duration = Duration::from_secs(5);
/// Killed helpers that have yet to die.
const STUCK_HELPERS: usize = 8;
const REPLY_BYTES: usize = 128 << 10;

/// Why a request has no answer.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Failure {
    Timeout,
    Crash,
}

pub struct Supervisor {
    command: Vec<OsString>,
    pub role: Role,
    procfs: PathBuf,
    shared: Arc<Shared>,
    helper: Option<Helper>,
    killed: Vec<Child>,
    avoided: Avoided,
    failed_to_start: Option<Instant>,
}

impl Supervisor {
    pub fn new(command: Vec<OsString>, role: Role, procfs: PathBuf, shared: Arc<Shared>) -> Self {
        let (helper, killed, avoided) = Default::default();
        Self { command, role, procfs, shared, helper, killed, avoided, failed_to_start: None }
    }

    /// The helper's answer. Without one, the loss has been counted.
    pub fn ask(&mut self, request: &Request) -> Option<Reply> {
        self.ask_with(request, &[])
    }

    pub fn ask_with(&mut self, request: &Request, copy: &[u8]) -> Option<Reply> {
        self.ensure_running();
        let Some(helper) = &mut self.helper else {
            self.shared.lose("no_helper");
            return None;
        };
        let patience = if self.role == Role::Kernel { TRUSTED_HUNG_AFTER } else { HUNG_AFTER };
        let failure = match helper.ask((request, copy), patience, &self.shared) {
            Ok(reply) => return Some(reply),
            Err(failure) => failure,
        };
        let pid = helper.child.id();
        let now = Instant::now();
        let suspect = match request {
            Request::User { process, .. }
            | Request::Introduce { process, .. }
            | Request::UserPlaces { process, .. } => {
                helper.touching.or(Some(Hazard::Process(*process)))
            }
            _ => None,
        };
        match (failure, suspect) {
            (Failure::Timeout, Some(hazard)) => self.avoided.hung(hazard, pid, now),
            (Failure::Crash, Some(hazard)) => self.avoided.crashed(hazard, now),
            (_, None) => {}
        }
        let reason = if failure == Failure::Timeout { "timeout" } else { "crash" };
        tracing::debug!(reason, ?suspect, "replacing a symbol helper");
        self.shared.lose(reason);
        self.kill();
        None
    }

    pub fn avoided(&mut self) -> Vec<Hazard> {
        let is_stuck = |pid| self.killed.iter().any(|child| child.id() == pid);
        self.avoided.current(Instant::now(), is_stuck)
    }

    /// Reaps the helpers that have died, and tells whether one is running.
    pub fn reap(&mut self) -> bool {
        let is_alive = |child: &mut Child| matches!(child.try_wait(), Ok(None));
        self.killed.retain_mut(is_alive);
        if self.helper.take_if(|helper| !is_alive(&mut helper.child)).is_some() {
            lock(&self.shared.helpers).remove(&self.role);
        }
        self.helper.is_some()
    }

    pub fn ensure_running(&mut self) {
        if self.reap() || self.failed_to_start.is_some_and(|at| at.elapsed() < RESTART_AFTER) {
            return;
        }
        let started = if self.killed.len() < STUCK_HELPERS {
            self.start().map_err(|error| {
                self.kill();
                self.failed_to_start = Some(Instant::now());
                Problem::new(
                    format!("stacks lack names: the symbol helper can't start: {error}"),
                    "Check that /proc is mounted, and that no security policy or limit on \
                     processes keeps stallscope from running its own executable.",
                )
            })
        } else {
            Err(Problem::new(
                format!("stacks lack names: {STUCK_HELPERS} symbol helpers are stuck"),
                "Repair or abort the hung mounts from which workloads run.",
            ))
        };
        let mut problems = lock(&self.shared.problems);
        match started {
            Ok(()) => problems.remove(&self.role),
            Err(problem) => problems.insert(self.role, problem),
        };
    }

    fn start(&mut self) -> io::Result<()> {
        let helper = self.helper.insert(Helper::spawn(&self.command, self.role)?);
        lock(&self.shared.helpers).insert(self.role, helper.child.id());
        let request = Request::Start { role: self.role, procfs: self.procfs.clone().into() };
        match helper.ask((&request, &[]), TRUSTED_HUNG_AFTER, &self.shared) {
            Ok(Reply::Done) => Ok(()),
            Ok(Reply::Failed(cause)) => Err(io::Error::other(cause)),
            Err(Failure::Timeout) => Err(io::Error::other("it doesn't answer")),
            Ok(_) | Err(Failure::Crash) => Err(io::Error::other("it ended unexpectedly")),
        }
    }

    fn kill(&mut self) {
        lock(&self.shared.helpers).remove(&self.role);
        if let Some(Helper { mut child, .. }) = self.helper.take() {
            let _ = child.kill();
            self.killed.push(child);
        }
    }
}

impl Drop for Supervisor {
    /// Runs in the service's own thread, for which nobody waits.
    fn drop(&mut self) {
        self.kill();
        for child in self.killed.iter_mut().rev() {
            let _ = child.wait();
        }
    }
}

struct Helper {
    child: Child,
    input: ChildStdin,
    output: ChildStdout,
    deadline: Duration,
    touching: Option<Hazard>,
}

impl Helper {
    fn spawn(command: &[OsString], role: Role) -> io::Result<Self> {
        let (program, arguments) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let mut child = Command::new(program)
            .args(arguments)
            // The agent's environment may hold its exporters' secrets.
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            // Names are still wanted after Ctrl-C.
            .process_group(0)
            .spawn()
            .map_err(|error| io::Error::other(format!("{}: {error}", program.display())))?;
        let pipes = child.stdin.take().zip(child.stdout.take());
        let (input, output) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        fcntl(&input, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let deadline = if role == Role::Kernel { Duration::MAX } else { DEADLINE };
        Ok(Self { child, input, output, deadline, touching: None })
    }

    fn ask(
        &mut self,
        (request, copy): (&Request, &[u8]),
        patience: Duration,
        shared: &Shared,
    ) -> Result<Reply, Failure> {
        self.touching = None;
        let mut line = serde_json::to_vec(request).map_err(|_| Failure::Crash)?;
        line.push(b'\n');
        line.extend_from_slice(copy);
        self.send(&line)?;

        let asked = Instant::now();
        let mut progress = asked;
        let mut cpu_time = self.cpu_time();
        let mut received = Vec::new();
        let mut chunk = [0; 8192];
        while asked.elapsed() < self.deadline && !shared.is_closed.load(Ordering::Relaxed) {
            let mut output = [PollFd::new(self.output.as_fd(), PollFlags::POLLIN)];
            if poll(&mut output, POLL_MILLISECONDS) != Ok(1) {
                let used = self.cpu_time();
                if used != cpu_time {
                    progress = Instant::now();
                    cpu_time = used;
                } else if progress.elapsed() >= patience {
                    break;
                }
                continue;
            }
            match self.output.read(&mut chunk) {
                Ok(length @ 1..) if received.len() < REPLY_BYTES => {
                    received.extend_from_slice(&chunk[..length]);
                }
                _ => return Err(Failure::Crash),
            }
            while let Some(end) = received.iter().position(|&byte| byte == b'\n') {
                match serde_json::from_slice(&received[..end]).map_err(|_| Failure::Crash)? {
                    Reply::Touching(hazard) => self.touching = Some(hazard),
                    reply => return Ok(reply),
                }
                received.drain(..=end);
            }
        }
        Err(Failure::Timeout)
    }

    /// A pipe has only two pages where its user has made very many.
    fn send(&mut self, mut bytes: &[u8]) -> Result<(), Failure> {
        while !bytes.is_empty() {
            match self.input.write(bytes) {
                Ok(length) => bytes = &bytes[length..],
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    let mut input = [PollFd::new(self.input.as_fd(), PollFlags::POLLOUT)];
                    if poll(&mut input, TRUSTED_HUNG_AFTER.as_millis() as u16) == Ok(0) {
                        return Err(Failure::Timeout);
                    }
                }
                Err(_) => return Err(Failure::Crash),
            }
        }
        Ok(())
    }

    fn cpu_time(&self) -> Option<Duration> {
        let clock = clock_getcpuclockid(Pid::from_raw(self.child.id().cast_signed())).ok()?;
        clock.now().ok().map(Duration::from)
    }
}
