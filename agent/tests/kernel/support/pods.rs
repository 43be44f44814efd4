//! Pods without a cluster: the cgroups and the log links that a kubelet would make.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tempfile::TempDir;

use super::agent::Stallscope;
use super::cgroup::Cgroup;

/// A node whose pods are all under one of the tests' cgroups.
pub struct Node {
    root: TempDir,
    class: Cgroup,
}

pub struct Pod {
    pub uid: String,
    pub cgroup: Cgroup,
    namespace: String,
    name: String,
    links: PathBuf,
}

/// A container that has threads, and perhaps no name yet.
pub struct Container {
    pub id: String,
    pub cgroup: Cgroup,
}

pub fn random_hex(digits: usize) -> String {
    (0..digits).map(|_| fastrand::digit(16)).collect()
}

impl Node {
    pub fn new(top: &Cgroup) -> Result<Self> {
        let root = tempfile::tempdir()?;
        fs::create_dir_all(root.path().join("var/log/containers"))?;
        Ok(Self { root, class: top.child("kubepods.slice/kubepods-burstable.slice")? })
    }

    /// What `host.rootfs` must be.
    pub fn root(&self) -> &Path {
        self.root.path()
    }

    pub fn shown_to(&self, agent: Stallscope) -> Stallscope {
        agent.set("host.rootfs", &self.root().to_string_lossy())
    }

    pub fn pod(&self, namespace: &str, name: &str) -> Result<Pod> {
        let uid = [8, 4, 4, 4, 12].map(random_hex).join("-");
        let slice = format!("kubepods-burstable-pod{}.slice", uid.replace('-', "_"));
        Ok(Pod {
            uid,
            cgroup: self.class.child(slice)?,
            namespace: namespace.into(),
            name: name.into(),
            links: self.root().join("var/log/containers"),
        })
    }
}

impl Pod {
    /// A sandbox, or a container that the kubelet hasn't linked yet.
    pub fn unnamed(&self) -> Result<Container> {
        let id = random_hex(64);
        Ok(Container { cgroup: self.cgroup.child(format!("cri-containerd-{id}.scope"))?, id })
    }

    pub fn link(&self, container: &Container, name: &str) -> Result<()> {
        let Self { namespace, name: pod, uid, .. } = self;
        let link = self.links.join(format!("{pod}_{namespace}_{name}-{}.log", container.id));
        Ok(symlink(format!("/var/log/pods/{namespace}_{pod}_{uid}/{name}/0.log"), link)?)
    }

    /// The cgroup of a new container.
    pub fn container(&self, name: &str) -> Result<Cgroup> {
        let container = self.unnamed()?;
        self.link(&container, name)?;
        Ok(container.cgroup)
    }
}
