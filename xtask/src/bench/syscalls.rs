//! What the system-call collector costs per call.

use std::net::TcpListener;
use std::path::Path;

use anyhow::Result;

use super::Options;
use super::load::Work;
use super::rounds::{self, Contest, Stage};
use super::tool::Tool;

pub fn run(agent: &Path, options: &Options) -> Result<()> {
    let stage = Stage::set(Work::Calls, 500_000)?;
    // No call is slow, so nothing is ever sent there.
    let backend = TcpListener::bind("127.0.0.1:0")?;
    let endpoint = format!("http://{}", backend.local_addr()?);
    let agent = |name, calls, endpoint| {
        let settings = [
            ("collectors.offcpu.enabled", "false"),
            ("collectors.sockets.enabled", "false"),
            ("collectors.syscalls.enabled", "true"),
            ("collectors.syscalls.calls", calls),
            ("otlp.endpoint", endpoint),
        ];
        Tool::agent(name, agent, &stage.cgroup, &settings)
    };
    let tools = vec![
        agent("stallscope", "all", ""),
        agent("stallscope, with spans", "all", &endpoint),
        // The load reads its orders.
        agent("stallscope, other calls", "read", ""),
        Tool::peer("syscount", &["-L", "-i", "3600", "-p", &stage.load.pid().to_string()])?,
    ];
    let evidence = ["stallscope_syscall_duration_seconds_count{", "syscall="];
    rounds::run(stage, Contest { event: "system call", tools, evidence }, options)
}
