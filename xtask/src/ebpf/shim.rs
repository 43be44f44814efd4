//! A wrapper around rustc that makes the BPF objects the same on every machine.
//!
//! Besides paths in debug information, a machine leaks into an object through `-C metadata`. Cargo
//! hashes the place of `core`'s source and the host's proc macros into it, and it decides the
//! names and order of symbols. No flag overrides it, so xtask stands in for rustc and replaces it.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt as _;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

/// Holds the workspace's root, and tells xtask that Cargo started it in place of rustc.
const ROOT: &str = "XTASK_SHIM_ROOT";

pub fn install(cargo: &mut Command, root: &Path) -> Result<()> {
    cargo.env("RUSTC_WRAPPER", env::current_exe()?).env(ROOT, root);
    Ok(())
}

pub fn is_requested() -> bool {
    env::var_os(ROOT).is_some()
}

/// Becomes rustc. Returns only if that fails.
pub fn exec() -> Result<()> {
    let mut args: Vec<OsString> = env::args_os().skip(1).collect();
    let has = |flag: &str| args.iter().any(|arg| arg == flag);
    // Cargo's queries and the host's build scripts pass through unchanged.
    if has("--target") && has("--out-dir") {
        pin(&mut args)?;
    }
    let (rustc, args) = args.split_first().context("no compiler was named")?;
    Err(Command::new(rustc).args(args).exec())
        .with_context(|| format!("can't start {}", rustc.display()))
}

fn pin(args: &mut Vec<OsString>) -> Result<()> {
    let var = |name| env::var(name).with_context(|| format!("can't read {name}"));
    let package = format!("{}-{}", var("CARGO_PKG_NAME")?, var("CARGO_PKG_VERSION")?);
    for arg in args.iter_mut() {
        if arg.as_encoded_bytes().starts_with(b"metadata=") {
            *arg = format!("metadata={package}").into();
        }
    }

    // The last match wins. Our own sources stay readable from the root, where the linker finds
    // the lines that the verifier's log quotes.
    let mut remap = |from: &str, to: &str| {
        args.push(format!("--remap-path-prefix={from}={to}").into());
    };
    remap(&var(ROOT)?, ".");
    if env::var_os("CARGO_PRIMARY_PACKAGE").is_none() {
        remap(&var("CARGO_MANIFEST_DIR")?, &format!("/{package}"));
    }
    if let Ok(generated) = var("OUT_DIR") {
        remap(&generated, &format!("/{package}/out"));
    }
    Ok(())
}
