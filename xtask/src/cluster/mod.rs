//! `cargo xtask cluster`: tests the image and the chart on one-node Kubernetes clusters, and the
//! kubectl plugin on one of two nodes.
//!
//! The control plane and Prometheus run natively, in a network namespace of their own. Each node
//! is a guest, on a tap device in that namespace.

mod checks;
mod client;
mod control;
mod image;
mod kit;
mod node;
mod plugin;
mod prometheus;

use std::env;
use std::fs;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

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
    /// Start only the cluster of two nodes, on which the plugin is tested
    #[arg(long)]
    two_nodes: bool,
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
        return test(&workspace, driver, binary, options);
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
    let clusters = match (options.driver, options.two_nodes) {
        (None, false) => {
            vec![(Driver::Systemd, false), (Driver::Cgroupfs, false), (Driver::Systemd, true)]
        }
        (driver, two_nodes) => vec![(driver.unwrap_or(Driver::Systemd), two_nodes)],
    };
    for (driver, two_nodes) in clusters {
        // Nothing can be downloaded from inside.
        plugin::build(&workspace)?;
        Kit::provide(driver)?;
        let mut command = isolated();
        command.arg(env::current_exe()?).args(["cluster", "--isolated", "--driver", driver.name()]);
        command.arg("--binary").arg(&binary).args(two_nodes.then_some("--two-nodes"));
        command.args(options.shell.iter().flat_map(|script| ["--shell", script]));
        if !command.status()?.success() {
            failed.push(name(driver, two_nodes));
        }
    }
    ensure!(failed.is_empty(), "the cluster test failed with {}", failed.join(" and "));
    Ok(())
}

fn name(driver: Driver, two_nodes: bool) -> &'static str {
    if two_nodes { "two-nodes" } else { driver.name() }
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

fn test(workspace: &Workspace, driver: Driver, binary: &Path, options: &Options) -> Result<()> {
    let name = name(driver, options.two_nodes);
    let (kit, started) = (Kit::provide(driver)?, Instant::now());
    let logs = workspace.target.join("cluster").join(name);
    cache::remove(&logs)?;
    fs::create_dir_all(&logs)?;
    let scratch = tempfile::tempdir_in(&logs)?;
    let client = Client::new(&kit, &workspace.root, scratch.path(), &logs);
    eprintln!("\n=== {} (Linux {}), logs in {}", name, kit.kernel.release, logs.display());

    plugin::install(&client, &plugin::build(workspace)?)?;
    let images = image::build_all(&client, binary, options.two_nodes)?;
    let nodes = &control::NODES[..1 + usize::from(options.two_nodes)];
    let _control_plane = control::start(&client, nodes)?;
    let _guests = node::boot(&client, driver, &images, nodes)?;
    eprintln!("The cluster is ready after {:.0?}", started.elapsed());
    match &options.shell {
        Some(script) => client.command("sh").args(["-c", script]).run(),
        None if options.two_nodes => plugin::check(&client, binary),
        None => checks::run(&client, driver),
    }
}
