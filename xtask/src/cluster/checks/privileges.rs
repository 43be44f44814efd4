//! What the agent's pod may do, and that it is enough.

use anyhow::{Context, Result, ensure};

use super::release::{Release, VICTIM, has_line, text};
use crate::cluster::Driver;
use crate::cluster::client::eventually;

pub fn the_default_collectors_run(release: &Release) -> Result<()> {
    ["offcpu", "pressure"].iter().try_for_each(|name| release.wait_for_state(name, "running"))?;
    release.prometheus.wait_for("stallscope_schedstat_waiting_seconds_total > 0").map(drop)
}

/// As the node's kernel sees it, whatever the manifest says.
pub fn the_pod_is_confined(release: &Release) -> Result<()> {
    let status = release.inspect("cat $agent/status")?;
    // SYS_RESOURCE, SYSLOG, PERFMON and BPF, by their numbers in linux/capability.h.
    let capabilities =
        format!("{:016x}", [24, 34, 38, 39].iter().map(|bit| 1_u64 << bit).sum::<u64>());
    for line in [["CapBnd:", &capabilities], ["NoNewPrivs:", "1"], ["Seccomp:", "2"]] {
        has_line(&status, &line)?;
    }
    has_line(&release.inspect("cat $agent/attr/current")?, &["containerd", "(enforce)"])?;

    let mounts = release.inspect("cat $agent/mounts")?;
    for path in ["/", "/sys", "/sys/fs/cgroup", "/host/var/log/containers"] {
        let mut fields = mounts.lines().rev().map(|line| line.split(' ').collect::<Vec<_>>());
        let mount = fields.find(|fields| fields.get(1) == Some(&path));
        let is_read_only = mount.and_then(|fields| Some(fields.get(3)?.starts_with("ro,")));
        ensure!(is_read_only == Some(true), "{path} should be read-only in:\n{mounts}");
    }
    ensure!(!mounts.contains("tracefs"), "it has tracefs:\n{mounts}");

    let layout = if release.driver == Driver::Systemd { "/kubepods.slice/" } else { "/kubepods/" };
    has_line(&release.inspect("cat $agent/cgroup")?, &[layout])?;
    // Runtimes give a pod a cgroup namespace only on v2.
    let namespaces = release.inspect("readlink $agent/ns/cgroup; readlink /proc/1/ns/cgroup")?;
    let (agent, node) = namespaces.trim().split_once('\n').context("readlink gave one line")?;
    ensure!(
        (agent != node) == release.driver.has_cgroup_v2(),
        "the agent is in {agent}, the node in {node}"
    );
    Ok(())
}

pub fn the_token_can_only_list_and_watch_pods(release: &Release) -> Result<()> {
    let rights = |account| -> Result<Vec<String>> {
        let user = format!("--as=system:serviceaccount:stallscope:{account}");
        let table = release.client.kubectl(&format!("auth can-i --list --no-headers {user}"))?;
        Ok(table
            .lines()
            .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
            .collect())
    };
    let (mut own, anyones) = (rights("stallscope")?, rights("default")?);
    own.retain(|right| !anyones.contains(right));
    ensure!(own == ["pods [] [] [list watch]"], "it can do {own:#?}");
    Ok(())
}

pub fn stacks_are_served_only_through_port_forward(release: &Release) -> Result<()> {
    let (client, path) = (release.client, "debug/explain?since=5m&format=json");
    let mut kubectl = client.command("kubectl");
    kubectl.args(["port-forward", "--namespace=stallscope", "daemonset/stallscope", "9748"]);
    let _forward = client.serve("port-forward", &mut kubectl)?;
    let report = eventually("the forwarded port", || {
        client.fetch(&format!("http://127.0.0.1:9748/{path}"))
    })?;
    has_line(&report, &[&release.demo_pod("victim")?])?;

    let address = text(&release.agent()?["status"]["podIP"])?;
    let refusal = client.fetch(&format!("http://{address}:9748/{path}")).err();
    has_line(&refusal.context("the pod's address serves stacks")?.to_string(), &["refused"])
}

pub fn system_calls_and_functions_are_timed(release: &Release) -> Result<()> {
    let calls = r#"stallscope_syscall_duration_seconds_count{pod="phoenix", syscall="execve"}"#;
    release.prometheus.wait_for(&format!("{calls} > 3"))?;
    expect_sleeps_timed(release, "fexit")
}

fn expect_sleeps_timed(release: &Release, mechanism: &str) -> Result<()> {
    let prometheus = &release.prometheus;
    prometheus
        .wait_for(&format!(r#"stallscope_function_mechanism{{mechanism="{mechanism}"}} == 1"#))?;
    let part = |part| {
        format!(
            r#"stallscope_function_duration_seconds_{part}{{{VICTIM}, function="do_nanosleep"}}"#
        )
    };
    // The victim sleeps for 0.1 s at a time.
    prometheus.wait_for(&format!("{} / ({} > 2) >= 0.1", part("sum"), part("count")))?;
    release.wait_for_state("funclat", "running")
}

pub fn a_collector_that_cannot_run_leaves_the_pod_ready(release: &Release) -> Result<()> {
    release.wait_for_state("lbr", "unsupported")?;
    let status = release.agent()?["status"]["containerStatuses"][0].take();
    ensure!(status["restartCount"] == 0, "{status:#}");
    let log = release.client.kubectl("logs --namespace=stallscope daemonset/stallscope")?;
    has_line(&log, &["lbr", "unsupported", "PMU"])
}

pub fn kretprobes_get_their_pool(release: &Release) -> Result<()> {
    expect_sleeps_timed(release, "kretprobe")?;
    let events = release.inspect("cat /proc/1/root/sys/kernel/tracing/kprobe_events")?;
    has_line(&events, &["r2048:stallscope/", "do_nanosleep"])
}

pub fn user_frames_have_names(release: &Release) -> Result<()> {
    release.wait_for_state("offcpu", "running")?;
    // It is outside the pod, and outside any container's AppArmor profile.
    eventually("a stack of containerd's", || {
        let stacks = release.exec("explain --since=5m --state=all --format=folded")?;
        has_line(&stacks, &["node-containerd.service;", ";runtime.futex;"])
    })
}
