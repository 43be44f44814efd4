//! The memory controller's files, and the node's counters.

use procfs::Meminfo;
use stallscope_ebpf::workload::WorkloadId;
use stallscope_model::{MemoryLimit, Moment};

use crate::{
    offcpu::causes::Look,
    platform::{
        Host, clock,
        workload::{Controller, Folder, counter},
    },
};

/// Of the node's memory, that is free or in caches.
const LOW: f64 = 0.2;
/// Cgroup v1 shows a little under twice this.
const NO_V1_LIMIT: u64 = 1 << 62;

fn sum(text: &str, names: [&str; 2]) -> Option<u64> {
    names.into_iter().filter_map(|name| counter(text, name)).reduce(u64::saturating_add)
}

const REFAULTS: [&str; 2] = ["workingset_refault_file", "workingset_refault_anon"];

pub struct Node {
    pub refaults: u64,
    /// Pages that kswapd has looked at. Newer kernels count reclaim under a limit in `pgscan_direct`.
    pub scanned: u64,
}

impl Node {
    pub fn read(host: &Host) -> Self {
        let text = host.proc_text("vmstat").unwrap_or_default();
        Self {
            refaults: sum(&text, REFAULTS).unwrap_or(0),
            scanned: counter(&text, "pgscan_kswapd").unwrap_or(0),
        }
    }

    /// kswapd also runs on every node whose page cache is full, and that lacks nothing.
    pub fn is_short(&self, earlier: &Self, host: &Host) -> bool {
        let is_low =
            |all: Meminfo| (all.mem_available.unwrap_or(0) as f64) < LOW * all.mem_total as f64;
        self.scanned > earlier.scanned && host.parse("meminfo").is_some_and(is_low)
    }
}

#[derive(Clone)]
pub struct Reading {
    pub at: Moment,
    /// Of the cgroup and its ancestors.
    limits: Vec<Limit>,
    /// Or else the cgroup may hold other workloads too.
    pub is_own: bool,
    /// In pages. Cgroup v1 has the counter since Linux 6.0.
    pub refaults: Option<u64>,
    /// The pages that it has given up. On v1, also those that it has freed.
    pub evictions: u64,
    pub oom_kills: u64,
    /// The bytes that can't be dropped from memory.
    pub size: u64,
}

impl Reading {
    pub fn take(id: WorkloadId, look: &Look, controller: &Controller) -> Option<Self> {
        // On v2, the controller may end above the workload.
        let (folder, stat) = look.folder(controller, id)?.ancestors().find_map(|folder| {
            let stat = folder.read("memory.stat")?;
            Some((folder, stat))
        })?;
        let [events, anonymous] = if controller.is_v1 {
            ["memory.oom_control", "rss"]
        } else {
            ["memory.events", "anon"]
        };
        Some(Self {
            at: clock::now(),
            is_own: look.resolver.workload(id).is_some_and(|one| *one.path == folder.cgroup),
            refaults: sum(&stat, REFAULTS),
            evictions: counter(&stat, if controller.is_v1 { "pgpgout" } else { "pgsteal" })
                .unwrap_or(0),
            oom_kills: counter(&folder.read(events).unwrap_or_default(), "oom_kill").unwrap_or(0),
            size: sum(&stat, [anonymous, "shmem"]).unwrap_or(0),
            limits: folder
                .ancestors()
                .flat_map(|one| Limit::read(&one, controller.is_v1))
                .collect(),
        })
    }

    /// The limit that it has run into since an `earlier` reading; and whether that is a
    /// `memory.high`, at which the kernel puts threads to sleep.
    pub fn limit_reached(&self, earlier: &Self) -> Option<(MemoryLimit, bool)> {
        let hits = |now: &Limit| {
            let then = earlier.limits.iter().find(|then| then.limit == now.limit);
            now.hits.saturating_sub(then.map_or(0, |then| then.hits))
        };
        let most =
            self.limits.iter().filter(|limit| hits(limit) > 0).max_by_key(|limit| hits(limit))?;
        Some((most.limit.clone(), most.limit.file == "memory.high"))
    }
}

#[derive(Clone)]
struct Limit {
    limit: MemoryLimit,
    /// How often it was reached.
    hits: u64,
}

impl Limit {
    fn read(folder: &Folder, is_v1: bool) -> Vec<Self> {
        let files: &[_] =
            if is_v1 { &["limit_in_bytes", "memsw.limit_in_bytes"] } else { &["max", "high"] };
        let read = |name: &&str| {
            let file = format!("memory.{name}");
            // "max" doesn't parse.
            let bytes = folder.number(&file).filter(|&bytes| bytes < NO_V1_LIMIT)? as f64;
            let hits = match is_v1 {
                true => folder.number(&file.replace("limit_in_bytes", "failcnt")),
                false => counter(&folder.read("memory.events.local")?, name),
            }?;
            Some(Self { limit: MemoryLimit { cgroup: folder.cgroup.clone(), file, bytes }, hits })
        };
        files.iter().filter_map(read).collect()
    }
}
