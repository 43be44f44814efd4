//! The programs that a cluster is made of.

use std::path::PathBuf;

use anyhow::Result;

use super::Driver;
use crate::arch::Arch;
use crate::lab::kernel::Kernel;
use crate::lab::qemu::Qemu;
use crate::{cache, conda, lab, process, tools};

const KUBERNETES: &[&str] = &["kubernetes-server=1.34", "kubernetes-client=1.34", "etcd=3"];
const NODE: &[&str] = &[
    "apparmor",
    "base-files",
    "containerd",
    "containernetworking-plugins",
    "kmod",
    "mount",
    "systemd",
];

pub struct Kit {
    /// Folders of programs that run on this machine.
    pub path: Vec<PathBuf>,
    /// buildah insists on these, even for a build that runs nothing.
    pub buildah_helpers: PathBuf,
    pub kubelet: PathBuf,
    pub busybox: PathBuf,
    /// The unpacked packages of the node's root file system.
    pub node: PathBuf,
    pub kernel: Kernel,
    pub qemu: Qemu,
}

impl Kit {
    pub fn prerequisites() -> Result<()> {
        lab::prerequisites(Arch::Amd64)?;
        conda::micromamba()?;
        process::require("ip", "iproute2")?;
        process::require("go", "golang")?;
        process::require("openssl", "openssl").map(drop)
    }

    pub fn provide(driver: Driver) -> Result<Self> {
        let (mirror, mke2fs) = lab::prerequisites(Arch::Amd64)?;
        let root = cache::root()?.join("cluster");
        let kubernetes = conda::provide(root.join("kubernetes-1.34"), KUBERNETES)?;
        let buildah = conda::provide(root.join("buildah"), &["buildah=1", "netavark"])?;
        Ok(Self {
            buildah_helpers: buildah.with_file_name("lib/podman"),
            kubelet: kubernetes.join("kubelet"),
            path: vec![
                kubernetes,
                tools::HELM.provide()?,
                tools::PROMETHEUS_3.provide(&mirror)?,
                buildah,
            ],
            busybox: lab::programs::BUSYBOX.provide(&mirror)?.join("busybox"),
            node: cache::provide(root.join("node-trixie"), |into| {
                let suite = mirror.suite("trixie")?;
                suite.unpack(&suite.closure(NODE)?, into)
            })?,
            kernel: Kernel::provide(driver.kernel(), &mirror)?,
            qemu: Qemu::provide(&mirror, mke2fs)?,
        })
    }
}
