//! The agent's metrics about itself.

use stallscope_collectors::platform::{
    State,
    metric::{DROPPED, Fold, Kind, Metric, Subject, TRACES_LIMITED, Unit},
};
use stallscope_model::Moment;

use super::Snapshot;

pub static COLLECTOR_STATE: Metric = Metric {
    name: "stallscope_collector_state",
    help: "1 for the state that each collector is in, and 0 for the others. The log and `stallscope doctor` give the cause.",
    kind: Kind::Gauge(Fold::Max),
    unit: Unit::Count,
    subject: Subject::Node,
    labels: &["collector", "state"],
};

pub static BUILD_INFO: Metric = Metric {
    name: "stallscope_build_info",
    help: "Always 1. The labels say which build of the agent this is.",
    kind: Kind::Gauge(Fold::Max),
    unit: Unit::Count,
    subject: Subject::Node,
    labels: &["version", "revision"],
};

pub static SERIES: Metric = Metric {
    name: "stallscope_series",
    help: "Series in this scrape, as the text format has them. Workloads share the overflow series as it nears metrics.max_series.",
    kind: Kind::Gauge(Fold::Max),
    unit: Unit::Count,
    subject: Subject::Node,
    labels: &[],
};

pub static WATCH_UP: Metric = Metric {
    name: "stallscope_kubernetes_watch_up",
    help: "1 while the API server tells the agent of this node's pods, and 0 while new ones are named from the node's files. Absent without kubernetes.api.",
    kind: Kind::Gauge(Fold::Max),
    unit: Unit::Count,
    subject: Subject::Node,
    labels: &[],
};

pub static HISTORY_UP: Metric = Metric {
    name: "stallscope_history_up",
    help: "1 while the history reaches the disk, and 0 while that is full, read-only or hung, or another agent has the directory. Absent if nothing is stored.",
    kind: Kind::Gauge(Fold::Max),
    unit: Unit::Count,
    subject: Subject::Node,
    labels: &[],
};

pub static DIAGNOSED: Metric = Metric {
    name: "stallscope_diagnosed_seconds_total",
    help: "Time for which this was the workload's leading diagnosis. A healthy workload has no series: one goes metrics.linger after its diagnosis has ended.",
    kind: Kind::Counter,
    unit: Unit::Seconds,
    subject: Subject::Workload,
    labels: &["kind", "culprit", "culprit_namespace"],
};

pub static ALL: [&Metric; 8] = [
    &DIAGNOSED,
    &COLLECTOR_STATE,
    &DROPPED,
    &TRACES_LIMITED,
    &SERIES,
    &WATCH_UP,
    &HISTORY_UP,
    &BUILD_INFO,
];

pub fn snapshot(
    states: impl Iterator<Item = (&'static str, Option<State>)>,
    is_api_up: Option<bool>,
) -> Snapshot {
    let mut snapshot = Snapshot::default();
    if let Some(is_up) = is_api_up {
        snapshot.add(&WATCH_UP, Vec::new(), f64::from(is_up).into(), Moment::default());
    }
    let build = vec![
        ("version", env!("CARGO_PKG_VERSION").into()),
        ("revision", env!("STALLSCOPE_REVISION").into()),
    ];
    snapshot.add(&BUILD_INFO, build, 1.0.into(), Moment::default());
    for (collector, state) in states {
        let Some(state) = state else { continue };
        for name in State::NAMES {
            let labels = vec![("collector", collector.into()), ("state", name.into())];
            snapshot.add(
                &COLLECTOR_STATE,
                labels,
                f64::from(name == state.name()).into(),
                Moment::default(),
            );
        }
    }
    snapshot
}
