//! What several nodes measured, as one answer.

use std::{collections::BTreeMap, io, sync::Arc};

use jiff::tz::TimeZone;
use serde_json::{Value, json};
use stallscope_model::{Cluster, Period, Span};

use super::{
    formats::{self, Format, States},
    plain, replicas, verdict,
};
use crate::{
    diagnosis::{Diagnosis, Verdict, diagnose_cluster},
    incidents::{command, target},
    report::{Report, WorkloadReport},
    text::{count, list, printable},
    times,
};

const MAX_NODES_NAMED: usize = 3;
const MAX_GAPS: usize = 5;
const MAX_TOP: usize = 10;

/// One line for each text, with the nodes that it is true of.
pub fn by_node<'a>(all: impl Iterator<Item = (&'a str, &'a str)>) -> Vec<String> {
    let mut nodes = BTreeMap::<_, Vec<_>>::new();
    all.for_each(|(node, text)| nodes.entry(text).or_default().push(node));
    let line = |(text, mut nodes): (_, Vec<_>)| {
        nodes.sort_unstable();
        nodes.dedup();
        format!("{}: {text}", list(&nodes, MAX_NODES_NAMED))
    };
    nodes.into_iter().map(line).collect()
}

fn problems(cluster: &Cluster) -> Vec<String> {
    let own = cluster.parts.iter().flat_map(|part| {
        let all = part.period.stretch.iter().flat_map(|stretch| &stretch.problems);
        all.map(|problem| (&*part.node, problem.as_str()))
    });
    cluster.problems.iter().cloned().chain(by_node(own)).collect()
}

/// By node, the earliest first.
fn gaps(cluster: &Cluster) -> Vec<(Span, &str)> {
    let gaps = cluster.parts.iter().flat_map(|part| {
        let all = part.period.stretch.iter().flat_map(|stretch| &stretch.unmeasured);
        all.map(|&gap| (gap, &*part.node))
    });
    let mut gaps: Vec<_> = gaps.collect();
    gaps.sort_by_key(|&(gap, node)| (gap.start, node));
    gaps.dedup_by_key(|(gap, node)| (gap.start, *node));
    gaps
}

/// A few lines that say which time an answer is about, and what it lacks.
pub fn describe(cluster: &Cluster, zone: &TimeZone) -> String {
    let mut lines: Vec<_> = cluster.span().iter().map(|&span| times::heading(span, zone)).collect();
    let gaps = gaps(cluster);
    lines.extend(gaps.iter().take(MAX_GAPS).map(|&(gap, node)| {
        format!("Not measured on {node}: {} ({}).", times::span(gap, zone), times::length(gap))
    }));
    if let Some(more @ 1..) = gaps.len().checked_sub(MAX_GAPS) {
        lines.push(format!("Not measured: {}, which the JSON lists.", count(more, "more part")));
    }
    lines.extend(problems(cluster).iter().map(|problem| format!("note: {problem}")));
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}

/// The same for programs.
pub fn stretch(cluster: &Cluster) -> Value {
    let gap = |(gap, node): (Span, _)| json!({"node": node, "from": times::rfc3339(gap.start), "to": times::rfc3339(gap.end)});
    json!({
        "from": cluster.span().map(|span| times::rfc3339(span.start)),
        "to": cluster.span().map(|span| times::rfc3339(span.end)),
        "unmeasured": gaps(cluster).into_iter().map(gap).collect::<Value>(),
        "problems": problems(cluster),
    })
}

/// The notes are on stderr, and a verdict gets passed on without them.
fn caveat(cluster: &Cluster) -> &'static str {
    if cluster.problems.is_empty() {
        ""
    } else {
        "This answer is incomplete, as the notes say.\n\n"
    }
}

/// Each part that lists a workload, with its node.
pub fn reports(cluster: &Cluster, states: Option<&States>) -> Vec<(Arc<str>, Report)> {
    let found = diagnose_cluster(&cluster.parts);
    let listing = cluster.parts.iter().zip(&found).filter(|(part, _)| part.is_listed());
    let report = |period, found| formats::report(period, &formats::profile(period, states), found);
    listing.map(|(part, found)| (Arc::clone(&part.node), report(&part.period, found))).collect()
}

