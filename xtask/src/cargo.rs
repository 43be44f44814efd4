//! Asking Cargo about the workspace, and having it build things.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::process::CommandExt as _;

#[derive(Deserialize)]
pub struct Workspace {
    #[serde(rename = "workspace_root")]
    pub root: PathBuf,
    #[serde(rename = "target_directory")]
    pub target: PathBuf,
}

impl Workspace {
    pub fn locate() -> Result<Self> {
        let metadata = cargo().args(["metadata", "--no-deps", "--format-version=1"]).read()?;
        serde_json::from_str(&metadata).context("can't parse the output of `cargo metadata`")
    }

    /// A Cargo command that runs in the workspace's root.
    pub fn cargo(&self, subcommand: &str) -> Command {
        let mut command = cargo();
        command.current_dir(&self.root).arg(subcommand);
        command
    }
}

fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // `cargo run` describes xtask in these. Build scripts that watch them would run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(&name);
        }
    }
    command
}

/// The executables of one build, by target name.
pub struct Executables(pub BTreeMap<String, PathBuf>);

impl Executables {
    /// Runs a `cargo build` command, with its progress and diagnostics on our stderr.
    pub fn build(command: &mut Command) -> Result<Self> {
        #[derive(Deserialize)]
        struct Artifact {
            target: Target,
            executable: PathBuf,
        }
        #[derive(Deserialize)]
        struct Target {
            name: String,
        }

        let messages = command
            .arg("--message-format=json-render-diagnostics")
            .stderr(Stdio::inherit())
            .read()?;
        let executables = messages
            .lines()
            .filter_map(|line| serde_json::from_str::<Artifact>(line).ok())
            .map(|artifact| (artifact.target.name, artifact.executable));
        Ok(Self(executables.collect()))
    }

    pub fn get(&self, name: &str) -> Result<&Path> {
        let path = self.0.get(name).map(PathBuf::as_path);
        path.with_context(|| format!("Cargo built no executable called {name}"))
    }
}
