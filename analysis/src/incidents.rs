//! When diagnoses began and ended, grouped by root cause.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use serde_json::{Value, json};
use stallscope_model::{Diagnosed, Identity, Level, Period, Span};

use crate::{
    stall::DECIDING_TIME,
    text::{count, printable, wrap_at},
    times,
};

const WIDTH: usize = 100;
const MAX_VICTIMS: usize = 5;

/// The diagnoses that had one root cause at one time.
pub struct Incident<'a> {
    pub span: Span,
    pub ongoing: bool,
    /// The first speaks for all.
    pub diagnoses: Vec<&'a Diagnosed>,
}

/// Of a period in wall time, the earliest first.
pub fn list(period: &Period) -> Vec<Incident<'_>> {
    let mut all: Vec<_> = period.diagnosed.iter().collect();
    all.sort_by_key(|one| (one.span.start, &one.workload));
    let end = period.stretch.as_ref().map(|stretch| stretch.span.end).or(period.end());
    let mut incidents = Vec::<Incident>::new();
    let mut latest = BTreeMap::<&str, usize>::new();
    for one in all {
        let last = latest.get(&*one.root_cause).map(|&index| &mut incidents[index]);
        match last.filter(|last| one.span.start.since(last.span.end) <= Diagnosed::LONGEST_PAUSE) {
            Some(last) => {
                last.span.end = last.span.end.max(one.span.end);
                last.diagnoses.push(one);
            }
            None => {
                latest.insert(&one.root_cause, incidents.len());
                incidents.push(Incident { span: one.span, ongoing: false, diagnoses: vec![one] });
            }
        }
    }
    for Incident { span, ongoing, diagnoses } in &mut incidents {
        let mut gaps = period.stretch.iter().flat_map(|stretch| &stretch.unmeasured);
        *ongoing = end.unwrap_or_default().since(span.end) < DECIDING_TIME
            && gaps.all(|gap| gap.start < span.end);
        diagnoses.sort_by_key(|one| (!one.is_first, std::cmp::Reverse(one.span.length())));
    }
    incidents
}

/// The words that make `explain` select it. Only the plugin knows nodes.
pub(crate) fn target(workload: &Identity, node: Option<&str>) -> Vec<String> {
    match (node, workload.pod()) {
        // NAMESPACE/NAME would be misread in a namespace that is called `jobs`.
        (Some(_), Some(pod)) => {
            vec!["-n".into(), pod.namespace.clone(), format!("pod/{}", pod.name)]
        }
        (Some(node), None) => vec![format!("node/{node}")],
        (None, Some(_)) => vec!["--pod".into(), workload.at(Level::Pod).to_string()],
        (None, None) => vec!["--cgroup".into(), workload.cgroup().unwrap_or(workload).into()],
    }
}

/// Workloads choose their own names, and this is pasted into a shell.
pub(crate) fn command<'a>(words: impl Iterator<Item = &'a String>) -> String {
    shlex::Quoter::new().allow_nul(true).join(words.map(String::as_str)).unwrap_or_default()
}

/// `start` is the first words of each command.
pub fn text(all: &[Incident], start: &[String], zone: &TimeZone) -> String {
    if all.is_empty() {
        return "No workload had a diagnosis in the time that was measured.\n".into();
    }
    all.iter().map(|incident| incident.text(start, zone)).collect::<Vec<_>>().join("\n")
}

