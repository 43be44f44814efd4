//! Which of the pods that were asked about are held up, and what those have in common.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::Serialize;
use stallscope_model::{Identity, Level};

use crate::{
    diagnosis::{Diagnosis, Kind, Verdict},
    report::Report,
    text::{count, seconds, table, wrap_at},
};

const MAX_ROWS: usize = 15;

#[derive(Serialize)]
pub struct Replicas<'a> {
    /// The affected ones first.
    pods: Vec<Replica<'a>>,
    affected: usize,
    /// How many the affected ones are on.
    nodes: usize,
    root_causes: usize,
}

#[derive(Serialize)]
struct Replica<'a> {
    pod: &'a Identity,
    node: &'a str,
    /// The mean of its slowest container.
    answer_seconds: Option<f64>,
    kind: Option<Kind>,
    culprit: Option<&'a Identity>,
    #[serde(skip)]
    leading: Option<&'a Diagnosis>,
}

impl<'a> Replicas<'a> {
    pub fn of(reports: &'a [(Arc<str>, Report)]) -> Self {
        let mut pods = BTreeMap::new();
        for (node, report) in reports {
            for workload in report.workloads.iter().filter(|one| one.name.pod().is_some()) {
                let pod = workload.name.at(Level::Pod);
                let blank = Replica {
                    pod,
                    node,
                    answer_seconds: None,
                    kind: None,
                    culprit: None,
                    leading: None,
                };
                let replica = pods.entry((pod, node)).or_insert(blank);
                let mean = workload.answers.as_ref().and_then(|answers| answers.mean_seconds);
                replica.answer_seconds =
                    replica.answer_seconds.into_iter().chain(mean).reduce(f64::max);
                replica.leading = replica.leading.or(workload.leading());
                replica.kind = replica.leading.map(|one| one.kind);
                replica.culprit = replica.leading.and_then(|one| one.culprit.as_ref());
            }
        }
        let mut pods: Vec<_> = pods.into_values().collect();
        pods.sort_by_key(|replica| replica.leading.is_none());
        let affected = || pods.iter().filter(|replica| replica.leading.is_some());
        Self {
            affected: affected().count(),
            nodes: affected().map(|replica| replica.node).collect::<BTreeSet<_>>().len(),
            root_causes: Verdict::of(pods.iter().filter_map(|replica| replica.leading)).len(),
            pods,
        }
    }

    fn sentence(&self) -> String {
        let (affected, all, node) = (self.affected, self.pods.len(), self.pods[0].node);
        let place = match self.nodes {
            1 => format!("They are all on {node}"),
            nodes => format!("They are on {nodes} nodes"),
        };
        let kinds: BTreeSet<_> =
            self.pods.iter().filter_map(|one| Some(one.leading?.root().kind)).collect();
        let causes = match (self.root_causes, kinds.first().filter(|_| kinds.len() == 1)) {
            (1, _) => "share one root cause".into(),
            (causes, Some(kind)) => {
                format!("have {causes} root causes, all of the kind {}", kind.name())
            }
            (causes, None) => format!("have {causes} different root causes"),
        };
        match affected {
            0 => format!("None of the {all} measured pods is affected."),
            1 => format!("1 of {all} measured pods is affected. It is on {node}."),
            _ => format!("{affected} of {all} measured pods are affected. {place}, and {causes}."),
        }
    }

    /// Nothing for a single pod.
    pub fn text(&self) -> String {
        if self.pods.len() < 2 {
            return String::new();
        }
        let row = |replica: &Replica| {
            vec![
                replica.pod.to_string(),
                replica.node.into(),
                seconds(replica.answer_seconds.unwrap_or_default()),
                replica.kind.map_or("-", Kind::name).into(),
                replica.culprit.map_or("-", |name| name).into(),
            ]
        };
        let titles =
            ["POD", "NODE", "ANSWERS IN", "DIAGNOSIS", "CULPRIT"].map(String::from).to_vec();
        let rows: Vec<_> =
            [titles].into_iter().chain(self.pods.iter().take(MAX_ROWS).map(row)).collect();
        let more = self.pods.len().saturating_sub(MAX_ROWS);
        let more = if more > 0 {
            format!("  ... and {}\n", count(more, "more pod"))
        } else {
            String::new()
        };
        format!("{}\n{}{more}\n", wrap_at(72, 0, &self.sentence()), table(2, "llrll", &rows))
    }
}
