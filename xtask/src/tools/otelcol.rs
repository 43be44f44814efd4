//! The OpenTelemetry Collector. Debian has only its source, so it is built, with Debian's Go.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::cache;
use crate::debian::Mirror;
use crate::process::CommandExt as _;

pub const NAME: &str = "otelcol";

pub fn build(mirror: &Mirror, into: &Path) -> Result<()> {
    let tree = into.join("tree");
    let suite = mirror.suite("forky")?;
    let mut packages = suite.closure(&["golang-opentelemetry-collector-dev", "golang-go"])?;
    // The rest are C libraries, which a build without cgo doesn't read.
    packages.retain(|name| name.starts_with("golang-"));
    suite.unpack(&packages, &tree)?;
    drop(suite);

    // A link to the versioned folder.
    let go_root = fs::canonicalize(tree.join("usr/lib/go")).context("golang-go should hold Go")?;
    let go_path = tree.join("usr/share/gocode");
    let source = go_path.join("src").join(NAME);
    fs::create_dir_all(&source)?;
    fs::write(source.join("main.go"), include_str!("otelcol.go"))?;
    Command::new(go_root.join("bin/go"))
        // Without optimisation, since the build takes longer than all the tests that use it.
        .args(["build", "-trimpath", "-gcflags=all=-N -l", "-ldflags=-s -w", "-o"])
        .arg(into.join(NAME))
        .current_dir(source)
        .env("GOROOT", go_root)
        .env("GOPATH", go_path)
        .env("GOCACHE", cache::env_path("GOCACHE").unwrap_or_else(|| tree.join("cache")))
        .envs([("GO111MODULE", "off"), ("CGO_ENABLED", "0"), ("GOENV", "off"), ("GOFLAGS", "")])
        .run()?;
    cache::remove(&tree)
}
