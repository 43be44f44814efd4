//! A node: a guest with systemd, AppArmor, containerd and the kubelet.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::client::{Client, eventually};
use super::control::{self, NODES};
use super::{Driver, image};
use crate::process::{CommandExt as _, Owned};

const FILES: &[(&str, &str)] = &[
    ("etc/node/start.sh", include_str!("start.sh")),
    ("etc/node/kubelet.yaml", include_str!("kubelet.yaml")),
    ("etc/containerd/config.toml", include_str!("containerd.toml")),
    ("etc/cni/net.d/bridge.conflist", include_str!("bridge.json")),
    ("etc/systemd/system/node.service", include_str!("node.service")),
    ("etc/passwd", "root:x:0:0::/root:/bin/sh\n"),
    ("etc/group", "root:x:0:\n"),
    ("etc/hosts", "127.0.0.1 localhost\n"),
    ("etc/hostname", "@NAME@"),
    ("etc/machine-id", ""),
    ("etc/resolv.conf", ""),
];

/// Each after those that it needs.
const MODULES: &[&str] = &[
    "virtio",
    "virtio_ring",
    "virtio_pci",
    "failover",
    "net_failover",
    "virtio_net",
    "llc",
    "stp",
    "bridge",
    "veth",
    "overlay",
];

/// Returns once pods can be scheduled on each.
pub fn boot(
    client: &Client,
    driver: Driver,
    images: &[PathBuf],
    nodes: &[&str],
) -> Result<Vec<Owned>> {
    let mut guests = Vec::new();
    for (index, node) in nodes.iter().enumerate() {
        let root = client.scratch.join("root");
        fill(client, driver, images, &root, index)?;
        let disk = client.scratch.join(format!("{node}.disk"));
        let format = ["-q", "-t", "ext4", "-E", "lazy_itable_init=0,lazy_journal_init=0", "-d"];
        client.command("mke2fs").args(format).args([&root, &disk]).arg("4G").read()?;
        fs::remove_dir_all(root)?;
        guests.push(client.serve("qemu", &mut command(client, driver, index))?);
    }
    for (qemu, node) in guests.iter_mut().zip(nodes) {
        eventually(node, || {
            if qemu.try_wait()?.is_some() {
                return Ok(());
            }
            client.kubectl(&format!("wait --for=condition=Ready --timeout=5s node/{node}"))?;
            client.kubectl("get serviceaccount default").map(drop)
        })?;
        ensure!(qemu.try_wait()?.is_none(), "{node} stopped; see {node}-console.log and qemu.log");
    }
    Ok(guests)
}

fn fill(
    client: &Client,
    driver: Driver,
    images: &[PathBuf],
    root: &Path,
    index: usize,
) -> Result<()> {
    let kit = client.kit;
    Command::new("cp").args(["-a", "--no-preserve=ownership"]).args([&kit.node, root]).run()?;
    image::install_busybox(client, &root.join("usr/bin"))?;
    fs::copy(&kit.kubelet, root.join("usr/bin/kubelet"))?;
    let write = |path: &str, contents: &[u8]| {
        let path = root.join(path);
        fs::create_dir_all(path.parent().context("a file has a folder")?)?;
        fs::write(&path, contents).with_context(|| format!("can't write {}", path.display()))
    };
    for (path, text) in FILES {
        let text = text.replace("@DRIVER@", driver.name()).replace("@NAME@", NODES[index]);
        let text = text.replace("@HOST@", &(index + 2).to_string());
        let text = text.replace("@FIRST_POD@", &(10 + 100 * index).to_string());
        let text = text.replace("\"@SYSTEMD@\"", &(driver == Driver::Systemd).to_string());
        write(path, text.as_bytes())?;
    }
    for (name, text) in control::node_credentials(client, NODES[index])? {
        write(&format!("etc/node/{name}"), text.as_bytes())?;
    }
    for (index, archive) in images.iter().enumerate() {
        write(&format!("etc/node/images/{index}.tar"), &fs::read(archive)?)?;
    }
    for (index, name) in MODULES.iter().enumerate() {
        if let Some(file) = kit.kernel.module(name)? {
            let name = file.file_name().unwrap_or_default().display();
            write(&format!("etc/node/modules/{index:02}-{name}"), &fs::read(&file)?)?;
        }
    }
    Ok(())
}

fn command(client: &Client, driver: Driver, index: usize) -> Command {
    let node = NODES[index];
    let mut kernel_args = "root=/dev/nvme0n1 rootwait rw init=/usr/lib/systemd/systemd \
         systemd.unit=node.service console=ttyS0 loglevel=5 oops=panic panic=-1 reboot=t \
         tsc=reliable no_timer_check mitigations=off cryptomgr.notests init_on_alloc=0"
        .to_owned();
    if !driver.has_cgroup_v2() {
        kernel_args += " systemd.unified_cgroup_hierarchy=0 SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1";
    }
    let log = |name| format!("file:{}", client.logs.join(format!("{node}-{name}")).display());
    let mut command = client.kit.qemu.launcher();
    command
        .args(["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"])
        .args(["-accel", "tcg", "-cpu", "Nehalem", "-smp", "2", "-m", "3072"])
        .args(["-serial", &log("console.log"), "-serial", &log("services.log")])
        .args(["-drive", &format!("file={node}.disk,format=raw,if=none,id=root,cache=unsafe")])
        .args(["-device", "nvme,drive=root,serial=root"])
        .args(["-netdev", &format!("tap,id=net,ifname={node},script=no,downscript=no")])
        .args([
            "-device",
            &format!("virtio-net-pci,netdev=net,romfile=,mac=52:54:00:00:01:0{index}"),
        ])
        .args(["-append", &kernel_args, "-kernel"])
        .arg(&client.kit.kernel.image);
    command
}
