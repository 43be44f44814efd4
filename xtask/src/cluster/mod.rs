//! `cargo xtask cluster`: tests the image and the chart on one-node Kubernetes clusters.
//!
//! The control plane and Prometheus run natively, in a network namespace of their own. The node
//! is a guest, on a tap device in that namespace.

mod checks;
mod client;
mod control;
mod image;
mod kit;
mod node;
mod prometheus;

use std::env;
use std::fs;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum as _;
use nix::unistd::Uid;

use self::client::Client;
use self::kit::Kit;
use crate::arch::Arch;
use crate::cargo::Workspace;
use crate::process::{self, CommandExt as _};
use crate::{cache, dist, skip};

#[derive(clap::Args)]
pub struct Options {
    /// Start only the cluster with this cgroup driver
    #[arg(long)]
    driver: Option<Driver>,
    /// Put this static binary in the image, in place of building one
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Run a shell command in place of the tests, with kubectl and helm at hand
    #[arg(long, value_name = "COMMAND")]
    shell: Option<String>,
    /// Says that this process has its network namespace.
    #[arg(long, hide = true, requires_all = ["driver", "binary"])]
    isolated: bool,
}

/// The kubelet's cgroup driver. Each stands for a whole kind of node.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Driver {
    /// On Linux 6.12, with cgroup v2
    Systemd,
    /// On Linux 5.10, with cgroup v1
    Cgroupfs,
}

impl Driver {
    fn name(self) -> &'static str {
        match self {
            Self::Systemd => "systemd",
            Self::Cgroupfs => "cgroupfs",
        }
    }

    fn kernel(self) -> &'static str {
        match self {
            Self::Systemd => "6.12",
            Self::Cgroupfs => "5.10",
        }
    }

    fn has_cgroup_v2(self) -> bool {
        self == Self::Systemd
    }
}

pub fn run(options: &Options) -> Result<()> {
    let workspace = Workspace::locate()?;
    if let (true, Some(driver), Some(binary)) = (options.isolated, options.driver, &options.binary)
    {
        return test(&workspace, driver, binary, options.shell.as_deref());
    }
    let can_isolate = || isolated().args(["ip", "tuntap", "add", "mode", "tap"]).read();
    let ready = Kit::prerequisites().and_then(|()| {
        can_isolate().context("it takes a network namespace with a tap device, so try it as root")
    });
    if let Err(why) = ready {
        return skip::unless_ci("the cluster test", &why);
    }
    let binary = match &options.binary {
        Some(file) => path::absolute(file)?,
        None => dist::binary(&workspace, Arch::Amd64)?,
    };

    let mut failed = Vec::new();
    let drivers = options.driver.as_ref().map_or(Driver::value_variants(), std::slice::from_ref);
    for &driver in drivers {
        // Nothing can be downloaded from inside.
        Kit::provide(driver)?;
        let mut command = isolated();
        command.arg(env::current_exe()?).args(["cluster", "--isolated", "--driver", driver.name()]);
        command.arg("--binary").arg(&binary);
        command.args(options.shell.iter().flat_map(|script| ["--shell", script]));
        if !command.status()?.success() {
            failed.push(driver.name());
        }
    }
    ensure!(failed.is_empty(), "the cluster test failed with {}", failed.join(" and "));
    Ok(())
}

/// Runs the program that follows as root of a new network namespace.
fn isolated() -> Command {
    let mut command = process::tied(Path::new("unshare"));
    command.arg("--net").args((!Uid::effective().is_root()).then_some("--map-root-user"));
    // Debian leaves these off a user's PATH.
    command.env("PATH", format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap_or_default()));
    for proxy in ["http_proxy", "https_proxy", "all_proxy"] {
        command.env_remove(proxy).env_remove(proxy.to_uppercase());
    }
    command
}

fn test(workspace: &Workspace, driver: Driver, binary: &Path, shell: Option<&str>) -> Result<()> {
    let (kit, started) = (Kit::provide(driver)?, Instant::now());
    let logs = workspace.target.join("cluster").join(driver.name());
    cache::remove(&logs)?;
    fs::create_dir_all(&logs)?;
    let scratch = tempfile::tempdir_in(&logs)?;
    let client = Client::new(&kit, &workspace.root, scratch.path(), &logs);
    eprintln!("\n=== {} (Linux {}), logs in {}", driver.name(), kit.kernel.release, logs.display());

    let images = image::build_all(&client, binary)?;
    let _control_plane = control::start(&client)?;
    let _node = node::boot(&client, driver, &images)?;
    eprintln!("The node is ready after {:.0?}", started.elapsed());
    match shell {
        Some(script) => client.command("sh").args(["-c", script]).run(),
        None => checks::run(&client, driver),
    }
}
