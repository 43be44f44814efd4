//! Real programs that the tests use, from Debian and conda-forge.

mod otelcol;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::debian::Mirror;
use crate::{cache, conda, skip};

#[derive(Debug, PartialEq)]
pub struct Tool {
    /// The folder under `$STALLSCOPE_TOOLS`.
    pub name: &'static str,
    pub suite: &'static str,
    pub packages: &'static [&'static str],
    /// Paths in the packages. Each ends up directly in the tool's folder.
    pub files: &'static [&'static str],
}

const BACKENDS: &[Tool] = &[PROMETHEUS_2, PROMETHEUS_3, VICTORIA_METRICS, COMPOSE];

const VICTORIA_METRICS: Tool = Tool {
    name: "victoria-metrics",
    suite: "trixie",
    packages: &["victoria-metrics"],
    files: &["usr/bin/victoria-metrics"],
};

const COMPOSE: Tool = Tool {
    name: "compose",
    suite: "trixie",
    packages: &["docker-compose"],
    files: &["usr/libexec/docker/cli-plugins/docker-compose"],
};

pub const PROMETHEUS_2: Tool = Tool {
    name: "prometheus-2",
    suite: "bookworm",
    packages: &["prometheus"],
    files: &["usr/bin/prometheus", "usr/bin/promtool"],
};

pub const PROMETHEUS_3: Tool = Tool {
    name: "prometheus-3",
    suite: "forky",
    packages: &["prometheus", "promtool"],
    files: &["usr/bin/prometheus", "usr/bin/promtool"],
};

pub const NODE_EXPORTER: Tool = Tool {
    name: "node-exporter",
    suite: "bookworm",
    packages: &["prometheus-node-exporter"],
    files: &["usr/bin/prometheus-node-exporter"],
};

impl Tool {
    /// Returns the tool's folder, after installing it if need be.
    pub fn provide(&self, mirror: &Mirror) -> Result<PathBuf> {
        cache::provide(root()?.join(self.name), |into| {
            let tree = into.join("tree");
            mirror.suite(self.suite)?.unpack(self.packages, &tree)?;
            for file in self.files {
                let name = file.rsplit('/').next().unwrap_or(file);
                fs::rename(tree.join(file), into.join(name))
                    .with_context(|| format!("{:?} should hold {file}", self.packages))?;
            }
            cache::remove(&tree)
        })
    }
}

/// A tool from conda-forge.
pub struct CondaTool {
    /// The folder under `$STALLSCOPE_TOOLS`.
    name: &'static str,
    package: &'static str,
}

pub const HELM: CondaTool = CondaTool { name: "helm", package: "kubernetes-helm=4" };
const ACTIONLINT: CondaTool = CondaTool { name: "actionlint", package: "actionlint=1" };
pub const CARGO_DENY: CondaTool = CondaTool { name: "cargo-deny", package: "cargo-deny=0.19" };

impl CondaTool {
    /// Returns the folder with the tool's programs, after installing it if need be.
    pub fn provide(&self) -> Result<PathBuf> {
        conda::provide(root()?.join(self.name), &[self.package])
    }
}

fn root() -> Result<PathBuf> {
    match cache::env_path("STALLSCOPE_TOOLS") {
        Some(dir) => Ok(dir),
        None => Ok(cache::root()?.join("tools")),
    }
}

pub fn run() -> Result<()> {
    let root = root()?;
    for tool in BACKENDS.iter().filter(|tool| !root.join(tool.name).exists()) {
        match Mirror::detect() {
            Ok(mirror) => drop(tool.provide(&mirror)?),
            Err(why) => skip::unless_ci(&format!("installing {}", tool.name), &why)?,
        }
    }
    for tool in [HELM, ACTIONLINT].iter().filter(|tool| !root.join(tool.name).exists()) {
        match conda::micromamba() {
            Ok(_) => drop(tool.provide()?),
            Err(why) => skip::unless_ci(&format!("installing {}", tool.name), &why)?,
        }
    }
    let collector = root.join(otelcol::NAME);
    if !collector.exists() {
        match Mirror::detect() {
            Ok(mirror) => drop(cache::provide(collector, |into| otelcol::build(&mirror, into))?),
            Err(why) => skip::unless_ci("building the OpenTelemetry Collector", &why)?,
        }
    }
    println!("{}", root.display());
    Ok(())
}
