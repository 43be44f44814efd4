//! Sorts out the waits that haven't ended: which are requests at all, and which hold a caller up.

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_ebpf::{
    sockets::{LASTING, Lasting, Way},
    workload::WorkloadId,
};

use super::targets;

/// The parts of one request come within this many nanoseconds. Otherwise it is a stream.
const BURST: u64 = 250_000_000;
/// A call that a request causes is made within an eighth of its own length, but within these times.
const PROMPT: [u64; 2] = [100_000_000, 1_000_000_000];
/// Times from before the agent, and those of busy connections, are in the kernel's ticks.
const SLACK: u64 = 10_000_000;

pub struct Wait {
    pub record: Lasting,
    pub start: u64,
    /// It is a call that was made for a request which is open too.
    pub holds_a_caller: bool,
}

/// The requests that were unread at the last look, and how far their servers had got.
#[derive(Default)]
pub struct Unread(FxHashSet<(u64, u32)>);

impl Unread {
    /// A reader that keeps up in batches has something unread at most times. It counts only if it
    /// hasn't moved.
    pub fn excuse_progress(&mut self, records: &mut [Lasting]) {
        let before = std::mem::take(&mut self.0);
        for record in records.iter_mut().filter(|record| record.is_unread != 0) {
            let state = (record.first, record.progress);
            self.0.insert(state);
            record.is_unread = (!is_stream(record) || before.contains(&state)).into();
        }
    }
}

fn is_stream(record: &Lasting) -> bool {
    record.last.saturating_sub(record.first) > BURST
}

fn start_of(record: &Lasting) -> Option<u64> {
    let is_stuck = record.is_unread != 0 || record.is_on_the_way != 0;
    // A lookup is repeated until it has an answer.
    if is_stuck || targets::way(&record.link) == Way::Udp {
        Some(record.first)
    } else {
        (!is_stream(record)).then_some(record.last)
    }
}

/// Each request is taken to wait for one call. `records` have their workloads filled in.
pub fn sort_out(records: Vec<Lasting>, now: u64) -> Vec<Wait> {
    let wait = |record| Some(Wait { start: start_of(&record)?, record, holds_a_caller: false });
    let mut waits: Vec<_> = records.into_iter().filter_map(wait).collect();
    waits.retain(|wait| now.saturating_sub(wait.start) >= LASTING);
    waits.sort_by_key(|wait| wait.start + if wait.record.is_server != 0 { 0 } else { SLACK });
    let mut requests = FxHashMap::<WorkloadId, Vec<u64>>::default();
    for wait in &mut waits {
        let earlier = requests.entry(wait.record.link.workload_id).or_default();
        if wait.record.is_server != 0 {
            if wait.record.is_unread == 0 {
                earlier.push(wait.start);
            }
            continue;
        }
        // These are never long polls, and are tried again and again for one request.
        let is_retried = matches!(targets::way(&wait.record.link), Way::Udp | Way::Connect)
            || wait.record.is_unread != 0;
        let longest_gap = ((now - wait.start) / 8).clamp(PROMPT[0], PROMPT[1]);
        let is_cause =
            |asked: &mut u64| is_retried || wait.start.saturating_sub(*asked) <= longest_gap;
        wait.holds_a_caller = earlier.pop_if(is_cause).is_some();
    }
    waits
}

#[cfg(test)]
mod tests {
    use stallscope_ebpf::sockets::Link;

    use super::*;

    const MS: u64 = 1_000_000;
    const NOW: u64 = 10_000 * MS;

    fn call(first: u64, last: u64) -> Lasting {
        let link = Link { workload_id: WorkloadId(1), way: Way::Tcp as u16, ..Link::default() };
        Lasting { link, first: first * MS, last: last * MS, ..Lasting::default() }
    }

    fn request(start: u64) -> Lasting {
        Lasting { is_server: 1, ..call(start, start) }
    }

    fn holding(records: &[Lasting]) -> Vec<bool> {
        let waits = sort_out(records.into(), NOW).into_iter();
        waits.filter(|wait| wait.record.is_server == 0).map(|wait| wait.holds_a_caller).collect()
    }

    #[test]
    fn a_call_holds_up_the_request_that_came_just_before_it() {
        assert_eq!(holding(&[call(5001, 5001), request(5000)]), [true]);
        assert_eq!(holding(&[call(4998, 4998), request(5000)]), [true], "within a tick");
        assert_eq!(holding(&[call(5001, 5001), call(5002, 5002), request(5000)]), [true, false]);
    }

    #[test]
    fn a_watch_holds_nobody_up() {
        assert_eq!(holding(&[call(1000, 1000)]), [false]);
        assert_eq!(holding(&[call(1000, 1000), request(5000)]), [false]);
        assert_eq!(holding(&[call(8000, 8000), request(5000)]), [false]);
    }

    #[test]
    fn old_idle_connections_do_not_pair_up() {
        let waits = sort_out(vec![request(1000), call(61_000, 61_000)], 86_400_000 * MS);
        assert!(waits.iter().all(|wait| !wait.holds_a_caller));
    }

    #[test]
    fn a_stream_is_unread_only_while_its_reader_stands_still() {
        let mut unread = Unread::default();
        let seen = [1, 2, 2].map(|progress| {
            let mut records = [Lasting { is_unread: 1, progress, ..call(1000, 9000) }];
            unread.excuse_progress(&mut records);
            records[0].is_unread
        });
        assert_eq!(seen, [0, 0, 1]);
    }

    #[test]
    fn a_stream_is_a_wait_only_if_it_is_not_read() {
        assert_eq!(holding(&[call(1000, 9000)]), [false; 0]);
        assert_eq!(holding(&[Lasting { is_unread: 1, ..call(1000, 9000) }]), [false]);
    }
}
