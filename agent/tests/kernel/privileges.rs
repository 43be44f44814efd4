//! The agent with the least that it needs, and with less.

use anyhow::{Result, ensure};

use crate::harness::{Test, case};
use crate::support::agent::Stallscope;
use crate::support::cgroup::Tree;
use crate::support::machine::{self, CAP_BPF, CAP_PERFMON};
use crate::support::sys::Confinement;
use crate::support::workload::Workload;

pub fn tests() -> Vec<Test> {
    vec![
        // In guests, the `fallback` tests show this.
        case!(cap_bpf_and_cap_perfmon_are_enough).host_only(),
        case!(without_any_the_daemon_stays_up_and_names_what_is_missing),
        case!(without_any_explain_fails_and_names_what_is_missing),
        case!(with_only_cap_bpf_explain_asks_for_cap_perfmon),
        case!(a_low_memlock_limit_is_named_where_it_matters).only_if(machine::is_oldest_guest()),
    ]
}

fn explain(tree: &Tree) -> Stallscope {
    Stallscope::command(&["explain", "--duration", "1s"]).cgroup(tree)
}

fn cap_bpf_and_cap_perfmon_are_enough() -> Result<()> {
    let tree = Tree::new()?;
    let (asleep, napping) = (tree.child("asleep")?, tree.child("napping")?);
    let _workloads = [Workload::asleep(&asleep, 2)?, Workload::napping(&napping)?];
    let agent = Stallscope::daemon(&tree)
        .confined(Confinement::user_with(&[CAP_BPF, CAP_PERFMON]))
        .start()?;

    let status = std::fs::read_to_string(format!("/proc/{}/status", agent.process.pid()))?;
    ensure!(status.contains("Uid:\t65534\t65534"), "the agent kept root:\n{status}");
    let window = agent.measure()?;
    window.conserves(&asleep.path(), 2)?;
    window.conserves(&napping.path(), 1)
}

fn without_any_the_daemon_stays_up_and_names_what_is_missing() -> Result<()> {
    let tree = Tree::new()?;
    let _workload = Workload::asleep(&tree, 1)?;
    let daemon = Stallscope::daemon(&tree).confined(Confinement::UNPRIVILEGED);
    let agent = daemon.start_in_any_state()?;

    let scrape = agent.scrape()?;
    let state = scrape.collector_state("offcpu")?;
    ensure!(state == "unsupported", "the collector is {state}");
    ensure!(scrape.cgroups().is_empty(), "figures that nothing measured:\n{}", scrape.text);
    let output = agent.process.terminate()?;
    output.exits(0)?.complains_of("CAP_BPF")?;
    output.complains_of("CAP_PERFMON")
}

fn without_any_explain_fails_and_names_what_is_missing() -> Result<()> {
    let tree = Tree::new()?;
    let output = explain(&tree).confined(Confinement::UNPRIVILEGED).output()?;
    output.exits(1)?.complains_of("CAP_BPF")?;
    output.complains_of("CAP_PERFMON")
}

fn with_only_cap_bpf_explain_asks_for_cap_perfmon() -> Result<()> {
    let tree = Tree::new()?;
    let output = explain(&tree).confined(Confinement::user_with(&[CAP_BPF])).output()?;
    output.exits(1)?.complains_of("CAP_PERFMON")
}

fn a_low_memlock_limit_is_named_where_it_matters() -> Result<()> {
    let tree = Tree::new()?;
    let user = Confinement::User { capabilities: &[CAP_BPF, CAP_PERFMON], memlock: 64 * 1024 };
    explain(&tree).confined(user).output()?.exits(1)?.complains_of("RLIMIT_MEMLOCK")
}
