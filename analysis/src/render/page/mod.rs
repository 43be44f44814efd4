//! What the page shows of a stretch of time. Every list is cut to a fixed length.

mod stacks;
mod threads;
mod time;
mod timeline;
mod traffic;
mod verdicts;
mod workloads;

use serde::Serialize;
use stallscope_model::{Identity, Moment, Period, ThreadState};
pub use timeline::{Outline, Scale, Slice};

use self::{
    stacks::Flame,
    threads::Threads,
    time::unix_span,
    timeline::Timeline,
    traffic::Requests,
    verdicts::Conclusions,
    workloads::{BlameRow, Row},
};
use super::{States, palette};
use crate::{
    diagnosis::Diagnoses,
    finding,
    ranking::{self, Order, Ranked, rank},
    ratio,
    report::Report,
    roles::RoleReport,
};

/// How many of the stalled workloads are looked at for a sentence, and how many get one.
const MAX_REPORTED: usize = 30;
const MAX_FINDINGS: usize = 3;

/// What the reader has chosen.
#[derive(Default)]
pub struct Query {
    /// By its exact name. `None` is all of them.
    pub workload: Option<String>,
    /// The table lists only those whose names hold this, in any case.
    pub find: String,
    pub order: Order,
    /// For the flame graph. `None` leaves it to what the workload does.
    pub states: Option<States>,
    pub scale: Scale,
}

/// All in wall time.
pub struct Input<'a> {
    /// The stretch that was chosen. Its stuck threads are as last seen, which can be after its end.
    pub period: &'a Period,
    pub diagnoses: &'a Diagnoses,
    /// The other nodes of a recording, which count only in the verdicts.
    pub elsewhere: Vec<(&'a Period, &'a Diagnoses)>,
    /// What a recording of several nodes lacks.
    pub problems: &'a [String],
    pub outline: Outline,
    pub now: Moment,
}

/// Instants are in seconds since 1970.
#[derive(Serialize)]
pub struct Page {
    now: f64,
    states: [Legend; ThreadState::COUNT],
    timeline: Option<Timeline>,
    /// What the rest covers.
    stretch: Option<[f64; 2]>,
    /// For how much of it threads were measured.
    measured_seconds: f64,
    /// The shares of the time in which some thread waited for a CPU, for memory and for a disk.
    pressure: Option<[f64; 3]>,
    dropped: u64,
    workload_count: usize,
    stalled_count: usize,
    /// How many rows `workloads` would have, uncut.
    match_count: usize,
    workloads: Vec<Row>,
    #[serde(flatten)]
    conclusions: Conclusions,
    findings: Vec<Finding>,
    /// Findings about the node.
    notes: Vec<String>,
    blame: Vec<BlameRow>,
    #[serde(flatten)]
    threads: Threads,
    detail: Option<Detail>,
}

/// Of the one workload that was chosen.
#[derive(Serialize)]
struct Detail {
    #[serde(flatten)]
    requests: Requests,
    roles: Vec<RoleReport>,
    flame: Flame,
}

#[derive(Serialize)]
struct Finding {
    workload: Identity,
    cause: Option<ThreadState>,
    text: String,
}

#[derive(Serialize)]
struct Legend {
    name: &'static str,
    class: &'static str,
    meaning: &'static str,
    colour: &'static str,
}

