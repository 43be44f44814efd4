use serde_json::Value;
use stallscope_analysis::{
    diagnosis::diagnose,
    ranking::{Order, rank},
    render::page::{Input, Page, Query},
};
use stallscope_model::{
    Blame, Clocks, Counts, Culprit, Frame, Frames, OpenWait, Sample, Stack, Thread,
    ThreadState::{self, *},
};

use super::*;

fn at(seconds: u64) -> Moment {
    Moment::default() + Duration::from_secs(seconds)
}

fn span(start: u64, end: u64) -> Span {
    Span { start: at(start), end: at(end) }
}

fn stack(functions: impl IntoIterator<Item = String>) -> Arc<Stack> {
    let frames =
        functions.into_iter().map(|name| Frame { function: name.into(), is_kernel: false });
    let stack = Arc::new(Stack::default());
    stack.name(Frames { frames: frames.collect(), is_incomplete: false });
    stack
}

fn sample(function: &str, state: ThreadState, start: u64, end: u64) -> Sample {
    let seconds = (end - start) as f64;
    Sample {
        doer: Default::default(),
        workload: "/a".into(),
        state,
        stack: stack([function.into()]),
        seconds,
        span: span(start, end),
        waker: None,
    }
}

fn thread(workload: &str, tid: u32) -> Thread {
    Thread { tid, pid: 1, name: "t".into(), workload: workload.into() }
}

fn stuck(thread: Thread, since: Moment, seen: Moment) -> OpenWait {
    OpenWait {
        thread,
        state: Io,
        seen,
        age: seen.since(since),
        predates_agent: false,
        stack: None,
        mount: None,
    }
}

fn behind(culprit: &str, seconds: f64) -> Blame {
    Blame {
        state: Runqueue,
        culprit: Culprit::Workload(culprit.into()),
        resource: None,
        seconds,
        held_up: seconds,
    }
}

/// A time in which threads were measured, and there were none.
fn empty(span: Span) -> Increment {
    let mut period = Period { span: Some(span), ..Period::default() };
    period.coverage.threads = Coverage::of(span);
    Increment { period, samples: Vec::new() }
}

/// The nth 15 seconds of /a, which only waits for a CPU.
fn queueing(n: u64) -> Increment {
    let mut increment = empty(span(n * 15, n * 15 + 15));
    let usage = increment.period.usage(&"/a".into());
    usage.seconds[Runqueue] = 15.0;
    usage.held_up[Runqueue] = 15.0;
    increment
}

fn history_of(increments: impl IntoIterator<Item = Increment>) -> History {
    let mut history = History::new(10);
    increments.into_iter().for_each(|increment| history.add(&increment));
    history
}

fn since(history: &History, start: u64) -> Period {
    history.sum(Window::since(at(start)), |_| true)
}

fn stack_seconds(period: &Period) -> f64 {
    period.stacks.iter().map(|waits| waits.seconds).sum()
}

#[test]
fn an_hour_leaves_the_last_fifteen_minutes() {
    let history = history_of((0..240).map(queueing));
    let queued = |start| since(&history, start).workloads["/a"].seconds[Runqueue];
    assert_eq!((queued(0), queued(3000)), (900.0, 600.0));
}

#[test]
fn each_kind_of_figure_keeps_its_own_time() {
    // Branches come each minute, out of step with the threads, which fail half way.
    let mut history = History::new(10);
    for second in 1..=3600 {
        if second % 15 == 0 && second <= 3300 {
            history.add(&queueing(second / 15 - 1));
        }
        if second % 60 == 7 && second > 60 {
            let mut period = Period { span: Some(span(second - 60, second)), ..Period::default() };
            period.coverage.branches = Coverage::of(span(second - 60, second));
            period.branches.add_total(&None, Counts { samples: 1, ..Counts::default() });
            history.add(&Increment { period, samples: Vec::new() });
        }
    }
    let branches = history.branches(Window::since(at(3547 - 120)));
    assert_eq!(
        (branches.branches.totals[&None].samples, branches.coverage.branches.measured.as_secs()),
        (2, 120)
    );
    assert!(
        (15..=16).contains(&history.branches(Window::since(at(0))).branches.totals[&None].samples)
    );
    let threads = since(&history, 3000);
    assert_eq!(
        (threads.length().as_secs(), threads.workloads["/a"].seconds[Runqueue]),
        (300, 300.0)
    );
}

#[test]
fn a_long_wait_counts_in_the_periods_in_which_it_was_spent() {
    let mut history = history_of((0..9).map(queueing));
    let copy = history.clone();
    history.add(&Increment { samples: vec![sample("f", Io, 20, 140)], ..queueing(9) });
    assert_eq!([0, 120].map(|start| stack_seconds(&since(&history, start))), [120.0, 20.0]);
    assert_eq!(stack_seconds(&since(&copy, 0)), 0.0, "a reader's copy has changed");
}

