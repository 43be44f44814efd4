//! The first lines of the report, narrow enough for a phone.

use indexmap::IndexSet;
use stallscope_model::{Culprit, ThreadState};

use crate::{
    diagnosis::{Diagnosis, Verdict},
    finding::stuck_for,
    ratio,
    report::{Report, Share, WorkloadReport},
    text::{count, list, percent, sandbox_note, seconds, wrap_at},
};

const WIDTH: usize = 72;
const MAX_VERDICTS: usize = 5;
const MAX_UNEXPLAINED: usize = 3;

/// Of one report for each node.
pub fn render(reports: &[&Report]) -> String {
    let workloads: Vec<_> = reports.iter().flat_map(|report| &report.workloads).collect();
    let leading = workloads.iter().copied().filter_map(WorkloadReport::leading);
    let verdicts = Verdict::of(leading);
    let mut parts: Vec<_> = verdicts.iter().take(MAX_VERDICTS).map(paragraphs).collect();
    if let Some(more @ 1..) = verdicts.len().checked_sub(MAX_VERDICTS) {
        parts.push(format!("... and {}; the JSON lists them all.\n", count(more, "more cause")));
    }
    // Every idle consumer of a queue has a hint about its peer.
    let shows_peer_hints = verdicts.is_empty() && workloads.len() <= MAX_UNEXPLAINED;
    let unexplained = workloads.iter().filter_map(|one| unexplained(one, shows_peer_hints));
    parts.extend(unexplained.take(MAX_UNEXPLAINED).map(|sentence| wrap_at(WIDTH, 0, &sentence)));
    if parts.is_empty() {
        parts.push(nothing(reports, &workloads));
    }
    parts.join("\n")
}

pub fn paragraphs(verdict: &Verdict) -> String {
    let details: String = verdict.details.iter().map(|line| wrap_at(WIDTH, 2, line)).collect();
    [wrap_at(WIDTH, 0, &verdict.summary), details, wrap_at(WIDTH, 2, &verdict.remedy)].join("\n")
}

/// A stall of which no rule is sure. Those that judge CPUs give a hint where they are in doubt.
pub(super) fn unexplained(workload: &WorkloadReport, shows_peer_hints: bool) -> Option<String> {
    let is_shown = |one: &&Diagnosis| shows_peer_hints || !one.is_hint() || !one.kind.is_of_calls();
    if let Some(first) = workload.diagnoses.iter().find(is_shown) {
        return first.is_hint().then(|| format!("Only a hint: {}", first.summary));
    }
    let cause = workload.cause?;
    let is_for_cpu = matches!(cause, ThreadState::Runqueue | ThreadState::Throttled);
    // A backup waits for the disk that it fills.
    let is_own = |share: &&Share| matches!(share.blame.culprit, Culprit::Itself(_));
    let own_io: f64 =
        workload.culprits_in(ThreadState::Io).filter(is_own).map(|share| share.held_up_share).sum();
    let is_ordinary = is_for_cpu || cause == ThreadState::Io && own_io >= 0.5;
    let state =
        workload.stuck.first().map(|stuck| stuck.state).or((!is_ordinary).then_some(cause))?;
    let seconds = &workload.usage.seconds;
    let stuck =
        workload.stuck.first().map(|oldest| format!(" A thread was stuck {}.", stuck_for(oldest)));
    Some(format!(
        "{} is held up, and no culprit is known: it spent {} of the time that it had work {}.{}",
        workload.name,
        percent(ratio(seconds[state], seconds.active())),
        state.meaning(),
        stuck.unwrap_or_default(),
    ))
}

fn nothing(reports: &[&Report], workloads: &[&WorkloadReport]) -> String {
    let names: Vec<&str> = workloads.iter().map(|workload| &*workload.name).collect();
    let whom =
        if names.len() > 2 { format!("any of {} workloads", names.len()) } else { list(&names, 2) };
    let answer = match workloads {
        [only] => only.answers.as_ref().and_then(|answers| answers.mean_seconds),
        _ => None,
    };
    let answer =
        answer.map(|mean| format!(" It answers in {}.", seconds(mean))).unwrap_or_default();
    let lines: String =
        ruled_out(reports, workloads).iter().map(|line| wrap_at(WIDTH, 2, line)).collect();
    wrap_at(WIDTH, 0, &format!("Nothing that was measured holds up {whom}.{answer}"))
        + "\n"
        + &lines
}

/// Sentences on what was looked for in vain, and on what couldn't be seen.
pub(super) fn ruled_out(reports: &[&Report], workloads: &[&WorkloadReport]) -> Vec<String> {
    let is_stalled_in = |states: &[ThreadState]| {
        let mut causes = workloads.iter().filter_map(|workload| workload.cause);
        causes.any(|cause| states.contains(&cause))
    };
    let mut ruled_out =
        vec!["a neighbour's CPU use", "too many threads", "a CPU limit", "a hung mount"];
    let mut not_seen = Vec::new();
    match reports.iter().all(|report| report.has_causes) {
        true => ruled_out.extend(["a busy or slow disk", "a lack of memory", "a locked file"]),
        false => not_seen.push("what is behind waits for disks, memory and locks"),
    }
    match reports.iter().all(|report| report.has_sockets) {
        true => ruled_out.push("requests that wait for a peer, DNS or the network"),
        false => not_seen.push("waits for other services"),
    }
    let sights = || reports.iter().map(|report| &report.sight);
    let everywhere = |what: &&&str| sights().all(|sight| sight.ruled_out.contains(what));
    ruled_out.extend(sights().take(1).flat_map(|sight| &sight.ruled_out).filter(everywhere));
    not_seen.extend(sights().flat_map(|sight| &sight.not_seen).collect::<IndexSet<_>>());
    if !workloads.is_empty() && workloads.iter().all(|workload| workload.name.is_sandbox()) {
        ruled_out = vec!["a neighbour's CPU use", "a CPU limit"];
        not_seen = vec!["what goes on in the sandbox"];
    }
    let notes = workloads.iter().filter_map(|workload| sandbox_note(&workload.name));
    let lines = [("Ruled out", ruled_out), ("Not seen", not_seen)]
        .map(|(title, all)| format!("{title}: {}.", all.join("; ")));
    let mild = [
        (
            &[ThreadState::Runqueue, ThreadState::Throttled][..],
            "The waits for a CPU below are those of a busy node, and show no fault.",
        ),
        (
            &[ThreadState::Io],
            "The waits for a disk below are for the workload's own requests, at the disk's usual speed.",
        ),
    ];
    let mild = mild
        .into_iter()
        .filter(|(states, _)| is_stalled_in(states))
        .map(|(_, line)| line.to_owned());
    mild.chain(lines).chain(notes.take(MAX_UNEXPLAINED)).collect()
}
