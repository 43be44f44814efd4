//! The agent in namespaces of its own, as in a container.

use std::fs::File;

use anyhow::{Result, ensure};
use nix::sched::{CloneFlags, setns, unshare};

use crate::harness::{Recording, Test, case};
use crate::support::agent::{Stallscope, Window};
use crate::support::cgroup::Tree;
use crate::support::clock::Bounds;
use crate::support::report::Report;
use crate::support::sys::Confinement;
use crate::support::workload::Workload;

pub fn tests() -> Vec<Test> {
    [
        case!(a_private_cgroup_namespace_still_gives_whole_paths),
        case!(threads_inside_a_private_pid_namespace_are_measured),
        case!(threads_outside_a_private_pid_namespace_have_no_series),
        case!(a_target_outside_a_private_pid_namespace_is_refused),
        case!(doctor_names_a_private_pid_namespace).host_only(),
        case!(a_time_namespace_changes_no_time).host_only(),
    ]
    .map(Test::thorough)
    .into()
}

fn a_private_cgroup_namespace_still_gives_whole_paths() -> Result<()> {
    let tree = Tree::new()?;
    let scope = tree.child("in")?;
    let (asleep, napping) = (scope.child("asleep")?, scope.child("napping")?);
    let _workloads = [Workload::asleep(&asleep, 2)?, Workload::napping(&napping)?];
    let procs = File::create(tree.child("pod/agent")?.dir().join("cgroup.procs"))?;

    let daemon = Stallscope::daemon(&scope)
        .stackless_in_guests()
        .confined(Confinement::CgroupNamespace(procs));
    let window = daemon.start()?.measure()?;
    window.conserves(&asleep.path(), 2)?;
    window.conserves(&napping.path(), 1)
}

/// While this lives, the thread's children start in a new PID namespace, of which the first is init.
struct NewPidNamespace {
    original: File,
}

impl NewPidNamespace {
    fn enter() -> Result<Self> {
        let original = File::open("/proc/self/ns/pid")?;
        unshare(CloneFlags::CLONE_NEWPID)?;
        Ok(Self { original })
    }
}

impl Drop for NewPidNamespace {
    fn drop(&mut self) {
        setns(&self.original, CloneFlags::CLONE_NEWPID).expect("a thread may return to its own");
    }
}

/// As on kind, the ids in the agent's `/proc` are not the kernel's own.
static PID_NAMESPACE: Recording<(String, Window)> = Recording::of(|| {
    let tree = Tree::new()?;
    let _outside = Workload::napping(&tree.child("outside")?)?;
    let _namespace = NewPidNamespace::enter()?;
    let _init = Workload::asleep(&tree.child("asleep")?, 2)?;
    let _napper = Workload::napping(&tree.child("napping")?)?;
    let agent = Stallscope::daemon(&tree).stackless_in_guests().confined(Confinement::OwnProc);
    let agent = agent.set("metrics.min_age", "0s").start()?;
    Ok((tree.path(), agent.measure()?))
});

fn threads_inside_a_private_pid_namespace_are_measured() -> Result<()> {
    let (root, window) = PID_NAMESPACE.get()?;
    window.conserves(&format!("{root}/asleep"), 2)?;
    window.conserves(&format!("{root}/napping"), 1)
}

/// A sweep can't see them, so any figure for them would miss their open waits.
fn threads_outside_a_private_pid_namespace_have_no_series() -> Result<()> {
    let (root, window) = PID_NAMESPACE.get()?;
    let cgroups = window.last.cgroups();
    ensure!(!cgroups.contains(&*format!("{root}/outside")), "series for {cgroups:?}");
    Ok(())
}

fn a_target_outside_a_private_pid_namespace_is_refused() -> Result<()> {
    let tree = Tree::new()?;
    let _outside = Workload::asleep(&tree, 1)?;
    for command in ["explain", "trace"] {
        let _namespace = NewPidNamespace::enter()?;
        let output = Stallscope::command(&[command])
            .cgroup(&tree)
            .confined(Confinement::OwnProc)
            .output()?;
        for words in ["PID namespace", "hostPID", "--pid=host"] {
            output.exits(1)?.complains_of(words)?;
        }
    }
    Ok(())
}

/// With other workloads in it, a namespace is a node of kind or minikube.
fn doctor_names_a_private_pid_namespace() -> Result<()> {
    let tree = Tree::new()?;
    let verdict = || {
        let doctor = Stallscope::command(&["doctor", "--json"]).confined(Confinement::OwnProc);
        anyhow::Ok(doctor.output()?.exits(0)?.json()?["collectors"][0].to_string())
    };
    let alone = NewPidNamespace::enter().and_then(|_namespace| verdict())?;
    ensure!(alone.contains("degraded") && alone.contains("hostPID"), "{alone}");
    let _namespace = NewPidNamespace::enter()?;
    let _init = Workload::asleep(&tree, 1)?;
    let on_a_node = verdict()?;
    ensure!(!on_a_node.contains("namespace"), "{on_a_node}");
    Ok(())
}

fn a_time_namespace_changes_no_time() -> Result<()> {
    const A_DAY_AHEAD: &[&str] =
        &["unshare", "--time", "--monotonic=86400", "--boottime=86400", "--kill-child"];
    let explain = Stallscope::command(&["explain", "--json", "--state=all"]).through(A_DAY_AHEAD);
    let report = Report::parse(&explain.around(&["sleep 1"])?.output()?.exits(0)?.stdout)?;
    let row = &report.workloads[0];
    Bounds::between(1.0, report.duration_seconds).check("sleep", row.seconds["sleep"])?;
    Bounds::between(1.0, report.duration_seconds)
        .check("its stack", row.top_stack("sleep")?.seconds)
}
