//! Block devices, and the device-mapper and md layers above them.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use procfs::DiskStat;
use rustc_hash::FxHashMap;

use crate::platform::{Host, host::trimmed};

const MAX_LAYERS: usize = 8;
/// Most layers add microseconds.
const SLOW_LAYER: f64 = 0.005;

/// It makes no requests of its own, so only the kernel's statistics show the time spent in it.
pub struct Layer {
    pub name: Arc<str>,
    pub disks: Vec<Arc<str>>,
    /// The mean in seconds, with that of the disks.
    pub latency: f64,
}

pub struct Devices {
    host: Host,
    /// By layer, its finished requests and their milliseconds.
    totals: FxHashMap<String, (u64, u64)>,
}

fn name_of(device: &Path) -> Option<Arc<str>> {
    Some(device.file_name()?.to_string_lossy().into())
}

impl Devices {
    pub fn new(host: &Host) -> Self {
        Self { host: host.clone(), totals: FxHashMap::default() }
    }

    fn folder(&self, number: &str) -> PathBuf {
        self.host.sysfs.join("dev/block").join(number)
    }

    /// For a number such as `254:0`.
    pub fn name(&self, number: &str) -> Arc<str> {
        let folder = fs::read_link(self.folder(number)).ok();
        folder.and_then(|folder| name_of(&folder)).unwrap_or_else(|| number.into())
    }

    /// The whole disks that a device's requests end up on.
    pub fn disks_under(&self, number: &str) -> Vec<Arc<str>> {
        let (mut level, mut disks) = (vec![self.folder(number)], Vec::new());
        for _ in 0..MAX_LAYERS {
            for mut device in std::mem::take(&mut level).iter().flat_map(fs::canonicalize) {
                if device.join("partition").exists() {
                    device.pop();
                }
                let known = level.len();
                // A multipath device has a queue of its own, and an NVMe one has paths in place of slaves.
                for below in ["slaves", "multipath"].map(|kind| fs::read_dir(device.join(kind))) {
                    level.extend(below.into_iter().flatten().flatten().map(|entry| entry.path()));
                }
                if level.len() == known || device.join("mq").exists() {
                    disks.extend(name_of(&device));
                }
            }
        }
        disks.sort();
        disks.dedup();
        disks
    }

    /// The disks in use whose requests have no start time.
    pub fn untimed(&self) -> Vec<Arc<str>> {
        let all = fs::read_dir(self.host.sysfs.join("block")).into_iter().flatten().flatten();
        let is_untimed = |disk: &PathBuf| {
            let read = |file| trimmed(disk.join(file)).unwrap_or_default();
            disk.join("mq").exists()
                && read("queue/iostats") == "0"
                && read("queue/scheduler").contains("[none]")
                && read("size") != "0"
        };
        all.map(|entry| entry.path()).filter(is_untimed).filter_map(|disk| name_of(&disk)).collect()
    }

    /// Since the last call.
    pub fn slow_layers(&mut self) -> Vec<Layer> {
        let text = self.host.proc_text("diskstats").unwrap_or_default();
        let lines = text.lines().filter(|line| line.contains(" dm-") || line.contains(" md"));
        let earlier = std::mem::take(&mut self.totals);
        let mut slow = Vec::new();
        for stat in lines.flat_map(DiskStat::from_line) {
            let now = (stat.reads + stat.writes, stat.time_reading + stat.time_writing);
            let then = earlier.get(&stat.name).copied().unwrap_or(now);
            let (count, time) = (now.0.saturating_sub(then.0), now.1.saturating_sub(then.1));
            let latency = time as f64 / 1e3 / count.max(1) as f64;
            if latency >= SLOW_LAYER {
                let disks = self.disks_under(&format!("{}:{}", stat.major, stat.minor));
                slow.push(Layer { name: stat.name.as_str().into(), disks, latency });
            }
            self.totals.insert(stat.name, now);
        }
        slow
    }
}
