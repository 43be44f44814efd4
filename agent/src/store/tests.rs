use stallscope_collectors::{
    offcpu::metrics::SWITCHES,
    platform::{
        metric::THREADS,
        workload::{Container, Directory, Listing, Namespaces, Source},
    },
};
use stallscope_model::Pod;

use super::*;
use crate::metrics::Series;

fn at(seconds: u64) -> Moment {
    Moment::default() + Duration::from_secs(seconds)
}

fn store(max_workloads: u32) -> Store {
    Store::new(config::Metrics { max_workloads, ..config::Metrics::default() }, Scope::Node)
}

/// Gives each workload one more switch and one thread.
fn write(store: &mut Store, workloads: &[&Arc<Workload>], now: u64) {
    let mut batch = Batch::new(at(0), at(now));
    for workload in workloads {
        batch.workload(&SWITCHES, workload, ["voluntary".into()], 1.0);
        batch.workload(&THREADS, workload, [], 1.0);
    }
    store.write("offcpu", batch);
}

fn scrape(store: &mut Store, metric: &Metric) -> Vec<String> {
    let snapshot = store.export(Snapshot::default());
    let series = snapshot
        .families()
        .filter(|family| family.metric == metric)
        .flat_map(|family| &family.series);
    series.map(|series| format!("{} {}", series.labels[0].1, series.value.total())).collect()
}

#[test]
fn a_young_cgroup_s_figures_wait_and_go_to_it_or_to_its_surviving_ancestor() {
    let mut store = store(10);
    let parent = Workload::new("/p", None, None);
    let lasting = Workload::new("/p/lasting", Some(parent.clone()), Some(at(10)));
    let brief = Workload::new("/p/brief", Some(parent), Some(at(10)));
    let inner = Workload::new("/p/brief/inner", Some(brief.clone()), Some(at(10)));
    write(&mut store, &[&lasting, &inner], 11);
    assert!(scrape(&mut store, &SWITCHES).is_empty());
    inner.remove(at(11));
    brief.remove(at(11));
    write(&mut store, &[&lasting], 13);
    assert_eq!(scrape(&mut store, &SWITCHES), ["/p 1", "/p/lasting 2"]);
    assert_eq!(scrape(&mut store, &THREADS), ["/p/lasting 1"]);
}

#[test]
fn a_removed_workload_stays_until_it_has_lingered_and_been_scraped() {
    let mut store = store(10);
    let gone = Workload::new("/gone", None, None);
    gone.remove(at(1));
    write(&mut store, &[&gone], 2);
    write(&mut store, &[], 200);
    assert_eq!(scrape(&mut store, &SWITCHES), ["/gone 1"]);
    assert_eq!(scrape(&mut store, &THREADS), ["/gone 0"]);
    write(&mut store, &[], 201);
    assert!(scrape(&mut store, &SWITCHES).is_empty());
}

#[test]
fn a_cgroup_made_again_goes_on_with_the_same_series() {
    let mut store = store(10);
    let (old, new) = (Workload::new("/a", None, None), Workload::new("/a", None, Some(at(2))));
    old.remove(at(1));
    write(&mut store, &[&old], 1);
    write(&mut store, &[&new, &old], 2);
    write(&mut store, &[], 5000);
    assert_eq!(scrape(&mut store, &SWITCHES), ["/a 3"]);
}

#[test]
fn workloads_past_the_limit_share_the_overflow_series() {
    let mut store = store(1);
    let [a, b, c] = ["/a", "/b", "/c"].map(|name| Workload::new(name, None, None));
    write(&mut store, &[&a, &b, &c], 1);
    write(&mut store, &[&c, &b, &a], 2);
    assert_eq!(scrape(&mut store, &SWITCHES), ["(overflow) 4", "/a 2"]);
    assert_eq!(scrape(&mut store, &THREADS), ["(overflow) 2", "/a 1"]);
}

#[test]
fn a_failed_collector_s_series_are_absent_and_then_go_on() {
    let mut store = store(1);
    write(&mut store, &[&Workload::new("/a", None, None)], 1);
    store.set_visible("offcpu", false);
    assert!(scrape(&mut store, &SWITCHES).is_empty());
    store.set_visible("offcpu", true);
    assert_eq!(scrape(&mut store, &SWITCHES), ["/a 1"]);
}

