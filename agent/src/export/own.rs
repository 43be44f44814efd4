//! The agent's metrics about itself.

use stallscope_collectors::{
    State,
    model::{Fold, Kind, Metric, Moment, Subject, Unit},
};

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

pub fn add(snapshot: &mut Snapshot, states: impl Iterator<Item = (&'static str, Option<State>)>) {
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
}
