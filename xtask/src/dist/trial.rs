//! Installs the packages as a user would, in guests that run Debian with systemd.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use xtask::{Cgroups, EXIT_MARKER};

use crate::arch::Arch;
use crate::cache;
use crate::cargo::Workspace;
use crate::debian::Mirror;
use crate::lab::initramfs::Initramfs;
use crate::lab::kernel::Kernel;
use crate::lab::programs::BUSYBOX;
use crate::lab::qemu::{Guest, Qemu};
use crate::lab::{self, matrix};
use crate::process::{self, CommandExt as _};

/// The first counts maps as locked memory and needs kretprobes. The second is Debian 13's own.
pub const KERNELS: [&str; 2] = ["5.10", "6.12"];

#[rustfmt::skip]
const PACKAGES: &[&str] = &[
    "base-files", "base-passwd", "bash", "coreutils", "dash", "diffutils", "dpkg", "grep", "gzip",
    "init-system-helpers", "libc-bin", "mount", "perl-base", "sed", "systemd", "util-linux",
    // Name-service modules, which the static binary must not load.
    "libnss-myhostname", "libnss-systemd",
    "dnsmasq-base",
];

pub struct Trial {
    mirror: Mirror,
    mke2fs: PathBuf,
    lintian: PathBuf,
    kernels: Vec<&'static str>,
}

impl Trial {
    /// Fails if this machine can't run it. It boots `only` that kernel, or all.
    pub fn prepare(only: Option<&str>) -> Result<Self> {
        let (mirror, mke2fs) = lab::prerequisites(Arch::Amd64)?;
        let kernels =
            KERNELS.into_iter().filter(|&one| only.is_none_or(|only| only == one)).collect();
        Ok(Self { mirror, mke2fs, kernels, lintian: process::require("lintian", "lintian")? })
    }

    pub fn run(self, workspace: &Workspace, tarball: &Path, deb: &Path) -> Result<()> {
        Command::new(&self.lintian).args(["--fail-on", "error,warning"]).arg(deb).run()?;

        let mut root = Initramfs::default();
        let scripts = workspace.root.join("xtask/src/dist/guest");
        root.copy("/init", &scripts.join("init"))?;
        root.copy("/trial/checks", &scripts.join("checks"))?;
        root.add("/trial/exit-marker", EXIT_MARKER.as_bytes());
        root.copy("/bin/busybox", &BUSYBOX.provide(&self.mirror)?.join("busybox"))?;
        root.copy("/debian.tar", &debian(&self.mirror)?)?;
        root.copy("/trial/stallscope.tar.gz", tarball)?;
        root.copy("/trial/stallscope.deb", deb)?;
        let installed = tempfile::tempdir()?;
        cargo_install(workspace, installed.path())?;
        root.copy("/trial/cargo/stallscope", &installed.path().join("bin/stallscope"))?;

        let qemu = Qemu::provide(&self.mirror, self.mke2fs)?;
        let outcomes = lab::cores::share_out(&self.kernels, |&series| {
            let boot = matrix::full(series, Cgroups::V2);
            let status = qemu.run(&Guest {
                append: "",
                boot: &boot,
                kernel: &Kernel::provide(series, &self.mirror)?.image,
                root: &root,
                patience: Duration::from_secs(300),
                console_log: &deb.with_file_name(format!("{series}.log")),
            })?;
            ensure!(status == 0, "a check failed");
            Ok(())
        })?;
        let mut outcomes = outcomes.into_iter().zip(self.kernels);
        outcomes.try_for_each(|(outcome, series)| outcome.context(format!("on Linux {series}")))
    }
}

/// Installs the last commit, from a clone that Cargo makes, with none of the checkout's settings.
fn cargo_install(workspace: &Workspace, into: &Path) -> Result<()> {
    workspace
        .cargo("install")
        .args(["--locked", "--git", &format!("file://{}", workspace.root.display()), "stallscope"])
        .arg("--root")
        .arg(into)
        .arg("--target-dir")
        .arg(workspace.target.join("install"))
        .current_dir(into)
        .env_remove("RUSTC_BOOTSTRAP")
        .run()
}

/// An archive of a small Debian 13. No package's own scripts have run in it.
fn debian(mirror: &Mirror) -> Result<PathBuf> {
    let folder = cache::provide(cache::root()?.join("systemd-trixie"), |into| {
        let (suite, tree) = (mirror.suite("trixie")?, into.join("tree"));
        suite.unpack(&suite.closure(PACKAGES)?, &tree)?;
        for name in ["passwd", "group"] {
            let master = tree.join(format!("usr/share/base-passwd/{name}.master"));
            fs::copy(master, tree.join("etc").join(name))?;
        }
        Command::new("tar")
            .args(["--create", "--file=../debian.tar", "--owner=root:0", "--group=root:0"])
            .args(["doc", "locale", "man"].map(|unused| format!("--exclude=./usr/share/{unused}")))
            .arg(".")
            .current_dir(&tree)
            .run()?;
        cache::remove(&tree)
    })?;
    Ok(folder.join("debian.tar"))
}
