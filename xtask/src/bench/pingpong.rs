//! A load that does nothing but switch: two threads pass a byte through pipes on one CPU.
//!
//! It is a process of its own, so that it can have a cgroup and a process ID to filter on.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{ChildStdin, ChildStdout, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::resource::{UsageWho, getrusage};
use nix::unistd::Pid;

use crate::process::{self, Owned};

/// The hidden subcommand that runs [`serve`].
pub const SUBCOMMAND: &str = "pingpong";

/// What one stretch of the load did.
pub struct Burst {
    pub elapsed: Duration,
    pub switches: u64,
}

pub struct Load {
    process: Owned,
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
}

impl Load {
    pub fn start() -> Result<Self> {
        let mut command = process::tied(&env::current_exe()?);
        let mut process =
            Owned::spawn(command.arg(SUBCOMMAND).stdin(Stdio::piped()).stdout(Stdio::piped()))?;
        Ok(Self {
            requests: process.stdin.take().context("no stdin")?,
            replies: BufReader::new(process.stdout.take().context("no stdout")?),
            process,
        })
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn run(&mut self, round_trips: u32) -> Result<Burst> {
        writeln!(self.requests, "{round_trips}")?;
        let mut reply = String::new();
        self.replies.read_line(&mut reply)?;
        let (nanos, switches) = reply.trim_end().split_once(' ').context("the load has ended")?;
        Ok(Burst { elapsed: Duration::from_nanos(nanos.parse()?), switches: switches.parse()? })
    }
}

/// The load's side: makes as many round trips as each line of stdin says.
pub fn serve() -> Result<()> {
    pin_to_last_cpu()?;
    let (mut ping_in, mut ping_out) = io::pipe()?;
    let (mut pong_in, mut pong_out) = io::pipe()?;
    thread::spawn(move || {
        let mut byte = [0];
        while ping_in.read_exact(&mut byte).is_ok() && pong_out.write_all(&byte).is_ok() {}
    });

    for request in io::stdin().lines() {
        let round_trips: u32 = request?.parse()?;
        let mut byte = [0];
        let (before, started) = (own_switches()?, Instant::now());
        for _ in 0..round_trips {
            ping_out.write_all(&byte)?;
            pong_in.read_exact(&mut byte)?;
        }
        println!("{} {}", started.elapsed().as_nanos(), own_switches()? - before);
    }
    Ok(())
}

fn pin_to_last_cpu() -> Result<()> {
    let this = Pid::from_raw(0);
    let allowed = sched_getaffinity(this)?;
    let last = (0..CpuSet::count()).rfind(|&cpu| allowed.is_set(cpu) == Ok(true));
    let mut only = CpuSet::new();
    only.set(last.context("no CPU is allowed")?)?;
    Ok(sched_setaffinity(this, &only)?)
}

fn own_switches() -> Result<i64> {
    let usage = getrusage(UsageWho::RUSAGE_SELF)?;
    Ok(usage.voluntary_context_switches() + usage.involuntary_context_switches())
}
