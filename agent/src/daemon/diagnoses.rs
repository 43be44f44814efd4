//! Tells the log, the metrics and traces what holds each workload up.

use rustc_hash::FxHashSet;
use stallscope_analysis::diagnosis::{Change, Tracker};
use stallscope_collectors::platform::{Attribute, Batch, Event, Point};
use stallscope_model::{Increment, Level};
use tracing::info;

use crate::{metrics::own::DIAGNOSED, store::culprit_label_values};

/// Judges the figures of a batch, and adds the time for which diagnoses held to it.
pub fn update(tracker: &mut Tracker, figures: &Increment, level: Level, batch: &mut Batch) {
    tracker.add(figures).into_iter().for_each(log);
    let Some(threads) = batch.threads.as_ref().filter(|_| !tracker.is_empty()) else { return };
    let mut written = FxHashSet::default();
    for workload in threads.workloads.iter().map(|times| &times.workload) {
        let Some((diagnosis, time)) = workload.shown().and_then(|name| tracker.take_time(&name))
        else {
            continue;
        };
        let [culprit, namespace] = culprit_label_values(diagnosis.culprit.as_ref());
        let labels = vec![diagnosis.kind.name().into(), culprit, namespace];
        // Containers that share a series don't make its seconds pass faster.
        if written.insert((diagnosis.workload.at(level).clone(), labels.clone())) {
            let value = time.as_secs_f64().into();
            batch.points.push(Point {
                metric: &DIAGNOSED,
                workload: Some(workload.clone()),
                labels,
                value,
            });
        }
    }
}

fn log(change: Change) {
    let (Change::Began(diagnosis) | Change::Ended(diagnosis, _)) = &change;
    let workload = &*diagnosis.workload;
    let kind = diagnosis.kind.name();
    let culprit = diagnosis.culprit.as_deref();
    let resource = diagnosis.resource.as_deref();
    match change {
        Change::Began(_) => {
            info!(
                workload,
                kind,
                culprit,
                resource,
                summary = diagnosis.summary,
                remedy = diagnosis.remedy,
                "diagnosis began"
            )
        }
        Change::Ended(_, held) => {
            info!(workload, kind, culprit, resource, seconds = held.as_secs(), "diagnosis ended")
        }
    }
}

/// Gives a stall the diagnosis of its workload, if that explains such stalls.
pub fn annotate(tracker: &Tracker, event: &mut Event) {
    let Some(wait) = &event.wait else { return };
    let diagnosis = tracker.current(&event.thread.workload.identity());
    let Some(diagnosis) = diagnosis.filter(|one| one.kind.states().contains(&wait.state)) else {
        return;
    };
    let culprit = diagnosis.culprit.as_ref().map(|name| Attribute::text(name.to_string()));
    event
        .attributes
        .push(("stallscope.diagnosis.kind".into(), Attribute::text(diagnosis.kind.name())));
    event.attributes.extend(culprit.map(|name| ("stallscope.diagnosis.culprit".into(), name)));
}
