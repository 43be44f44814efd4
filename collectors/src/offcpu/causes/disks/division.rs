//! Divides one workload's waiting among its disks, and on each among those who kept it busy.

use std::{ops::AddAssign, sync::Arc};

use rustc_hash::FxHashMap;
use stallscope_ebpf::workload::WorkloadId;
use stallscope_model::{Disk, Load};

use super::devices::Layer;

/// A commit also waits for the journal's requests. Waiting past this many times the latency of its
/// own is for something else, such as a remote file system.
const MOST_PER_LATENCY: f64 = 10.0;
/// A disk that was never idle has shown no quiet latency. No working one needs more than this.
const MAX_QUIET: f64 = 0.01;
const NEVER_IDLE: f64 = 0.95;
/// Short waits do harm too, if others keep the disk busy for most of the time, and have made them this
/// many times as long as on a quiet disk, and this long.
const TIMES_QUIET: f64 = 4.0;
const HARMFUL_LATENCY: f64 = 0.001;

/// One workload's requests to one disk. Times are in seconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Use {
    pub load: Load,
    pub read_bytes: f64,
    pub latency: f64,
    pub read_latency: f64,
}

impl Use {
    pub fn times(self, factor: f64) -> Self {
        let Load { requests, bytes, busy_seconds } = self.load;
        Self {
            load: Load {
                requests: requests * factor,
                bytes: bytes * factor,
                busy_seconds: busy_seconds * factor,
            },
            read_bytes: self.read_bytes * factor,
            latency: self.latency * factor,
            read_latency: self.read_latency * factor,
        }
    }
}

impl AddAssign for Use {
    fn add_assign(&mut self, other: Self) {
        self.load += other.load;
        self.read_bytes += other.read_bytes;
        self.latency += other.latency;
        self.read_latency += other.read_latency;
    }
}

/// Of one disk.
pub struct Users {
    pub all: FxHashMap<WorkloadId, Use>,
    /// The shortest latency.
    pub shortest: f64,
}

#[derive(Debug)]
pub struct Part {
    pub culprit: Option<WorkloadId>,
    pub disk: Option<Arc<str>>,
    pub seconds: f64,
    pub held_up: f64,
}

/// The parts add up to `waited`, of which `long` was in long waits.
pub fn divide(
    victim: WorkloadId,
    (waited, long): (f64, f64),
    disks: &FxHashMap<Arc<str>, Users>,
    layers: &[Layer],
    length: f64,
) -> (Vec<Part>, Vec<Disk>) {
    let figures =
        |(name, users)| Some((figures(victim, waited, (name, users), layers, length)?, users));
    let used: Vec<(Disk, &Users)> = disks.iter().filter_map(figures).collect();
    let latency: f64 = used.iter().map(|(disk, _)| disk.latency_seconds).sum();
    let explained = waited.min(MOST_PER_LATENCY * latency);
    let long_share = if waited > 0.0 { (long / waited).min(1.0) } else { 0.0 };
    let mut parts = Vec::new();
    for (disk, users) in &used {
        let seconds = explained * disk.latency_seconds / latency;
        let others = disk.others.busy_seconds + disk.kernel.busy_seconds;
        let busy = disk.own.busy_seconds + others;
        // Each request that it has underway waits at most for as long as the disk works for others.
        let underway = (disk.latency_seconds / busy).max(1.0);
        let behind_others = (disk.latency_seconds - disk.quiet_seconds).min(underway * others);
        let excess = seconds * behind_others / disk.latency_seconds;
        let is_harmed = disk.latency_seconds >= TIMES_QUIET * disk.quiet_seconds
            && disk.latency_seconds >= HARMFUL_LATENCY * disk.own.requests
            && others > busy.max(length) / 2.0;
        let mut own = seconds;
        let mut add = |culprit, seconds: f64, harm: f64| {
            let disk = Some(Arc::clone(&disk.name));
            parts.push(Part { culprit: Some(culprit), disk, seconds, held_up: seconds * harm });
        };
        for (&id, theirs) in users.all.iter().filter(|(id, _)| **id != victim && others > 0.0) {
            let share = excess * theirs.load.busy_seconds / others;
            own -= share;
            add(id, share, if is_harmed { 1.0 } else { long_share });
        }
        add(victim, own.max(0.0), long_share);
    }
    let seconds = waited - explained;
    parts.push(Part { culprit: None, disk: None, seconds, held_up: seconds * long_share });
    parts.retain(|part| part.seconds > 0.0);
    (parts, used.into_iter().map(|(disk, _)| disk).collect())
}