/// Of the one workload that was asked for, or of those in trouble. Those that no verdict explains come first.
fn report(
    (period, diagnoses): (&Period, &Diagnoses),
    chosen: &[Ranked],
    is_one: bool,
    now: Moment,
) -> Report {
    // Every idle consumer of a queue has a hint about its peer.
    let is_suspect =
        |one: &Ranked| diagnoses.of(one.name).iter().any(|own| !own.kind.is_of_calls());
    let mut worst: Vec<_> =
        chosen.iter().filter(|one| one.stalled || is_one || is_suspect(one)).cloned().collect();
    ranking::sort(&mut worst, Order::Ratio);
    worst.sort_by_key(|one| {
        let is_ordinary =
            one.stuck.is_empty() && one.cause == Some(ThreadState::Runqueue) && !is_suspect(one);
        (diagnoses.leading(one.name).is_some(), is_ordinary)
    });
    worst.truncate(MAX_REPORTED);
    let mut report = Report::new(period, &worst, &period.profile(), now);
    for workload in &mut report.workloads {
        workload.diagnoses = diagnoses.of(&workload.name).to_vec();
    }
    if !is_one {
        // Only a workload's own view has the stacks that tell.
        report.sight.ruled_out.clear();
        report.sight.not_seen =
            vec!["some waits inside programs, which each workload's own view lists"];
    }
    finding::add_findings(&mut report);
    report
}

impl Page {
    pub fn new(input: &Input, query: &Query) -> Self {
        let Input { period, outline, now, .. } = input;
        let wanted = query.workload.as_deref();
        let is_wanted = |name: &str| wanted.is_none_or(|wanted| wanted == name);
        let all = rank(period, query.order);
        let chosen: Vec<_> = all.iter().filter(|one| is_wanted(one.name)).cloned().collect();
        let find = query.find.trim().to_lowercase();
        let is_found = |one: &&Ranked| wanted.is_some() || one.name.to_lowercase().contains(&find);
        let found: Vec<_> = chosen.iter().filter(is_found).collect();

        let own = (input.period, input.diagnoses);
        let others = input
            .elsewhere
            .iter()
            .map(|&node| report(node, &rank(node.0, query.order), false, *now));
        let others: Vec<_> = others.collect();
        let mut report = report(own, &chosen, wanted.is_some(), *now);
        let leading =
            input.elsewhere.iter().chain([&own]).flat_map(|(_, found)| found.all_leading());
        let reports: Vec<_> = [&report].into_iter().chain(&others).collect();
        let conclusions = Conclusions::new(
            leading.filter(|one| is_wanted(&one.workload)),
            &reports,
            wanted.is_some(),
        );
        let detail = wanted.and(chosen.first()).map(|workload| Detail {
            requests: Requests::new(period, workload.name, outline),
            roles: report.workloads.iter_mut().flat_map(|one| one.roles.drain(..)).collect(),
            flame: Flame::new(period, workload, query.states.as_ref()),
        });
        let problems =
            input.problems.iter().map(|problem| format!("This answer is incomplete: {problem}"));
        let notes = problems.chain(finding::notes(&report)).collect();
        let findings = report.workloads.into_iter().take(MAX_FINDINGS).map(|workload| Finding {
            workload: workload.name,
            cause: workload.cause,
            text: workload.finding,
        });
        let coverage = period.coverage;
        let pressure = [ThreadState::Runqueue, ThreadState::Memory, ThreadState::Io].map(|state| {
            ratio(period.pressure[state], coverage.pressure.measured.as_secs_f64()).min(1.0)
        });
        Self {
            now: time::unix(*now),
            states: ThreadState::ALL.map(|state| Legend {
                name: state.name(),
                class: state.class().name(),
                meaning: state.meaning(),
                colour: palette::colour(state),
            }),
            timeline: Timeline::new(outline, query.scale, *now, is_wanted),
            stretch: coverage.threads.span.or(coverage.pressure.span).map(unix_span),
            measured_seconds: period.length().as_secs_f64(),
            pressure: (coverage.pressure.measured.as_secs_f64() >= 0.5).then_some(pressure),
            dropped: period.dropped,
            workload_count: all.len(),
            stalled_count: all.iter().filter(|workload| workload.stalled).count(),
            match_count: found.len(),
            workloads: found.into_iter().take(workloads::MAX_ROWS).map(Row::from).collect(),
            conclusions,
            findings: findings.collect(),
            notes,
            blame: workloads::blame(period, &all, is_wanted),
            threads: Threads::new(period, is_wanted),
            detail,
        }
    }
}
