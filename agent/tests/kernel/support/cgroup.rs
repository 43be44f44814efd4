//! Cgroups of the tests' own, on v2, hybrid and v1 hosts.

use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result};
use nix::unistd::Pid;

use super::clock::{Bounds, timed, wait_until};

const PREFIX: &str = "stallscope-test-";

/// One mounted cgroup tree.
#[derive(Clone)]
pub struct Hierarchy {
    pub mount: PathBuf,
    is_v2: bool,
}

impl Hierarchy {
    pub fn v2() -> Option<Self> {
        Self::find(|kind, _| kind == "cgroup2")
    }

    pub fn v1_cpu() -> Option<Self> {
        Self::v1("cpu")
    }

    fn v1(controller: &str) -> Option<Self> {
        Self::find(|kind, options| kind == "cgroup" && options.split(',').any(|o| o == controller))
    }

    /// The tree in which a controller works.
    pub fn with(controller: &str) -> Result<Self> {
        let is_enabled = |v2: &Self| {
            let enabled = fs::read_to_string(v2.mount.join("cgroup.subtree_control"));
            enabled.is_ok_and(|list| list.split_whitespace().any(|name| name == controller))
        };
        let hierarchy = Self::v1(controller).or_else(|| Self::v2().filter(is_enabled));
        hierarchy.with_context(|| format!("needs the {controller} controller"))
    }

    /// The tree that names a thread's workload.
    pub fn primary() -> Result<Self> {
        Self::v2().or_else(Self::v1_cpu).context("needs a mounted cgroup file system")
    }

    fn find(wanted: impl Fn(&str, &str) -> bool) -> Option<Self> {
        let mounts = fs::read_to_string("/proc/self/mounts").ok()?;
        mounts.lines().find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
            [_, mount, kind, options, ..] if wanted(kind, options) => {
                Some(Self { mount: mount.into(), is_v2: kind == "cgroup2" })
            }
            _ => None,
        })
    }

    pub fn root(&self) -> Cgroup {
        Cgroup { dir: self.mount.clone(), hierarchy: self.clone(), control: Control::None }
    }
}

/// The host's cgroup mode, as `doctor` spells it.
pub fn mode() -> &'static str {
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    let has = |kind| mounts.lines().any(|line| line.split(' ').nth(2) == Some(kind));
    match (has("cgroup"), has("cgroup2")) {
        (true, true) => "hybrid",
        (true, false) => "v1",
        (false, _) => "v2",
    }
}

pub struct Cgroup {
    dir: PathBuf,
    hierarchy: Hierarchy,
    control: Control,
}

/// How a cgroup's children come under a controller.
enum Control {
    None,
    /// By name, in the cgroup's own v2 tree.
    Delegated(&'static str),
    /// Through a cgroup of the same path in the controller's v1 tree, as systemd does it.
    Twin(Box<Cgroup>),
}

impl Cgroup {
    /// Makes a cgroup below this one, and any that lie between.
    pub fn child(&self, name: impl AsRef<[u8]>) -> Result<Self> {
        let dir = self.dir.join(OsStr::from_bytes(name.as_ref()));
        fs::create_dir_all(&dir).with_context(|| format!("making {}", dir.display()))?;
        let control = match &self.control {
            Control::None => Control::None,
            Control::Delegated(controller) => {
                self.write("cgroup.subtree_control", &format!("+{controller}"))?;
                Control::Delegated(controller)
            }
            Control::Twin(twin) => Control::Twin(twin.child(name.as_ref())?.into()),
        };
        Ok(Self { dir, hierarchy: self.hierarchy.clone(), control })
    }

    /// The same cgroup, which leaves those that it admits where a v1 controller has them.
    pub fn without_twin(self) -> Self {
        Self { control: Control::None, ..self }
    }

    /// Where the controller's files are.
    pub fn controls(&self) -> &Self {
        match &self.control {
            Control::Twin(twin) => twin,
            _ => self,
        }
    }

