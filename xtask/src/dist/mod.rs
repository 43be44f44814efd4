//! `cargo xtask dist`: builds what users install.

mod notices;
mod packages;
mod tree;
mod trial;

use std::io::{self, Write as _};
use std::path::PathBuf;

use anyhow::Result;

use self::packages::Release;
use crate::arch::Arch;
use crate::cargo::{Executables, Workspace};
use crate::{process, skip};

#[derive(clap::Args)]
pub struct Options {
    /// What to build for [default: this machine's]
    #[arg(long)]
    arch: Option<Arch>,
    /// Build only the static binary, with THIRD-PARTY-LICENSES beside it
    #[arg(long)]
    binary_only: bool,
    /// Build nothing, and print the third-party licences that must go with that binary
    #[arg(long, conflicts_with = "binary_only")]
    notices: bool,
    /// Build nothing, and print those that must go with the kubectl plugin, on any system
    #[arg(long, exclusive = true)]
    plugin_notices: bool,
    /// Then lint the packages, and install them and a `cargo install` build under systemd, in QEMU
    #[arg(long, conflicts_with_all = ["arch", "binary_only", "notices"])]
    test: bool,
    /// Test only on this kernel
    #[arg(long, value_name = "SERIES", value_parser = trial::KERNELS, requires = "test")]
    kernel: Option<String>,
}

pub fn run(options: &Options) -> Result<()> {
    let arch = options.arch.map_or_else(Arch::native, Ok)?;
    let workspace = Workspace::locate()?;
    if options.binary_only {
        let binary = binary(&workspace, arch)?;
        let notices = notices::gather(&workspace, arch)?;
        std::fs::write(binary.with_file_name("THIRD-PARTY-LICENSES"), notices)?;
        println!("{}", binary.display());
        return Ok(());
    }
    if options.plugin_notices {
        return Ok(io::stdout().write_all(notices::for_plugin(&workspace)?.as_bytes())?);
    }
    if options.notices {
        return Ok(io::stdout().write_all(notices::gather(&workspace, arch)?.as_bytes())?);
    }
    let trial =
        match options.test.then(|| trial::Trial::prepare(options.kernel.as_deref())).transpose() {
            Ok(trial) => trial,
            Err(why) => return skip::unless_ci("the test of the packages", &why),
        };
    process::require("dpkg-deb", "dpkg")?;

    let binary = binary(&workspace, arch)?;
    let generator = if arch == Arch::native()? {
        binary.clone()
    } else {
        let targets = ["--locked", "--workspace", "--bin=stallscope"];
        Executables::build(workspace.cargo("build").args(targets))?.get("stallscope")?.to_owned()
    };
    let release = Release::gather(&workspace, arch, &binary, &generator)?;
    let (tarball, deb) = (release.tarball()?, release.deb()?);
    println!("{}\n{}", tarball.display(), deb.display());
    trial.map_or(Ok(()), |trial| trial.run(&workspace, &tarball, &deb))
}

/// Builds the static release binary.
pub fn binary(workspace: &Workspace, arch: Arch) -> Result<PathBuf> {
    let mut build = arch.static_build(workspace)?;
    build.args(["--release", "--package=stallscope"]).env("CARGO_PROFILE_RELEASE_STRIP", "symbols");
    Ok(Executables::build(&mut build)?.get("stallscope")?.to_owned())
}
