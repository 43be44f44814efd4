//! Booting one guest, and watching it until it stops.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::console;
use super::initramfs::Initramfs;
use super::matrix::{Boot, Topology};
use crate::arch::Arch;
use crate::cache;
use crate::debian::Mirror;
use crate::process::{self, CommandExt as _, Owned};

const MEMORY_MIB: u32 = 1024;
const SCRATCH_BYTES: u64 = 256 << 20;
const SCRATCH_IOPS: u32 = 50;
/// Ends a guest that never stops printing.
const LONGEST_BOOT: Duration = Duration::from_secs(60 * 60);
const CONSOLE_LINES_SHOWN: usize = 80;

/// A busy guest's clock advances by 4 ns for each instruction, so what its tests measure doesn't
/// depend on the host's speed or load. Its CPUs also take turns in one thread: with a thread each,
/// QEMU can go on running a breakpoint that the kernel has patched out.
const CLOCK: [&str; 2] = ["-icount", "shift=2"];

const KERNEL_ARGS: &[&str] = &[
    // Warnings and worse.
    "loglevel=5",
    // Any crash ends QEMU at once.
    "oops=panic softlockup_panic=1 panic=-1",
    // These only cost time under emulation.
    "mitigations=off cryptomgr.notests init_on_alloc=0",
];

/// What differs between the architectures' guests.
struct Board {
    package: &'static str,
    options: &'static [&'static str],
    kernel_args: &'static str,
}

const PC: Board = Board {
    package: "qemu-system-x86",
    // Newer models advertise fast string copies, which QEMU emulates byte by byte.
    options: &["-cpu", "Nehalem"],
    // Under emulation the kernel may distrust its fast clock.
    kernel_args: "console=ttyS0 reboot=t tsc=reliable no_timer_check",
};

const VIRT: Board = Board {
    package: "qemu-system-arm",
    // Newer models sign return addresses, which is slow to emulate.
    options: &["-machine", "virt,gic-version=3", "-cpu", "neoverse-n1"],
    kernel_args: "console=ttyAMA0",
};

fn board(arch: Arch) -> Board {
    match arch {
        Arch::Amd64 => PC,
        Arch::Arm64 => VIRT,
    }
}

pub struct Qemu {
    arch: Arch,
    root: PathBuf,
    mke2fs: PathBuf,
}

pub struct Guest<'a> {
    pub boot: &'a Boot,
    pub kernel: &'a Path,
    pub root: &'a Initramfs,
    /// A further kernel argument.
    pub append: &'a str,
    /// The guest counts as hung when its job prints nothing for this long.
    pub patience: Duration,
    pub console_log: &'a Path,
}

impl Guest<'_> {
    /// Where the job's output is kept.
    pub fn job_log(&self) -> PathBuf {
        self.console_log.with_extension("out")
    }
}

impl Qemu {
    /// Unpacks QEMU 10 with its own libraries, so that every host runs the same one.
    pub fn provide(mirror: &Mirror, mke2fs: PathBuf) -> Result<Self> {
        Self::provide_for(Arch::Amd64, mirror, mke2fs)
    }

    /// The same, for guests of `arch`.
    pub fn provide_for(arch: Arch, mirror: &Mirror, mke2fs: PathBuf) -> Result<Self> {
        let root = cache::provide(cache::root()?.join(arch.qualify("qemu-trixie")), |into| {
            let suite = mirror.suite("trixie")?;
            suite.unpack(&suite.closure(&[board(arch).package])?, into)
        })?;
        Ok(Self { arch, root, mke2fs })
    }

    pub fn launcher(&self) -> Command {
        let libraries = self.root.join("usr/lib/x86_64-linux-gnu");
        let mut command = process::tied(&libraries.join("ld-linux-x86-64.so.2"));
        command
            .arg("--library-path")
            .arg(&libraries)
            .arg(self.root.join(format!("usr/bin/qemu-system-{}", self.arch.machine())));
        command.env("QEMU_MODULE_DIR", libraries.join("qemu"));
        for firmware in ["usr/share/seabios", "usr/share/qemu"] {
            command.arg("-L").arg(self.root.join(firmware));
        }
        command
    }

    /// Streams the job's output to ours, and returns its exit status.
    pub fn run(&self, guest: &Guest) -> Result<i32> {
        let dir = tempfile::tempdir()?;
        guest.root.write(&dir.path().join("initramfs"))?;
        self.format(&dir.path().join("scratch"))?;

        let mut console = Vec::new();
        let watched = watch(self.command(guest).current_dir(&dir), guest, &mut console);
        fs::write(guest.console_log, &console)?;
        let console = String::from_utf8_lossy(&console);
        watched.and_then(|()| console::exit_status(&console)).inspect_err(|_| {
            eprintln!("\n--- the end of {}", guest.console_log.display());
            let skipped = console.lines().count().saturating_sub(CONSOLE_LINES_SHOWN);
            console.lines().skip(skipped).for_each(|line| eprintln!("{line}"));
        })
    }

