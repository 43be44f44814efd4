//! Made-up periods, for what is hard to stage. Real programs are in the scoreboard's recordings.

use std::{sync::Arc, time::Duration};

use stallscope_model::{
    Blame, Coverage, Culprit, FoundMount, Frame, Frames, Identity, Moment, Mount, NodeCpu,
    OpenWait, Period, Pod, Quota, Selector, Span, Stack, Thread,
    ThreadState::{self, *},
    Waits,
};

use super::*;
use crate::episodes::Finder;

/// The nth 15 s of a node whose two CPUs are full.
pub(super) fn period(n: u64) -> Period {
    let at = |n| Moment::default() + Duration::from_secs(15 * n);
    let span = Span { start: at(n), end: at(n + 1) };
    let mut period = Period {
        span: Some(span),
        cpu: NodeCpu { busy: 30.0, ..NodeCpu::default() },
        ..Period::default()
    };
    period.coverage.threads = Coverage::of(span);
    period
}

/// All amounts are seconds a second.
pub(super) fn runs(
    period: &mut Period,
    name: impl Into<Identity>,
    cpus: f64,
    sleeps_a_second: u64,
) {
    let usage = period.usage(&name.into());
    usage.seconds[Running] += 15.0 * cpus;
    usage.sleeps += 15 * sleeps_a_second;
}

fn stalls(period: &mut Period, name: &Identity, state: ThreadState, threads: f64) {
    period.usage(name).seconds[state] += 15.0 * threads;
    period.usage(name).held_up[state] += 15.0 * threads;
}

fn waits(
    period: &mut Period,
    victim: impl Into<Identity>,
    culprit: impl Into<Identity>,
    threads: f64,
) {
    let victim = victim.into();
    stalls(period, &victim, Runqueue, threads);
    let culprit = Culprit::Workload(culprit.into()).for_victim(&victim, Default::default());
    let seconds = 15.0 * threads;
    period.usage(&victim).add_blame(&Blame {
        state: Runqueue,
        culprit,
        resource: None,
        seconds,
        held_up: seconds,
    });
}

fn is_limited(period: &mut Period, name: impl Into<Identity>, threads: f64) {
    let name = name.into();
    stalls(period, &name, Throttled, threads);
    let cgroup = name.cgroup().unwrap();
    period
        .controls
        .quotas
        .insert(cgroup.into(), Quota { cpus: 0.1, period_seconds: 0.1, cgroup: cgroup.into() });
}

fn is_stuck(
    period: &mut Period,
    name: &str,
    state: ThreadState,
    [file_system, function]: [&str; 2],
    daemon: Option<&str>,
) {
    stalls(period, &name.into(), state, 1.0);
    let stack = Stack::default();
    stack.name(Frames {
        frames: vec![Frame { function: function.into(), is_kernel: true }],
        is_incomplete: false,
    });
    let mount =
        Mount { path: "/mnt".into(), file_system: file_system.into(), source: "none".into() };
    period.open_waits.push(OpenWait {
        thread: Thread { name: "t".into(), tid: 1, pid: 1, workload: name.into() },
        state,
        seen: period.end().unwrap(),
        age: Duration::from_secs(10),
        predates_agent: false,
        stack: Some(stack.into()),
        mount: Some(Arc::new(FoundMount { mount, daemon_cgroup: daemon.map(Into::into) }.into())),
    });
}

/// `/api` waits behind a hog, or is calm.
fn api(n: u64, hog: Option<&str>) -> Period {
    let mut period = period(n);
    runs(&mut period, "/api", 0.1, 200);
    if let Some(hog) = hog {
        runs(&mut period, hog, 1.9, 0);
        waits(&mut period, "/api", hog, 1.0);
    }
    period
}

fn leading(period: &Period, name: &str) -> Option<Diagnosis> {
    diagnose(period).leading(&name.into()).cloned()
}

fn verdicts(period: &Period) -> Vec<Verdict> {
    Verdict::of(diagnose(period).all_leading())
}

#[test]
fn a_hog_is_not_the_victim_of_the_server_that_it_holds_up() {
    let mut period = period(0);
    for (name, other, sleeps) in [("/db", "/hog", 5000), ("/hog", "/db", 0)] {
        runs(&mut period, name, 1.0, sleeps);
        waits(&mut period, name, other, 1.0);
    }
    assert_eq!(leading(&period, "/db").unwrap().culprit.as_deref(), Some("/hog"));
    assert!(leading(&period, "/hog").is_none());
}

