use stallscope_collectors::platform::{Attribute, WaitDetails, workload::Workload};
use stallscope_model::{Thread, ThreadState};

use super::*;

fn at(milliseconds: u64) -> Moment {
    Moment::default() + Duration::from_millis(milliseconds)
}

fn event(tid: u32, name: &'static str, start: u64, end: u64) -> Event {
    let thread =
        Thread { tid, pid: 1, name: "t".into(), workload: Workload::new("/a", None, None) };
    Event::new(name, thread, at(start), at(end))
}

fn clocks(monotonic: u64, wall: u64) -> Clocks {
    Clocks { monotonic: at(monotonic), wall: SystemTime::UNIX_EPOCH + Duration::from_millis(wall) }
}

/// Each span as `parent>name`.
fn shapes(traces: &[Trace]) -> Vec<String> {
    let shape = |trace: &Trace| {
        let name_of = |id| {
            trace.spans.iter().find(|span| Some(span.id) == id).map_or("", |span| &span.event.name)
        };
        trace
            .spans
            .iter()
            .map(|span| format!("{}>{}", name_of(span.parent), span.event.name))
            .collect::<Vec<_>>()
            .join(" ")
    };
    let mut shapes: Vec<_> = traces.iter().map(shape).collect();
    shapes.sort();
    shapes
}

#[test]
fn events_nest_by_containment_within_a_thread_whenever_they_arrive() {
    let mut correlator = Correlator::default();
    correlator.add(vec![
        event(1, "wait", 10, 50),
        event(1, "io", 10, 40),
        event(1, "runqueue", 40, 50),
    ]);
    correlator.add(vec![
        event(2, "read", 20, 30),
        event(2, "same", 20, 30),
        event(1, "next", 60, 70),
    ]);
    assert!(correlator.take(clocks(500, 0), false).is_empty());
    correlator.add(vec![event(1, "call", 5, 60)]);
    let traces = correlator.take(clocks(2000, 0), false);
    assert_eq!(
        shapes(&traces),
        [">call call>wait wait>io wait>runqueue", ">next", ">read read>same"]
    );
    assert!(correlator.take(clocks(9000, 0), true).is_empty());
}

#[test]
fn after_a_clock_step_a_span_keeps_its_length_and_follows_the_new_time() {
    let mut correlator = Correlator::default();
    correlator.add(vec![event(1, "wait", 1000, 1300)]);
    assert!(correlator.take(clocks(1400, 50_400), false).is_empty());
    let span = &correlator.take(clocks(3000, 9_003_000), false)[0].spans[0];
    let wall = |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_millis();
    assert_eq!((wall(span.start), wall(span.end)), (9_001_000, 9_001_300));
}

#[test]
fn a_stall_waits_for_the_call_around_it_which_replaces_its_stand_in() {
    let mut correlator = Correlator::default();
    let stack = Some(Default::default());
    let stand_in = Event { is_placeholder: true, stack, ..event(1, "stand-in", 10, 200) };
    correlator.add(vec![event(1, "before", 1, 2), stand_in, event(1, "io", 10, 200)]);
    correlator.expect("syscalls", vec![OpenCall { tid: 1, start: at(5) }]);
    assert_eq!(shapes(&correlator.take(clocks(20_000, 0), false)), [">before"]);
    correlator.add(vec![event(1, "fsync", 5, 20_000)]);
    correlator.expect("syscalls", Vec::new());
    let traces = correlator.take(clocks(21_000, 0), false);
    assert_eq!(shapes(&traces), [">fsync fsync>io"]);
    assert!(traces[0].spans[1].event.stack.is_some());
}

#[test]
fn a_call_and_the_stall_inside_it_are_one_slow_event_without_the_arguments() {
    let attributes = vec![("stallscope.syscall.arg.buf".into(), Attribute::text("secret"))];
    let wait = Some(WaitDetails { state: ThreadState::Io, culprit: None, waker: None });
    let mut correlator = Correlator::default();
    correlator.add(vec![Event { wait, ..event(1, "io", 1, 899) }]);
    correlator.add(vec![Event { attributes, ..event(1, "read", 0, 900) }]);
    let kept: Vec<_> =
        correlator.take(clocks(3000, 0), false).iter().filter_map(Trace::summary).collect();
    let outline: Vec<_> = kept.iter().map(|event| (&*event.name, event.state)).collect();
    assert_eq!(outline, [("read", Some(ThreadState::Io))]);
    assert!(!format!("{kept:?}").contains("secret"));
}