impl Incident<'_> {
    /// `start` is the command's first words, such as `stallscope explain`.
    pub fn command(&self, start: &[String]) -> String {
        let Diagnosed { workload, span, node, .. } = self.diagnoses[0];
        let [since, until] = [span.start, span.end].map(times::rfc3339);
        let times = ["--since".into(), since, "--until".into(), until];
        command(start.iter().chain(&times).chain(&target(workload, node.as_deref())))
    }

    pub fn json(&self, start: &[String]) -> Value {
        let diagnosis = |one: &&Diagnosed| {
            let mut fields = json!({
            "workload": one.workload,
                "kind": one.kind,
                "culprit": one.culprit,
                "summary": one.summary,
                "began": times::rfc3339(one.span.start),
                "ended": times::rfc3339(one.span.end),
            });
            if let Some(node) = &one.node {
                fields["node"] = (**node).into();
            }
            fields
        };
        json!({
            "began": times::rfc3339(self.span.start),
            "ended": times::rfc3339(self.span.end),
            "ongoing": self.ongoing,
            "summary": self.diagnoses[0].summary,
            "command": self.command(start),
            "diagnoses": self.diagnoses.iter().map(diagnosis).collect::<Value>(),
        })
    }

    fn text(&self, start: &[String], zone: &TimeZone) -> String {
        let (first, others) = (self.diagnoses[0], &self.diagnoses[1..]);
        let so_far = if self.ongoing { " so far" } else { "" };
        let node =
            first.node.as_ref().map(|node| format!(", on {}", printable(node))).unwrap_or_default();
        let mut text = format!(
            "{} ({}{so_far}){node}\n",
            times::span(self.span, zone),
            times::length(self.span)
        );
        text += &wrap_at(WIDTH, 2, &first.summary);
        for one in others.iter().take(MAX_VICTIMS) {
            let line =
                format!("Also {}: {}, {}.", one.workload, one.kind, times::span(one.span, zone));
            text += &wrap_at(WIDTH, 2, &line);
        }
        if let Some(more @ 1..) = others.len().checked_sub(MAX_VICTIMS) {
            text += &format!("  Also {}, which the JSON lists.\n", count(more, "other"));
        }
        text + &format!("  $ {}\n", printable(&self.command(start)))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use stallscope_model::{Coverage, Moment};

    use super::*;

    fn period(all: &[(&str, &str, u64, u64)]) -> Period {
        let span = |start, end| {
            let [start, end] = [start, end].map(|at| Moment::default() + Duration::from_secs(at));
            Span { start, end }
        };
        let mut period = Period::default();
        period.coverage.threads = Coverage::of(span(0, 3600));
        period.diagnosed.extend(all.iter().map(|&(workload, cause, start, end)| Diagnosed {
            workload: workload.into(),
            kind: "cpu_neighbour".into(),
            culprit: Some(cause.into()),
            root_cause: cause.into(),
            is_first: true,
            summary: format!("{workload} is slow.").into(),
            span: span(start, end),
            is_cause_shared: false,
            waits_at: None,
            explains_answers: false,
            node: None,
        }));
        period
    }

    #[test]
    fn victims_of_one_cause_at_one_time_are_one_incident() {
        let period = period(&[
            ("/web", "/hog", 60, 120),
            ("/db", "/backup", 90, 150),
            ("/api", "/hog", 75, 600),
            ("/api", "/hog", 3000, 3600),
        ]);
        let start = ["stallscope".into(), "explain".into()];
        let texts: Vec<_> =
            list(&period).iter().map(|one| one.text(&start, &TimeZone::UTC)).collect();
        assert_eq!(
            texts[0],
            "1970-01-01 00:01:00 to 00:10:00 UTC (9m)\n  /api is slow.\n  \
             Also /web: cpu_neighbour, 1970-01-01 00:01:00 to 00:02:00 UTC.\n  \
             $ stallscope explain --since 1970-01-01T00:01:15Z --until 1970-01-01T00:10:00Z --cgroup /api\n"
        );
        assert!(texts.len() == 3 && texts[1].contains("/db") && texts[2].contains("(10m so far)"));
    }

    #[test]
    fn a_name_stays_one_word_of_the_command() {
        let name = "/a b'; $(reboot) \"`";
        let command = list(&period(&[(name, "/hog", 0, 60)]))[0].command(&[]);
        assert_eq!(shlex::split(&command).unwrap().last().unwrap(), name);
    }
}
