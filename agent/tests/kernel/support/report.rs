//! The JSON of `explain`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;

use super::clock::Bounds;
use super::scrape::States;

#[derive(Debug, Deserialize)]
pub struct Report {
    pub duration_seconds: f64,
    pub unmeasured_seconds: f64,
    pub sampled_share: f64,
    pub workloads: Vec<Row>,
}

#[derive(Debug, Deserialize)]
pub struct Row {
    pub name: String,
    pub threads: u32,
    pub seconds: BTreeMap<String, f64>,
    pub cpus_used: f64,
    pub stall_ratio: f64,
    pub stalled: bool,
    pub cause: Option<String>,
    pub culprits: Vec<Culprit>,
    pub quota: Option<Quota>,
    pub stuck: Vec<Stuck>,
    pub stacks: Vec<Stack>,
    pub finding: String,
    pub diagnoses: Vec<Diagnosis>,
}

#[derive(Debug, Deserialize)]
pub struct Diagnosis {
    pub kind: String,
    pub confidence: String,
    pub culprit: Option<String>,
    pub resource: Option<String>,
    pub summary: String,
    pub evidence: serde_json::Value,
    pub next: Option<Box<Diagnosis>>,
}

#[derive(Debug, Deserialize)]
pub struct Culprit {
    pub kind: String,
    pub name: Option<String>,
    pub seconds: f64,
    pub cpus_used: Option<f64>,
}

#[derive(Debug, Deserialize)]
pub struct Quota {
    pub cpus: f64,
    pub cgroup: String,
    pub runnable_threads: f64,
}

#[derive(Debug, Deserialize)]
pub struct Stuck {
    pub tid: i32,
    pub state: String,
    #[serde(rename = "age_seconds")]
    pub seconds: f64,
    pub at_least: bool,
    pub mount: Option<Mount>,
    pub kernel_stack: Vec<String>,
}

#[derive(Debug, Deserialize)]
pub struct Mount {
    pub path: String,
    pub file_system: String,
}

#[derive(Debug, Deserialize)]
pub struct Stack {
    pub state: String,
    pub seconds: f64,
    pub kernel_stack: Vec<String>,
    pub user_stack: Vec<String>,
    pub woken_by: Vec<Waker>,
}

#[derive(Debug, Deserialize)]
pub struct Waker {
    pub name: String,
    pub pid: i32,
    pub share: f64,
}

impl Report {
    /// How long a thread was measured. Each is read at its own instant of the first and the last
    /// sweep, which a busy or emulated CPU draws out.
    pub fn elapsed(&self) -> Bounds {
        Bounds::between(self.duration_seconds - 0.2, self.duration_seconds + 0.2)
    }

    pub fn parse(json: &str) -> Result<Self> {
        serde_json::from_str(json).with_context(|| format!("not a report:\n{json}"))
    }

    pub fn row(&self, name: &str) -> Result<&Row> {
        let row = self.workloads.iter().find(|row| row.name == name);
        row.with_context(|| format!("no {name} in {self:#?}"))
    }
}

impl Row {
    pub fn seconds(&self, states: States) -> f64 {
        self.seconds.iter().filter(|(state, _)| states(state)).map(|(_, seconds)| seconds).sum()
    }

    pub fn leading(&self) -> Option<&Diagnosis> {
        self.diagnoses.first().filter(|first| first.confidence != "possible")
    }

    pub fn has_diagnosis(&self, kind: &str, culprit: Option<&str>) -> Result<()> {
        let found = self.leading().map(|first| (&*first.kind, first.culprit.as_deref()));
        ensure!(found == Some((kind, culprit)), "expected {kind} and {culprit:?}: {self:#?}");
        Ok(())
    }

    pub fn says(&self, words: &str) -> Result<()> {
        ensure!(self.finding.contains(words), "no {words:?} in {:?}", self.finding);
        Ok(())
    }

    /// The longest of its stacks in a state.
    pub fn top_stack(&self, state: &str) -> Result<&Stack> {
        let stacks = self.stacks.iter().filter(|stack| stack.state == state);
        let top = stacks.max_by(|a, b| a.seconds.total_cmp(&b.seconds));
        top.with_context(|| format!("no {state} stack: {self:#?}"))
    }
}

/// Whether some function's name holds `part`.
pub fn mentions(functions: &[String], part: &str) -> bool {
    functions.iter().any(|function| function.contains(part))
}

pub fn check_schema(report: &serde_json::Value) -> Result<()> {
    let schema = serde_json::from_str(include_str!("../../../../docs/explain.schema.json"))?;
    let mut schemas = boon::Schemas::new();
    let mut compiler = boon::Compiler::new();
    compiler.add_resource("urn:explain", schema).map_err(|error| anyhow!("{error:#}"))?;
    let index =
        compiler.compile("urn:explain", &mut schemas).map_err(|error| anyhow!("{error:#}"))?;
    schemas.validate(report, index).map_err(|error| anyhow!("{error:#}"))
}
