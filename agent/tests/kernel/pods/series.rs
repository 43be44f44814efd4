//! The labels that the node's own files give.

use std::fs::{self, File};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{BLAME, Contest, THREADS, WEB, has_workloads, workloads};
use crate::harness::{Test, case};
use crate::support::agent::Stallscope;
use crate::support::cgroup::Tree;
use crate::support::clock;
use crate::support::machine;
use crate::support::pods::{Node, random_hex};
use crate::support::report::Report;
use crate::support::scrape::THREAD_SECONDS;
use crate::support::sys::Confinement;
use crate::support::workload::Workload;

pub fn tests() -> Vec<Test> {
    let is_host_or_v1 = machine::lab_series().is_none() || machine::is_oldest_guest();
    vec![
        case!(victim_and_culprit_are_named_from_a_private_cgroup_namespace).only_if(is_host_or_v1),
        case!(the_level_sums_containers_by_pod_or_by_owner).host_only(),
        case!(an_excluded_namespace_is_named_nowhere).host_only(),
        case!(a_container_that_starts_and_restarts_has_one_set_of_series).host_only(),
        case!(units_and_containers_outside_kubernetes_are_named).host_only(),
        case!(metrics_can_be_switched_off_and_are_counted).host_only(),
    ]
}

fn victim_and_culprit_are_named_from_a_private_cgroup_namespace() -> Result<()> {
    let (contest, elsewhere) = (Contest::new()?, Tree::new()?);
    let procs = File::create(elsewhere.dir().join("cgroup.procs"))?;
    let daemon = contest.daemon().confined(Confinement::CgroupNamespace(procs));
    let scrape = daemon.start()?.measure()?.last;
    has_workloads(
        &scrape,
        &[
            "container=app namespace=shop owner=web pod=web-5dd5756b68-x7k2p 1",
            "container=proxy namespace=shop owner=web pod=web-5dd5756b68-x7k2p 2",
            "container=app namespace=shop owner=web pod=web-5dd5756b68-b8n6w 4",
            "container=job namespace=batch owner=crunch pod=crunch-0 1",
        ],
    )?;
    let hog = [
        ("pod", WEB),
        ("culprit", "crunch"),
        ("culprit_namespace", "batch"),
        ("culprit_kind", "pod"),
    ];
    ensure!(scrape.value(BLAME, &hog) > Some(0.0), "no blame in\n{}", scrape.text);
    Ok(())
}

fn the_level_sums_containers_by_pod_or_by_owner() -> Result<()> {
    let contest = Contest::new()?;
    let _rival = Workload::spinning(&contest.web.container("rival")?)?;
    let at = |level| {
        Ok::<_, anyhow::Error>(
            contest.daemon().set("metrics.level", level).start()?.measure()?.last,
        )
    };
    let by_pod = at("pod")?;
    has_workloads(
        &by_pod,
        &[
            "namespace=shop owner=web pod=web-5dd5756b68-x7k2p 4",
            "namespace=shop owner=web pod=web-5dd5756b68-b8n6w 4",
            "namespace=batch owner=crunch pod=crunch-0 1",
        ],
    )?;
    let kinds = ["self", "pod"].map(|kind| {
        by_pod.value(BLAME, &[("pod", WEB), ("culprit", "web"), ("culprit_kind", kind)]).is_some()
    });
    ensure!(kinds == [true, false], "its other container isn't itself:\n{}", by_pod.text);
    has_workloads(&at("owner")?, &["namespace=shop owner=web 8", "namespace=batch owner=crunch 1"])
}

fn an_excluded_namespace_is_named_nowhere() -> Result<()> {
    let contest = Contest::new()?;
    for (key, globs) in [("exclude_namespaces", "bat*"), ("include_namespaces", "shop,default")] {
        let agent = contest.daemon().set(&format!("kubernetes.{key}"), globs).start()?;
        let scrape = agent.measure()?.last;
        let other = scrape.value(BLAME, &[("pod", WEB), ("culprit_kind", "other")]);
        ensure!(other > Some(0.0), "the hog's share is missing from\n{}", scrape.text);
        let mut texts = vec![scrape.text];
        for view in ["explain?format=json", "explain?format=folded&state=all"] {
            texts.push(agent.debug(&format!("/debug/{view}"))?.text()?.into());
        }
        for text in texts {
            ensure!(text.contains(WEB), "the victim is missing from\n{text}");
            ensure!(!text.contains("crunch"), "{key} lets the hog into\n{text}");
        }
    }
    Ok(())
}

