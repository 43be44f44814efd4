//! The kernel's own account of the time that BPF programs take.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aya::programs::loaded_programs;
use aya::sys::{Stats, enable_stats};

/// The kernel keeps the statistics until the result is dropped.
pub fn enable() -> Result<OwnedFd> {
    enable_stats(Stats::RunTime).context("can't turn on BPF run-time statistics")
}

pub fn ensure_off() -> Result<()> {
    let setting = fs::read_to_string("/proc/sys/kernel/bpf_stats_enabled")?;
    ensure!(
        setting.trim() == "0",
        "kernel.bpf_stats_enabled is on, which would add to every slowdown; set it to 0"
    );
    Ok(())
}

/// The IDs of the BPF programs that a process holds.
#[derive(Default)]
pub struct Held {
    pub loaded: BTreeSet<u32>,
    /// Those of them that it has attached through a link.
    pub linked: BTreeSet<u32>,
}

impl Held {
    pub fn by(pid: u32) -> Result<Self> {
        let mut held = Self::default();
        for descriptor in fs::read_dir(format!("/proc/{pid}/fdinfo"))? {
            // A descriptor may close while we look.
            let info = fs::read_to_string(descriptor?.path()).unwrap_or_default();
            let field = |name| info.lines().find_map(|line| line.strip_prefix(name));
            if let Some(id) = field("prog_id:") {
                let id = id.trim().parse()?;
                held.loaded.insert(id);
                held.linked.extend(field("link_type:").map(|_| id));
            }
        }
        Ok(held)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub time: Duration,
    pub runs: u64,
}

/// Usage by program name.
pub struct Snapshot(pub BTreeMap<String, Usage>);

impl Snapshot {
    pub fn take(ids: &BTreeSet<u32>) -> Result<Self> {
        let mut programs = BTreeMap::<String, Usage>::new();
        let mut found = 0;
        // Other processes' programs may vanish during the walk.
        for info in loaded_programs().flatten().filter(|info| ids.contains(&info.id())) {
            let name = String::from_utf8_lossy(info.name()).into_owned();
            let usage = programs.entry(name).or_default();
            usage.time += info.run_time();
            usage.runs += info.run_count();
            found += 1;
        }
        ensure!(found == ids.len(), "only {found} of its {} BPF programs are left", ids.len());
        Ok(Self(programs))
    }

    pub fn since(mut self, earlier: &Self) -> Self {
        for (name, usage) in &mut self.0 {
            let before = earlier.0.get(name).copied().unwrap_or_default();
            usage.time -= before.time;
            usage.runs -= before.runs;
        }
        self
    }
}
