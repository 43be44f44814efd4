//! What the default collectors cost per TCP round trip.

use std::path::Path;

use anyhow::Result;

use super::Options;
use super::load::Work;
use super::rounds::{self, Contest, Stage};
use super::tool::Tool;

pub fn run(agent: &Path, options: &Options) -> Result<()> {
    for (work, event, steps) in [
        (Work::RoundTrips, "round trip on one CPU", 100_000),
        (Work::RoundTripsApart, "round trip between two CPUs", 30_000),
        (Work::Connections, "connection with one round trip", 10_000),
    ] {
        let stage = Stage::set(work, steps)?;
        let without = [("collectors.sockets.enabled", "false")];
        let tools = vec![
            Tool::agent("stallscope", agent, &stage.cgroup, &[]),
            Tool::agent("stallscope, no sockets", agent, &stage.cgroup, &without),
            Tool::peer("runqlat", &[])?,
        ];
        let evidence = ["stallscope_thread_seconds_total{", r#"state="running""#];
        rounds::run(stage, Contest { event, tools, evidence }, options)?;
    }
    Ok(())
}
