//! What a BPF build needs besides stable Rust: a linker, `core`'s source and objcopy.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cache;
use crate::process::{self, CommandExt as _};

/// Any other compiler gives different objects.
const RUST: &str = "1.95.0";
/// The last release that uses rustc's own LLVM.
const LINKER: &str = "0.10.4";
const LIBRARY: &str = "lib/rustlib/src/rust/library";
/// Where it can't reach its server, rustup may wait for ever.
const RUSTUP_DEADLINE: &str = "60s";

pub struct Toolchain {
    pub linker: PathBuf,
    /// The source of the standard library.
    pub library: PathBuf,
    objcopy: PathBuf,
    sysroot: PathBuf,
}

impl Toolchain {
    pub fn provide() -> Result<Self> {
        let sysroot = PathBuf::from(rustc("--print=sysroot")?);
        Ok(Self { library: library(&sysroot)?, objcopy: objcopy()?, linker: linker()?, sysroot })
    }

    /// Takes out DWARF. `.BTF` and `.BTF.ext` don't count as debug sections, and stay.
    pub fn strip(&self, object: &Path) -> Result<Vec<u8>> {
        let stripped = tempfile::NamedTempFile::new()?;
        Command::new(&self.objcopy)
            .env("LD_LIBRARY_PATH", self.sysroot.join("lib"))
            .arg("--strip-debug")
            .args([object, stripped.path()])
            .run()?;
        Ok(fs::read(stripped.path())?)
    }
}

pub fn check_version() -> Result<()> {
    let banner = rustc("--version")?;
    let version = banner.split(' ').nth(1).unwrap_or(&banner);
    ensure!(
        version == RUST,
        "the BPF objects are built by Rust {RUST}, and this is {version}\n  \
         To build them: rustup toolchain install {RUST} && cargo +{RUST} xtask ebpf"
    );
    Ok(())
}

pub fn rustc(query: &str) -> Result<String> {
    let rustc = env::var_os("RUSTC").unwrap_or_else(|| "rustc".into());
    Ok(Command::new(rustc).arg(query).read()?.trim().to_owned())
}

fn linker() -> Result<PathBuf> {
    let entry = cache::root()?.join(format!("bpf-linker-{LINKER}"));
    let dir = cache::provide(entry, |into| {
        Command::new("cargo")
            .args(["install", "--locked", "bpf-linker", "--version", LINKER])
            // The work is LLVM's, so optimising the linker would only cost time.
            .arg("--debug")
            .arg("--root")
            .arg(into)
            .run()
    })?;
    Ok(dir.join("bin/bpf-linker"))
}

fn objcopy() -> Result<PathBuf> {
    let bundled = Path::new(&rustc("--print=target-libdir")?).with_file_name("bin/rust-objcopy");
    if bundled.exists() {
        return Ok(bundled);
    }
    process::require("llvm-objcopy", "llvm")
}

pub fn library(sysroot: &Path) -> Result<PathBuf> {
    let in_sysroot = sysroot.join(LIBRARY);
    let cached = cache::root()?.join(format!("rust-src-{RUST}"));
    if !in_sysroot.exists() && !cached.exists() {
        let added = Command::new("timeout")
            .args([RUSTUP_DEADLINE, "rustup", "component", "add", "rust-src"])
            .run();
        if let Err(error) = added {
            eprintln!("{error:#}; trying conda-forge");
        }
    }
    if in_sysroot.exists() {
        return Ok(in_sysroot);
    }
    let dir = cache::provide(cached, |into| {
        let micromamba = process::find("micromamba").context(
            "Rust's source is missing. Run `rustup component add rust-src`, or install micromamba",
        )?;
        Command::new(micromamba)
            .args(["create", "--yes", "--quiet", "--no-deps"])
            .args(["--override-channels", "--channel=conda-forge", "--prefix"])
            .arg(into)
            .arg(format!("rust-src={RUST}"))
            .run()
    })?;
    Ok(dir.join(LIBRARY))
}
