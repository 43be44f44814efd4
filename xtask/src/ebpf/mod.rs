//! `cargo xtask ebpf`: builds the BPF objects that are committed in `collectors/bpf`.

pub mod shim;
pub mod toolchain;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use self::toolchain::Toolchain;
use crate::cargo::{Executables, Workspace};
use crate::process::CommandExt as _;
use crate::skip;

const OBJECTS: &str = "collectors/bpf";

#[derive(clap::Args)]
pub struct Options {
    /// Change nothing, and fail if a committed object is stale
    #[arg(long)]
    check: bool,
    /// Lint the programs for the BPF target instead, with warnings denied
    #[arg(long, conflicts_with = "check")]
    clippy: bool,
}

/// The contents of objects, by file name.
type Objects = BTreeMap<String, Vec<u8>>;

pub fn run(options: &Options) -> Result<()> {
    if let Err(why) = toolchain::check_version() {
        if options.check || options.clippy {
            return Err(why);
        }
        return skip::unless_ci("rebuilding the committed BPF objects", &why);
    }
    let workspace = Workspace::locate()?;
    let toolchain = Toolchain::provide()?;
    if options.clippy {
        return cargo(&workspace, &toolchain, "clippy")?.args(["--", "-D", "warnings"]).run();
    }

    let built = build(&workspace, &toolchain)?;
    let dir = workspace.root.join(OBJECTS);
    let stale = stale(&built, &dir)?;
    ensure!(
        !options.check || stale.is_empty(),
        "stale in {OBJECTS}: {}\n  Run `cargo xtask ebpf` and commit the result.",
        stale.join(", ")
    );
    fs::create_dir_all(&dir)?;
    for name in &stale {
        if let Some(object) = built.get(name) {
            fs::write(dir.join(name), object)?;
            eprintln!("Wrote {OBJECTS}/{name} ({} bytes)", object.len());
        } else {
            fs::remove_file(dir.join(name))?;
            eprintln!("Removed {OBJECTS}/{name}, which has no program");
        }
    }
    if stale.is_empty() {
        eprintln!("{OBJECTS} is up to date");
    }
    Ok(())
}

fn cargo(workspace: &Workspace, toolchain: &Toolchain, subcommand: &str) -> Result<Command> {
    let linker = format!("-Clinker={}", toolchain.linker.display());
    let flags = [
        &linker,
        "-Clink-arg=--btf",
        // The programs read no registers, so one object serves every architecture.
        "--cfg=bpf_target_arch=\"x86_64\"",
    ];
    let mut command = workspace.cargo(subcommand);
    command
        .args(["--package=stallscope-ebpf", "--bins", "--features=bpf"])
        .args(["--profile=bpf", "--target=bpfel-unknown-none"])
        .arg("-Zbuild-std=core")
        // A folder of its own, so that this build and a host build don't wait for each other.
        .arg("--target-dir")
        .arg(workspace.target.join("ebpf"))
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_INCREMENTAL", "0")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        // Cargo's only way to take `core` from outside the sysroot.
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", &toolchain.library);
    shim::install(&mut command, &workspace.root)?;
    Ok(command)
}

fn build(workspace: &Workspace, toolchain: &Toolchain) -> Result<Objects> {
    let programs = Executables::build(&mut cargo(workspace, toolchain, "build")?)?;
    let strip = |(name, linked): (_, PathBuf)| Ok((format!("{name}.o"), toolchain.strip(&linked)?));
    programs.0.into_iter().map(strip).collect()
}

/// The objects in `dir` that are missing, different or left over.
fn stale(built: &Objects, dir: &Path) -> Result<Vec<String>> {
    let mut stale: Vec<String> = built
        .iter()
        .filter(|&(name, object)| fs::read(dir.join(name)).ok().as_ref() != Some(object))
        .map(|(name, _)| name.clone())
        .collect();
    if dir.exists() {
        for entry in fs::read_dir(dir)? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            if name.ends_with(".o") && !built.contains_key(&name) {
                stale.push(name);
            }
        }
    }
    Ok(stale)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changed_missing_and_left_over_objects_are_stale() {
        let dir = tempfile::tempdir().unwrap();
        for (name, text) in [("same.o", "a"), ("changed.o", "b"), ("old.o", "a"), ("notes", "")] {
            fs::write(dir.path().join(name), text).unwrap();
        }
        let built = ["same.o", "changed.o", "new.o"].map(|name| (name.to_owned(), b"a".to_vec()));
        let stale = stale(&built.into(), dir.path()).unwrap();
        assert_eq!(stale, ["changed.o", "new.o", "old.o"]);
    }
}
