//! Adds up what the programs count, between two reports.

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_ebpf::{
    sockets::{Answers, Link, Replies, Way},
    workload::WorkloadId,
};
use stallscope_model::{Awaited, Call, Culprit, Histogram, Moment, Split, Timings};

use super::{lasting::Wait, targets};

/// Their peers are named when they are reported.
#[derive(Default)]
pub struct Figures {
    pub answers: FxHashMap<WorkloadId, (Timings, Histogram)>,
    pub calls: FxHashMap<Link, Call<()>>,
}

fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

impl Figures {
    fn call(&mut self, link: Link) -> &mut Call<()> {
        self.calls.entry(link).or_insert_with(|| Call::new(Awaited::Reply, Culprit::Other, None))
    }

    pub fn add_answers(&mut self, workload_id: WorkloadId, answers: &Answers) {
        let (timings, histogram) = self.answers.entry(workload_id).or_default();
        for (bucket, &count) in answers.buckets.iter().enumerate() {
            histogram.add(bucket, count.into());
            timings.count += f64::from(count);
        }
        histogram.sum += seconds(answers.nanoseconds);
        timings.seconds += seconds(answers.nanoseconds);
        timings.slow += answers.slow as f64;
        timings.slow_seconds += seconds(answers.slow_nanoseconds);
    }

    pub fn add_replies(&mut self, link: Link, replies: &Replies) {
        let call = self.call(link);
        call.timings += &Timings {
            count: replies.count as f64,
            seconds: seconds(replies.nanoseconds),
            slow: replies.slow as f64,
            slow_seconds: seconds(replies.slow_nanoseconds),
            ..Timings::default()
        };
        call.held.ended += seconds(replies.held_nanoseconds);
        call.network.ended += seconds(replies.network_nanoseconds);
        call.unanswered += replies.unanswered as f64;
        call.refused += replies.refused as f64;
    }

    /// Adds the part of each wait that lies between `since` and `now`.
    pub fn add_lasting(&mut self, waits: &[Wait], since: Moment, now: Moment) {
        for Wait { record, start, holds_a_caller } in waits {
            let open_seconds = now.since(Moment::from_nanos(*start).max(since)).as_secs_f64();
            let only_if = |condition| if condition { open_seconds } else { 0.0 };
            let unread_seconds = only_if(record.is_unread != 0);
            let timings = Timings { open_seconds, unread_seconds, ..Timings::default() };
            if record.is_server != 0 {
                self.answers.entry(record.link.workload_id).or_default().0 += &timings;
                continue;
            }
            let call = self.call(record.link);
            call.timings += &timings;
            call.held += Split { ended: 0.0, open: only_if(*holds_a_caller) };
            call.network += Split { ended: 0.0, open: only_if(record.is_on_the_way != 0) };
        }
    }

    /// A name such as `localhost` has several addresses, and a client tries each until one connects.
    pub fn forgive_fallbacks(&mut self) {
        let has_connected = |(link, call): &(&Link, &Call<()>)| {
            targets::way(link) == Way::Connect && call.timings.count > call.unanswered
        };
        let connected = self.calls.iter().filter(has_connected).map(|(link, _)| link);
        let connected: FxHashSet<_> = connected.copied().collect();
        let ports: FxHashSet<_> =
            connected.iter().map(|link| (link.workload_id, link.port)).collect();
        for (link, call) in &mut self.calls {
            if ports.contains(&(link.workload_id, link.port)) && !connected.contains(link) {
                call.refused = 0.0;
            }
        }
    }
}

/// The summed ages of the calls among these waits.
pub fn open_ages(waits: &[Wait], now: Moment) -> FxHashMap<Link, f64> {
    let mut ages = FxHashMap::<Link, f64>::default();
    for wait in waits.iter().filter(|wait| wait.record.is_server == 0) {
        let age = now.since(Moment::from_nanos(wait.record.last));
        *ages.entry(wait.record.link).or_default() += age.as_secs_f64();
    }
    ages
}
