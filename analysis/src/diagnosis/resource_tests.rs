//! Which of several waits for disks, memory and locks leads.

use stallscope_model::{
    Blame, Culprit, Disk, Identity, Load, Memory, MemoryLimit, Period,
    ThreadState::{self, FileLock, Io, Kernel},
};

use super::{
    Kind, diagnose,
    tests::{period, runs},
};

/// One thread's, for the whole period.
const SECONDS: f64 = 15.0;

fn waits(period: &mut Period, name: &str, state: ThreadState, culprit: &str, resource: &str) {
    runs(period, name, 0.05, 100);
    let culprit = if culprit == name {
        Culprit::Itself(name.into())
    } else {
        Culprit::Workload(culprit.into())
    };
    let usage = period.usage(&name.into());
    usage.seconds[state] += SECONDS;
    usage.held_up[state] += SECONDS;
    usage.add_blame(&Blame {
        state,
        culprit,
        resource: Some(resource.into()),
        seconds: SECONDS,
        held_up: SECONDS,
    });
}

/// Each of its requests takes 50 ms.
fn has_slow_disk(period: &mut Period, name: &str) {
    waits(period, name, Io, name, "sda");
    let own = Load { requests: 300.0, bytes: 1e6, busy_seconds: SECONDS };
    let disk = Disk {
        name: "sda".into(),
        own,
        latency_seconds: SECONDS,
        quiet_seconds: SECONDS,
        ..Disk::default()
    };
    period.resources.entry(name.into()).or_default().disks.push(disk);
}

fn kinds(period: &Period, name: &str) -> Vec<Kind> {
    diagnose(period).of(&Identity::from(name)).iter().map(|found| found.kind).collect()
}

#[test]
fn memory_comes_before_its_disk_and_that_before_its_own_lock() {
    let mut period = period(0);
    has_slow_disk(&mut period, "/db");
    (0..2).for_each(|_| waits(&mut period, "/db", Kernel, "/db", "rwsem"));
    assert_eq!(kinds(&period, "/db"), [Kind::DiskSlow, Kind::KernelLock]);

    let limit =
        MemoryLimit { cgroup: "/db".into(), file: "memory.max".into(), bytes: 1610612736.0 };
    period.resources.get_mut("/db").unwrap().memory =
        Memory { limit_seconds: 14.0, limit: Some(limit), oom_kills: 2, ..Memory::default() };
    let all = diagnose(&period);
    let found = all.leading(&"/db".into()).unwrap();
    assert_eq!(
        found.summary,
        "/db is slow because it is short of memory under its limit of 1.5 GiB."
    );
    assert!(found.words.figures.ends_with("It had 2 OOM kills"), "{}", found.words.figures);
}

#[test]
fn a_file_lock_leads_on_to_what_holds_its_holder_up() {
    let mut period = period(0);
    waits(&mut period, "/web", FileLock, "/job", "/data/lock");
    has_slow_disk(&mut period, "/job");
    let all = diagnose(&period);
    let found = all.leading(&"/web".into()).unwrap();
    assert_eq!(found.summary, "/web is slow because /job waits for the disk sda, which is slow.");
}

#[test]
fn a_disk_that_streams_at_its_speed_is_not_slow() {
    let mut period = period(0);
    has_slow_disk(&mut period, "/backup");
    period.resources.get_mut("/backup").unwrap().disks[0].own.bytes = 1e9;
    assert_eq!(kinds(&period, "/backup"), []);
}
