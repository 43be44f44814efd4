//! Builds images with buildah, without a registry.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::client::Client;
use crate::process::CommandExt as _;

/// What the chart asks for by default.
pub const AGENT: &str = concat!("stallscope:", env!("CARGO_PKG_VERSION"));
/// What the demo asks for.
const BUSYBOX: &str = "busybox:1.37";
const MOST_BYTES: u64 = 25_000_000;

/// Returns archives of the agent's image, and of a busybox that serves as the pause image too.
/// `with_service` adds the tests' Go service to that.
pub fn build_all(client: &Client, binary: &Path, with_service: bool) -> Result<[PathBuf; 2]> {
    client.write("policy.json", r#"{"default": [{"type": "insecureAcceptAnything"}]}"#)?;
    client.write("registries.conf", "")?;
    Ok([agent(client, binary)?, busybox(client, with_service)?])
}

/// The real Dockerfile, with a folder in place of the stage that compiles.
fn agent(client: &Client, binary: &Path) -> Result<PathBuf> {
    let stage = client.scratch.join("build-stage");
    let roots = "etc/ssl/certs/ca-certificates.crt";
    for (from, to) in [(binary, "usr/bin/stallscope"), (&Path::new("/").join(roots), roots)] {
        Command::new("install").arg("-D").arg(from).arg(stage.join("out").join(to)).run()?;
    }
    let context = format!("--build-context=build={}", stage.display());
    let archive = build(client, AGENT, &[&context, "--file=deploy/docker/Dockerfile", "."])?;
    let bytes = archive.metadata()?.len();
    eprintln!("The image takes {:.1} MB, uncompressed", bytes as f64 / 1e6);
    ensure!(bytes < MOST_BYTES, "the image should take under {MOST_BYTES} bytes");
    Ok(archive)
}

fn busybox(client: &Client, with_service: bool) -> Result<PathBuf> {
    let context = client.scratch.join("busybox");
    install_busybox(client, &context.join("bin"))?;
    if with_service {
        let mut go = client.command("go");
        go.env("CGO_ENABLED", "0").args(["build", "-o"]).arg(context.join("bin/service"));
        go.arg("agent/tests/kernel/support/service.go").run()?;
    }
    let recipe = "FROM scratch\nCOPY bin /bin\nCMD [\"/bin/sleep\", \"86400\"]\n";
    fs::write(context.join("Dockerfile"), recipe)?;
    build(client, BUSYBOX, &[context.to_str().context("the target folder's name isn't UTF-8")?])
}

/// Puts busybox in `dir`, under each of its names that is still free.
pub fn install_busybox(client: &Client, dir: &Path) -> Result<()> {
    fs::create_dir_all(dir)?;
    fs::copy(&client.kit.busybox, dir.join("busybox"))?;
    for applet in Command::new(&client.kit.busybox).arg("--list").read()?.lines() {
        if !dir.join(applet).is_symlink() && !dir.join(applet).exists() {
            std::os::unix::fs::symlink("busybox", dir.join(applet))?;
        }
    }
    Ok(())
}

fn build(client: &Client, name: &str, args: &[&str]) -> Result<PathBuf> {
    let archive = client.scratch.join(format!("{}.tar", name.replace(':', "-")));
    let in_scratch = |flag, name| format!("--{flag}={}", client.scratch.join(name).display());
    client
        .command("buildah")
        .env("CONTAINERS_HELPER_BINARY_DIR", &client.kit.buildah_helpers)
        .args([in_scratch("root", "images"), in_scratch("runroot", "images-run")])
        .arg(in_scratch("registries-conf", "registries.conf"))
        .args(["--storage-driver=vfs", "build", "--isolation=chroot", "--pull=never"])
        .arg(in_scratch("signature-policy", "policy.json"))
        .arg(format!("--tag=docker-archive:{}:{name}", archive.display()))
        .args(args)
        .read()?;
    Ok(archive)
}
