use stallscope_collectors::offcpu::metrics::{SWITCHES, THREADS};

use super::*;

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
    let snapshot = store.export();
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
