use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::*;
use crate::{
    Awaited, Blame, Call, Culprit, Disk, Frame, Frames, Memory, Quota, Stack, Thread, ThreadState,
    Timings,
};

pub fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: 128,
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn at(seconds: u64) -> Moment {
    Moment::default() + Duration::from_secs(seconds)
}

fn name(number: u8) -> Identity {
    format!("/w{number}").as_str().into()
}

fn state() -> impl Strategy<Value = ThreadState> {
    proptest::sample::select(&ThreadState::ALL[..])
}

/// Exact in binary, so that sums can be compared for equality.
fn seconds() -> impl Strategy<Value = f64> {
    (1..1000_u32).prop_map(|eighths| f64::from(eighths) / 8.0)
}

fn stuck(tid: u32, start: u64, seen: u64) -> OpenWait {
    OpenWait {
        thread: Thread { name: "t".into(), tid, pid: 1, workload: name(0) },
        state: ThreadState::Io,
        seen: at(seen),
        age: Duration::from_secs(seen - start),
        predates_agent: false,
        stack: None,
        mount: None,
    }
}

prop_compose! {
    /// The nth 20 s, of which the last 5 may not have been measured. It may have no threads' figures.
    pub fn period(n: u64)(
        has_threads in proptest::bool::weighted(0.8),
        length in 15..=20_u64,
        times in vec((0..6_u8, state(), seconds(), any::<bool>()), 0..20),
        blame in vec((0..6_u8, state(), 0..12_u8, any::<bool>(), seconds()), 0..30),
        stacks in vec((0..6_u8, state(), 0..5_u8, seconds()), 0..20),
        // Thread 0 is in one wait all along, and the others are in new ones.
        stuck_threads in proptest::collection::btree_set(0..4_u32, 0..4),
        calls in vec((0..6_u8, 0..12_u8, seconds()), 0..10),
        other in seconds(),
    ) -> Period {
        let span = Span { start: at(20 * n + 10), end: at(20 * n + 10 + length) };
        let mut period = Period { span: Some(span), dropped: length, ..Period::default() };
        period.coverage.pressure = Coverage::of(span);
        period.pressure[ThreadState::Io] = other;
        period.coverage.sockets = Coverage::of(span);
        for (caller, peer, seconds) in calls {
            let timings = Timings { count: 2.0, seconds, slow: 1.0, slow_seconds: seconds, ..Timings::default() };
            let call = Call { timings, ..Call::new(Awaited::Reply, Culprit::Workload(name(peer)), Some("db:5432".into())) };
            period.traffic.entry(name(caller)).or_default().add(&Traffic { answers: timings, background: call.held, replies: 2.0, calls: vec![call] });
        }
        for (victim, state, culprit, has_resource, seconds) in blame {
            let resource = has_resource.then(|| "sda".into());
            let disk = Disk { name: format!("sd{}", culprit % 3).into(), latency_seconds: seconds, ..Disk::default() };
            let memory = Memory { limit_seconds: seconds, oom_kills: 1, ..Memory::default() };
            period.resources.entry(name(victim)).or_default().add(&Resources { disks: vec![disk], memory, ..Resources::default() });
            let culprit = Culprit::Workload(name(culprit));
            period.usage(&name(victim)).add_blame(&Blame { state, culprit, resource, seconds, held_up: seconds / 2.0 });
        }
        if !has_threads {
            return period;
        }
        period.coverage.threads = Coverage::of(span);
        period.cpu = NodeCpu { busy: other, steal: other / 4.0, interrupts: other / 2.0, idle: 1.0 };
        period.controls.weights.insert("/w0".into(), Some(length));
        period.controls.quotas.insert("/w1".into(), Quota { cpus: other, period_seconds: 0.1, cgroup: "/w1".into() });
        for (workload, state, seconds, is_held_up) in times {
            let usage = period.usage(&name(workload));
            usage.seconds[state] += seconds;
            usage.held_up[state] += if is_held_up { seconds } else { 0.0 };
            usage.threads += 1;
        }
        for (workload, state, function, seconds) in stacks {
            let stack = Arc::new(Stack::default());
            stack.name(Frames { frames: vec![Frame { function: format!("f{function}").into(), is_kernel: false }], is_incomplete: false });
            period.stacks.add(&Waits { workload: name(workload), state, stack: Some(stack), doer: Default::default(), seconds, wakers: Vec::new() });
        }
        let start = |tid| if tid == 0 { 0 } else { 20 * n + 11 };
        period.open_waits = stuck_threads.into_iter().map(|tid| stuck(tid, start(tid), 20 * n + 10 + length)).collect();
        period.context = period.workloads.keys().filter(|name| name.ends_with(&*(length % 6).to_string())).cloned().collect();
        period.mark_as_interval();
        period
    }
}