/// `None` if the victim doesn't use that disk.
fn figures(
    victim: WorkloadId,
    waited: f64,
    (name, users): (&Arc<str>, &Users),
    layers: &[Layer],
    length: f64,
) -> Option<Disk> {
    let own = users.all.get(&victim).filter(|own| own.latency > 0.0)?;
    let mut disk = Disk { name: Arc::clone(name), latency_seconds: own.latency, ..Disk::default() };
    for (&id, theirs) in &users.all {
        *match id {
            _ if id == victim => &mut disk.own,
            WorkloadId::KERNEL => &mut disk.kernel,
            _ => &mut disk.others,
        } += theirs.load;
    }
    let busy = disk.own.busy_seconds + disk.others.busy_seconds + disk.kernel.busy_seconds;
    let quiet =
        if busy >= NEVER_IDLE * length { users.shortest.min(MAX_QUIET) } else { users.shortest };
    disk.quiet_seconds = (quiet * own.load.requests).min(own.latency);
    // A layer's statistics are of all who use it, so they are the victim's only if it is the disk's
    // main user, and has waited long enough for that.
    let requests = disk.own.requests + disk.others.requests + disk.kernel.requests;
    let below = users.all.values().map(|used| used.latency).sum::<f64>() / requests;
    let added = |layer: &Layer| (layer.latency - below) * own.load.requests;
    let slow = layers.iter().filter(|layer| {
        layer.disks.contains(name)
            && layer.latency > 3.0 * below
            && disk.own.busy_seconds >= busy / 2.0
            && waited - own.latency > added(layer).min(length) / 2.0
    });
    if let Some(layer) = slow.max_by(|a, b| a.latency.total_cmp(&b.latency)) {
        disk.name = Arc::clone(&layer.name);
        disk.latency_seconds += added(layer);
        disk.quiet_seconds += added(layer);
        disk.own.busy_seconds = disk.own.busy_seconds.max(added(layer).min(length));
    }
    Some(disk)
}

#[cfg(test)]
mod tests {
    use super::*;

    const VICTIM: WorkloadId = WorkloadId(5);

    fn using(requests: f64, each: f64, busy_seconds: f64) -> Use {
        let load = Load { requests, bytes: 4096.0 * requests, busy_seconds };
        Use { load, latency: requests * each, ..Use::default() }
    }

    /// A name, the shortest latency and the users.
    type Staged = (&'static str, f64, Vec<(u64, Use)>);

    fn blame(waited: f64, disks: Vec<Staged>) -> FxHashMap<Option<u64>, f64> {
        let disks = disks.into_iter().map(|(name, shortest, all)| {
            let all = all.into_iter().map(|(id, used)| (WorkloadId(id), used)).collect();
            (name.into(), Users { all, shortest })
        });
        let (parts, _) = divide(VICTIM, (waited, 0.0), &disks.collect(), &[], 10.0);
        assert!((parts.iter().map(|part| part.seconds).sum::<f64>() - waited).abs() < 1e-9);
        let rounded =
            |part: &Part| (part.culprit.map(|id| id.0), (part.seconds * 100.0).round() / 100.0);
        parts.iter().map(rounded).collect()
    }

    #[test]
    fn the_latency_above_the_quiet_level_goes_by_the_time_on_that_disk() {
        let shared = vec![
            (5, using(500.0, 0.01, 0.0)),
            (6, using(9e3, 0.01, 6.0)),
            (7, using(9e3, 0.01, 2.0)),
        ];
        let found =
            blame(5.0, vec![("a", 0.002, shared), ("b", 0.002, vec![(8, using(9e4, 0.01, 10.0))])]);
        assert_eq!(found, [(Some(5), 1.0), (Some(6), 3.0), (Some(7), 1.0)].into_iter().collect());
    }

    #[test]
    fn a_disk_that_is_always_slow_is_no_neighbours_fault() {
        let shared = vec![(5, using(100.0, 0.03, 2.0)), (6, using(200.0, 0.03, 5.0))];
        assert_eq!(blame(3.0, vec![("a", 0.03, shared)]), [(Some(5), 3.0)].into_iter().collect());
    }

    #[test]
    fn its_own_burst_is_not_the_fault_of_a_light_neighbour() {
        let shared = vec![(5, using(500.0, 0.008, 0.99)), (6, using(10.0, 0.001, 0.01))];
        assert_eq!(blame(4.0, vec![("a", 0.001, shared)])[&Some(6)], 0.04);
    }

    #[test]
    fn a_layer_whose_latency_is_a_neighbours_queue_is_not_slow() {
        let all = [(VICTIM, using(500.0, 0.01, 0.5)), (WorkloadId(6), using(9e3, 0.2, 9.5))];
        let disks = [("a".into(), Users { all: all.into_iter().collect(), shortest: 0.001 })];
        let layer = Layer { name: "dm-0".into(), disks: vec!["a".into()], latency: 0.7 };
        let (_, used) = divide(VICTIM, (20.0, 0.0), &disks.into_iter().collect(), &[layer], 10.0);
        assert_eq!(&*used[0].name, "a");
    }

    #[test]
    fn a_few_requests_do_not_explain_a_long_wait() {
        let shared = vec![(5, using(2.0, 0.01, 0.0)), (6, using(9e3, 0.01, 9.0))];
        assert_eq!(blame(9.0, vec![("a", 0.0, shared)])[&None], 8.8);
    }
}