#[test]
fn another_collector_s_batch_does_not_end_a_series_before_its_last_seconds() {
    let mut store = store(10);
    let gone = Workload::new("/gone", None, None);
    write(&mut store, &[&gone], 1);
    assert_eq!(scrape(&mut store, &SWITCHES), ["/gone 1"]);
    gone.remove(at(2));
    store.write("pressure", Batch::new(at(1), at(100)));
    write(&mut store, &[&gone], 100);
    assert_eq!(scrape(&mut store, &SWITCHES), ["/gone 2"]);
}

#[test]
fn the_series_limit_holds_and_totals_still_add_up() {
    let settings = config::Metrics { max_series: 100, ..config::Metrics::default() };
    let mut store = Store::new(settings, Scope::Node);
    let all: Vec<_> = (0..90).map(|n| Workload::new(&format!("/{n}"), None, None)).collect();
    write(&mut store, &all.iter().collect::<Vec<_>>(), 1);
    let mut batch = Batch::new(at(1), at(2));
    all.iter().for_each(|one| batch.workload(&SWITCHES, one, ["involuntary".into()], 1.0));
    store.write("offcpu", batch);

    let snapshot = store.export(Snapshot::default());
    let series = || snapshot.families().flat_map(|family| &family.series);
    let is_named =
        |series: &&Series| series.workload.as_ref().is_some_and(|own| own.cgroup().is_some());
    assert_eq!(series().filter(is_named).count(), 100);
    let switches = snapshot.families().find(|family| family.metric == &SWITCHES).unwrap();
    assert_eq!(switches.series.iter().map(|series| series.value.total()).sum::<f64>(), 180.0);
}

#[test]
fn a_pod_whose_owner_becomes_known_leaves_its_old_series_and_counts_nothing_twice() {
    let (uid, id) = ("0f4c8a1e-7b3d-4e55-9a10-2c6d8e9f1b23", "a".repeat(64));
    let directory = Directory::new(Namespaces::default());
    let publish = |source, owner_kind: Option<&str>| {
        let [namespace, name, owner] = ["shop", "db-0", "db"].map(String::from);
        let pod = Pod { namespace, name, owner, uid: None, owner_kind: owner_kind.map(Into::into) };
        let container = Container::InPod { uid: uid.into(), name: "app".into() };
        let (pods, containers) = (vec![(uid.into(), Arc::new(pod))], vec![(id.clone(), container)]);
        directory.publish(source, Listing { pods, containers });
    };
    let root = Workload::root(Arc::clone(&directory));
    let app = Workload::new(&format!("/kubepods/pod{uid}/{id}"), Some(root), None);
    let mut store = store(10);
    directory.lose_api();
    publish(Source::LogLinks, None);
    write(&mut store, &[&app], 1);
    publish(Source::Api, Some("StatefulSet"));
    write(&mut store, &[&app, &app], 2);
    assert_eq!(scrape(&mut store, &SWITCHES), ["shop 1", "shop 2"]);
    assert_eq!(scrape(&mut store, &THREADS), ["shop 0", "shop 2"]);
    write(&mut store, &[], 100);
    assert_eq!(scrape(&mut store, &SWITCHES), ["shop 2"]);
}

fn metric(name: &str) -> &'static Metric {
    crate::metrics::all().find(|metric| metric.name == name).unwrap()
}

#[test]
fn totals_since_boot_count_once_however_often_their_collector_starts() {
    let (mut store, pressure) = (store(10), metric("stallscope_pressure_seconds_total"));
    for (start, end, seconds) in [(0, 100, 40.0), (100, 110, 2.0), (0, 150, 45.0), (150, 160, 1.0)]
    {
        let mut batch = Batch::new(at(start), at(end));
        batch.node(pressure, ["cpu".into(), "some".into()], seconds);
        store.write("pressure", batch);
    }
    assert_eq!(scrape(&mut store, pressure), ["cpu 46"]);
}

#[test]
fn made_up_errors_cannot_swell_the_overflow_series_and_still_add_up() {
    let (mut store, errors) = (store(10), metric("stallscope_syscall_errors_total"));
    let (mut batch, shared) = (Batch::default(), Workload::new(Identity::OVERFLOW, None, None));
    for errno in 1..=4095 {
        batch.workload(errors, &shared, ["read".into(), errno.to_string().into()], 1.0);
    }
    store.write("syscalls", batch);
    let series = scrape(&mut store, errors);
    assert_eq!((series.len(), &*series[1000]), (1001, "(overflow) 3095"));
}
