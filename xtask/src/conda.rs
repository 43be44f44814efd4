//! Programs that Debian lacks, from conda-forge.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::{self, CommandExt as _};

pub fn micromamba() -> Result<PathBuf> {
    process::find("micromamba").context(
        "this takes programs from conda-forge, with micromamba. It is one file, from \
         https://github.com/mamba-org/micromamba-releases; put it on PATH",
    )
}

/// Installs `packages`, such as `etcd=3.4`, with their programs in `into/bin`.
pub fn install(packages: &[&str], into: &Path) -> Result<()> {
    Command::new(micromamba()?)
        .args(["create", "--yes", "--quiet", "--override-channels", "--channel=conda-forge"])
        .arg("--prefix")
        .arg(into)
        .args(packages)
        .run()
}
