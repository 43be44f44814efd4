//! Finds the workloads behind requests that kernel threads made.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use stallscope_ebpf::{
    causes::{Dirtier, Requests, Source},
    cgroups::CgroupId,
    workload::WorkloadId,
};
use stallscope_model::Load;

use super::{
    devices::Devices,
    division::{Use, Users},
};
use crate::{
    offcpu::causes::Look,
    platform::workload::{Controller, c_text},
};

/// In seconds. Dirty pages are written within half a minute, or were deleted.
const DIRTY_HALF_LIFE: f64 = 15.0;
const NEGLIGIBLE_BYTES: f64 = 4096.0;

#[derive(Default)]
pub struct Owners {
    /// By disk, the bytes that each has dirtied and that weren't seen to be written.
    dirty: FxHashMap<Arc<str>, FxHashMap<WorkloadId, f64>>,
    /// By a cgroup of the v1 controller, its only workload.
    members: FxHashMap<CgroupId, Option<WorkloadId>>,
}

impl Owners {
    pub fn note_dirtied(
        &mut self,
        dirtied: &[(Dirtier, u64)],
        scale: f64,
        length: f64,
        devices: &Devices,
    ) {
        let decay = (-length / DIRTY_HALF_LIFE).exp2();
        self.dirty.retain(|_, dirtiers| {
            dirtiers.values_mut().for_each(|bytes| *bytes *= decay);
            dirtiers.retain(|_, bytes| *bytes > NEGLIGIBLE_BYTES);
            !dirtiers.is_empty()
        });
        let mut disks = FxHashMap::default();
        for &(Dirtier { workload_id, device }, bytes) in dirtied {
            let number = format!("{}:{}", device >> 20, device & 0xf_ffff);
            for disk in &*disks.entry(device).or_insert_with(|| devices.disks_under(&number)) {
                let dirtiers = self.dirty.entry(Arc::clone(disk)).or_default();
                *dirtiers.entry(workload_id).or_default() += scale * bytes as f64;
            }
        }
    }

    /// By disk. The counts are multiplied by `scale`.
    pub fn sort_out(
        &mut self,
        requests: &[(Source, Requests)],
        scale: f64,
        look: &Look,
        controller: &Controller,
    ) -> FxHashMap<Arc<str>, Users> {
        let is_v1 = |cgroup: &CgroupId| cgroup.0 & CgroupId::V1 != 0;
        let cgroups: Vec<_> =
            requests.iter().map(|(source, _)| source.cgroup).filter(is_v1).collect();
        if cgroups.iter().any(|cgroup| !self.members.contains_key(cgroup)) {
            self.find_members(&cgroups, look, controller);
        }
        // A process or a command shares its cgroup, so who dirtied the pages has to tell.
        let followed = look
            .resolver
            .workload(WorkloadId::FOLLOWED)
            .and_then(|_| look.folder(controller, WorkloadId::FOLLOWED)?.id());
        let mut disks = FxHashMap::<Arc<str>, Users>::default();
        for (Source { workload_id, cgroup, .. }, tally) in requests {
            let owner = match *workload_id {
                WorkloadId::UNKNOWN if Some(cgroup.0 & !CgroupId::V1) == followed => None,
                WorkloadId::UNKNOWN if is_v1(cgroup) => self.members[cgroup],
                // One without threads stands for several workloads.
                WorkloadId::UNKNOWN => {
                    Some(WorkloadId::of(*cgroup)).filter(|id| look.present.contains(id))
                }
                known => Some(known),
            };
            let users = disks
                .entry(c_text(&tally.disk).into())
                .or_insert_with(|| Users { all: FxHashMap::default(), shortest: f64::MAX });
            users.shortest = users.shortest.min(seconds(tally.shortest));
            *users.all.entry(owner.unwrap_or(WorkloadId::KERNEL)).or_default() +=
                as_use(tally).times(scale);
        }
        for (name, users) in &mut disks {
            self.dirty.get_mut(name).into_iter().for_each(|dirty| share_writeback(users, dirty));
            share_flushes(users);
        }
        disks
    }

    fn find_members(&mut self, cgroups: &[CgroupId], look: &Look, controller: &Controller) {
        self.members.clear();
        for &id in look.present.iter().filter(|id| id.cgroup().is_some()) {
            if let Some(number) = look.folder(controller, id).and_then(|folder| folder.id()) {
                let member = self.members.entry(CgroupId(number | CgroupId::V1));
                member.and_modify(|only| *only = None).or_insert(Some(id));
            }
        }
        cgroups.iter().for_each(|&cgroup| _ = self.members.entry(cgroup).or_default());
    }
}

fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

fn as_use(tally: &Requests) -> Use {
    let bytes = (tally.read_bytes + tally.written_bytes) as f64;
    Use {
        load: Load { requests: tally.count as f64, bytes, busy_seconds: seconds(tally.busy) },
        read_bytes: tally.read_bytes as f64,
        latency: seconds(tally.latency),
        read_latency: seconds(tally.read_latency),
    }
}

fn written(used: &Use) -> f64 {
    (used.load.bytes - used.read_bytes).max(0.0)
}

/// A flush takes as long as there is to write, whoever asks for it.
fn share_flushes(users: &mut Users) {
    let Some(flushes) = users.all.remove(&Source::FLUSHES) else { return };
    let all: f64 = users.all.values().map(written).sum();
    for used in users.all.values_mut().filter(|_| all > 0.0) {
        used.load.busy_seconds += flushes.load.busy_seconds * written(used) / all;
    }
}

/// Gives the kernel's writes to those who dirtied the pages, and nobody more than it dirtied: the
/// rest may be of pages from before the agent started.
fn share_writeback(users: &mut Users, dirty: &mut FxHashMap<WorkloadId, f64>) {
    for (id, bytes) in dirty.iter_mut() {
        *bytes = (*bytes - users.all.get(id).map_or(0.0, written)).max(0.0);
    }
    let Some(kernel) =
        users.all.get(&WorkloadId::KERNEL).copied().filter(|used| written(used) > 0.0)
    else {
        return;
    };
    let whole = dirty.values().sum::<f64>().max(written(&kernel));
    let mut left = 1.0;
    for (&id, bytes) in dirty.iter_mut().filter(|(_, bytes)| **bytes > 0.0) {
        let taken = written(&kernel) * *bytes / whole;
        *bytes -= taken;
        let share = taken / kernel.load.bytes;
        left -= share;
        *users.all.entry(id).or_default() +=
            Use { read_bytes: 0.0, read_latency: 0.0, ..kernel.times(share) };
    }
    users.all.insert(WorkloadId::KERNEL, kernel.times(left.max(0.0)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nobody_gets_more_of_the_writeback_than_it_dirtied_and_did_not_write_itself() {
        let wrote = |bytes| Use {
            load: Load { requests: 1.0, bytes, busy_seconds: bytes / 100.0 },
            ..Use::default()
        };
        let (database, logger) = (WorkloadId(5), WorkloadId(6));
        let all =
            [(WorkloadId::KERNEL, wrote(800.0)), (database, wrote(50.0))].into_iter().collect();
        let mut users = Users { all, shortest: 0.0 };
        share_writeback(&mut users, &mut [(database, 50.0), (logger, 100.0)].into_iter().collect());
        let busy =
            [database, logger, WorkloadId::KERNEL].map(|id| users.all[&id].load.busy_seconds);
        assert_eq!(busy, [0.5, 1.0, 7.0]);
    }
}
