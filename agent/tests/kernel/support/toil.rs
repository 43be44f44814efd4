//! A workload for disks, memory and locks, where there is no other program.

use std::fs::File;
use std::hint::black_box;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::thread;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use nix::fcntl::{FcntlArg, PosixFadviseAdvice, fcntl, posix_fadvise};
use nix::sys::mman::MmapAdvise;
use procfs::{Current, Meminfo};

use super::cgroup::Cgroup;
use super::clock::{sleep, wait_until};
use super::files::Block;
use super::process::Logged;
use super::programs::launch_as;
use super::sys::{self, Confinement};

pub const SUBCOMMAND: &str = "toil";
const READY: &str = "ready";
const PAGE: u64 = 4096;
const LIFE: f64 = 600.0;

#[derive(Parser)]
enum Toil {
    /// Reads random pages, one at a time in each thread
    Read {
        way: Way,
        file: PathBuf,
        /// Of this many at its start
        megabytes: u64,
        #[arg(default_value_t = 1)]
        threads: u64,
    },
    /// Writes to random pages of its own memory
    Touch { megabytes: usize },
    /// Takes a lock, and keeps it
    Lock { kind: Lock, file: PathBuf },
    /// Takes memory until the node has only so much left
    Grow { megabytes: u64 },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Way {
    Direct,
    Cached,
    Mapped,
    /// Mapped, with read-ahead, from start to end again and again.
    InOrder,
}

#[derive(Clone, Copy, ValueEnum)]
enum Lock {
    Flock,
    /// A child that has ended took it.
    Inherited,
    Stdin,
    Posix,
    Ofd,
}

/// Returns once it is at work, or is about to ask for its lock.
pub fn start(cgroup: &Cgroup, arguments: &str) -> Result<Logged> {
    let arguments: Vec<_> = [SUBCOMMAND].into_iter().chain(arguments.split(' ')).collect();
    let process = launch_as(Confinement::None, cgroup, &std::env::current_exe()?, &arguments)?;
    let ready = wait_until(READY, || Ok(process.stderr()?.contains(READY)));
    ready.with_context(|| process.log_for_report())?;
    Ok(process)
}

pub fn main(args: &[String]) -> ExitCode {
    let result = match Toil::parse_from(args) {
        Toil::Read { way, file, megabytes, threads } => {
            read(way, &file, (megabytes << 20) / PAGE, threads)
        }
        Toil::Touch { megabytes } => touch(vec![0; megabytes << 20]),
        Toil::Lock { kind, file } => lock(kind, &file),
        Toil::Grow { megabytes } => grow(megabytes << 20),
    };
    result
        .inspect_err(|error| eprintln!("{error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn roll(state: &mut u64) -> u64 {
    *state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
    *state >> 33
}

fn touch(mut memory: Vec<u8>) -> Result<()> {
    eprintln!("{READY}");
    let (mut state, length) = (0, memory.len());
    loop {
        black_box(&mut memory)[roll(&mut state) as usize % length] = 1;
    }
}

fn read(way: Way, path: &Path, pages: u64, threads: u64) -> Result<()> {
    let flags = if way == Way::Direct { libc::O_DIRECT } else { 0 };
    let file = &File::options().read(true).custom_flags(flags).open(path)?;
    if way == Way::InOrder {
        let mapping = sys::map_start(file, pages * PAGE, MmapAdvise::MADV_SEQUENTIAL)?;
        eprintln!("{READY}");
        loop {
            mapping.iter().step_by(16 * PAGE as usize).for_each(|byte| _ = black_box(*byte));
        }
    }
    posix_fadvise(file, 0, 0, PosixFadviseAdvice::POSIX_FADV_RANDOM)?;
    let mapping = if way == Way::Mapped {
        sys::map_start(file, pages * PAGE, MmapAdvise::MADV_RANDOM)?
    } else {
        &[]
    };
    eprintln!("{READY}");
    let work = move |mut state: u64| -> Result<()> {
        let mut block = Block([0; PAGE as usize]);
        loop {
            let offset = roll(&mut state) % pages * PAGE;
            match way {
                Way::Mapped => _ = black_box(mapping[offset as usize]),
                _ => file.read_exact_at(&mut block.0, offset)?,
            }
        }
    };
    thread::scope(|scope| {
        (1..threads).for_each(|seed| drop(scope.spawn(move || work(seed))));
        work(0)
    })
}

fn lock(kind: Lock, path: &Path) -> Result<()> {
    let file = File::options().append(true).create(true).open(path)?;
    let whole =
        libc::flock { l_type: libc::F_WRLCK as i16, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
    let is_taken =
        |name| std::fs::read_to_string("/proc/locks").is_ok_and(|all| all.contains(name));
    let inode = format!(":{} ", std::os::unix::fs::MetadataExt::ino(&file.metadata()?));
    if is_taken(&inode) {
        eprintln!("{READY}");
    }
    match kind {
        Lock::Flock => file.lock()?,
        Lock::Inherited => {
            let mut child = Command::new(std::env::current_exe()?);
            child
                .args([SUBCOMMAND, "lock", "stdin"])
                .arg(path)
                .stdin(file.try_clone()?)
                .status()?;
        }
        Lock::Stdin => {
            return Ok(File::from(
                std::os::fd::AsFd::as_fd(&std::io::stdin()).try_clone_to_owned()?,
            )
            .lock()?);
        }
        Lock::Posix => _ = fcntl(&file, FcntlArg::F_SETLKW(&whole))?,
        Lock::Ofd => _ = fcntl(&file, FcntlArg::F_OFD_SETLKW(&whole))?,
    }
    eprintln!("{READY}");
    sleep(LIFE);
    Ok(())
}

fn grow(left: u64) -> Result<()> {
    eprintln!("{READY}");
    let mut taken = Vec::new();
    while Meminfo::current()?.mem_available.context("no MemAvailable")? > left {
        taken.push(black_box(vec![1_u8; 4 << 20]));
    }

    sleep(LIFE);
    Ok(())
}
