use stallscope_collectors::{
    Host, Problem, Session, capability::Needs, model::Metric, workload::Scope,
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
    fn shortfall(&self) -> Option<Problem> {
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
