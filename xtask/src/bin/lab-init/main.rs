//! Process 1 of a lab guest: sets the machine up, runs one job, reports its status and stops.
//!
//! The first serial port is the kernel's console. The second carries the job's output, so that
//! neither can garble the other or pass for it.

mod mounts;

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt as _;
use std::process::{self, Command, Stdio};

use anyhow::{Context, Result, ensure};
use nix::sys::reboot::{RebootMode, reboot};
use nix::sys::termios::{self, SetArg};
use nix::sys::wait::{WaitStatus, wait};
use nix::unistd::Pid;
use xtask::{EXIT_MARKER, JOB_FILE, Job};

const JOB_PORT: &str = if cfg!(target_arch = "aarch64") { "/dev/ttyAMA1" } else { "/dev/ttyS1" };

fn main() -> Result<()> {
    ensure!(process::id() == 1, "this is the init of a lab guest; run `cargo xtask lab`");
    let report = match set_up().and_then(|job| run(&job)) {
        Ok(status) => format!("{EXIT_MARKER}{status}"),
        Err(error) => format!("lab-init: {error:#}"),
    };
    // Through the kernel's log, so that it is a whole line and follows every earlier warning.
    if fs::write("/dev/kmsg", format!("<2>{report}\n")).is_err() {
        eprintln!("{report}");
    }
    // QEMU exits instead of restarting.
    match reboot(RebootMode::RB_AUTOBOOT)? {}
}

fn set_up() -> Result<Job> {
    mounts::system()?;
    let job: Job = serde_json::from_slice(&fs::read(JOB_FILE)?)?;
    mounts::cgroups(job.cgroups)?;
    busybox(&["--install", "-s", "/bin"])?;
    busybox(&["ip", "link", "set", "lo", "up"])?;
    for module in &job.modules {
        busybox(&["insmod", module])?;
    }
    mounts::scratch()?;
    Ok(job)
}

fn busybox(args: &[&str]) -> Result<()> {
    let status = Command::new("/bin/busybox").args(args).status()?;
    ensure!(status.success(), "{} failed ({status})", args.join(" "));
    Ok(())
}

/// Returns the job's exit status as a shell would give it.
fn run(job: &Job) -> Result<i32> {
    let port = File::options().write(true).custom_flags(nix::libc::O_NOCTTY).open(JOB_PORT)?;
    let mut settings = termios::tcgetattr(&port)?;
    termios::cfmakeraw(&mut settings);
    termios::tcsetattr(&port, SetArg::TCSANOW, &settings)?;

    let child = Command::new(&job.program)
        .args(&job.args)
        .envs(&job.env)
        .stdin(Stdio::null())
        .stdout(port.try_clone()?)
        .stderr(port.try_clone()?)
        .spawn()
        .with_context(|| format!("can't start {}", job.program))?;
    let child = Pid::from_raw(child.id().try_into()?);
    // Orphans come to init, and this reaps them too.
    let status = loop {
        match wait()? {
            WaitStatus::Exited(pid, code) if pid == child => break code,
            WaitStatus::Signaled(pid, signal, _) if pid == child => break 128 + signal as i32,
            _ => {}
        }
    };
    termios::tcdrain(&port)?;
    Ok(status)
}
