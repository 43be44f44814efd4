//! `io.max` and `blkio.throttle.*`, and how much of them is used.

use std::time::Duration;

use rustc_hash::FxHashMap;
use stallscope_ebpf::workload::WorkloadId;
use stallscope_model::{DiskLimit, Moment};

use super::devices::Devices;
use crate::{
    offcpu::causes::Look,
    platform::{
        clock,
        workload::{Controller, Folder},
    },
};

/// An older reading says little of the present rate.
const MAX_AGE: Duration = Duration::from_secs(20);
/// Of a limit, while the workload waits. The kernel rounds in its own favour, much so at low rates.
const USED_UP: f64 = 0.6;
/// Of a limit, over a whole batch.
const ALWAYS_USED_UP: f64 = 0.85;
/// Of the time. Briefer bursts can't be told from other waits.
const LEAST_AT_LIMIT: f64 = 0.25;
/// Of its waiting.
const BEFORE_DISK: f64 = 0.3;

/// Whether it is for writes, and for bytes.
const KINDS: [(bool, bool); 4] = [(false, false), (false, true), (true, false), (true, true)];

/// A limit on a device that is known by its number, and the count that it applies to.
type Reading = (DiskLimit, u64);

#[derive(Default)]
pub struct Limits(FxHashMap<WorkloadId, (Moment, Vec<Reading>)>);

impl Limits {
    /// Those that apply to a workload, each with the share of it that was used since the last call.
    pub fn read(
        &mut self,
        id: WorkloadId,
        look: &Look,
        controller: &Controller,
    ) -> Vec<(DiskLimit, f64)> {
        let Some(own) = look.folder(controller, id) else { return Vec::new() };
        // On v1, a limit doesn't apply to a cgroup's children.
        let folders = own.ancestors().take(if controller.is_v1 { 1 } else { usize::MAX });
        let read = if controller.is_v1 { read_v1 } else { read_v2 };
        let readings: Vec<_> = folders.flat_map(|folder| read(&folder)).collect();
        let now = clock::now();
        let (then, earlier) = self.0.insert(id, (now, readings.clone())).unwrap_or_default();
        let used = |(limit, count): Reading| {
            let (_, before) = earlier.iter().find(|(same, _)| *same == limit)?;
            let allowed = limit.a_second * now.since(then).as_secs_f64();
            Some((limit, count.saturating_sub(*before) as f64 / allowed))
        };
        readings.into_iter().filter_map(used).collect()
    }

    pub fn forget_old(&mut self) {
        let now = clock::now();
        self.0.retain(|_, (at, readings)| !readings.is_empty() && now.since(*at) < MAX_AGE);
    }
}

/// The limit that explains the time `before_disk`, and whether it was used up all along.
pub fn reached(
    used: Vec<(DiskLimit, f64)>,
    (waited, before_disk): (f64, f64),
    (length, is_contended): (f64, bool),
    devices: &Devices,
) -> Option<(DiskLimit, bool)> {
    let (limit, share) = used.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
    // Behind others, a commit's wait for the journal is before the disk too.
    let at_limit = if is_contended { 1.0 } else { (waited / length).clamp(LEAST_AT_LIMIT, 1.0) };
    let is_reached = share >= USED_UP * at_limit && before_disk >= BEFORE_DISK * waited;
    let limit = DiskLimit { disk: devices.name(&limit.disk), seconds: before_disk, ..limit };
    is_reached.then_some((limit, share >= ALWAYS_USED_UP))
}

fn limit(
    folder: &Folder,
    is_v1: bool,
    device: &str,
    kind: (bool, bool),
    rate: &str,
) -> Option<DiskLimit> {
    Some(DiskLimit {
        disk: device.into(),
        cgroup: folder.cgroup.clone(),
        is_v1,
        is_for_writes: kind.0,
        is_for_bytes: kind.1,
        a_second: rate.parse().ok().filter(|&rate| rate > 0.0)?,
        seconds: 0.0,
    })
}

/// Both files have lines such as `254:0 rbps=max wbps=1048576`.
fn read_v2(folder: &Folder) -> Vec<Reading> {
    fn value<'a>(line: &'a str, key: &str) -> Option<&'a str> {
        line.split(' ').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
    }
    let Some(limits) = folder.read("io.max").filter(|text| !text.is_empty()) else {
        return Vec::new();
    };
    let stats = folder.read("io.stat").unwrap_or_default();
    let read = |(line, kind): (&str, (bool, bool))| {
        let device = line.split(' ').next()?;
        let way = if kind.0 { "w" } else { "r" };
        let [rate, count] = if kind.1 { ["bps", "bytes"] } else { ["iops", "ios"] };
        let limit = limit(folder, false, device, kind, value(line, &format!("{way}{rate}"))?)?;
        let stat = stats.lines().find(|line| line.split(' ').next() == Some(device));
        let count = stat.and_then(|stat| value(stat, &format!("{way}{count}"))?.parse().ok());
        Some((limit, count.unwrap_or(0)))
    };
    limits.lines().flat_map(|line| KINDS.map(|kind| (line, kind))).filter_map(read).collect()
}

fn read_v1(folder: &Folder) -> Vec<Reading> {
    let mut readings = Vec::new();
    for kind in KINDS {
        let [way, title] = if kind.0 { ["write", "Write"] } else { ["read", "Read"] };
        let [rate, counts] = if kind.1 { ["bps", "service_bytes"] } else { ["iops", "serviced"] };
        let limits =
            folder.read(&format!("blkio.throttle.{way}_{rate}_device")).unwrap_or_default();
        for (device, rate) in limits.lines().filter_map(|line| line.split_once(' ')) {
            let stats = folder.read(&format!("blkio.throttle.io_{counts}")).unwrap_or_default();
            let count = crate::platform::workload::counter(&stats, &format!("{device} {title}"));
            readings.extend(
                limit(folder, true, device, kind, rate).map(|one| (one, count.unwrap_or(0))),
            );
        }
    }
    readings
}
