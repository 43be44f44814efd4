//! Turns a batch's typed figures into labelled values.

use std::sync::Arc;

use stallscope_collectors::platform::{
    Batch, BlameEntry, Point, Share, WorkloadTimes,
    metric::{HELD_UP, OLDEST_STALL, STUCK_THREADS, THREAD_SECONDS, THREADS},
    workload::LiveCulprit,
};

/// All its points, each with its culprit if it is blame.
pub fn of(mut batch: Batch) -> impl Iterator<Item = (Point, Option<LiveCulprit>)> {
    let others = std::mem::take(&mut batch.points);
    let figures = batch.threads.take().unwrap_or_default();
    for WorkloadTimes { workload, threads, seconds, held_up, .. } in &figures.workloads {
        for (state, seconds) in seconds.iter() {
            batch.workload(
                &THREAD_SECONDS,
                workload,
                [state.name().into(), state.class().name().into()],
                seconds,
            );
        }
        for (state, seconds) in held_up.iter() {
            batch.workload(&HELD_UP, workload, [state.name().into()], seconds);
        }
        batch.workload(&THREADS, workload, [], f64::from(*threads));
    }
    for wait in figures.open_waits.iter().filter(|wait| wait.is_stuck()) {
        let workload = &wait.thread.workload;
        batch.workload(&STUCK_THREADS, workload, [wait.state.name().into()], 1.0);
        batch.workload(&OLDEST_STALL, workload, [wait.state.name().into()], wait.age.as_secs_f64());
    }
    let blame = batch.blame.into_iter().filter_map(|BlameEntry { victim, blame, metric }| {
        let metric = metric.filter(|_| blame.seconds > 0.0)?;
        Some(Share { metric, workload: victim, culprit: blame.culprit, seconds: blame.seconds })
    });
    let blame = blame.chain(batch.shares).map(|Share { metric, workload, culprit, seconds }| {
        let point =
            Point { metric, workload: Some(workload), labels: Vec::new(), value: seconds.into() };
        (point, Some(culprit))
    });
    let mut all: Vec<_> =
        batch.points.into_iter().chain(others).map(|point| (point, None)).chain(blame).collect();
    // A workload's points stay together, so that where series run out, those that have some stay whole.
    let mut places = rustc_hash::FxHashMap::default();
    all.sort_by_cached_key(|(point, _)| {
        let next = places.len();
        *places.entry(point.workload.as_ref().map(Arc::as_ptr)).or_insert(next)
    });
    all.into_iter()
}
