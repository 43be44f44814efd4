//! Stacks without the privileges for their symbols.

use anyhow::{Result, ensure};

use crate::harness::{Recording, Test, case};
use crate::support::cgroup::Tree;
use crate::support::clock::{Bounds, sleep};
use crate::support::machine::{CAP_BPF, CAP_PERFMON, CAP_SYSLOG};
use crate::support::profile::{Folded, every_output, has_no_kernel_address};
use crate::support::report::mentions;
use crate::support::sys::Confinement;
use crate::support::watch::{Seen, Watch};
use crate::support::workload::Workload;

pub fn tests() -> Vec<Test> {
    let tests = [
        case!(the_daemon_is_degraded_and_names_what_is_missing),
        case!(waits_are_still_measured_and_profiled),
        case!(no_output_holds_a_kernel_address),
        case!(cap_syslog_is_enough_for_kernel_stacks),
    ];
    tests.map(Test::thorough).into()
}

struct Run {
    seen: Seen,
    profile: Folded,
    log: String,
    outputs: Vec<(&'static str, Vec<u8>)>,
}

/// The daemon has only `CAP_BPF` and `CAP_PERFMON`; `explain` has `CAP_SYSLOG` too.
static RUN: Recording<Run> = Recording::of(|| {
    let tree = Tree::new()?;
    let _workload = Workload::waiting(&tree.child("mutex")?, "mutex")?;
    let watch = Watch::start_as(
        &tree,
        |daemon| daemon.confined(Confinement::user_with(&[CAP_BPF, CAP_PERFMON])),
        |explain| explain.confined(Confinement::user_with(&[CAP_BPF, CAP_PERFMON, CAP_SYSLOG])),
    )?;
    sleep(1.2);
    let (seen, agent) = watch.finish()?;
    let (profile, outputs) = (Folded::recalled(&agent, "")?, every_output(&agent)?);
    Ok(Run { seen, profile, log: agent.process.stderr()?, outputs })
});

fn the_daemon_is_degraded_and_names_what_is_missing() -> Result<()> {
    let Run { seen, log, .. } = RUN.get()?;
    let state = seen.last.collector_state("offcpu")?;
    ensure!(state == "degraded", "the collector is {state}:\n{log}");
    ensure!(log.contains("CAP_SYS_PTRACE"), "no remedy for user symbols:\n{log}");
    Ok(())
}

fn waits_are_still_measured_and_profiled() -> Result<()> {
    let Run { seen, profile, .. } = RUN.get()?;
    seen.check("mutex", |figures| {
        let Bounds { low, high } = figures.elapsed;
        Bounds::between(0.7 * low, 1.1 * high).check("futex", figures.seconds("futex"))
    })?;
    seen.growth().conserves(&seen.path("mutex"), 2)?;
    let profiled = profile.seconds(|line| line.state == "futex");
    ensure!(profiled > 0.5 * seen.growth().elapsed().low, "too little in {profile:#?}");
    Ok(())
}

fn no_output_holds_a_kernel_address() -> Result<()> {
    let Run { seen, outputs, .. } = RUN.get()?;
    has_no_kernel_address("explain", seen.printed.as_bytes())?;
    outputs.iter().try_for_each(|(what, output)| has_no_kernel_address(what, output))
}

fn cap_syslog_is_enough_for_kernel_stacks() -> Result<()> {
    let stack = RUN.get()?.seen.row("mutex")?.top_stack("futex")?;
    ensure!(mentions(&stack.kernel_stack, "futex_wait"), "{stack:#?}");
    ensure!(
        !mentions(&stack.user_stack, "lock_mutex"),
        "it read another user's process: {stack:#?}"
    );
    Ok(())
}