#[test]
fn a_crowded_period_keeps_its_totals_and_its_stalls_in_bounded_space() {
    let mut crowded = queueing(0);
    crowded.samples.push(sample("stalls", Io, 0, 1));
    for n in 0..5000 {
        let other = format!("/{n}");
        crowded.period.usage(&other.as_str().into()).seconds[Sleep] = 15.0;
        crowded.period.usage(&"/a".into()).add_blame(&behind(&other, 1.0));
        crowded.samples.push(sample(&format!("idles_{n}"), Sleep, 0, 15));
    }
    let kept = since(&history_of([crowded, empty(span(15, 30))]), 0);
    assert_eq!(kept.workloads.len(), 11);
    assert_eq!(
        kept.workloads.values().map(|usage| usage.seconds.total()).sum::<f64>(),
        5001.0 * 15.0
    );
    let blame = &kept.workloads["/a"].blame;
    assert!(blame.len() <= 9);
    assert_eq!(blame.iter().map(|blame| blame.seconds).sum::<f64>(), 5000.0);
    let stacks = kept.stacks.by_name(false);
    assert!(
        stacks.len() <= 1001
            && stacks.iter().any(|waits| &*waits.frames().frames[0].function == "stalls")
    );
    assert_eq!(stack_seconds(&kept), 75_001.0);
}

#[test]
fn a_short_incident_stands_out_from_an_hour_s_average() {
    let mut history = History::endless(10);
    for n in 0..240 {
        let mut busy = empty(span(n * 15, n * 15 + 15));
        busy.period.usage(&"/a".into()).seconds[Running] = 15.0;
        history.add(&if n == 20 { queueing(n) } else { busy });
    }
    let hour = since(&history, 0);
    let workload = &rank(&hour, Order::Ratio)[0];
    assert_eq!(workload.usage.seconds.active(), 3600.0);
    assert_eq!((workload.incident.unwrap().span, workload.cause), (span(300, 315), Some(Runqueue)));
}

/// The nth 15 seconds of /a, with so many threads in a wait for a mutex.
fn locked(n: u64, threads: f64) -> Increment {
    let mut increment = empty(span(n * 15, n * 15 + 15));
    increment.period.usage(&"/a".into()).seconds[Futex] = 15.0 * threads;
    let wait = sample("pthread_mutex_lock", Futex, n * 15, n * 15 + 15);
    increment.samples.push(Sample { seconds: 15.0 * threads, ..wait });
    increment
}

fn inner_episodes(period: &Period) -> Vec<(Moment, u64)> {
    let all = period.inner_episodes["/a"].iter();
    all.map(|episode| (episode.began, episode.figures.length().as_secs())).collect()
}

#[test]
fn a_queue_for_a_lock_stands_out_from_a_small_one_that_was_always_there() {
    let history = history_of((0..40).map(|n| locked(n, if n < 38 { 0.5 } else { 8.0 })));
    assert_eq!(inner_episodes(&since(&history, 0)), [(at(0), 570), (at(570), 30)]);
}

#[test]
fn a_wait_for_a_lock_that_is_never_released_counts_from_its_start() {
    let history = history_of((0..10).map(|n| {
        let mut increment = locked(n, if n < 4 { 0.0 } else { 1.0 });
        let stack = increment.samples.pop().map(|sample| sample.stack);
        let wait =
            OpenWait { state: Futex, stack, ..stuck(thread("/a", 1), at(60), at(n * 15 + 15)) };
        increment.period.open_waits.extend((n >= 4).then_some(wait));
        increment
    }));
    assert_eq!(inner_episodes(&since(&history, 0)), [(at(60), 90)]);
}

#[test]
fn the_time_in_which_no_batch_came_is_told_apart() {
    let history = history_of([0, 1, 5, 6].map(queueing));
    let all = since(&history, 0);
    assert_eq!((all.length().as_secs(), all.coverage.threads.gaps().as_secs()), (60, 45));
    // The one thread waited all the time.
    assert_eq!(all.workloads["/a"].seconds.active(), 60.0);
    assert_eq!(since(&history, 80).coverage.threads.gaps(), Duration::ZERO);
}

#[test]
fn no_bar_of_the_timeline_reaches_over_a_gap() {
    let history = history_of([empty(span(0, 2)), empty(span(10, 25))]);
    let bars: Vec<_> =
        history.outline(None, Clocks::WALL).slices.iter().map(|slice| slice.span).collect();
    assert_eq!(bars, [span(0, 2), span(10, 25)]);
}

