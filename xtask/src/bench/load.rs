//! Loads that do one thing only.
//!
//! Each is a process of its own, so that it can have a cgroup and a process ID to filter on.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};
use std::{env, hint, thread};

use anyhow::{Context, Result, ensure};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::resource::{UsageWho, getrusage};
use nix::unistd::{AccessFlags, Pid, access};
use tempfile::NamedTempFile;

use crate::process::{self, Owned};

/// The hidden subcommand that runs [`serve`].
pub const SUBCOMMAND: &str = "load";
/// The rate of [`Work::PacedCalls`].
pub const CALLS_PER_SECOND: u32 = 200_000;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
#[value(rename_all = "verbatim")]
pub enum Work {
    /// Two threads pass a byte through pipes on one CPU.
    Switches,
    /// The same on every CPU at once.
    SwitchesEverywhere,
    /// Two threads pass a byte through a TCP connection on loopback, on one CPU.
    RoundTrips,
    /// The same with a CPU each.
    RoundTripsApart,
    /// The same on one CPU, with a new connection for each byte.
    Connections,
    /// Direct reads of one block of a file in `/var/tmp`.
    Reads,
    /// `access("/tmp", F_OK)`, as fast as it goes.
    Calls,
    PacedCalls,
    /// A service that has little to do; see [`super::scale`].
    Service,
    /// Threads that never wake.
    Sleepers,
}

/// What one stretch of the load did.
pub struct Burst {
    pub elapsed: Duration,
    /// Switches, round trips or calls.
    pub events: u64,
}

pub struct Load {
    process: Owned,
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
}

impl Load {
    pub fn start(work: Work) -> Result<Self> {
        Self::start_as(&mut process::tied(&env::current_exe()?), work)
    }

    /// `command` must end in this program's path.
    pub fn start_as(command: &mut Command, work: Work) -> Result<Self> {
        command.arg(SUBCOMMAND).arg(format!("{work:?}"));
        let mut process = Owned::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()))?;
        Ok(Self {
            requests: process.stdin.take().context("no stdin")?,
            replies: BufReader::new(process.stdout.take().context("no stdout")?),
            process,
        })
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn run(&mut self, steps: u32) -> Result<Burst> {
        writeln!(self.requests, "{steps}")?;
        let mut reply = String::new();
        self.replies.read_line(&mut reply)?;
        let (nanos, events) = reply.trim_end().split_once(' ').context("the load has ended")?;
        Ok(Burst { elapsed: Duration::from_nanos(nanos.parse()?), events: events.parse()? })
    }

    /// Lets it end, and waits for whatever it runs under.
    pub fn finish(mut self) -> Result<()> {
        drop(self.requests);
        let status = self.process.wait()?;
        ensure!(status.success(), "the load ended with {status}");
        Ok(())
    }
}

impl Burst {
    pub fn nanos_each(&self) -> f64 {
        self.elapsed.as_nanos() as f64 / self.events as f64
    }
}

fn reads() -> Result<()> {
    #[repr(align(4096))]
    struct Block([u8; 4096]);
    let (mut block, mut named) = (Block([1; 4096]), NamedTempFile::new_in("/var/tmp")?);
    named.write_all(&block.0)?;
    named.as_file().sync_all()?;
    let file = File::options().read(true).custom_flags(nix::libc::O_DIRECT).open(named.path())?;
    drop(named);
    for request in io::stdin().lines() {
        let (steps, started): (u32, _) = (request?.parse()?, Instant::now());
        (0..steps).try_for_each(|_| file.read_exact_at(&mut block.0, 0))?;
        println!("{} {steps}", started.elapsed().as_nanos());
    }
    Ok(())
}

