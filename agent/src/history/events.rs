//! The slowest stalls and calls of the recent past.
//!
//! Every local user can read these, so they hold no arguments, data or results of calls.

use std::{cmp::Reverse, collections::VecDeque, sync::Arc, time::Duration};

use rustc_hash::FxHashMap;
use stallscope_collectors::{
    model::{Attribute, Event, Label, Moment, Stack, Thread, ThreadState, Underway},
    workload::Identity,
};

use super::History;
use crate::{
    clocks::Clocks,
    traces::{Correlator, Trace},
};

/// What each period keeps.
const MAX_EVENTS: usize = 24;

/// A stall or a call, with all that happened inside it.
#[derive(Clone, Debug)]
pub struct SlowEvent {
    pub name: Label,
    pub workload: Identity,
    pub thread: Thread,
    pub start: Moment,
    pub end: Moment,
    /// Of its longest wait, if that was traced.
    pub state: Option<ThreadState>,
    /// Who had the CPU at one instant of that wait: a kind, and a name.
    pub culprit: Option<(Label, Option<Label>)>,
    pub failure: Option<Label>,
    pub stack: Option<Arc<Stack>>,
}

#[derive(Default)]
pub struct SlowEvents {
    correlator: Correlator,
    /// Each with its start. Oldest first.
    periods: VecDeque<(Moment, Vec<SlowEvent>)>,
}

fn text<'a>(event: &'a Event, key: &str) -> Option<&'a Label> {
    event.attributes.iter().find_map(|(name, value)| match value {
        Attribute::Text(text) if name == key => Some(text),
        _ => None,
    })
}

impl SlowEvent {
    /// `None` if its workload is left out.
    fn of(trace: &Trace) -> Option<Self> {
        let events = || trace.spans.iter().map(|span| &span.event);
        let root = events().next()?;
        let wait = events()
            .filter_map(|event| Some((event, text(event, "stallscope.state")?)))
            .max_by_key(|(event, _)| event.end.since(event.start));
        Some(Self {
            name: root.name.clone(),
            workload: root.thread.workload.shown()?,
            thread: root.thread.clone(),
            start: root.start,
            end: root.end,
            state: wait.and_then(|(_, state)| ThreadState::from_name(state)),
            culprit: wait.and_then(|(event, _)| {
                let kind = text(event, "stallscope.culprit.kind")?.clone();
                Some((kind, text(event, "stallscope.culprit.name").cloned()))
            }),
            failure: root.failure.clone(),
            // Of nested stacks, the innermost holds the most.
            stack: events().rev().find_map(|event| event.stack.clone()),
        })
    }

    pub fn length(&self) -> Duration {
        self.end.since(self.start)
    }
}

/// Keeps each workload's longest event, then each one's second, and so on: a flood hides nobody.
fn thin(events: &mut Vec<SlowEvent>, most: usize) {
    if events.len() <= most {
        return;
    }
    events.sort_by_key(|event| Reverse(event.length()));
    let mut counts = FxHashMap::<Identity, usize>::default();
    let rank = |event: SlowEvent| {
        let count = counts.entry(event.workload.clone()).or_default();
        *count += 1;
        (*count, event)
    };
    let mut ranked: Vec<_> = events.drain(..).map(rank).collect();
    ranked.sort_by_key(|&(rank, _)| rank);
    events.extend(ranked.into_iter().take(most).map(|(_, event)| event));
}

impl SlowEvents {
    /// Returns how many didn't fit. Earlier events wait for a later call, which may bring none.
    pub fn add(&mut self, events: Vec<Event>, clocks: Clocks) -> usize {
        let (lost, now) = (self.correlator.add(events), clocks.monotonic);
        if self.periods.back().is_none_or(|(start, _)| now.since(*start) >= History::PERIOD) {
            self.periods.retain(|(start, _)| now.since(*start) < History::LENGTH + History::PERIOD);
            self.periods.push_back((now, Vec::new()));
        }
        if let Some((_, kept)) = self.periods.back_mut() {
            kept.extend(self.correlator.take(clocks, false).iter().filter_map(SlowEvent::of));
            thin(kept, MAX_EVENTS);
            kept.shrink_to(MAX_EVENTS);
        }
        lost
    }

    /// Replaces what a collector has underway.
    pub fn expect(&mut self, collector: &'static str, calls: Vec<Underway>) {
        self.correlator.expect(collector, calls);
    }

    /// The `most` that matter most of those that are `wanted`, newest first.
    pub fn pick(&self, most: usize, wanted: impl Fn(&SlowEvent) -> bool) -> Vec<SlowEvent> {
        let all = self.periods.iter().flat_map(|(_, events)| events);
        let mut events: Vec<_> = all.filter(|event| wanted(event)).cloned().collect();
        thin(&mut events, most);
        events.sort_by_key(|event| Reverse(event.end));
        events
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use stallscope_collectors::workload::Workload;

    use super::*;

    fn at(milliseconds: u64) -> Clocks {
        Clocks { monotonic: Moment::from_nanos(milliseconds * 1_000_000), wall: SystemTime::now() }
    }

    fn event(name: &'static str, workload: &str, tid: u32, start: u64, end: u64) -> Event {
        let workload = Workload::new(workload, None, None);
        let thread = Thread { tid, pid: 1, name: "t".into(), workload };
        Event::new(name, thread, at(start).monotonic, at(end).monotonic)
    }

    #[test]
    fn a_call_and_the_stall_inside_it_are_one_event_without_the_arguments() {
        let (mut call, mut stall) = (event("read", "/a", 1, 0, 900), event("io", "/a", 1, 1, 899));
        call.attributes.push(("stallscope.syscall.arg.buf".into(), Attribute::text("secret")));
        stall.attributes.push(("stallscope.state".into(), Attribute::text("io")));
        let mut events = SlowEvents::default();
        events.add(vec![stall], at(950));
        events.add(vec![call], at(1000));
        events.add(Vec::new(), at(3000));
        let kept = events.pick(10, |_| true);
        let outline: Vec<_> = kept.iter().map(|event| (&*event.name, event.state)).collect();
        assert_eq!(outline, [("read", Some(ThreadState::Io))]);
        assert!(!format!("{kept:?}").contains("secret"));
    }

    #[test]
    fn a_flood_keeps_its_longest_and_hides_no_other_workload() {
        let mut flood: Vec<_> =
            (0..1000).map(|n| event("read", "/loud", n, 0, 1000 + u64::from(n))).collect();
        flood.push(event("read", "/quiet", 1000, 0, 100));
        let mut events = SlowEvents::default();
        events.add(flood, at(5000));
        let tids: Vec<_> = events.pick(3, |_| true).iter().map(|event| event.thread.tid).collect();
        assert_eq!(tids, [999, 998, 1000]);
        assert_eq!(events.pick(usize::MAX, |_| true).len(), MAX_EVENTS);
    }

    #[test]
    fn events_are_forgotten_after_a_quarter_of_an_hour() {
        let mut events = SlowEvents::default();
        events.add(vec![event("read", "/a", 1, 0, 100)], at(2000));
        for (minute, left) in [(14, 1), (16, 0)] {
            events.add(Vec::new(), at(minute * 60_000));
            assert_eq!(events.pick(10, |_| true).len(), left);
        }
    }
}
