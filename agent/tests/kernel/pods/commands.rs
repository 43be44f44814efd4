//! `--pod`, and pods in traces.

use anyhow::{Result, ensure};

use super::{Contest, WEB};
use crate::harness::{Test, case};
use crate::otlp::receiver::{Mood, Receiver};
use crate::otlp::{HTTP, attribute};
use crate::support::agent::Stallscope;
use crate::support::clock::wait_for;
use crate::support::report::Report;
use crate::support::workload::Workload;

pub fn tests() -> Vec<Test> {
    vec![
        case!(explain_takes_a_pod_now_and_in_the_past),
        case!(trace_takes_a_pod),
        case!(an_owner_a_container_and_a_unit_are_targets_now_and_in_the_past).host_only(),
        case!(a_pod_that_is_not_here_is_refused_with_the_nearest_name),
        case!(a_pod_s_traces_carry_its_names),
    ]
}

fn explain_takes_a_pod_now_and_in_the_past() -> Result<()> {
    let (contest, pod) = (Contest::new()?, format!("shop/{WEB}"));
    let agent = contest.daemon().start()?;
    let explain = Stallscope::command(&["explain", "--json", "--duration", "1s", "--pod", &pod]);
    let now = contest.node.shown_to(explain).output()?;
    for output in [now, agent.recall(&["--json", "--pod", &pod])?] {
        let report = Report::parse(&output.exits(0)?.stdout)?;
        let names: Vec<_> = report.workloads.iter().map(|row| &*row.name).collect();
        ensure!(names == [format!("{pod}/app"), format!("{pod}/proxy")], "found {names:?}");
        let culprits = &report.workloads[0].culprits;
        let mut pods = culprits.iter().filter(|culprit| culprit.kind == "pod");
        let hog = pods.find(|culprit| culprit.name.as_deref() == Some("batch/crunch-0/job"));
        ensure!(hog.is_some_and(|hog| hog.cpus_used > Some(0.0)), "found {culprits:?}");
    }
    Ok(())
}

fn an_owner_a_container_and_a_unit_are_targets_now_and_in_the_past() -> Result<()> {
    let contest = Contest::new()?;
    let unit = contest.tree.child("only-here.service")?;
    let _member = Workload::napping(&unit)?;
    let agent = contest.daemon().start()?;
    let job = "batch/crunch-0/job";
    for (target, expected) in [
        (["--pod", "crunch-0"], job),
        (["--pod", "batch/crunch"], job),
        (["--owner", "crunch"], job),
        (["--container", "job"], job),
        (["--unit", "only-here"], &unit.path()),
    ] {
        let explain =
            Stallscope::command(&["explain", "--json", "--duration", "300ms"]).args(&target);
        for output in [
            contest.node.shown_to(explain).output()?,
            agent.recall(&["--json", target[0], target[1]])?,
        ] {
            let report = Report::parse(&output.exits(0)?.stdout)?;
            let names: Vec<_> = report.workloads.iter().map(|row| &*row.name).collect();
            ensure!(names == [expected], "{target:?} found {names:?}");
        }
    }
    Ok(())
}

fn trace_takes_a_pod() -> Result<()> {
    let contest = Contest::new()?;
    let napper = Workload::napping(&contest.web.container("napper")?)?;
    let stranger = Workload::napping(&contest.node.pod("shop", "db-0")?.container("db")?)?;
    let trace = Stallscope::command(&["trace", "--json", "--duration", "500ms"]);
    let output = contest.node.shown_to(trace.args(&["--pod", &format!("shop/{WEB}")])).output()?;
    let lines = output.exits(0)?.stdout.lines().map(serde_json::from_str::<serde_json::Value>);
    let calls = lines.collect::<Result<Vec<_>, _>>()?;
    let of = |workload: &Workload| calls.iter().find(|call| call["pid"] == workload.pid().as_raw());
    ensure!(of(&napper).is_some_and(|call| call["container"] == "napper"), "{:?}", of(&napper));
    ensure!(of(&stranger).is_none(), "another pod was traced: {:?}", of(&stranger));
    Ok(())
}

fn a_pod_that_is_not_here_is_refused_with_the_nearest_name() -> Result<()> {
    let contest = Contest::new()?;
    let explain = |pod| contest.node.shown_to(Stallscope::command(&["explain", "--pod", pod]));
    explain("batch/cruncj-0")
        .output()?
        .exits(2)?
        .complains_of("nearest name here is batch/crunch-0")?;
    explain("a/b/c").output()?.exits(2)?.complains_of("NAMESPACE/NAME")?;
    let _namesake = Workload::napping(&contest.node.pod("test", "crunch-0")?.container("job")?)?;
    explain("crunch-0")
        .output()?
        .exits(2)?
        .complains_of("any of batch/crunch-0 and test/crunch-0")?;
    let excluded = explain("batch/crunch-0").set("kubernetes.exclude_namespaces", "batch");
    excluded.output()?.exits(2)?.complains_of("exclude_namespaces")?;
    let answer = contest.daemon().start()?.debug("/debug/explain?pod=batch/cruncj-0")?;
    ensure!(
        answer.status == 400 && String::from_utf8_lossy(&answer.body).contains("batch/crunch-0"),
        "the past of no pod has status {}",
        answer.status
    );
    Ok(())
}

fn a_pod_s_traces_carry_its_names() -> Result<()> {
    let (contest, receiver) = (Contest::new()?, Receiver::start(HTTP, Mood::Accept)?);
    let daemon = contest
        .daemon()
        .set("otlp.protocol", HTTP)
        .set("otlp.endpoint", &format!("http://{}", receiver.address));
    let daemon = daemon.set("collectors.offcpu.trace_threshold", "500us");
    let _agent = daemon.set("kubernetes.node_name", "node-1").start()?;
    let resource = wait_for("a wait behind the hog", || {
        Ok(receiver.spans()?.into_iter().find_map(|(resource, span)| {
            let culprit = ["name", "kind"]
                .map(|key| attribute(&span.attributes, &format!("stallscope.culprit.{key}")));
            (culprit == ["batch/crunch-0/job", "pod"]).then_some(resource)
        }))
    })?;
    for (key, expected) in [
        ("service.name", "stallscope/shop/web"),
        ("k8s.node.name", "node-1"),
        ("k8s.namespace.name", "shop"),
        ("k8s.pod.name", WEB),
        ("k8s.pod.uid", &contest.web.uid),
        ("k8s.container.name", "app"),
    ] {
        ensure!(attribute(&resource, key) == expected, "{key} isn't {expected} in {resource:?}");
    }
    Ok(())
}
