use std::sync::{Condvar, Mutex};

use stallscope_collectors::platform::{
    Host, Problem, Session, capability::Needs, clock, lock, metric::Metric, workload::Scope,
};

use super::*;

/// A collector whose name says how it behaves.
#[derive(Clone, Copy)]
struct Scripted(&'static str);

impl Collector for Scripted {
    fn name(&self) -> &'static str {
        self.0
    }
    fn is_enabled(&self) -> bool {
        self.0 != "off"
    }
    fn needs(&self) -> Needs {
        Needs { bpf: self.0 == "needy", ..Needs::default() }
    }
    fn metrics(&self) -> Vec<&'static Metric> {
        Vec::new()
    }
    fn start(&self, _: &Services) -> Result<Box<dyn Session>, State> {
        Ok(Box::new(*self))
    }
}

impl Session for Scripted {
    fn collect(&mut self, _: &mut Batch) -> Result<(), Problem> {
        assert_ne!(self.0, "crashing");
        Ok(())
    }
    fn limitation(&self) -> Option<Problem> {
        (self.0 == "partial").then(|| Problem::new("cause", "remedy"))
    }
}

impl Sink for Mutex<Vec<&'static str>> {
    fn write(&self, collector: &'static str, _: Batch) {
        lock(self).push(collector);
    }
}

#[tokio::test]
async fn each_collector_reaches_its_own_state_and_trouble_stops_no_other() {
    let collectors = ["off", "needy", "crashing", "partial", "sound"]
        .map(|name| Arc::new(Scripted(name)) as Arc<dyn Collector>);
    let empty = tempfile::tempdir().unwrap();
    let services =
        Services::new(Host { sysfs: empty.path().into(), ..Host::default() }, Scope::Node);
    let writers = Arc::new(Mutex::new(Vec::new()));
    let runtime = Runtime::start(collectors.into(), services, writers.clone()).unwrap();
    runtime.started().await;
    runtime.refresh().await;

    let states: Vec<State> = runtime.states().filter_map(|(_, state)| state).collect();
    assert_eq!(
        states.iter().map(State::name).collect::<Vec<_>>(),
        ["disabled", "unsupported", "failed", "degraded", "running"]
    );
    assert!(states[1].to_string().contains("CONFIG_DEBUG_INFO_BTF"));
    runtime.stop().await;
    lock(&writers).sort_unstable();
    lock(&writers).dedup();
    assert_eq!(*lock(&writers), ["partial", "sound"]);
}

/// Fails its first starts, and hangs in its first batch until it is let go.
#[derive(Default)]
struct Trouble {
    bad_starts: u64,
    starts: u64,
    hangs: bool,
    is_hanging: bool,
}

#[derive(Clone)]
struct Troubled(Arc<(Mutex<Trouble>, Condvar)>);

impl Collector for Troubled {
    fn name(&self) -> &'static str {
        "troubled"
    }
    fn is_enabled(&self) -> bool {
        true
    }
    fn needs(&self) -> Needs {
        Needs::default()
    }
    fn metrics(&self) -> Vec<&'static Metric> {
        Vec::new()
    }
    fn start(&self, _: &Services) -> Result<Box<dyn Session>, State> {
        let mut trouble = lock(&self.0.0);
        trouble.starts += 1;
        match trouble.starts > trouble.bad_starts {
            true => Ok(Box::new(self.clone())),
            false => Err(State::Failed(Problem::new(format!("start {}", trouble.starts), ""))),
        }
    }
}

impl Session for Troubled {
    fn collect(&mut self, _: &mut Batch) -> Result<(), Problem> {
        let mut trouble = lock(&self.0.0);
        if std::mem::take(&mut trouble.hangs) {
            trouble.is_hanging = true;
            drop(self.0.1.wait_while(trouble, |trouble| trouble.is_hanging));
        }
        Ok(())
    }
}

type Writers = Arc<Mutex<Vec<&'static str>>>;

async fn beside_a_sound_one(trouble: Trouble) -> (Troubled, Runtime, Writers) {
    let (troubled, writers) =
        (Troubled(Arc::new((trouble.into(), Condvar::new()))), Writers::default());
    let collectors: Vec<Arc<dyn Collector>> =
        vec![Arc::new(troubled.clone()), Arc::new(Scripted("sound"))];
    let services = Services::new(Host::default(), Scope::Node);
    let runtime = Runtime::start(collectors, services, writers.clone()).unwrap();
    runtime.started().await;
    (troubled, runtime, writers)
}

async fn until(mut holds: impl FnMut() -> bool) {
    let wait = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(20), wait).await.unwrap();
}

#[tokio::test]
async fn a_collector_that_fails_is_restarted_after_pauses_that_double() {
    let (_, runtime, _) = beside_a_sound_one(Trouble { bad_starts: 4, ..Trouble::default() }).await;
    let (worker, start) = (&runtime.workers[0], clock::now());
    let mut restarted_at = Vec::new();
    for second in 0..30 {
        let before = worker.restarts();
        until(|| worker.has_ended() || worker.state() == Some(State::Running)).await;
        worker.restart_if_failed(start + Duration::from_secs(second));
        restarted_at.extend((worker.restarts() > before).then_some(second));
    }
    // Each failure is noticed a second after its start.
    assert_eq!(restarted_at, [1, 4, 9, 18]);
    assert_eq!(worker.state(), Some(State::Running));
}

#[tokio::test]
async fn a_collector_that_hangs_is_replaced_while_the_rest_go_on() {
    let (troubled, runtime, writers) =
        beside_a_sound_one(Trouble { hangs: true, ..Trouble::default() }).await;
    let worker = &runtime.workers[0];
    worker.request();
    until(|| lock(&troubled.0.0).is_hanging).await;
    let late = clock::now() + 2 * attempt::HANG_TIMEOUT;
    worker.restart_if_failed(late);
    assert!(worker.state().unwrap().to_string().starts_with("failed: the collector hangs"));
    runtime.refresh().await;
    assert_eq!(*lock(&writers), ["sound"]);

    worker.restart_if_failed(late + Duration::from_secs(1));
    until(|| worker.state() == Some(State::Running)).await;
    runtime.refresh().await;
    let written = || lock(&writers).iter().filter(|name| **name == "troubled").count();
    let before = written();
    assert!(before > 0);
    // The first thread wakes, and ends without a word.
    lock(&troubled.0.0).is_hanging = false;
    troubled.0.1.notify_all();
    until(|| Arc::strong_count(&troubled.0) == 3).await;
    assert_eq!((written(), worker.state()), (before, Some(State::Running)));
}