#[test]
fn a_batch_job_that_a_server_starves_is_a_victim() {
    let mut period = period(0);
    runs(&mut period, "/db", 1.9, 5000);
    runs(&mut period, "/job", 0.1, 0);
    waits(&mut period, "/job", "/db", 0.9);
    waits(&mut period, "/db", "/job", 0.3);
    assert_eq!(leading(&period, "/job").unwrap().culprit.as_deref(), Some("/db"));
}

#[test]
fn a_queue_behind_itself_counts_where_its_cpus_are_full() {
    for (cpus, is_overloaded) in [(1.4, false), (1.0, true), (3.9, true)] {
        let mut period = period(0);
        period.cpu.idle = 900.0;
        runs(&mut period, "/api", cpus, 500);
        waits(&mut period, "/api", "/api", 2.5 * cpus);
        assert_eq!(leading(&period, "/api").is_some(), is_overloaded, "{cpus}");
    }
}

#[test]
fn a_batch_job_that_was_given_little_weight_gets_only_a_hint() {
    let mut period = period(0);
    runs(&mut period, "/db", 1.9, 5000);
    runs(&mut period, "/job", 0.1, 0);
    waits(&mut period, "/job", "/db", 0.9);
    period.controls.weights.extend([("/db".into(), Some(100)), ("/job".into(), Some(1))]);
    assert!(diagnose(&period).of(&"/job".into())[0].is_hint());
}

#[test]
fn a_bystander_is_not_named_for_a_hog_that_must_not_be() {
    let mut period = api(0, Some("/bystander"));
    stalls(&mut period, &"/api".into(), Runqueue, 3.0);
    let hidden = Blame {
        state: Runqueue,
        culprit: Culprit::Other,
        resource: None,
        seconds: 45.0,
        held_up: 45.0,
    };
    period.usage(&"/api".into()).add_blame(&hidden);
    assert_eq!(leading(&period, "/api").unwrap().culprit, None);
}

#[test]
fn a_daemon_that_is_at_work_or_mildly_throttled_is_not_the_cause_yet() {
    let mut period = api(0, None);
    is_stuck(&mut period, "/api", Io, ["fuse", "request_wait_answer"], Some("/s3fs"));
    runs(&mut period, "/s3fs", 0.2, 100);
    is_limited(&mut period, "/s3fs", 0.1);
    assert!(leading(&period, "/api").is_none());
    period.open_waits[0].age *= 4;
    let found = leading(&period, "/api").unwrap();
    assert!(found.next.is_some() && found.remedy.starts_with("Check the daemon"), "{found:?}");
}

#[test]
fn equals_that_take_cpus_from_each_other_are_one_cycle() {
    let mut period = period(0);
    for (name, other) in [("/a", "/b"), ("/b", "/a")] {
        runs(&mut period, name, 1.0, 0);
        waits(&mut period, name, other, 1.0);
    }
    let first = leading(&period, "/a").unwrap();
    assert_eq!(first.chain().map(|hop| hop.cycle).collect::<Vec<_>>(), [false, true]);
    assert!(first.summary.contains("cycle"), "{}", first.summary);
    assert_eq!(verdicts(&period).len(), 1);
}

#[test]
fn on_a_node_that_is_merely_full_nobody_is_named() {
    let mut period = api(0, None);
    for number in 0..6 {
        let name = &*format!("/{number}");
        runs(&mut period, name, 0.3, 1000);
        waits(&mut period, "/api", name, 0.2);
    }
    let found = leading(&period, "/api").unwrap();
    assert_eq!((found.kind, found.culprit), (Kind::CpuNeighbour, None));
}

#[test]
fn nobody_is_blamed_for_what_the_hypervisor_took() {
    let mut period = api(0, None);
    runs(&mut period, "/small", 0.3, 1000);
    waits(&mut period, "/api", "/small", 1.0);
    assert!(leading(&period, "/api").is_some());
    period.cpu.steal = 12.0;
    assert!(leading(&period, "/api").is_none());
}

#[test]
fn a_limit_leads_the_longer_queue_that_it_causes() {
    let mut period = api(0, None);
    is_limited(&mut period, "/api", 2.0);
    waits(&mut period, "/api", "/api", 3.0);
    let kinds: Vec<_> = diagnose(&period).of(&"/api".into()).iter().map(|one| one.kind).collect();
    assert_eq!(kinds, [Kind::CpuQuota, Kind::CpuOwnThreads]);
}

#[test]
fn a_hog_at_its_limit_is_the_next_hop_but_raising_that_is_no_remedy() {
    let mut period = api(0, Some("/hog"));
    is_limited(&mut period, "/hog", 2.0);
    let found = leading(&period, "/api").unwrap();
    assert_eq!(found.next.as_ref().unwrap().kind, Kind::CpuQuota);
    assert!(found.remedy.starts_with("Raise cpu.weight of /api"), "{}", found.remedy);
}