#[test]
fn any_number_of_long_waits_fit_into_a_finished_period_and_keep_their_time() {
    let history = history_of((0..20).map(|n| {
        let wait = |k| sample(&format!("f_{n}_{k}"), Io, 14, n * 15 + 1);
        Increment { samples: (0..300).filter(|_| n > 0).map(wait).collect(), ..queueing(n) }
    }));
    let first = history.finished[0].unpack(|_| true);
    assert!(first.stacks.iter().len() < 2000, "{}", first.stacks.iter().len());
    assert_eq!(stack_seconds(&first).round(), 19.0 * 300.0);
}

/// Ten periods of 15 s. In the nth, /a waits n s and /b 1 s. Thread 1 is stuck from 50 s to 105 s,
/// and thread 2 from 80 s on.
fn with_stuck_threads() -> History {
    history_of((0..10).map(|n| {
        let end = n * 15 + 15;
        let mut increment = empty(span(n * 15, end));
        increment.period.usage(&"/a".into()).seconds[Io] = n as f64;
        increment.period.usage(&"/b".into()).seconds[Io] = 1.0;
        for (tid, time) in [(1, 50..106), (2, 80..1000)] {
            let wait = || OpenWait {
                stack: Some(stack(["f".into()])),
                ..stuck(thread("/a", tid), at(time.start), at(end))
            };
            increment.period.open_waits.extend(time.contains(&end).then(wait));
        }
        increment
    }))
}

fn between(from: u64, to: u64) -> Period {
    with_stuck_threads().sum(Window::new(at(from), Some(at(to))), |_| true)
}

#[test]
fn a_stretch_is_the_periods_that_reach_into_it() {
    let period = between(31, 50);
    assert_eq!((period.span, period.workloads["/a"].seconds[Io]), (Some(span(30, 60)), 2.0 + 3.0));
    assert_eq!(between(200, 300).span, None);
}

#[test]
fn a_past_stretch_has_the_threads_that_were_stuck_in_it() {
    let tids = |waits: &[OpenWait]| waits.iter().map(|wait| wait.thread.tid).collect::<Vec<_>>();
    let stuck = |from, to| {
        let period = between(from, to);
        (tids(&period.freed), tids(&period.open_waits))
    };
    assert_eq!(stuck(0, 40), (vec![], vec![]));
    assert_eq!(stuck(61, 70), (vec![1], vec![]));
    assert_eq!(stuck(76, 89), (vec![1], vec![2]));
    assert_eq!(stuck(121, 130), (vec![], vec![2]));
    // The wait has 10 s in it, and its stack gets no more than its state has.
    let mut period = between(76, 89);
    assert_eq!(period.profile()[0].seconds, period.workloads["/a"].seconds[Io]);
    period.usage(&"/a".into()).seconds[Io] = 15.0;
    assert_eq!(period.profile()[0].seconds, 10.0);
}

#[test]
fn a_timeline_is_of_one_workload_or_of_all() {
    let last =
        |workload| with_stuck_threads().outline(workload, Clocks::WALL).slices[9].seconds[Io];
    assert_eq!([last(Some("/a")), last(Some("/")), last(None)], [9.0, 0.0, 10.0]);
}

fn event(workload: &str, tid: u32, seconds: u64) -> SlowEvent {
    let span = span(0, seconds);
    SlowEvent {
        name: "read".into(),
        thread: thread(workload, tid),
        span,
        state: None,
        culprit: None,
        failure: None,
        stack: None,
    }
}

fn event_tids(history: &History) -> Vec<u32> {
    let events = history.page(Window::since(at(0)), None, Clocks::WALL).events;
    events.iter().map(|event| event.thread.tid).collect()
}

#[test]
fn a_flood_of_events_keeps_its_longest_and_hides_no_other_workload() {
    let mut history = History::new(10);
    let flood = (0..1000).map(|n| event("/loud", n, 2 + u64::from(n)));
    history.add_events(flood.chain([event("/quiet", 1000, 1)]).collect(), at(1002));
    let expected: Vec<_> = (977..1000).rev().chain([1000]).collect();
    assert_eq!(event_tids(&history), expected);
}

#[test]
fn events_are_forgotten_after_a_quarter_of_an_hour_although_nothing_else_is_measured() {
    let mut history = History::new(10);
    for (tid, minute) in [(1, 0), (2, 14), (3, 16)] {
        history.add_events(vec![event("/a", tid, 1)], at(1 + minute * 60));
    }
    assert_eq!(event_tids(&history), [2, 3]);
}

