//! The controllers' files, in either version.

use std::fs;

use anyhow::{Context, Result};

use super::cgroup::Cgroup;

/// The length of a quota's period, in seconds.
pub const PERIOD: f64 = 0.1;

impl Cgroup {
    pub fn weight_file(&self) -> &'static str {
        if self.controls().is_v2() { "cpu.weight" } else { "cpu.shares" }
    }

    /// The versions have different scales, but 2 to 10,000 is within both.
    pub fn set_weight(&self, weight: u32) -> Result<()> {
        self.controls().write(self.weight_file(), &weight.to_string()).map(drop)
    }

    /// Gives it a hundred times the usual weight, against whatever else the machine is doing.
    pub fn favour(&self) -> Result<()> {
        self.set_weight(if self.controls().is_v2() { 10_000 } else { 102_400 })
    }

    pub fn set_quota(&self, cpus: f64) -> Result<()> {
        let (quota, period) = ((cpus * PERIOD * 1e6).round(), (PERIOD * 1e6).round());
        let files = self.controls();
        if files.is_v2() {
            files.write("cpu.max", &format!("{quota} {period}"))?;
        } else {
            files.write("cpu.cfs_period_us", &period.to_string())?;
            files.write("cpu.cfs_quota_us", &quota.to_string())?;
        }
        Ok(())
    }

    /// The seconds that `cpu.stat` counts, which are summed over CPUs and not over threads.
    pub fn throttled(&self) -> Result<f64> {
        Ok(if self.controls().is_v2() {
            self.controls().statistic("cpu.stat", "throttled_usec ")? / 1e6
        } else {
            self.controls().statistic("cpu.stat", "throttled_time ")? / 1e9
        })
    }

    pub fn set_memory_limit(&self, bytes: usize) -> Result<()> {
        let files = self.under("memory");
        let file = if files.is_v2() { "memory.max" } else { "memory.limit_in_bytes" };
        files.write(file, &bytes.to_string()).map(drop)
    }

    pub fn times_at_memory_limit(&self) -> Result<f64> {
        let files = self.under("memory");
        if files.is_v2() {
            files.statistic("memory.events", "max ")
        } else {
            files.statistic("memory.failcnt", "")
        }
    }

    /// `key` is one of those of `io.max`, such as `wbps`. `disk` is a number, such as `254:0`.
    pub fn set_disk_limit(&self, disk: &str, key: &str, rate: u64) -> Result<()> {
        let files = self.under("io");
        if files.is_v2() {
            return files.write("io.max", &format!("{disk} {key}={rate}")).map(drop);
        }
        let way = if key.starts_with('w') { "write" } else { "read" };
        files
            .write(&format!("blkio.throttle.{way}_{}_device", &key[1..]), &format!("{disk} {rate}"))
            .map(drop)
    }

    fn statistic(&self, file: &str, key: &str) -> Result<f64> {
        let text = fs::read_to_string(self.dir().join(file))?;
        let value = text.lines().find_map(|line| line.strip_prefix(key));
        Ok(value.with_context(|| format!("no {key:?} in {file}"))?.parse()?)
    }
}