fn a_container_that_starts_and_restarts_has_one_set_of_series() -> Result<()> {
    let tree = Tree::new()?;
    let node = Node::new(&tree)?;
    let daemon =
        node.shown_to(Stallscope::daemon(&tree).stackless_in_guests()).set("metrics.min_age", "0s");
    let agent = daemon.start()?;
    let pod = node.pod("shop", "db-0")?;
    let _sandbox = Workload::asleep(&pod.unnamed()?.cgroup, 1)?;
    let first = pod.unnamed()?;
    let (old, began) = (Workload::asleep(&first.cgroup, 1)?, clock::now());
    has_workloads(&agent.measure()?.last, &[])?;

    pod.link(&first, "postgres")?;
    let unnamed_for = clock::now() - began;
    let named = agent.scrape_until("its name", |scrape| !workloads(scrape).is_empty())?;
    let seconds = named.value(THREAD_SECONDS, &[("pod", "db-0")]).context("it has no time")?;
    ensure!(seconds >= unnamed_for, "{seconds} s are left of its first {unnamed_for} s");

    old.kill();
    first.cgroup.remove()?;
    let _new = Workload::asleep(&pod.container("postgres")?, 3)?;
    let last =
        agent.scrape_until("its threads", |scrape| scrape.value(THREADS, &[]) == Some(3.0))?;
    has_workloads(&last, &["container=postgres namespace=shop owner=db pod=db-0 3"])?;
    last.since(&named).never_falls()
}

fn units_and_containers_outside_kubernetes_are_named() -> Result<()> {
    let tree = Tree::new()?;
    let node = Node::new(&tree)?;
    let [docker, podman, stranger] = [64; 3].map(random_hex);
    for (file, content) in [
        ("etc/docker/daemon.json".into(), json!({"data-root": "/data"})),
        (format!("data/containers/{docker}/config.v2.json"), json!({"ID": docker, "Name": "/db"})),
        (
            "var/lib/containers/storage/overlay-containers/containers.json".into(),
            json!([{"id": podman, "names": ["cache"]}]),
        ),
    ] {
        let file = node.root().join(file);
        fs::create_dir_all(file.parent().context("no folder")?)?;
        fs::write(file, content.to_string())?;
    }
    let (docker, podman) = (format!("docker-{docker}.scope"), format!("libpod-{podman}.scope"));
    let cgroups = ["web.service", &docker, &format!("{podman}/container"), &stranger];
    let sleepers = cgroups.map(|name| Workload::asleep(&tree.child(name)?, 1));
    let _sleepers = sleepers.into_iter().collect::<Result<Vec<_>>>()?;

    let (agent, top) =
        (node.shown_to(Stallscope::daemon(&tree).stackless_in_guests()).start()?, tree.path());
    let scrape = agent.scrape()?;
    for (cgroup, label, value) in [
        ("web.service", "unit", "web.service"),
        (&docker, "container", "db"),
        (&podman, "container", "cache"),
        (&stranger, "container", ""),
    ] {
        let threads =
            scrape.value(THREADS, &[("cgroup", &format!("{top}/{cgroup}")), (label, value)]);
        ensure!(threads == Some(1.0), "{cgroup} lacks {label}={value}: {:#?}", workloads(&scrape));
    }
    Report::parse(&agent.recall(&["--json"])?.stdout)?.row("docker:db").map(drop)
}

fn metrics_can_be_switched_off_and_are_counted() -> Result<()> {
    let contest = Contest::new()?;
    let off = "stallscope_context_switches_total,*_runqueue_*,stallscope_build_info";
    let scrape = contest.daemon().set("metrics.disabled", off).start()?.measure()?.last;
    for name in ["context_switches", "stallscope_runqueue", "build_info"] {
        ensure!(!scrape.text.contains(name), "{name} is in\n{}", scrape.text);
    }
    let counted = scrape.value("stallscope_series", &[]);
    ensure!(counted == Some(scrape.samples.len() as f64), "{counted:?} for\n{}", scrape.text);
    ensure!(workloads(&scrape).len() == 4, "the rest must stay:\n{}", scrape.text);

    let mistyped = contest.daemon().set("metrics.disabled", "stallscope_thread").output()?;
    mistyped.exits(2)?.complains_of("the nearest name is stallscope_threads")
}