/// A full history of 1,000 workloads. In each period the nth waits n ms behind the next, and the
/// last has 500 stacks and 500 stuck threads. The first has one stuck thread, the youngest.
fn crowd() -> History {
    let frames = |id| (0..20).map(move |depth| format!("f{id}_{depth}_{}", "é".repeat(500)));
    let stacks: Vec<_> = (0..500).map(|id| stack(frames(id))).collect();
    let name = |n: u32| format!("/w{:03}", n % 1000);
    let mut history = History::new(1000);
    for start in (1000..1900).step_by(15) {
        let span = span(start, start + 15);
        let mut increment = empty(span);
        for n in 0..1000 {
            let seconds = f64::from(n) / 1000.0;
            let usage = increment.period.usage(&name(n).as_str().into());
            usage.seconds[Runqueue] = seconds;
            usage.held_up[Runqueue] = seconds;
            usage.add_blame(&behind(&name(n + 1), seconds));
        }
        increment.samples.extend(stacks.iter().map(|stack| Sample {
            doer: Default::default(),
            workload: "/w999".into(),
            state: Runqueue,
            stack: Arc::clone(stack),
            seconds: 0.001,
            span,
            waker: None,
        }));
        increment.period.open_waits.extend((0..=500).map(|tid| {
            stuck(
                thread(if tid == 0 { "/w000" } else { "/w999" }, tid),
                at(1000 - u64::from(tid)),
                span.end,
            )
        }));
        history.add(&increment);
    }
    history
}

impl History {
    /// The page about all of it.
    pub fn whole_page(&self, query: &Query, clocks: Clocks) -> Page {
        let workload = query.workload.as_deref();
        let period = &self.page(Window::since(at(0)), workload, clocks);
        let input = Input {
            period,
            diagnoses: &diagnose(period),
            elsewhere: Vec::new(),
            problems: &[],
            outline: self.outline(workload, clocks),
            now: Moment::of_wall_time(clocks.wall),
        };
        Page::new(&input, query)
    }
}

fn page(history: &History, workload: Option<&str>, find: &str) -> Value {
    let query = Query { workload: workload.map(Into::into), find: find.into(), ..Query::default() };
    let clocks = Clocks { monotonic: at(1900), wall: Clocks::WALL.wall_time(at(1900)) };
    serde_json::to_value(history.whole_page(&query, clocks)).unwrap()
}

fn column<'a>(list: &'a Value, key: &str) -> Vec<&'a Value> {
    list.as_array().unwrap().iter().map(|row| &row[key]).collect()
}

#[test]
fn a_thousand_workloads_give_a_small_answer_in_which_any_can_be_found() {
    let history = crowd();
    let all = page(&history, None, "");
    assert!(all.to_string().len() < 30_000, "{} bytes", all.to_string().len());
    assert_eq!((&all["workload_count"], &all["stuck_count"]), (&1000.into(), &501.into()));
    assert_eq!(column(&all["workloads"], "name")[..2], ["/w999", "/w998"]);
    assert!(column(&all["stuck"], "workload").contains(&&"/w000".into()));

    let found = page(&history, None, " W00");
    assert_eq!(found["stuck"], all["stuck"]);
    assert_eq!(column(&found["workloads"], "name").len(), 10);
    assert_eq!(column(&page(&history, Some("/w00"), "")["workloads"], "name").len(), 0);
}

#[test]
fn a_workload_has_blame_both_ways_and_a_bounded_flame_graph_with_all_its_time() {
    let one = page(&crowd(), Some("/w999"), "");
    assert_eq!(column(&one["blame"], "victim"), ["/w999", "/w998"]);
    assert_eq!(column(&one["blame"], "culprit"), ["/w000", "/w999"]);
    let seconds = column(&one["detail"]["flame"]["stacks"], "seconds");
    let total: f64 = seconds.iter().filter_map(|seconds| seconds.as_f64()).sum();
    assert!((total - 60.0 * 500.0 * 0.001).abs() < 1e-3, "{total}");
    assert!(one.to_string().len() < 500_000, "{} bytes", one.to_string().len());
}

#[test]
fn ordinary_waits_for_cpus_do_not_hide_a_stall_that_no_rule_explains() {
    let mut increment = empty(span(1885, 1900));
    for n in 0..50 {
        let usage = increment.period.usage(&format!("/busy{n}").as_str().into());
        (usage.seconds[Runqueue], usage.held_up[Runqueue]) = (1.0, 1.0);
    }
    let usage = increment.period.usage(&"/odd".into());
    (usage.seconds[Running], usage.seconds[Kernel], usage.held_up[Kernel]) = (8.0, 6.0, 6.0);
    let page = page(&history_of([increment]), None, "");
    assert_eq!(column(&page["unexplained"], "workload")[0], "/odd");
}