/// The load's side: makes as many steps as each line of stdin says.
pub fn serve(work: Work) -> Result<()> {
    if work == Work::Service {
        return service();
    }
    if work == Work::Sleepers {
        return sleepers();
    }
    if work == Work::Reads {
        return reads();
    }
    let this = Pid::from_raw(0);
    let allowed = sched_getaffinity(this)?;
    let cpus = (0..CpuSet::count()).rev().filter(|&cpu| allowed.is_set(cpu) == Ok(true));
    let cpus: Vec<_> =
        cpus.take(if work == Work::SwitchesEverywhere { usize::MAX } else { 1 }).collect();
    if matches!(work, Work::RoundTrips | Work::RoundTripsApart | Work::Connections) {
        let other = (0..cpus[0]).rev().find(|&cpu| allowed.is_set(cpu) == Ok(true));
        let other = if work == Work::RoundTripsApart { other } else { Some(cpus[0]) };
        return round_trips(work, [other.context("it needs two CPUs")?, cpus[0]]);
    }
    // Each peer stays on the CPU where it was made, and this thread on the last of those.
    let mut rallies = cpus.iter().map(|&cpu| Rally::start(cpu)).collect::<Result<Vec<_>>>()?;
    let mut own = rallies.pop().context("no CPU is allowed")?;

    for request in io::stdin().lines() {
        let steps: u32 = request?.parse()?;
        let (before, started) = (own_switches()?, Instant::now());
        let events = if matches!(work, Work::Switches | Work::SwitchesEverywhere) {
            thread::scope(|scope| {
                for rally in &mut rallies {
                    scope.spawn(move || pin(rally.cpu).and_then(|()| rally.play(steps)));
                }
                own.play(steps)
            })?;
            own_switches()? - before
        } else {
            for step in 0..steps {
                while work == Work::PacedCalls
                    && started.elapsed() < Duration::from_secs(step.into()) / CALLS_PER_SECOND
                {
                }
                access(c"/tmp", AccessFlags::F_OK)?;
            }
            steps.into()
        };
        println!("{} {events}", started.elapsed().as_nanos());
    }
    Ok(())
}

/// With the server and the client on these CPUs.
fn round_trips(work: Work, [server, client]: [usize; 2]) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    pin(server)?;
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut byte = [0];
            while stream.read_exact(&mut byte).is_ok() && stream.write_all(&byte).is_ok() {}
        }
    });
    pin(client)?;
    for request in io::stdin().lines() {
        let steps: u32 = request?.parse()?;
        let started = Instant::now();
        let (connections, trips) = if work == Work::Connections { (steps, 1) } else { (1, steps) };
        for _ in 0..connections {
            let mut stream = TcpStream::connect(address)?;
            for _ in 0..trips {
                stream.write_all(&[0])?;
                stream.read_exact(&mut [0])?;
            }
        }
        println!("{} {steps}", started.elapsed().as_nanos());
    }
    Ok(())
}

/// Pipes to a thread that sends back each byte.
struct Rally {
    cpu: usize,
    ping: io::PipeWriter,
    pong: io::PipeReader,
}

impl Rally {
    fn start(cpu: usize) -> Result<Self> {
        pin(cpu)?;
        let ((mut pinged, ping), (pong, mut answer)) = (io::pipe()?, io::pipe()?);
        thread::spawn(move || {
            let mut byte = [0];
            while pinged.read_exact(&mut byte).is_ok() && answer.write_all(&byte).is_ok() {}
        });
        Ok(Self { cpu, ping, pong })
    }

    fn play(&mut self, steps: u32) -> Result<()> {
        for _ in 0..steps {
            self.ping.write_all(&[0])?;
            self.pong.read_exact(&mut [0])?;
        }
        Ok(())
    }
}

fn pin(cpu: usize) -> Result<()> {
    pin_thread(0, cpu)
}

/// The id 0 is this thread.
pub fn pin_thread(id: i32, cpu: usize) -> Result<()> {
    let mut only = CpuSet::new();
    only.set(cpu)?;
    Ok(sched_setaffinity(Pid::from_raw(id), &only)?)
}

fn own_switches() -> Result<i64> {
    let usage = getrusage(UsageWho::RUSAGE_SELF)?;
    Ok(usage.voluntary_context_switches() + usage.involuntary_context_switches())
}

pub const SERVICE_THREADS: u32 = 20;

/// Of its threads, one works ten times a second, four wait on a futex for a second at a time, as
/// a JVM's do, and the rest are an idle pool.
fn service() -> Result<()> {
    let stagger = |share: u32| Duration::from_millis((std::process::id() * share % 997).into());
    for number in 1..SERVICE_THREADS {
        let wait = move || {
            sleep(stagger(number));
            loop {
                if number <= 4 {
                    thread::park_timeout(Duration::from_secs(1))
                } else {
                    thread::park()
                }
            }
        };
        thread::Builder::new().stack_size(64 << 10).spawn(wait)?;
    }
    sleep(stagger(SERVICE_THREADS));
    loop {
        let start = Instant::now();
        while start.elapsed() < Duration::from_micros(5) {
            hint::spin_loop();
        }
        sleep(Duration::from_millis(100));
    }
}

pub const SLEEPERS: u32 = 1000;

fn sleepers() -> Result<()> {
    let wait = || loop {
        thread::park();
    };
    for _ in 1..SLEEPERS {
        thread::Builder::new().stack_size(64 << 10).spawn(wait)?;
    }
    wait()
}