#[test]
fn a_chain_leads_to_the_limit_of_a_fuse_daemon_also_when_narrowed() {
    let mut period = api(0, None);
    // As a cgroup namespace shows it.
    is_stuck(
        &mut period,
        "/api",
        Io,
        ["fuse.s3fs", "request_wait_answer"],
        Some("/../../s3fs.service"),
    );
    is_limited(&mut period, "/system.slice/s3fs.service", 1.0);
    runs(&mut period, "/bystander", 1.0, 0);
    assert_eq!(verdicts(&period).len(), 1);
    period.select(&Selector::Cgroup("/api".parse().unwrap()));
    assert!(!period.workloads.contains_key("/bystander"));
    let found = leading(&period, "/api").unwrap();
    assert_eq!(
        found.summary,
        "/api is slow because /system.slice/s3fs.service is at its limit of 0.10 CPUs."
    );
    assert_eq!(found.remedy, "Raise CPUQuota= of s3fs.service.");
    assert_eq!(diagnose(&period).all_leading().count(), 1);
}

#[test]
fn a_chain_ends_after_five_hops() {
    let mut period = period(0);
    for hop in 0..8 {
        is_stuck(
            &mut period,
            &format!("/{hop}"),
            Io,
            ["fuse", "request_wait_answer"],
            Some(&format!("/{}", hop + 1)),
        );
    }
    assert_eq!(leading(&period, "/0").unwrap().chain().count(), 5);
}

#[test]
fn only_a_remote_or_frozen_file_system_hangs() {
    for (state, place, expected) in [
        (Io, ["nfs4", "rpc_wait_bit_killable"], Some(Confidence::Measured)),
        (Kernel, ["ext4", "percpu_rwsem_wait"], Some(Confidence::Measured)),
        (Kernel, ["nfs4", "rwsem_down_write_slowpath"], Some(Confidence::Possible)),
        (Io, ["ext4", "folio_wait_bit"], None),
        (FileLock, ["nfs4", "locks_lock_inode_wait"], None),
    ] {
        let mut period = period(0);
        is_stuck(&mut period, "/api", state, place, None);
        let found = diagnose(&period);
        assert_eq!(
            found.of(&"/api".into()).first().map(|one| one.confidence),
            expected,
            "{place:?}"
        );
        assert_eq!(found.all_leading().count() == 1, expected == Some(Confidence::Measured));
    }
}

#[test]
fn remedies_name_what_the_reader_sets() {
    let pod = |name| {
        let path = format!("/pods/{name}");
        Identity::of_pod(&path, &Arc::new(Pod::guessed("shop", name, "0-0"))).with_container(
            &format!("{path}/1"),
            "1",
            "app",
        )
    };
    for (victim, hog, expected) in [
        (
            pod("api"),
            pod("job"),
            "Raise the CPU request of shop/api/app, or give shop/job/app a CPU limit or another node.",
        ),
        (
            "/db.service".into(),
            "/backup.service".into(),
            "Raise CPUWeight= of db.service, or set CPUQuota= of backup.service.",
        ),
    ] {
        let mut period = period(0);
        runs(&mut period, victim.clone(), 0.1, 200);
        runs(&mut period, hog.clone(), 1.9, 0);
        waits(&mut period, victim.clone(), hog, 1.0);
        assert_eq!(leading(&period, &victim).unwrap().remedy, expected);
    }
}

pub(super) fn history(periods: impl Iterator<Item = Period>) -> Period {
    let mut finder = Finder::default();
    let mut sum = Period::default();
    for next in periods {
        finder.add(&next);
        sum.add(&next);
    }
    finder.finish(&mut sum);
    sum
}

#[test]
fn a_hog_that_another_has_followed_is_in_the_past() {
    let sum = history((0..50).map(|n| api(n, Some(if n < 40 { "/a" } else { "/b" }))));
    let found = diagnose(&sum);
    let told =
        found.of(&"/api".into()).iter().map(|one| (one.culprit.as_deref(), one.when.ongoing));
    assert_eq!(told.collect::<Vec<_>>(), [(Some("/b"), true), (Some("/a"), false)]);
}

#[test]
fn a_mild_stall_that_is_always_there_dilutes_no_incident() {
    let sum = history((0..60).map(|n| {
        let mut period = api(n, None);
        waits(&mut period, "/api", "/api", 0.1);
        if n == 30 {
            is_limited(&mut period, "/api", 1.0);
        }
        period
    }));
    assert_eq!(leading(&sum, "/api").unwrap().when.lasted_seconds, 15.0);
}