fn sum(a: &Period, b: &Period) -> Period {
    let mut sum = a.clone();
    sum.add(b);
    sum
}

/// All that a period holds, in an order that doesn't depend on how it was made.
pub fn content(period: &Period) -> Vec<String> {
    let rest = Period {
        workloads: Default::default(),
        context: Default::default(),
        traffic: Default::default(),
        resources: Default::default(),
        stacks: Stacks::default(),
        ..period.clone()
    };
    let mut lines = vec![format!("{rest:?}")];
    lines.extend(period.workloads.iter().map(|workload| format!("{workload:?}")));
    lines.extend(period.traffic.iter().map(|traffic| format!("{traffic:?}")));
    lines.extend(period.resources.iter().map(|resources| format!("{resources:?}")));
    lines.extend(period.stacks.by_name(true).iter().map(|waits| format!("{waits:?}")));
    lines.extend(period.context.iter().map(|name| format!("context {name}")));
    lines.sort();
    lines
}

/// The time of threads, of blame and of stacks, each by state.
pub fn totals(period: &Period) -> [ByState; 5] {
    let blame = || period.workloads.values().flat_map(|usage| &usage.blame);
    [
        period.workloads.values().flat_map(|usage| usage.seconds.iter()).collect(),
        period.workloads.values().flat_map(|usage| usage.held_up.iter()).collect(),
        blame().map(|blame| (blame.state, blame.seconds)).collect(),
        blame().map(|blame| (blame.state, blame.held_up)).collect(),
        period.stacks.iter().map(|waits| (waits.state, waits.seconds)).collect(),
    ]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn adding_is_associative(a in period(0), b in period(1), c in period(2)) {
        prop_assert_eq!(content(&sum(&sum(&a, &b), &c)), content(&sum(&a, &sum(&b, &c))));
    }

    #[test]
    fn an_empty_period_adds_nothing(a in period(0)) {
        prop_assert_eq!(content(&sum(&Period::default(), &a)), content(&a));
        prop_assert_eq!(content(&sum(&a, &Period::default())), content(&a));
    }

    #[test]
    fn adding_and_shrinking_conserve_time(a in period(0), b in period(1), workloads in 0..4_usize, stacks in 0..9_usize) {
        let mut expected = totals(&a);
        expected.iter_mut().zip(&totals(&b)).for_each(|(sum, more)| *sum += more);
        let mut both = sum(&a, &b);
        prop_assert_eq!(totals(&both), expected);
        prop_assert_eq!(both.length(), a.length() + b.length());
        let first_length = a.coverage.pressure.measured;
        prop_assert_eq!(both.coverage.pressure.gaps(), Duration::from_secs(20) - first_length);

        // Of the context, only running time would be kept.
        both.context.clear();
        both.shrink(workloads, stacks);
        prop_assert_eq!(totals(&both), expected);
        prop_assert!(both.workloads.len() <= workloads + 1);
        prop_assert!(both.stacks.iter().filter(|waits| waits.stack.is_some()).count() <= stacks);
    }
}

#[test]
fn a_wait_that_goes_on_is_not_freed_but_one_that_a_longer_one_follows_is() {
    let seen = |wait: OpenWait| {
        let threads =
            Coverage::of(Span { start: wait.seen.minus(Duration::from_secs(15)), end: wait.seen });
        Period {
            coverage: Coverages { threads, ..Coverages::default() },
            open_waits: vec![wait],
            ..Period::default()
        }
    };
    let first = seen(stuck(1, 13, 15));
    assert!(sum(&first, &seen(stuck(1, 13, 30))).freed.is_empty());
    assert_eq!(sum(&first, &seen(stuck(1, 20, 30))).freed[0].age.as_secs(), 2);
}

#[test]
fn a_crowd_of_culprits_in_one_state_pushes_out_none_in_another() {
    let mut period = Period::default();
    let blame = |state, number, seconds| Blame {
        state,
        culprit: Culprit::Workload(name(number)),
        resource: None,
        seconds,
        held_up: 0.0,
    };
    period.usage(&name(0)).add_blame(&blame(ThreadState::Io, 1, 0.5));
    (0..200).for_each(|number| {
        period.usage(&name(0)).add_blame(&blame(ThreadState::Runqueue, number, 1.0))
    });
    period.shrink(1, 0);
    let kept = &period.workloads["/w0"].blame;
    assert!(kept.len() <= 10 && kept.contains(&blame(ThreadState::Io, 1, 0.5)), "{kept:?}");
    assert_eq!(totals(&period)[2][ThreadState::Runqueue], 200.0);
}
