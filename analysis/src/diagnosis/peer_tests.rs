//! Chains, and what only a history shows, of waits for peers.

use std::time::Duration;

use stallscope_model::{Awaited, Call, Culprit, Identity, Period, ThreadState, Timings};

use super::{
    Diagnosis, Kind, diagnose,
    tests::{history, period, runs},
};

const LENGTH: f64 = 15.0;

fn timings(a_second: f64, each: f64) -> Timings {
    let (count, slow) = (a_second * LENGTH, f64::from(each >= 0.02));
    let seconds = count * each;
    Timings {
        count,
        seconds,
        slow: slow * count,
        slow_seconds: slow * seconds,
        ..Timings::default()
    }
}

fn answers(period: &mut Period, name: &str, each: f64) {
    runs(period, name, 0.05, 100);
    period.traffic.entry(name.into()).or_default().answers = timings(20.0, each);
}

/// Each of its requests is one call.
fn calls(period: &mut Period, name: &str, peer: &str, each: f64) {
    answers(period, name, each);
    let target = Some("10.0.3.7:5432".into());
    let mut call = Call::new(Awaited::Reply, Culprit::Workload(peer.into()), target);
    call.timings = timings(20.0, each);
    call.held.ended = call.timings.slow_seconds;
    if call.is_troubled() {
        period.traffic.entry(name.into()).or_default().add_call(&call);
    }
}

fn throttle(period: &mut Period, name: &str, threads: f64) {
    let usage = period.usage(&name.into());
    usage.seconds[ThreadState::Throttled] = threads * LENGTH;
    usage.held_up[ThreadState::Throttled] = threads * LENGTH;
}

fn leading(period: &Period, name: &str) -> Option<Diagnosis> {
    diagnose(period).leading(&Identity::from(name)).cloned()
}

#[test]
fn mild_waits_count_only_if_the_chain_ends_in_a_cause() {
    let mut period = period(0);
    calls(&mut period, "/web", "/api", 0.06);
    calls(&mut period, "/api", "/db", 0.06);
    answers(&mut period, "/db", 0.06);
    assert!(leading(&period, "/web").is_none());

    throttle(&mut period, "/db", 1.0);
    let found = leading(&period, "/web").unwrap();
    let kinds: Vec<_> = found.chain().map(|hop| hop.kind).collect();
    assert_eq!(kinds, [Kind::SlowPeer, Kind::SlowPeer, Kind::CpuQuota]);
    assert!(
        found.summary.starts_with("/web is slow because /db is throttled"),
        "{}",
        found.summary
    );
}

#[test]
fn a_peers_small_trouble_is_not_the_cause_of_its_long_answers() {
    let mut period = period(0);
    calls(&mut period, "/api", "/db", 0.3);
    answers(&mut period, "/db", 0.3);
    throttle(&mut period, "/db", 0.1);
    let found = leading(&period, "/api").unwrap();
    assert_eq!(found.next.as_ref().map(|next| next.kind), Some(Kind::CpuQuota));
    assert_eq!(found.summary, "/api is slow because it waits for slow replies from /db.");
}

#[test]
fn a_history_finds_a_short_slowdown_and_what_was_usual() {
    let sum = history((0..60).map(|n| {
        let mut period = period(n);
        calls(&mut period, "/api", "/db", if n < 59 { 0.002 } else { 0.06 });
        period
    }));
    let found = leading(&sum, "/api").unwrap();
    assert_eq!(Duration::from_secs_f64(found.when.lasted_seconds).as_secs(), 15);
    let expected =
        "/api answers in 60 ms (usually 2 ms). 100% of that is waiting for /db, 10.0.3.7:5432";
    assert_eq!(found.words.figures, expected);
}

#[test]
fn a_brief_throttle_counts_if_it_is_why_answers_are_slow() {
    let mut period = period(0);
    runs(&mut period, "/api", 1.0, 100);
    throttle(&mut period, "/api", 0.1);
    assert!(leading(&period, "/api").is_none());
    period.traffic.entry("/api".into()).or_default().answers = timings(2.0, 0.05);
    assert_eq!(leading(&period, "/api").unwrap().kind, Kind::CpuQuota);
}

#[test]
fn a_proxy_is_slow_only_if_its_callers_are_held_up() {
    for (held, expected) in [(1.0, Some(Kind::SlowPeer)), (0.0, None)] {
        let mut period = period(0);
        calls(&mut period, "/proxy", "/queue", 0.5);
        calls(&mut period, "/api", "/proxy", 0.5);
        period.traffic.get_mut("/api").unwrap().calls[0].held.ended *= held;
        period.note_background_callers();
        assert_eq!(leading(&period, "/proxy").map(|found| found.kind), expected);

        // No poll is that long because of a limit.
        answers(&mut period, "/queue", 0.5);
        throttle(&mut period, "/queue", 1.0);
        assert_eq!(leading(&period, "/proxy").unwrap().root().kind, Kind::CpuQuota);
    }
}
