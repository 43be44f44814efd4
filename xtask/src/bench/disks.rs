//! What the hooks on block requests cost.

use std::path::Path;

use anyhow::Result;

use super::Options;
use super::load::Work;
use super::rounds::{self, Contest, Stage};
use super::tool::Tool;

pub fn run(agent: &Path, options: &Options) -> Result<()> {
    let stage = Stage::set(Work::Reads, 10_000)?;
    // The reader also sleeps for each request, which the benchmark of switches covers.
    let counted = &["on_request", "on_complete", "on_dirty"];
    let tools = vec![
        Tool { counted, ..Tool::agent("stallscope", agent, &stage.cgroup, &[]) },
        Tool::peer("biolatency", &[])?,
    ];
    let evidence = ["stallscope_thread_seconds_total{", r#"state="io""#];
    rounds::run(stage, Contest { event: "block request", tools, evidence }, options)
}
