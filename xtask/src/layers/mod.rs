//! `cargo xtask layers`: checks the shape that `docs/architecture.md` describes.

mod cycles;
mod modules;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use self::modules::Crate;
use crate::cargo::Workspace;
use crate::ebpf::toolchain;
use crate::process::CommandExt as _;

const PORTABLE_CRATES: [&str; 2] = ["stallscope-model", "stallscope-analysis"];
/// Windows, since macOS would let Unix interfaces through.
const FOREIGN_TARGET: &str = "x86_64-pc-windows-msvc";

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    targets: Vec<Target>,
}

#[derive(Deserialize)]
struct Target {
    kind: Vec<String>,
    src_path: std::path::PathBuf,
}

pub fn run() -> Result<()> {
    let workspace = Workspace::locate()?;
    check_imports(&workspace)?;
    check_portability(&workspace)
}

fn check_imports(workspace: &Workspace) -> Result<()> {
    let metadata = workspace.cargo("metadata").args(["--no-deps", "--format-version=1"]).read()?;
    let metadata: Metadata = serde_json::from_str(&metadata)?;
    let mut report = String::new();
    for target in metadata.packages.iter().flat_map(|package| &package.targets) {
        if target.kind.iter().any(|kind| kind == "lib" || kind == "bin") {
            for cycle in cycles::find(&Crate::read(&target.src_path)?.imports()) {
                report += &format!("\n{}:\n{cycle}", target.src_path.display());
            }
        }
    }
    ensure!(
        report.is_empty(),
        "modules import each other\n{report}\nMove what they share into a module of its own."
    );
    Ok(())
}

/// Takes the target's standard library from Rust's source, which the BPF build needs anyway.
fn check_portability(workspace: &Workspace) -> Result<()> {
    let library = toolchain::library(toolchain::rustc("--print=sysroot")?.as_ref())?;
    workspace
        .cargo("check")
        .args(PORTABLE_CRATES.map(|name| format!("--package={name}")))
        .args(["--locked", "-Zbuild-std=std", "--target", FOREIGN_TARGET, "--target-dir"])
        .arg(workspace.target.join("portable"))
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", library)
        .run()
        .with_context(|| {
            format!("{} must build for {FOREIGN_TARGET}", PORTABLE_CRATES.join(" and "))
        })
}