    pub fn is_v2(&self) -> bool {
        self.hierarchy.is_v2
    }

    /// Makes a child that can hold some of a process's threads.
    pub fn threaded_child(&self, name: &str) -> Result<Self> {
        let child = self.child(name)?;
        if self.hierarchy.is_v2 {
            child.write("cgroup.type", "threaded")?;
        }
        Ok(child)
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The path from the cgroup root, which is also the `cgroup` label.
    pub fn path(&self) -> String {
        let below = self.dir.strip_prefix(&self.hierarchy.mount);
        format!("/{}", below.expect("it is under its mount").display())
    }

    /// Moves a whole process here, and says when.
    pub fn admit(&self, process: Pid) -> Result<Bounds> {
        if let Control::Twin(twin) = &self.control {
            twin.admit(process)?;
        }
        self.write("cgroup.procs", &process.to_string())
    }

    pub fn admit_thread(&self, thread: Pid) -> Result<Bounds> {
        let file = if self.hierarchy.is_v2 { "cgroup.threads" } else { "tasks" };
        self.write(file, &thread.to_string())
    }

    pub fn write(&self, file: &str, value: &str) -> Result<Bounds> {
        let path = self.dir.join(file);
        let ((), when) = timed(|| Ok(fs::write(&path, value)?))
            .with_context(|| format!("writing {value} to {}", path.display()))?;
        Ok(when)
    }

    /// Removes this cgroup and those below it, once their last threads have gone.
    pub fn remove(&self) -> Result<()> {
        if let Control::Twin(twin) = &self.control {
            twin.remove()?;
        }
        wait_until(&format!("{} to empty", self.dir.display()), || match remove_tree(&self.dir) {
            Err(error) if error.kind() == ErrorKind::ResourceBusy => Ok(false),
            result => Ok(result.map(|()| true)?),
        })
    }
}

/// A test's top-level cgroup. Make it before its workloads, so that it is dropped after them.
pub struct Tree(Cgroup);

impl Tree {
    pub fn new() -> Result<Self> {
        Self::under(&Hierarchy::primary()?)
    }

    /// A tree whose cgroups have a controller's files. Make them one level at a time.
    pub fn controlled_by(controller: &'static str) -> Result<Self> {
        let (mut tree, hierarchy) = (Self::new()?, Hierarchy::with(controller)?);
        if hierarchy.is_v2 {
            tree.0.control = Control::Delegated(controller);
        } else if hierarchy.mount != tree.hierarchy.mount {
            tree.0.control = Control::Twin(hierarchy.root().child(&tree.path()[1..])?.into());
        }
        Ok(tree)
    }

    pub fn under(hierarchy: &Hierarchy) -> Result<Self> {
        static SERIAL: AtomicU32 = AtomicU32::new(0);
        let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
        let name = format!("{PREFIX}{}-{serial}", std::process::id());
        hierarchy.root().child(name).map(Self)
    }
}

impl Deref for Tree {
    type Target = Cgroup;
    fn deref(&self) -> &Cgroup {
        &self.0
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        if let Err(error) = self.remove() {
            eprintln!("could not clean up: {error:#}");
        }
    }
}

/// Removes the empty trees of a run that was killed.
pub fn remove_leftovers() {
    for hierarchy in
        [Hierarchy::v2(), Hierarchy::v1_cpu(), Hierarchy::v1("memory")].into_iter().flatten()
    {
        for entry in fs::read_dir(hierarchy.mount).into_iter().flatten().flatten() {
            let name = entry.file_name();
            let owner = name.to_str().and_then(|name| name.strip_prefix(PREFIX)?.split_once('-'));
            if owner.is_some_and(|(pid, _)| !Path::new("/proc").join(pid).exists()) {
                let _ = remove_tree(&entry.path());
            }
        }
    }
}

fn remove_tree(dir: &Path) -> std::io::Result<()> {
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_tree(&entry.path())?;
        }
    }
    fs::remove_dir(dir)
}
