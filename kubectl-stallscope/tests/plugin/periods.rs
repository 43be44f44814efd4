//! Made-up measurements. Real agents are asked in `cargo xtask cluster`.

use std::{sync::Arc, time::Duration};

use stallscope_model::{
    Awaited, Call, Clocks, Coverage, Culprit, Identity, Moment, Period, Pod, Quota, Span, Stretch,
    ThreadState, Timings,
};

/// 2026-01-01T03:10:00Z.
pub const START: Duration = Duration::from_secs(1_767_237_000);
const LENGTH: f64 = 60.0;

/// The container of a pod of a StatefulSet, from such as `shop/db-0`.
pub fn container(pod: &str) -> Identity {
    let (namespace, name) = pod.split_once('/').unwrap();
    let owner_kind = Some("StatefulSet".into());
    let facts = Pod { owner_kind, ..Pod::guessed(namespace, name, "0-0") };
    Identity::of_pod(&format!("/{pod}"), &Arc::new(facts)).with_container(
        &format!("/{pod}/app"),
        "0",
        "app",
    )
}

pub fn minute() -> Period {
    let start = Moment::default() + START;
    let span = Span { start, end: start + Duration::from_secs_f64(LENGTH) };
    let stretch = Stretch { span, unmeasured: Vec::new(), problems: Vec::new() };
    let mut period = Period {
        span: Some(span),
        clocks: Some(Clocks::WALL),
        stretch: Some(stretch),
        ..Period::default()
    };
    period.coverage.threads = Coverage::of(span);
    period.coverage.sockets = Coverage::of(span);
    period
}

/// Twenty a second.
fn timings(each: f64) -> Timings {
    let (count, slow) = (20.0 * LENGTH, f64::from(each >= 0.02));
    Timings {
        count,
        seconds: count * each,
        slow: slow * count,
        slow_seconds: slow * count * each,
        ..Timings::default()
    }
}

pub fn answers(period: &mut Period, pod: &str, each: f64) {
    period.usage(&container(pod)).seconds[ThreadState::Running] = 0.05 * LENGTH;
    period.traffic.entry(container(pod)).or_default().answers = timings(each);
}

/// Each of its requests is one call to another node.
pub fn calls(period: &mut Period, pod: &str, address: &str, each: f64) {
    answers(period, pod, each);
    let mut call = Call::new(Awaited::Reply, Culprit::Other, Some(address.into()));
    call.timings = timings(each);
    call.held.ended = call.timings.slow_seconds;
    period.traffic.entry(container(pod)).or_default().add_call(&call);
}

pub fn is_throttled(period: &mut Period, pod: &str, each: f64) {
    answers(period, pod, each);
    let usage = period.usage(&container(pod));
    usage.seconds[ThreadState::Throttled] = LENGTH;
    usage.held_up[ThreadState::Throttled] = LENGTH;
    let cgroup = format!("/{pod}/app");
    period
        .controls
        .quotas
        .insert(cgroup.as_str().into(), Quota { cpus: 0.1, period_seconds: 0.1, cgroup });
}
