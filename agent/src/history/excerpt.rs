//! Any stretch of the history, and its outline, at a cost that allows asking again and again.

use std::time::Duration;

use stallscope_collectors::{
    model::{Class, Moment, OpenWait, ThreadState},
    workload::Identity,
};

use super::{History, Period};

/// One bar of a timeline.
#[derive(Clone, Debug, Default)]
pub struct Slice {
    pub start: Moment,
    pub end: Moment,
    /// By [`ThreadState`].
    pub seconds: [f64; ThreadState::COUNT],
}

/// What is asked about. Every period that reaches into it counts whole.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub from: Moment,
    /// `None` is the present.
    pub to: Option<Moment>,
}

pub struct Excerpt {
    /// Its stuck threads are as last seen, which can be after its end.
    pub period: Period,
    /// How long the history goes on after it.
    pub gap: Duration,
}

impl Window {
    pub fn overlaps(self, start: Moment, end: Moment) -> bool {
        end > self.from && self.to.is_none_or(|to| start < to)
    }
}

impl History {
    /// When it was last added to.
    pub fn end(&self) -> Option<Moment> {
        Some(self.growing.span?.1)
    }

    /// A slice for each period: of one workload, or of all together.
    pub fn timeline(&self, workload: Option<&str>) -> Vec<Slice> {
        let slice =
            |span: Option<_>,
             times: &mut dyn Iterator<Item = (&Identity, [f64; ThreadState::COUNT])>| {
                let (start, end) = span?;
                let mut slice = Slice { start, end, ..Slice::default() };
                for (_, own) in
                    times.filter(|(name, _)| workload.is_none_or(|only| only == &***name))
                {
                    slice.seconds.iter_mut().zip(own).for_each(|(sum, s)| *sum += s);
                }
                Some(slice)
            };
        let finished = self.finished.iter().map(|packed| slice(packed.span(), &mut packed.times()));
        finished.chain([slice(self.growing.span, &mut self.growing.times())]).flatten().collect()
    }

    /// Has every workload's figures, but only this `workload`'s stacks.
    pub fn excerpt(&self, window: Window, workload: Option<&str>) -> Excerpt {
        let mut sum = Period::default();
        for period in self.periods(window.from, |name| workload == Some(name)) {
            let Some((start, end)) = period.span else { continue };
            if window.overlaps(start, end) {
                sum.merge_figures(&period);
                if let Some(workload) = workload {
                    sum.stacks.merge_workload(&period.stacks, workload);
                }
            } else if let Some((_, last)) = sum.span {
                // Only the newest period has the open waits, and a freed thread is where it ended.
                let began_before = |wait: &&OpenWait| {
                    wait.state.class() == Class::Stalled && end.minus(wait.age) < last
                };
                sum.open_waits.extend(period.open_waits.iter().filter(began_before).cloned());
                sum.note_freed(period.freed.iter().filter(began_before).cloned().collect());
            }
        }
        let gap = sum.span.zip(self.end()).map(|((_, last), newest)| newest.since(last));
        Excerpt { period: sum, gap: gap.unwrap_or_default() }
    }
}

impl Excerpt {
    /// The period of one workload, with only those parts of its open waits that lie inside.
    pub fn narrow(self, workload: &str) -> Period {
        let Self { mut period, gap } = self;
        period.retain(|name| **name == *workload);
        period.open_waits.iter_mut().for_each(|wait| wait.age = wait.age.saturating_sub(gap));
        period
    }
}

#[cfg(test)]
mod tests {
    use stallscope_collectors::{
        model::{Batch, Thread},
        offcpu::metrics::THREAD_SECONDS,
        workload::Workload,
    };

    use super::*;

    fn at(seconds: u64) -> Moment {
        Moment::default() + Duration::from_secs(seconds)
    }

    /// Ten periods of 15 s. In the nth, /a waits n s and /b 1 s. Thread 1 is stuck from 50 s to
    /// 105 s, and thread 2 from 80 s on.
    fn history() -> History {
        let mut history = History::new(Duration::ZERO, 10);
        let [a, b] = ["/a", "/b"].map(|name| Workload::new(name, None, None));
        for n in 0..10 {
            let end = n * 15 + 15;
            let mut batch = Batch::new(at(n * 15), at(end));
            for (workload, seconds) in [(&a, n as f64), (&b, 1.0)] {
                batch.workload(&THREAD_SECONDS, workload, ["io".into(), "stalled".into()], seconds);
            }
            for (tid, stuck) in [(1, 50..106), (2, 80..1000)] {
                batch.open_waits.extend(stuck.contains(&end).then(|| OpenWait {
                    thread: Thread { tid, pid: 1, name: "t".into(), workload: a.clone() },
                    state: ThreadState::Io,
                    age: Duration::from_secs(end - stuck.start),
                    predates_agent: false,
                    stack: None,
                    mount: None,
                }));
            }
            history.add(&batch);
        }
        history
    }

    fn between(from: u64, to: u64) -> Excerpt {
        history().excerpt(Window { from: at(from), to: Some(at(to)) }, None)
    }

    #[test]
    fn a_stretch_is_the_periods_that_reach_into_it() {
        let Excerpt { period, gap } = between(31, 50);
        assert_eq!((period.span, gap.as_secs()), (Some((at(30), at(60))), 90));
        assert_eq!(period.workloads["/a"].seconds[ThreadState::Io as usize], 2.0 + 3.0);
        assert_eq!(between(200, 300).period.span, None);
    }

    #[test]
    fn a_past_stretch_has_the_threads_that_were_stuck_in_it() {
        let tids = |waits: &[OpenWait]| waits.iter().map(|w| w.thread.tid).collect::<Vec<_>>();
        let stuck = |from, to| {
            let period = between(from, to).period;
            (tids(&period.freed), tids(&period.open_waits))
        };
        assert_eq!(stuck(0, 40), (vec![], vec![]));
        assert_eq!(stuck(61, 70), (vec![1], vec![]));
        assert_eq!(stuck(76, 89), (vec![1], vec![2]));
        assert_eq!(stuck(121, 130), (vec![], vec![2]));
        assert_eq!(between(76, 89).narrow("/a").open_waits[0].age.as_secs(), 10);
    }

    #[test]
    fn a_timeline_is_of_one_workload_or_of_all() {
        let last = |workload| history().timeline(workload)[9].seconds[ThreadState::Io as usize];
        assert_eq!([last(Some("/a")), last(Some("/")), last(None)], [9.0, 0.0, 10.0]);
    }
}
