//! `cargo xtask dist`: builds what users install.

use std::path::PathBuf;

use anyhow::Result;

use crate::arch::Arch;
use crate::cargo::{Executables, Workspace};

#[derive(clap::Args)]
pub struct Options {
    /// What to build for [default: this machine's]
    #[arg(long)]
    arch: Option<Arch>,
    /// Build only the static binary
    #[arg(long)]
    binary_only: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let arch = options.arch.map_or_else(Arch::native, Ok)?;
    let _ = options.binary_only;
    println!("{}", binary(&Workspace::locate()?, arch)?.display());
    Ok(())
}

/// Builds the static release binary.
pub fn binary(workspace: &Workspace, arch: Arch) -> Result<PathBuf> {
    let mut build = arch.static_build(workspace)?;
    build.args(["--release", "--package=stallscope"]).env("CARGO_PROFILE_RELEASE_STRIP", "symbols");
    Ok(Executables::build(&mut build)?.get("stallscope")?.to_owned())
}