/// The verdict on the listed workloads, and how their replicas compare.
pub fn explain(cluster: &Cluster, format: Format, states: Option<&States>) -> io::Result<Vec<u8>> {
    if !matches!(format, Format::Text | Format::Json) {
        return formats::render(&all_stacks(cluster), format, states);
    }
    let reports = reports(cluster, states);
    let workloads = || reports.iter().flat_map(|(_, report)| &report.workloads);
    let verdicts = Verdict::of(workloads().filter_map(WorkloadReport::leading));
    let replicas = replicas::Replicas::of(&reports);
    if format == Format::Json {
        let node = |(node, report): &(_, Report)| json!({"node": node, "report": report});
        let nodes: Value = reports.iter().map(node).collect();
        let all = json!({"stretch": stretch(cluster), "verdicts": verdicts, "replicas": replicas, "nodes": nodes});
        return Ok((serde_json::to_string_pretty(&all)? + "\n").into());
    }
    let is_first = |(_, report): &&(_, Report)| {
        let mut leading = report.workloads.iter().filter_map(WorkloadReport::leading);
        leading.any(|one| verdicts.first().is_some_and(|first| first.workload == one.workload))
    };
    let Some((node, shown)) = reports.iter().find(is_first).or(reports.first()) else {
        return Ok("None of those workloads had a thread in the time that was measured.\n".into());
    };
    let all: Vec<_> = reports.iter().map(|(_, report)| report).collect();
    let (verdict, figures) = (verdict::render(&all), plain::figures(shown));
    Ok(format!(
        "{}{verdict}\n{}On {}:\n{figures}",
        caveat(cluster),
        replicas.text(),
        printable(node)
    )
    .into())
}

/// For flame graphs and profiles, which show no node's own figures.
fn all_stacks(cluster: &Cluster) -> Period {
    let mut sum = Period::default();
    for part in cluster.listed() {
        let mut own = Period { stacks: part.period.stacks_of(|_| true), ..Period::default() };
        own.workloads
            .extend(part.period.listed().map(|(name, usage)| (name.clone(), usage.clone())));
        own.stacks.retain(|waits| own.workloads.contains_key(&waits.workload));
        sum.add(&own);
        if part.period.length() > sum.length() {
            (sum.coverage, sum.clocks) = (part.period.coverage, part.period.clocks);
        }
    }
    sum
}

/// Every root cause, the most pressing first. With a `namespace`, only its victims count.
/// `explain` is the first words of the command that says more.
pub fn top(
    cluster: &Cluster,
    namespace: Option<&str>,
    as_json: bool,
    explain: &[String],
) -> io::Result<String> {
    let found = diagnose_cluster(&cluster.parts);
    let is_wanted =
        |one: &&Diagnosis| namespace.is_none() || one.workload.label("namespace") == namespace;
    let leading = found.iter().flat_map(|one| one.all_leading());
    let groups = Verdict::with_diagnoses(leading.filter(is_wanted));
    if as_json {
        let cause =
            |(verdict, diagnoses): &(_, _)| json!({"verdict": verdict, "diagnoses": diagnoses});
        let all = json!({"stretch": stretch(cluster), "causes": groups.iter().map(cause).collect::<Value>()});
        return Ok(serde_json::to_string_pretty(&all)? + "\n");
    }
    if groups.is_empty() {
        let nodes = count(cluster.parts.len(), "node");
        return Ok(format!(
            "{}Nothing that was measured holds up a workload, on {nodes}.\n",
            caveat(cluster)
        ));
    }
    let cause = |(verdict, diagnoses): &(Verdict, Vec<&Diagnosis>)| {
        let target = target(&verdict.workload, diagnoses[0].node.as_deref());
        format!(
            "{}  $ {}\n",
            verdict::paragraphs(verdict),
            printable(&command(explain.iter().chain(&target)))
        )
    };
    let mut parts: Vec<_> = groups.iter().take(MAX_TOP).map(cause).collect();
    if let Some(more @ 1..) = groups.len().checked_sub(MAX_TOP) {
        parts.push(format!("... and {}; the JSON lists them all.\n", count(more, "more cause")));
    }
    Ok(caveat(cluster).to_owned() + &parts.join("\n"))
}
