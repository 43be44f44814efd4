//! Turns cgroup ids into workloads. The kernel supplies the names, so this works for a cgroup that
//! lived a millisecond, inside a cgroup namespace, and with no cgroup file system mounted.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, Mutex, MutexGuard, Weak},
    thread,
    time::Duration,
};

use aya::maps::{HashMap, MapData};
use nix::poll::{PollFd, PollFlags, poll};
use stallscope_ebpf::cgroups::{CgroupId, Notice};
use stallscope_model::{CgroupPath, Moment};

use super::{Workload, files, tree::Tree};
use crate::platform::{
    Host, Problem, State,
    bpf::{Attached, Loader, Loading, Losses, Plain, Ring, Walk, parse},
    capability::Needs,
    clock,
    workload::Directory,
};

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/cgroups.o");

/// Notices carry no time, so this is also how exact a cgroup's age is.
const POLL_MILLISECONDS: u16 = 250;
const WALK_GAP: Duration = Duration::from_secs(1);
const EXPIRY_GAP: Duration = Duration::from_secs(5);
/// Each walk names at least a ringful of cgroups.
const MAX_WALKS: usize = 64;

pub struct Cgroups(Mutex<Inner>);

struct Inner {
    tree: Tree,
    notices: Ring,
    named: HashMap<MapData, Plain<CgroupId>, u8>,
    losses: Losses,
    walk: Walk,
    is_starting: bool,
    walked: Moment,
    expired: Moment,
    lost: u64,
    /// Rises with every notice.
    version: u64,
    programs: Attached,
}

impl Cgroups {
    pub const NAME: &str = "cgroups";
    pub const NEEDS: Needs = Needs {
        bpf: true,
        tracepoints: &["task_newtask", "cgroup_attach_task", "cgroup_rmdir"],
        helpers: &["bpf_probe_read_kernel", "bpf_ringbuf_output"],
        fields: &[Needs::CGROUP_FIELDS],
    };

    pub fn start(
        loader: Loader,
        directory: &Arc<Directory>,
        host: &Host,
    ) -> Result<Arc<Self>, State> {
        loader.capabilities.require(&Self::NEEDS).map_err(State::Unsupported)?;
        let mut loading = Loading::new((Self::NAME, OBJECT), loader, &[], &[])?;
        loading.tracepoint("name_removed", "cgroup_rmdir")?;
        loading.tracepoint("name_moved", "cgroup_attach_task")?;
        loading.tracepoint("name_new", "task_newtask")?;
        let mut inner = Inner {
            tree: Tree::new(Workload::root(Arc::clone(directory))),
            walk: loading.task_walk("name_all")?,
            notices: loading.map("NOTICES")?,
            named: loading.map("NAMED")?,
            losses: loading.map("LOSSES")?,
            is_starting: true,
            walked: Moment::default(),
            expired: clock::now(),
            lost: 0,
            version: 0,
            programs: loading.finish(),
        };
        let failed =
            |error: io::Error| State::Failed(Problem::unexpected("naming cgroups", &error));
        inner.name_all().map_err(failed)?;
        inner.is_starting = false;
        files::follow(directory, &host.rootfs).map_err(failed)?;

        let ring = inner.notices.as_fd().try_clone_to_owned().map_err(failed)?;
        let cgroups = Arc::new(Self(Mutex::new(inner)));
        let weak = Arc::downgrade(&cgroups);
        thread::Builder::new()
            .name("cgroups".into())
            .spawn(move || listen(&weak, &ring))
            .map_err(failed)?;
        Ok(cgroups)
    }

    fn lock(&self) -> MutexGuard<'_, Inner> {
        crate::platform::lock(&self.0)
    }

    /// `None` if its name was lost, and it has no thread left through which to find it.
    pub fn get(&self, id: CgroupId) -> Option<Arc<Workload>> {
        let mut inner = self.lock();
        let now = clock::now();
        inner.drain();
        inner.tree.get(id, now).or_else(|| {
            let _ = inner.named.remove(&Plain(id));
            if now.since(inner.walked) < WALK_GAP {
                return None;
            }
            inner.name_all().ok()?;
            inner.tree.get(id, now)
        })
    }

    /// The cgroups that have these paths, unless nothing has changed since `version`.
    pub fn find_if_changed(
        &self,
        paths: &[CgroupPath],
        version: &mut Option<u64>,
    ) -> Option<Vec<CgroupId>> {
        let mut inner = self.lock();
        let now = clock::now();
        inner.drain();
        let has_changed = version.replace(inner.version) != Some(inner.version);
        has_changed
            .then(|| paths.iter().flat_map(|path| inner.tree.find(path.as_str(), now)).collect())
    }

    pub fn live(&self) -> Vec<Arc<Workload>> {
        let mut inner = self.lock();
        inner.drain();
        inner.tree.live(clock::now())
    }

    pub fn live_ids(&self) -> Vec<CgroupId> {
        let mut inner = self.lock();
        inner.drain();
        inner.tree.live_ids()
    }

    /// What was lost since the last call, by reason.
    pub fn take_losses(&self) -> [(&'static str, u64); 2] {
        let mut inner = self.lock();
        let notices = std::mem::take(&mut inner.lost) + inner.losses.take(0);
        [("notices_full", notices), ("skipped_run", inner.programs.take_skipped())]
    }
}

fn listen(cgroups: &Weak<Cgroups>, ring: &OwnedFd) {
    loop {
        let _ = poll(&mut [PollFd::new(ring.as_fd(), PollFlags::POLLIN)], POLL_MILLISECONDS);
        let Some(cgroups) = cgroups.upgrade() else { return };
        let mut inner = cgroups.lock();
        inner.drain();
        inner.expire();
    }
}

impl Inner {
    fn drain(&mut self) {
        let now = clock::now();
        self.notices.drain(|record| {
            self.version += 1;
            match parse::<Notice>(record) {
                Some((notice, _)) if notice.parent == CgroupId::NONE => {
                    self.tree.remove(notice.id, now)
                }
                Some((notice, name)) => self.tree.add(
                    notice.id,
                    notice.parent,
                    name,
                    (!self.is_starting).then_some(now),
                    now,
                ),
                None => {}
            }
        });
    }

    fn expire(&mut self) {
        let now = clock::now();
        if now.since(self.expired) >= EXPIRY_GAP {
            self.expired = now;
            for id in self.tree.expire(now) {
                let _ = self.named.remove(&Plain(id));
            }
        }
    }

    /// Names the cgroup of every thread, going round again while the ring overflows.
    fn name_all(&mut self) -> io::Result<()> {
        self.lost += self.losses.take(0);
        self.walked = clock::now();
        for _ in 0..MAX_WALKS {
            self.walk.run()?;
            self.drain();
            if self.losses.take(0) == 0 {
                break;
            }
        }
        Ok(())
    }
}
