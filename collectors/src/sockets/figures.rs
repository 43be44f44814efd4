//! Adds up what the programs count, between two reports.

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_ebpf::{
    sockets::{Answers, LASTING, Link, Replies, Way},
    workload::WorkloadId,
};
use stallscope_model::{Awaited, Call, Culprit, Histogram, Moment, Span, Timings};

use super::{lasting::Wait, targets};

/// Their peers are named when they are reported.
#[derive(Default)]
pub struct Figures {
    pub answers: FxHashMap<WorkloadId, (Timings, Histogram)>,
    pub calls: FxHashMap<Link, Call<()>>,
    /// The seconds by which each link's waits have grown, ended or not.
    pub waited: FxHashMap<Link, f64>,
}

fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

impl Figures {
    fn call(&mut self, link: Link) -> &mut Call<()> {
        self.calls.entry(link).or_insert_with(|| Call::new(Awaited::Reply, Culprit::Other, None))
    }

    /// `weight` is how many times as long as the measuring the time is that it stands for.
    pub fn add_answers(&mut self, workload_id: WorkloadId, answers: &Answers, weight: u64) {
        let (timings, histogram) = self.answers.entry(workload_id).or_default();
        for (bucket, &count) in answers.buckets.iter().enumerate() {
            histogram.add(bucket, u64::from(count) * weight);
            timings.count += f64::from(count) * weight as f64;
        }
        histogram.sum += seconds(answers.nanoseconds * weight);
        timings.seconds += seconds(answers.nanoseconds * weight);
        timings.slow += (answers.slow * weight) as f64;
        timings.slow_seconds += seconds(answers.slow_nanoseconds * weight);
    }

    pub fn add_replies(&mut self, link: Link, replies: &Replies, weight: u64) {
        let count = |count: u64| (count * weight) as f64;
        let time = |nanoseconds: u64| seconds(nanoseconds) * weight as f64;
        let call = self.call(link);
        call.timings += &Timings {
            count: count(replies.count),
            seconds: time(replies.nanoseconds),
            slow: count(replies.slow),
            slow_seconds: time(replies.slow_nanoseconds),
            ..Timings::default()
        };
        call.held.ended += time(replies.held_nanoseconds);
        call.network.ended += time(replies.network_nanoseconds);
        call.unanswered += count(replies.unanswered);
        // One alone may be a retry in the background, and stands for no others.
        call.refused +=
            if replies.refused > 1 { count(replies.refused) } else { replies.refused as f64 };
        *self.waited.entry(link).or_default() +=
            time(replies.nanoseconds.saturating_sub(replies.reported_nanoseconds));
    }

    /// Adds the part of each wait that lies in `span`.
    pub fn add_lasting(&mut self, waits: &[Wait], span: Span, weight: u64) {
        for Wait { record, start, holds_a_caller } in waits {
            let inside = span.end.since(Moment::from_nanos(*start).max(span.start));
            let open_seconds = inside.as_secs_f64() * weight as f64;
            let only_if = |condition| if condition { open_seconds } else { 0.0 };
            let unread_seconds = only_if(record.is_unread != 0);
            let timings = Timings { open_seconds, unread_seconds, ..Timings::default() };
            if record.is_server != 0 {
                self.answers.entry(record.link.workload_id).or_default().0 += &timings;
                continue;
            }
            let call = self.call(record.link);
            call.timings += &timings;
            call.held.open += only_if(*holds_a_caller);
            call.network.open += only_if(record.is_on_the_way != 0);
            if span.end.as_nanos().saturating_sub(record.last) >= LASTING {
                *self.waited.entry(record.link).or_default() +=
                    f64::from(record.new_milliseconds) / 1e3 * weight as f64;
            }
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
