//! What the off-CPU collector costs per context switch.

use std::path::Path;

use anyhow::Result;

use super::Options;
use super::load::Work;
use super::rounds::{self, Contest, Stage};
use super::tool::Tool;

pub fn run(agent: &Path, work: Work, options: &Options) -> Result<()> {
    let stage = Stage::set(work, 100_000)?;
    let no_stacks = [("collectors.offcpu.stacks", "false")];
    let tools = vec![
        Tool::agent("stallscope", agent, &stage.cgroup, &[]),
        Tool::agent("stallscope, no stacks", agent, &stage.cgroup, &no_stacks),
        Tool::peer("runqlat", &[])?,
        // It takes stacks, so it sees nothing but the load.
        Tool::peer("offcputime", &["-p", &stage.load.pid().to_string()])?,
    ];
    let evidence = ["stallscope_thread_seconds_total{", r#"state="runqueue""#];
    rounds::run(stage, Contest { event: "context switch", tools, evidence }, options)
}
