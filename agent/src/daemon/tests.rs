use stallscope_analysis::render::{Format, render};
use stallscope_collectors::platform::{
    BlameEntry, Collector, Host, Problem, Services, Session, ThreadFigures, WorkloadTimes,
    capability::Needs,
    metric::{Kind, Metric, Subject, Unit},
    workload::Workload,
};
use stallscope_model::{Blame, ByState, Culprit, Moment, ThreadState, recording::Recording};

use super::*;
use crate::history::Window;

static DISK_BLAME: Metric = Metric {
    name: "stallscope_disk_blame_seconds_total",
    help: "",
    kind: Kind::Counter,
    unit: Unit::Seconds,
    subject: Subject::Victim,
    labels: &[],
};

/// Two collectors that the agent knows nothing of: one measures a wait, and the other its culprit.
#[derive(Clone)]
enum Stranger {
    Threads(Arc<Workload>),
    Disks(Arc<Workload>),
}

impl Collector for Stranger {
    fn name(&self) -> &'static str {
        if matches!(self, Self::Threads(_)) { "threads" } else { "disks" }
    }

    fn is_enabled(&self) -> bool {
        true
    }

    fn needs(&self) -> Needs {
        Needs::default()
    }

    fn metrics(&self) -> Vec<&'static Metric> {
        vec![&DISK_BLAME]
    }

    fn start(&self, _: &Services) -> Result<Box<dyn Session>, State> {
        Ok(Box::new(self.clone()))
    }
}

impl Session for Stranger {
    fn collect(&mut self, batch: &mut Batch) -> Result<(), Problem> {
        let state = ThreadState::Io;
        match self.clone() {
            Self::Threads(workload) => {
                let seconds = ByState::from_iter([(state, 8.0)]);
                let workloads = vec![WorkloadTimes {
                    workload,
                    is_context: false,
                    threads: 1,
                    sleeps: 0,
                    seconds,
                    held_up: seconds,
                }];
                batch.threads = Some(ThreadFigures { workloads, ..ThreadFigures::default() });
            }
            Self::Disks(victim) => {
                let culprit = Culprit::Workload(Workload::new("/backup", None, None));
                let blame = Blame {
                    state,
                    culprit,
                    resource: Some("sda".into()),
                    seconds: 6.0,
                    held_up: 6.0,
                };
                batch.blame.push(BlameEntry { victim, blame, metric: Some(&DISK_BLAME) });
            }
        }
        Ok(())
    }
}

#[tokio::test]
async fn a_new_kind_of_blame_reaches_metrics_recordings_and_findings_by_itself() {
    let victim = Workload::new("/db", None, None);
    let collectors: Vec<Arc<dyn Collector>> =
        vec![Arc::new(Stranger::Threads(victim.clone())), Arc::new(Stranger::Disks(victim))];
    let data = Arc::new(Data::new(&Config::default(), Scope::Node, false));
    let runtime =
        Runtime::start(collectors, Services::new(Host::default(), Scope::Node), data.clone())
            .unwrap();
    runtime.started().await;
    runtime.refresh().await;
    runtime.stop().await;

    let snapshot = data.export(Snapshot::default());
    let series =
        &snapshot.families().find(|family| family.metric == &DISK_BLAME).unwrap().series[0];
    assert!(series.labels.contains(&("culprit", "/backup".into())) && series.value.total() == 6.0);

    let period = data.history().sum(Window::since(Moment::default()), |_| true);
    let file = Recording::new(period, None).into_bytes().unwrap();
    let json = render(&Recording::read(&file[..]).unwrap().period, Format::Json, None).unwrap();
    let report: serde_json::Value = serde_json::from_slice(&json).unwrap();
    let finding = report["workloads"][0]["finding"].to_string();
    assert!(finding.contains("75% of the holdup behind /backup on sda"), "{finding}");
}
