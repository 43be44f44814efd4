//! Finds the workload that has taken the node's memory.

use std::time::Duration;

use procfs::Meminfo;
use rustc_hash::FxHashMap;
use stallscope_ebpf::workload::WorkloadId;
use stallscope_model::Moment;

use super::files::Reading;
use crate::platform::{Host, clock};

const INTERVAL: Duration = Duration::from_secs(300);
/// Of the node's memory: what makes a workload the culprit if it has grown by that, or else has that.
const GROWN: f64 = 0.1;
const HELD: f64 = 0.5;
/// In either case, it has this many times as much as the next.
const STANDS_OUT: f64 = 3.0;

type Sizes = FxHashMap<WorkloadId, f64>;

#[derive(Default)]
pub struct Growth {
    /// At the last two looks while memory wasn't short. Growth counts from the earlier.
    earlier: Sizes,
    later: Option<Sizes>,
    looked: Moment,
}

fn sizes(readings: &FxHashMap<WorkloadId, Reading>) -> Sizes {
    let own = readings.iter().filter(|(_, reading)| reading.is_own);
    own.map(|(&id, reading)| (id, reading.size as f64)).collect()
}

fn standing_out(all: impl Iterator<Item = (WorkloadId, f64)>, least: f64) -> Option<WorkloadId> {
    let mut all: Vec<_> = all.collect();
    all.sort_by(|a, b| b.1.total_cmp(&a.1));
    let next = all.get(1).map_or(0.0, |&(_, bytes)| bytes);
    all.first().filter(|(_, bytes)| *bytes >= least.max(STANDS_OUT * next)).map(|&(id, _)| id)
}

impl Growth {
    pub fn is_due(&self) -> bool {
        clock::now().since(self.looked) >= INTERVAL
    }

    pub fn note_calm(&mut self, readings: &FxHashMap<WorkloadId, Reading>) {
        self.looked = clock::now();
        self.earlier = self.later.replace(sizes(readings)).unwrap_or_else(|| sizes(readings));
    }

    /// With the share of the node's memory that it has.
    pub fn culprit(
        &self,
        readings: &FxHashMap<WorkloadId, Reading>,
        host: &Host,
    ) -> Option<(WorkloadId, f64)> {
        let total = host.parse::<Meminfo>("meminfo")?.mem_total as f64;
        let now = sizes(readings);
        self.choose(&now, total).map(|id| (id, now[&id] / total))
    }

    fn choose(&self, now: &Sizes, total: f64) -> Option<WorkloadId> {
        let grown =
            now.iter().map(|(&id, size)| (id, size - self.earlier.get(&id).unwrap_or(&0.0)));
        // A restarted container is new, but takes only what its former self has left.
        if now.values().sum::<f64>() - self.earlier.values().sum::<f64>() >= GROWN * total {
            standing_out(grown, GROWN * total)
        } else {
            standing_out(now.iter().map(|(&id, &size)| (id, size)), HELD * total)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn culprit(earlier: [f64; 3], now: [f64; 3]) -> Option<u64> {
        let sizes = |all: [f64; 3]| (0..).map(WorkloadId).zip(all).collect();
        Growth { earlier: sizes(earlier), ..Growth::default() }
            .choose(&sizes(now), 100.0)
            .map(|id| id.0)
    }

    #[test]
    fn the_one_that_grew_is_blamed_before_the_largest_and_of_two_that_grew_neither() {
        assert_eq!(culprit([70.0, 1.0, 1.0], [70.0, 20.0, 1.0]), Some(1));
        assert_eq!(culprit([70.0, 1.0, 1.0], [70.0, 12.0, 12.0]), None);
        assert_eq!(culprit([70.0, 9.0, 9.0], [70.0, 9.0, 9.0]), Some(0));
        assert_eq!(culprit([30.0, 20.0, 0.0], [30.0, 0.0, 20.0]), None);
        assert_eq!(culprit([55.0, 35.0, 1.0], [55.0, 35.0, 1.0]), None);
    }
}
