//! Cgroups of the tests' own, on v2, hybrid and v1 hosts.

use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use nix::sys::signal::{Signal, kill};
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
        let controller = if controller == "io" { "blkio" } else { controller };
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

    /// Where a test's v1 cgroups go. Those for memory stay under whatever limit the tests have.
    fn base(&self, controller: &str) -> Result<Cgroup> {
        let mut all = procfs::process::Process::myself()?.cgroups()?.into_iter();
        let own = all.find(|own| controller == "memory" && own.controllers == [controller]);
        let own = own.as_ref().map(|own| &own.pathname[1..]);
        self.root().child(own.filter(|own| self.mount.join(own).exists()).unwrap_or_default())
    }

    /// In a private mount namespace, gives the tests' memory cgroups the paths of their twins, as
    /// Kubernetes and systemd have it.
    pub fn mount_own_memory_cgroup() -> Result<()> {
        let Some(memory) = Self::v1("memory") else { return Ok(()) };
        let own = memory.base("memory")?.dir;
        Ok(mount(Some(&own), &memory.mount, None::<&str>, MsFlags::MS_BIND, None::<&str>)?)
    }

    pub fn root(&self) -> Cgroup {
        Cgroup {
            dir: self.mount.clone(),
            hierarchy: self.clone(),
            delegated: Vec::new(),
            twins: Vec::new(),
        }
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
    /// The controllers that its children get, in the cgroup's own v2 tree.
    delegated: Vec<&'static str>,
    /// By controller, the cgroups of the same name in their v1 trees, as systemd makes them.
    twins: Vec<(&'static str, Cgroup)>,
}

impl Cgroup {
    /// Makes a cgroup below this one, and any that lie between.
    pub fn child(&self, name: impl AsRef<[u8]>) -> Result<Self> {
        let name = name.as_ref();
        let dir = self.dir.join(OsStr::from_bytes(name));
        fs::create_dir_all(&dir).with_context(|| format!("making {}", dir.display()))?;
        for controller in &self.delegated {
            self.write("cgroup.subtree_control", &format!("+{controller}"))?;
        }
        let twins =
            self.twins.iter().map(|(controller, twin)| Ok((*controller, twin.child(name)?)));
        let (hierarchy, delegated) = (self.hierarchy.clone(), self.delegated.clone());
        Ok(Self { dir, hierarchy, delegated, twins: twins.collect::<Result<_>>()? })
    }

    /// The same cgroup, which leaves those that it admits where a v1 controller has them.
    pub fn without_twin(self) -> Self {
        Self { delegated: Vec::new(), twins: Vec::new(), ..self }
    }

    /// Where a controller's files are.
    pub fn under(&self, controller: &str) -> &Self {
        self.twins.iter().find(|(name, _)| *name == controller).map_or(self, |(_, twin)| twin)
    }

    pub fn controls(&self) -> &Self {
        self.under("cpu")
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
        for (_, twin) in &self.twins {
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

    pub fn processes(&self) -> Result<Vec<Pid>> {
        let members = fs::read_to_string(self.dir.join("cgroup.procs"))?;
        Ok(members.lines().flat_map(str::parse).map(Pid::from_raw).collect())
    }

    /// Signals every process in it, and returns whether there was any.
    pub fn signal_all(&self, signal: Signal) -> Result<bool> {
        let members = self.processes()?;
        for &pid in members.iter().filter(|pid| pid.as_raw() > 0) {
            let _ = kill(pid, signal);
        }
        Ok(!members.is_empty())
    }

    pub fn kill_all(&self) -> Result<()> {
        wait_until("its programs to end", || Ok(!self.signal_all(Signal::SIGKILL)?))
    }

    /// Removes this cgroup and those below it, once their last threads have gone.
    pub fn remove(&self) -> Result<()> {
        for (_, twin) in &self.twins {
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
        Self::new()?.with(controller)
    }

    /// Adds a controller, by its name on v2.
    pub fn with(mut self, controller: &'static str) -> Result<Self> {
        let hierarchy = Hierarchy::with(controller)?;
        if hierarchy.is_v2 {
            self.0.delegated.push(controller);
        } else if hierarchy.mount != self.hierarchy.mount {
            let twin = hierarchy.base(controller)?.child(&self.path()[1..])?;
            self.0.twins.push((controller, twin));
        }
        Ok(self)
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
    let v1 = ["cpu", "memory", "io"].map(|name| Hierarchy::v1(name)?.base(name).ok());
    for base in v1.into_iter().chain([Hierarchy::v2().map(|v2| v2.root())]).flatten() {
        for entry in fs::read_dir(base.dir).into_iter().flatten().flatten() {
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
