//! The outside of a workload: a handle on a [`puppet`] process.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::Pid;

use super::cgroup::Cgroup;
use super::clock::{Bounds, TIMEOUT, now, timed, wait_until};
use super::process::Process;
use super::sys::{self, Confinement};
use super::{machine, puppet};

/// Longer than any test, in seconds.
const UNTIL_DROPPED: u32 = 120;

pub struct Workload {
    process: Process,
    channel: BufReader<UnixStream>,
}

/// The scheduler's own account of a thread, from `/proc/PID/schedstat`.
#[derive(Clone, Copy, Debug)]
pub struct Schedstat {
    pub running: f64,
    pub waiting: f64,
    pub timeslices: f64,
}

impl Workload {
    /// One sleeping thread, in the test's own cgroup.
    pub fn start() -> Result<Self> {
        Self::start_from(&std::env::current_exe()?)
    }

    /// The same, from a copy of the tests' executable.
    pub fn start_from(executable: &Path) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(Duration::from_secs_f64(TIMEOUT)))?;
        let theirs = OwnedFd::from(theirs);
        let process = Process::spawn(
            Command::new(executable)
                .arg(puppet::SUBCOMMAND)
                .stdin(theirs.try_clone()?)
                .stdout(theirs),
            Confinement::None,
        )?;
        let mut workload = Self { process, channel: BufReader::new(ours) };
        workload.answer()?;
        Ok(workload)
    }

    /// A process whose `threads` threads are all asleep in `cgroup`.
    pub fn asleep(cgroup: &Cgroup, threads: u32) -> Result<Self> {
        let mut workload = Self::start()?;
        for _ in 1..threads {
            workload.add_thread()?;
        }
        workload.settle()?;
        cgroup.admit(workload.pid())?;
        Ok(workload)
    }

    /// One thread that spins on the busy CPU.
    pub fn spinning(cgroup: &Cgroup) -> Result<Self> {
        let mut workload = Self::asleep(cgroup, 1)?;
        workload.pin()?;
        workload.keep_on("spin")?;
        workload.wait_for_state('R')?;
        Ok(workload)
    }

    /// One thread that sleeps and wakes all the time.
    pub fn napping(cgroup: &Cgroup) -> Result<Self> {
        let mut workload = Self::asleep(cgroup, 1)?;
        workload.keep_on("nap")?;
        Ok(workload)
    }

    /// A process that waits in one of the ways of [`super::waits`], until it is dropped.
    pub fn waiting(cgroup: &Cgroup, way: &str) -> Result<Self> {
        let mut workload = Self::asleep(cgroup, 1)?;
        workload.order(&format!("wait {way}"))?;
        Ok(workload)
    }

    pub fn pid(&self) -> Pid {
        self.process.pid()
    }

    /// Confines the main thread to the busy CPU.
    pub fn pin(&self) -> Result<()> {
        self.pin_to(machine::busy_cpu()?)
    }

    pub fn pin_to(&self, cpu: usize) -> Result<()> {
        Ok(sys::pin(self.pid(), cpu)?)
    }

    /// Outweighs whatever else the machine is doing, where that is allowed. A guest does nothing else.
    pub fn favour(&self) {
        if machine::lab_series().is_none() {
            let _ = sys::set_nice(self.pid(), -20);
        }
    }

    /// Gives an order without waiting for its answer.
    pub fn tell(&mut self, order: &str) -> Result<()> {
        Ok(self.channel.get_mut().write_all(format!("{order}\n").as_bytes())?)
    }

    pub fn keep_on(&mut self, activity: &str) -> Result<()> {
        self.tell(&format!("{activity} {UNTIL_DROPPED}"))
    }

    pub fn answer(&mut self) -> Result<String> {
        let mut line = String::new();
        let length = self.channel.read_line(&mut line).context("the workload didn't answer")?;
        ensure!(length > 0, "the workload died");
        Ok(line.trim_end().into())
    }

    /// Has an order carried out, and says when.
    pub fn order(&mut self, order: &str) -> Result<Bounds> {
        let (_, when) = timed(|| self.tell(order).and_then(|()| self.answer()))?;
        Ok(when)
    }

    pub fn add_thread(&mut self) -> Result<Pid> {
        self.tell("add-thread")?;
        Ok(Pid::from_raw(self.answer()?.parse()?))
    }

    /// Reads an answer that is a list of lengths of time.
    pub fn lengths<const N: usize>(&mut self) -> Result<[Bounds; N]> {
        let answer = self.answer()?;
        let numbers = answer.split(' ').map(str::parse).collect::<Result<Vec<f64>, _>>()?;
        ensure!(numbers.len() == 2 * N, "expected {N} pairs of numbers: {answer}");
        Ok(std::array::from_fn(|at| Bounds::between(numbers[2 * at], numbers[2 * at + 1])))
    }

    /// Reads the answer to `threads` or `children`.
    pub fn lifetimes(&mut self) -> Result<Bounds> {
        self.lengths().map(|[sum]| sum)
    }

    /// Gives an order that ends the main thread, and says when it ended. Nobody reaps it yet.
    pub fn become_zombie(&mut self, order: &str) -> Result<Bounds> {
        let ((), when) = timed(|| {
            self.tell(order)?;
            wait_until("a zombie", || self.rests_in('Z', self.pid()))
        })?;
        Ok(when)
    }

    /// Kills and reaps the process, and says when.
    pub fn kill(self) -> Bounds {
        let before = now();
        drop(self.process);
        Bounds::between(before, now())
    }

    /// Waits until every thread is asleep.
    pub fn settle(&self) -> Result<()> {
        for entry in fs::read_dir(format!("/proc/{}/task", self.pid()))? {
            let entry = entry?;
            let thread = Pid::from_raw(entry.file_name().to_string_lossy().parse()?);
            // One that has been joined can still be listed.
            wait_until("a thread to sleep or end", || {
                self.rests_in('S', thread)
                    .or_else(|error| if entry.path().exists() { Err(error) } else { Ok(true) })
            })?;
        }
        Ok(())
    }

    pub fn wait_for_state(&self, state: char) -> Result<()> {
        wait_until(&format!("a thread in state {state}"), || self.is_in(state, self.pid()))
    }

    /// The main thread's voluntary and involuntary switches.
    pub fn switches(&self) -> Result<[f64; 2]> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid()))?;
        let count = |key| -> Result<f64> {
            let value = status.lines().find_map(|line| line.strip_prefix(key));
            Ok(value.with_context(|| format!("no {key}"))?.trim().parse()?)
        };
        Ok([count("voluntary_ctxt_switches:")?, count("nonvoluntary_ctxt_switches:")?])
    }

    fn is_in(&self, state: char, thread: Pid) -> Result<bool> {
        let stat = fs::read_to_string(format!("/proc/{}/task/{thread}/stat", self.pid()))?;
        Ok(stat.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with(state)))
    }

    /// A thread sets its state before it leaves the CPU. Its `syscall` file says whether it has left.
    fn rests_in(&self, state: char, thread: Pid) -> Result<bool> {
        let call = || fs::read_to_string(format!("/proc/{}/task/{thread}/syscall", self.pid()));
        Ok(self.is_in(state, thread)? && !call().is_ok_and(|call| call.starts_with("running")))
    }

    /// The main thread's figures. They are complete only while it sleeps.
    pub fn schedstat(&self) -> Result<Schedstat> {
        let text = fs::read_to_string(format!("/proc/{}/schedstat", self.pid()))?;
        let numbers = text.split_whitespace().map(str::parse).collect::<Result<Vec<f64>, _>>()?;
        let [running, waiting, timeslices] = numbers[..] else {
            bail!("unexpected schedstat: {text}");
        };
        Ok(Schedstat { running: running / 1e9, waiting: waiting / 1e9, timeslices })
    }
}

impl Schedstat {
    pub fn since(self, earlier: Self) -> Self {
        Self {
            running: self.running - earlier.running,
            waiting: self.waiting - earlier.waiting,
            timeslices: self.timeslices - earlier.timeslices,
        }
    }
}