    fn format(&self, disk: &Path) -> Result<()> {
        File::create(disk)?.set_len(SCRATCH_BYTES)?;
        Command::new(&self.mke2fs)
            .args(["-q", "-t", "ext4", "-b", "4096"])
            // Lazy initialisation would spend the guest's few I/Os in the background.
            .args(["-E", "lazy_itable_init=0,lazy_journal_init=0"])
            .arg(disk)
            .run()
    }

    fn command(&self, guest: &Guest) -> Command {
        let disk = format!(
            "file=scratch,format=raw,if=none,id=scratch,cache=unsafe,\
             throttling.iops-read={SCRATCH_IOPS},throttling.iops-write={SCRATCH_IOPS}"
        );
        let (mut command, board) = (self.launcher(), board(self.arch));
        command
            .args(["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"])
            .args(["-accel", "tcg"])
            .args(CLOCK)
            .args(board.options)
            .args(machine(guest.boot.topology))
            .args(["-serial", "file:/dev/stderr", "-serial", "stdio"])
            .args(["-drive", &disk, "-device", "nvme,drive=scratch,serial=scratch"])
            .args(["-initrd", "initramfs", "-kernel"])
            .arg(guest.kernel)
            .arg("-append")
            .arg(
                [&[board.kernel_args], KERNEL_ARGS, guest.boot.kernel_args, &[guest.append]]
                    .concat()
                    .join(" "),
            );
        command
    }
}

fn machine(topology: Topology) -> Vec<String> {
    let Topology { sockets, cores_per_socket: cores, threads_per_core: threads, numa } = topology;
    let nodes = if numa { sockets } else { 1 };
    let mut args = vec![
        "-m".to_owned(),
        (MEMORY_MIB * nodes).to_string(),
        "-smp".to_owned(),
        format!("sockets={sockets},cores={cores},threads={threads}"),
    ];
    for node in (0..nodes).filter(|_| numa) {
        args.extend([
            "-object".to_owned(),
            format!("memory-backend-ram,id=ram{node},size={MEMORY_MIB}M"),
            "-numa".to_owned(),
            format!("node,nodeid={node},memdev=ram{node}"),
            "-numa".to_owned(),
            format!("cpu,node-id={node},socket-id={node}"),
        ]);
    }
    args
}

enum Output {
    Job(Vec<u8>),
    /// The kernel's console, and QEMU's own messages.
    Console(Vec<u8>),
}

/// Prints a job's output line by line under its boot's name, since boots run side by side.
struct Lines {
    name: String,
    started: Instant,
    rest: Vec<u8>,
}

impl Lines {
    fn print(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.rest.extend(bytes);
        while let Some(end) = self.rest.iter().position(|&byte| byte == b'\n') {
            let line: Vec<u8> = self.rest.drain(..=end).collect();
            let margin = format!("{} {:3}s: ", self.name, self.started.elapsed().as_secs());
            io::stdout().write_all(&[margin.as_bytes(), &line].concat())?;
        }
        Ok(())
    }
}

impl Drop for Lines {
    /// The unfinished line names the test that hung.
    fn drop(&mut self) {
        if !self.rest.is_empty() {
            let _ = self.print(b"\n");
        }
    }
}

fn watch(qemu: &mut Command, guest: &Guest, console: &mut Vec<u8>) -> Result<()> {
    let (patience, mut lines) = (
        guest.patience,
        Lines { name: guest.boot.name(), started: Instant::now(), rest: Vec::new() },
    );
    let mut job_log = File::create(guest.job_log())?;
    let mut qemu =
        Owned::spawn(qemu.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()))?;
    let (sender, outputs) = mpsc::channel();
    forward(qemu.stdout.take().context("no stdout")?, Output::Job, sender.clone());
    forward(qemu.stderr.take().context("no stderr")?, Output::Console, sender);

    let started = Instant::now();
    let mut heard = started;
    loop {
        match outputs.recv_timeout(Duration::from_secs(1)) {
            Ok(Output::Job(bytes)) => {
                lines.print(&bytes)?;
                job_log.write_all(&bytes)?;
                heard = Instant::now();
            }
            Ok(Output::Console(bytes)) => console.extend(bytes),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
        ensure!(heard.elapsed() < patience, "the guest hung: no output for {patience:?}");
        ensure!(started.elapsed() < LONGEST_BOOT, "the guest ran for over {LONGEST_BOOT:?}");
    }
    let status = qemu.wait()?;
    ensure!(status.success(), "QEMU failed ({status})");
    Ok(())
}

fn forward(mut from: impl Read + Send + 'static, wrap: fn(Vec<u8>) -> Output, to: Sender<Output>) {
    thread::spawn(move || {
        let mut buffer = [0; 4096];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if to.send(wrap(buffer[..length].to_vec())).is_err() {
                break;
            }
        }
    });
}