#[test]
fn a_long_period_hides_no_short_incident_and_the_present_one_leads() {
    let sum = history((0..60).map(|n| {
        let mut period = api(n, (10..14).contains(&n).then_some("/hog"));
        if n == 59 {
            is_limited(&mut period, "/api", 1.0);
        }
        period
    }));
    let found = diagnose(&sum);
    let [now, earlier] = found.of(&"/api".into()) else { panic!() };
    assert_eq!((now.kind, now.when.ongoing), (Kind::CpuQuota, true));
    assert_eq!(earlier.summary, "/api was slow because it waited for CPUs that /hog was using.");
    assert_eq!(earlier.when.lasted_seconds, 60.0);
    assert_eq!(earlier.evidence["neighbours"][0]["cpus_used"], 1.9);
    assert_eq!(earlier.evidence["usual_share"], 0.0);
}

/// What is logged, and the seconds that are counted, over periods of 15 s.
fn tracked(periods: impl IntoIterator<Item = Period>) -> (Vec<String>, u64) {
    let mut tracker = Tracker::default();
    let mut log = Vec::new();
    let mut counted = 0;
    for period in periods {
        log.extend(
            tracker
                .add(&stallscope_model::Increment { period, samples: Vec::new() })
                .into_iter()
                .map(|change| match change {
                    Change::Began(one) => format!("began {}", one.culprit.unwrap()),
                    Change::Ended(one, held) => {
                        format!("ended {} {}", one.culprit.unwrap(), held.as_secs())
                    }
                }),
        );
        counted += tracker.take_time(&"/api".into()).map_or(0, |(_, time)| time.as_secs());
    }
    (log, counted)
}

#[test]
fn a_hog_that_pauses_is_one_diagnosis_and_a_new_one_is_another_at_once() {
    let [a, b] = [Some("/a"), Some("/b")];
    let hogs = [None, a, None, a, None, a, b, None, None, None];
    let (log, counted) = tracked((0..).zip(hogs).map(|(n, hog)| api(n, hog)));
    assert_eq!(log, ["began /a", "ended /a 75", "began /b", "ended /b 15"]);
    assert_eq!(counted, 90);
}

#[test]
fn two_hogs_of_one_size_do_not_take_turns() {
    let (log, counted) = tracked((0..9).map(|n| {
        let mut period = api(n, Some("/a"));
        runs(&mut period, "/b", 1.0, 0);
        waits(&mut period, "/api", "/b", if n % 2 == 0 { 0.9 } else { 1.1 });
        period
    }));
    assert_eq!((log, counted), (vec!["began /a".to_owned()], 9 * 15));
}

#[test]
fn a_sandbox_gets_only_the_diagnoses_that_come_from_outside() {
    let pod = Identity::of_pod("/pod", &Arc::new(Pod::guessed("shop", "api-0", "0-0")));
    let container = pod.clone().with_container("/pod/app", "0", "app");
    let text = |period: &Period| {
        let bytes = crate::render::render(period, crate::render::Format::Text, None).unwrap();
        String::from_utf8(bytes).unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
    };
    for (name, is_sandbox) in [(container, false), (pod, true)] {
        let mut crowded = period(0);
        runs(&mut crowded, name.clone(), 2.0, 0);
        waits(&mut crowded, name.clone(), name.clone(), 8.0);
        let kind = diagnose(&crowded).leading(&name).map(|one| one.kind);
        assert_eq!(kind, (!is_sandbox).then_some(Kind::CpuOwnThreads));

        let mut limited = period(0);
        runs(&mut limited, name.clone(), 0.1, 0);
        is_limited(&mut limited, name.clone(), 1.0);
        let stack = Stack::default();
        let frames = vec![Frame { function: "runtime.goexit".into(), is_kernel: false }];
        stack.name(Frames { frames, is_incomplete: false });
        let (workload, stack, doer) = (name.clone(), Some(stack.into()), Default::default());
        limited.stacks.add(&Waits {
            workload,
            state: Throttled,
            stack,
            doer,
            seconds: 1.0,
            wakers: Vec::new(),
        });
        stalls(&mut limited, &name, Throttled, 3.0);
        let found = diagnose(&limited).leading(&name).cloned().unwrap();
        assert_eq!(
            (found.kind, found.remedy.contains("GOMAXPROCS")),
            (Kind::CpuQuota, !is_sandbox)
        );
        for period in [crowded, limited] {
            assert_eq!(text(&period).contains("are its sandbox's"), is_sandbox);
        }
    }
}
