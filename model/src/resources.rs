//! What was behind a workload's waits for disks and memory. Only one that was held up has any.

use std::{ops::AddAssign, sync::Arc};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Resources {
    pub disks: Vec<Disk>,
    pub disk_limits: Vec<DiskLimit>,
    pub memory: Memory,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Load {
    pub requests: f64,
    pub bytes: f64,
    /// The time that the disk spent on them.
    pub busy_seconds: f64,
}

impl AddAssign for Load {
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.bytes += other.bytes;
        self.busy_seconds += other.busy_seconds;
    }
}

/// A disk that the workload uses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Disk {
    pub name: Arc<str>,
    pub own: Load,
    /// Of other workloads, and of the kernel for nobody that is known.
    pub others: Load,
    pub kernel: Load,
    /// Of its own requests, and what that would be on a quiet disk.
    pub latency_seconds: f64,
    pub quiet_seconds: f64,
}

/// A limit that was used up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DiskLimit {
    pub disk: Arc<str>,
    pub cgroup: String,
    pub is_v1: bool,
    pub is_for_writes: bool,
    /// Or else for requests.
    pub is_for_bytes: bool,
    pub a_second: f64,
    /// The waiting that it caused.
    pub seconds: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    /// The time that a shortage cost it, under a limit and on the node.
    pub limit_seconds: f64,
    pub node_seconds: f64,
    /// The last that it was seen at.
    pub limit: Option<MemoryLimit>,
    /// Of pages that it had had before, and had to read again.
    pub refaulted_bytes: f64,
    /// That figure may include other workloads' pages.
    pub is_estimate: bool,
    /// On a CPU.
    pub reclaim_seconds: f64,
    pub oom_kills: u64,
    /// What the workload that is blamed for the node's shortage has, as a share of the node's memory.
    pub culprit_share: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemoryLimit {
    pub cgroup: String,
    /// Such as `memory.max`.
    pub file: String,
    pub bytes: f64,
}

impl Resources {
    pub const MAX_DISKS: usize = 16;

    pub fn add(&mut self, later: &Self) {
        for disk in &later.disks {
            if let Some(sum) = self.disks.iter_mut().find(|sum| sum.name == disk.name) {
                sum.own += disk.own;
                sum.others += disk.others;
                sum.kernel += disk.kernel;
                sum.latency_seconds += disk.latency_seconds;
                sum.quiet_seconds += disk.quiet_seconds;
            } else if self.disks.len() < Self::MAX_DISKS {
                self.disks.push(disk.clone());
            }
        }
        for limit in &later.disk_limits {
            let key = |one: &DiskLimit| (one.disk.clone(), one.is_for_writes, one.is_for_bytes);
            if let Some(sum) = self.disk_limits.iter_mut().find(|sum| key(sum) == key(limit)) {
                *sum = DiskLimit { seconds: sum.seconds + limit.seconds, ..limit.clone() };
            } else if self.disk_limits.len() < Self::MAX_DISKS {
                self.disk_limits.push(limit.clone());
            }
        }
        self.memory.add(&later.memory);
    }
}

impl Memory {
    fn add(&mut self, later: &Self) {
        self.limit_seconds += later.limit_seconds;
        self.node_seconds += later.node_seconds;
        self.limit = later.limit.clone().or(self.limit.take());
        self.refaulted_bytes += later.refaulted_bytes;
        self.is_estimate |= later.is_estimate;
        self.reclaim_seconds += later.reclaim_seconds;
        self.oom_kills = self.oom_kills.saturating_add(later.oom_kills);
        self.culprit_share = later.culprit_share.or(self.culprit_share);
    }
}
