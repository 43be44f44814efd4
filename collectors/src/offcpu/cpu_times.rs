//! Steal and interrupt time, which the scheduler's events don't show: a thread counts as running
//! through both.

use std::path::PathBuf;

use procfs::{FromReadSI, KernelStats};
use stallscope_model::NodeCpu;

use crate::platform::Host;

pub struct CpuTimes {
    path: PathBuf,
    /// Since boot.
    last: Option<NodeCpu>,
}

impl CpuTimes {
    pub fn new(host: &Host) -> Self {
        let mut times = Self { path: host.procfs.join("stat"), last: None };
        times.last = times.read();
        times
    }

    fn read(&self) -> Option<NodeCpu> {
        let ticks = KernelStats::from_file(&self.path, procfs::current_system_info()).ok()?.total;
        let seconds = |ticks: u64| ticks as f64 / procfs::ticks_per_second() as f64;
        let steal = seconds(ticks.steal.unwrap_or(0));
        let interrupts = seconds(ticks.irq.unwrap_or(0)) + seconds(ticks.softirq.unwrap_or(0));
        Some(NodeCpu {
            busy: seconds(ticks.user)
                + seconds(ticks.nice)
                + seconds(ticks.system)
                + steal
                + interrupts,
            steal,
            interrupts,
            idle: seconds(ticks.idle) + seconds(ticks.iowait.unwrap_or(0)),
        })
    }

    /// What was gained since the last call.
    pub fn take(&mut self) -> NodeCpu {
        let now = self.read();
        let Some((now, last)) = now.zip(std::mem::replace(&mut self.last, now)) else {
            return NodeCpu::default();
        };
        let gain = |pick: fn(NodeCpu) -> f64| (pick(now) - pick(last)).max(0.0);
        NodeCpu {
            busy: gain(|cpu| cpu.busy),
            steal: gain(|cpu| cpu.steal),
            interrupts: gain(|cpu| cpu.interrupts),
            idle: gain(|cpu| cpu.idle),
        }
    }
}
