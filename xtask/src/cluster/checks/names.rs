//! What Prometheus calls the pods.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::release::{DEMO, Release, VICTIM, replace_agent, text};
use crate::cluster::client::eventually;
use crate::cluster::control::{self, NODE_NAME};

const BLAME: &str = "stallscope_runqueue_blame_seconds_total";

fn expect_hog_on_top(release: &Release, owner_kind: Option<&str>) -> Result<()> {
    let victim = release.demo_pod("victim")?;
    let query = format!("topk(1, rate({BLAME}{{{VICTIM}}}[1m])) > 0.1");
    let top = release.prometheus.wait_for(&query)?;
    let expected = [
        ("pod", Some(&*victim)),
        ("owner", Some("victim")),
        ("owner_kind", owner_kind),
        ("culprit", Some("hog")),
        ("culprit_namespace", Some(DEMO)),
        ("culprit_kind", Some("pod")),
        ("cgroup", None),
    ];
    for (label, value) in expected {
        ensure!(top.label(label) == value, "{label} should be {value:?} in {top:#?}");
    }
    Ok(())
}

pub fn the_victim_waits_behind_the_hog(release: &Release) -> Result<()> {
    release.client.kubectl("apply --filename=deploy/demo.yaml")?;
    release.demo_pod("hog")?;
    expect_hog_on_top(release, Some("Deployment"))?;
    let time = |state| {
        format!(r#"sum(rate(stallscope_thread_seconds_total{{{VICTIM}, state="{state}"}}[1m]))"#)
    };
    release.prometheus.wait_for(&format!("{} > {}", time("runqueue"), time("running"))).map(drop)
}

pub fn series_have_the_node_and_not_the_agents_pod(release: &Release) -> Result<()> {
    let prometheus = &release.prometheus;
    for label in ["node", "instance"] {
        prometheus.never_had(&format!(r#"{{job="stallscope", {label}!="{NODE_NAME}"}}"#))?;
    }
    // A series of the node, and one of a workload that is no pod.
    for query in ["stallscope_build_info", r#"stallscope_threads{unit="node-kubelet.service"}"#] {
        let sample = prometheus.wait_for(query)?;
        ensure!(sample.label("node") == Some(NODE_NAME), "{sample:#?} should have its node");
        for label in ["namespace", "pod", "container"] {
            ensure!(sample.label(label).is_none(), "{sample:#?} should have no {label}");
        }
    }
    Ok(())
}

pub fn a_restarted_container_keeps_its_series(release: &Release) -> Result<()> {
    let (client, prometheus) = (release.client, &release.prometheus);
    let time = r#"stallscope_thread_seconds_total{pod="phoenix"}"#;
    prometheus.wait_for(time)?;
    client.kubectl("exec phoenix -- touch /stop").ok();
    eventually("the restart", || {
        let status = client.get("pod/phoenix")?["status"]["containerStatuses"][0].take();
        ensure!(status["restartCount"] == 1 && status["ready"] == true, "{status:#}");
        Ok(())
    })?;
    // Until the new container has been counted for a while.
    let so_far = prometheus.wait_for(&format!("sum({time})"))?.value()?;
    prometheus.wait_for(&format!("sum({time}) > {so_far} + 20"))?;

    // Prometheus would hide a duplicate.
    let address = text(&release.agent()?["status"]["podIP"])?;
    let page = client.fetch(&format!("http://{address}:9747/metrics"))?;
    let mut seen = BTreeSet::new();
    for line in page.lines().filter(|line| !line.starts_with('#')) {
        let series = line.rsplit_once(' ').map_or(line, |(series, _value)| series);
        ensure!(seen.insert(series), "{series} is there twice");
    }
    let containers =
        prometheus.query(r#"last_over_time(stallscope_threads{pod="phoenix"}[1h])"#)?;
    let names: Vec<_> = containers.iter().map(|sample| sample.label("container")).collect();
    ensure!(names == [Some("bird")], "the pod has one container, not {containers:#?}");
    let resets = prometheus.query(&format!("resets({time}[1h]) > 0"))?;
    ensure!(resets.is_empty(), "these went backwards: {resets:#?}");
    Ok(())
}

pub fn no_pod_was_ever_named_by_its_cgroup(release: &Release) -> Result<()> {
    let prometheus = &release.prometheus;
    prometheus.wait_for(r#"stallscope_threads{cgroup!=""}"#)?;
    prometheus.never_had(r#"{cgroup=~".*kubepods.*"}"#)?;
    prometheus.never_had(r#"{culprit=~".*kubepods.*"}"#)?;
    // As a pause container would be.
    prometheus.never_had(r#"{pod!="", container=""}"#)
}

pub fn pods_have_names_while_the_api_is_away(release: &Release) -> Result<()> {
    let (client, prometheus) = (release.client, &release.prometheus);
    prometheus.wait_for("stallscope_kubernetes_watch_up == 1")?;
    control::let_pods_reach_api(client, false)?;
    // The new agent has never heard from the API.
    let restart = || client.kubectl("rollout restart --namespace=stallscope daemonset/stallscope");
    let away = replace_agent(client, restart).and_then(|()| {
        prometheus.wait_for("stallscope_kubernetes_watch_up == 0")?;
        let labels = format!(r#"{VICTIM}, owner="victim", owner_kind="", culprit="hog""#);
        prometheus.wait_for(&format!("{BLAME}{{{labels}}} > 0"))
    });
    control::let_pods_reach_api(client, true)?;
    away?;
    prometheus.wait_for("stallscope_kubernetes_watch_up == 1")?;
    let query = format!(r#"stallscope_threads{{{VICTIM}, owner_kind="Deployment"}}"#);
    prometheus.wait_for(&query).map(drop)
}

pub fn pods_have_names_without_the_api(release: &Release) -> Result<()> {
    let volumes = release.agent()?["spec"]["volumes"].to_string();
    ensure!(!volumes.contains("serviceAccountToken"), "the pod has a token: {volumes}");
    expect_hog_on_top(release, None)?;
    release.prometheus.never_had("stallscope_kubernetes_watch_up")
}

pub fn a_hog_in_another_namespace_is_named(release: &Release) -> Result<()> {
    release.client.apply(include_str!("miner.yaml"))?;
    let labels = format!(r#"{VICTIM}, culprit="miner", culprit_namespace="private""#);
    release.prometheus.wait_for(&format!("{BLAME}{{{labels}}} > 1")).map(drop)
}

pub fn an_excluded_namespace_is_neither_measured_nor_named(release: &Release) -> Result<()> {
    let prometheus = &release.prometheus;
    release.ready_pod("private", "app=miner")?;
    // The two hogs have equal shares, so each is behind about half of the victim's wait.
    for culprit in [r#"culprit="hog""#, r#"culprit_kind="other""#] {
        prometheus.wait_for(&format!("{BLAME}{{{VICTIM}, {culprit}}} > 5"))?;
    }
    for matcher in [
        r#"namespace="private""#,
        r#"culprit_namespace="private""#,
        r#"culprit=~".*(miner|kubepods).*""#,
        r#"cgroup=~".*kubepods.*""#,
    ] {
        prometheus.never_had(&format!("{{{matcher}}}"))?;
    }
    let report = release.exec("explain --since=5m --json")?;
    ensure!(report.contains("victim") && !report.contains("miner"), "explain says {report}");
    Ok(())
}
