//! Checks the dependencies' licences.

use std::process::Command;

use anyhow::{Context, Result};

use crate::cargo::Workspace;
use crate::process::CommandExt as _;
use crate::tools::CARGO_DENY;

pub fn run() -> Result<()> {
    Command::new(CARGO_DENY.provide()?.join("cargo-deny"))
        .current_dir(Workspace::locate()?.root)
        .args(["--locked", "check", "licenses"])
        .run()
        .context("the dependencies' licences don't match deny.toml")
}
