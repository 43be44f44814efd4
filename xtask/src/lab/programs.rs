//! The programs that every guest has.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::initramfs::Initramfs;
use crate::arch::Arch;
use crate::cache;
use crate::cargo::{Executables, Workspace};
use crate::debian::Mirror;
use crate::process::CommandExt as _;
use crate::tools::Tool;

pub const AGENT: &str = "/bin/stallscope";
pub const TESTS: &str = "/bin/kernel-tests";

/// With `--workspace`, features resolve as for `cargo test`, whose artifacts are reused.
const TARGETS: [&str; 4] = ["--workspace", "--bin=stallscope", "--bin=lab-init", "--test=kernel"];
const PLACES: [(&str, &str); 3] = [("lab-init", "/init"), ("stallscope", AGENT), ("kernel", TESTS)];
/// The tests trace these, and compare with strace.
const PEERS: [&str; 4] = ["/usr/bin/strace", "/usr/bin/ls", "/usr/bin/git", "/usr/bin/curl"];

pub const BUSYBOX: Tool = Tool {
    name: "busybox",
    suite: "bookworm",
    packages: &["busybox-static"],
    files: &["bin/busybox"],
};

/// Builds and gathers them. Also returns the test binary's path here.
pub fn gather(workspace: &Workspace, mirror: &Mirror, arch: Arch) -> Result<(Initramfs, PathBuf)> {
    let mut root = Initramfs::default();
    let built = match arch {
        Arch::Amd64 => of_this_machine(workspace, mirror, &mut root)?,
        Arch::Arm64 => for_arm64(workspace, mirror, &mut root)?,
    };
    Ok((root, built.get("kernel")?.to_owned()))
}

fn of_this_machine(
    workspace: &Workspace,
    mirror: &Mirror,
    root: &mut Initramfs,
) -> Result<Executables> {
    let built = Executables::build(workspace.cargo("build").args(TARGETS))?;
    for (name, path) in PLACES {
        root.copy_program(path, built.get(name)?)?;
    }
    root.copy("/bin/busybox", &BUSYBOX.provide(mirror)?.join("busybox"))?;
    // Tests say which of these they lack.
    for program in PEERS.into_iter().filter(|program| Path::new(program).exists()) {
        root.copy_program(program, Path::new(program))?;
    }
    Ok(built)
}

fn for_arm64(workspace: &Workspace, mirror: &Mirror, root: &mut Initramfs) -> Result<Executables> {
    let tree = cache::provide(cache::root()?.join("programs-arm64"), |into| {
        let suite = mirror.suite_for(Arch::Arm64, "bookworm")?;
        let packages = ["busybox-static", "strace", "coreutils", "git", "curl"];
        suite.unpack(&suite.closure(&packages)?, into)
    })?;
    let built = Executables::build(Arch::Arm64.static_build(workspace)?.args(TARGETS))?;
    for (name, path) in PLACES {
        root.copy(path, built.get(name)?)?;
    }
    root.copy("/bin/busybox", &tree.join("bin/busybox"))?;

    // `ldd` can't run them, so their headers are followed instead.
    let mut waiting: Vec<String> = PEERS.map(str::to_owned).into();
    let mut copied = BTreeSet::new();
    while let Some(path) = waiting.pop() {
        if copied.insert(path.clone()) {
            let file = unpacked(&tree, &path)?;
            root.copy(&path, &file)?;
            let headers = Command::new("readelf").arg("--dynamic").arg(file).read()?;
            let needed = headers.lines().filter(|line| line.contains("(NEEDED)"));
            let names = needed.filter_map(|line| line.split_once('[')?.1.strip_suffix(']'));
            waiting.extend(names.map(|name| format!("/lib/aarch64-linux-gnu/{name}")));
        }
    }
    let loader = unpacked(&tree, "/lib/aarch64-linux-gnu/ld-linux-aarch64.so.1")?;
    root.copy("/lib/ld-linux-aarch64.so.1", &loader)?;
    Ok(built)
}

/// Bookworm's packages have a file either under `/usr` or not.
fn unpacked(tree: &Path, path: &str) -> Result<PathBuf> {
    let path = path.trim_start_matches("/usr").trim_start_matches('/');
    let found = [tree.join(path), tree.join("usr").join(path)].into_iter().find(|at| at.exists());
    found.with_context(|| format!("{} holds no {path}", tree.display()))
}
