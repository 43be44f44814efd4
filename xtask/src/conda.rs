//! Programs that Debian lacks, from conda-forge.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::cache;
use crate::process::{self, CommandExt as _};

pub fn micromamba() -> Result<PathBuf> {
    process::find("micromamba").context(
        "this takes programs from conda-forge, with micromamba. It is one file, from \
         https://github.com/mamba-org/micromamba-releases; put it on PATH",
    )
}

/// Returns the folder of the programs of `packages`, such as `etcd=3`, cached at `entry`.
pub fn provide(entry: PathBuf, packages: &[&str]) -> Result<PathBuf> {
    // Programs have their prefix built in, so it can't be renamed. The entry is a link to it.
    let prefix = entry.with_added_extension("prefix");
    let install = |link: &Path| {
        cache::remove(&prefix)?;
        Command::new(micromamba()?)
            .args(["create", "--yes", "--quiet", "--override-channels", "--channel=conda-forge"])
            .arg("--prefix")
            .arg(&prefix)
            .args(packages)
            .run()?;
        Ok(symlink(prefix.file_name().unwrap_or_default(), link)?)
    };
    Ok(cache::provide(entry, install)?.join("bin"))
}
