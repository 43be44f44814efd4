//! What the agent says that it costs, and the privileges that it keeps. `bench switch` compares the
//! time of its programs with the kernel's figure.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::time::clock_getcpuclockid;

use crate::harness::{Test, case};
use crate::support::agent::Stallscope;
use crate::support::cgroup::Tree;
use crate::support::clock::Bounds;
use crate::support::held;
use crate::support::machine::{CAP_BPF, CAP_PERFMON};
use crate::support::workload::Workload;

/// Before 6.4 the kernel's figure for maps leaves them out.
const RINGS: f64 = 4e6;

pub fn tests() -> Vec<Test> {
    vec![
        case!(its_cpu_time_and_memory_are_the_kernel_s_figures).host_only(),
        case!(threads_keep_only_the_capabilities_that_they_need).host_only(),
    ]
}

fn its_cpu_time_and_memory_are_the_kernel_s_figures() -> Result<()> {
    let tree = Tree::new()?;
    let mut workload = Workload::asleep(&tree, 1)?;
    let agent = Stallscope::daemon(&tree).start()?;
    let (pid, first) = (agent.process.pid(), agent.scrape()?);
    workload.order("storm switches 0.5")?;
    // This waits for the names of stacks.
    agent.recall(&[])?;
    let cpu =
        || Ok::<_, anyhow::Error>(Duration::from(clock_getcpuclockid(pid)?.now()?).as_secs_f64());
    let before = cpu()?;
    let scrape = agent.scrape()?;
    let after = cpu()?;
    let value =
        |name, labels: &[_]| scrape.value(name, labels).with_context(|| format!("no {name}"));

    let (own, helpers) = ([("process", "agent")], [("process", "symbols")]);
    Bounds::between(before, after)
        .check("CPU", value("stallscope_agent_cpu_seconds_total", &own)?)?;
    for (what, kernel, said) in [
        (
            "resident memory",
            held::resident_bytes(pid)?,
            value("stallscope_agent_resident_bytes", &own)?,
        ),
        ("map memory", held::map_bytes(pid)?, value("stallscope_bpf_map_bytes", &[])?),
    ] {
        Bounds::between(0.9 * kernel, 1.1 * kernel + RINGS).check(what, said)?;
    }
    for name in ["stallscope_agent_cpu_seconds_total", "stallscope_agent_resident_bytes"] {
        ensure!(value(name, &helpers)? > 0.0, "the helpers have no {name}");
    }
    let switch = [("collector", "offcpu"), ("program", "on_switch")];
    let growth = scrape.since(&first);
    let [all, own] =
        [&[][..], &switch].map(|labels| growth.value("stallscope_bpf_seconds_total", labels));
    ensure!(own > all / 2.0, "on_switch took {own} s of {all} s in a storm of switches");
    Ok(())
}

fn threads_keep_only_the_capabilities_that_they_need() -> Result<()> {
    const DAC_READ_SEARCH: u64 = 1 << 2;
    const SYSLOG: u64 = 1 << 34;
    let tree = Tree::new()?;
    // A thread of its own watches this.
    let token = tempfile::NamedTempFile::new()?;
    fs::write(&token, "secret")?;
    let daemon = Stallscope::daemon(&tree).set("collectors.offcpu.user_stacks", "false");
    let daemon = daemon.set("http.bearer_token_file", &token.path().to_string_lossy());
    let agent = daemon.start_in_any_state()?;
    let pid = agent.process.pid();
    for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
        let Ok(status) = fs::read_to_string(thread?.path().join("status")) else { continue };
        let permitted =
            u64::from_str_radix(held::field(&status, "CapPrm").context("no CapPrm")?, 16)?;
        let allowed = match held::field(&status, "Pid") == Some(&pid.to_string()) {
            true => DAC_READ_SEARCH,
            false => DAC_READ_SEARCH | SYSLOG | 1 << CAP_BPF | 1 << CAP_PERFMON,
        };
        ensure!(permitted & !allowed == 0, "a thread has more than {allowed:x}:\n{status}");
        ensure!(held::field(&status, "NoNewPrivs") == Some("1"), "it can gain more:\n{status}");
    }
    Ok(())
}
