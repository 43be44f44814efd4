//! The one-shot commands, through kubectl.

use std::fs;

use anyhow::{Context, Result, ensure};

use super::release::{DEMO, Release, has_line};
use crate::cluster::control::NODE_NAME;
use crate::cluster::image;
use crate::process::CommandExt as _;

fn expect_finding(release: &Release, report: &str) -> Result<()> {
    let victim = format!("{DEMO}/{}/server", release.demo_pod("victim")?);
    has_line(report, &[&victim, "waiting for a CPU"])?;
    let finding = report.split_once("Finding").map_or("", |(_, finding)| finding);
    let finding = finding.split_whitespace().collect::<Vec<_>>().join(" ");
    // Only three get a finding, and an emulated node's own services can be worse off.
    let is_crowded_out = !finding.contains(&victim) && finding.matches(": stalled ").count() == 3;
    if is_crowded_out {
        return Ok(());
    }
    has_line(&finding, &[&victim, &format!("behind {DEMO}/hog")])
}

fn explain_victim(release: &Release, flag: &str) -> Result<()> {
    let victim = release.demo_pod("victim")?;
    let report = release.exec(&format!("explain {flag} --pod={DEMO}/{victim}"))?;
    ensure!(!report.contains("phoenix"), "it should be about one pod:\n{report}");
    expect_finding(release, &report)
}

pub fn explain_recalls_a_pod(release: &Release) -> Result<()> {
    explain_victim(release, "--since=5m")
}

pub fn explain_measures_a_pod(release: &Release) -> Result<()> {
    explain_victim(release, "--duration=10s")
}

pub fn trace_follows_a_pod(release: &Release) -> Result<()> {
    let calls = release.exec("trace --pod=default/phoenix -e %file --duration=10s")?;
    has_line(&calls, &["\"/stop\"", "ENOENT"])?;
    // Meanwhile the kubelet and the runtime open files too.
    // Busybox starts a command by running itself as /proc/self/exe.
    let is_the_pods = |line: &&str| {
        !line.contains('(') || ["<sh>", "<exe>", "<sleep>"].iter().any(|name| line.contains(name))
    };
    let strangers: Vec<_> = calls.lines().filter(|line| !is_the_pods(line)).collect();
    ensure!(strangers.is_empty(), "these are not the pod's: {strangers:#?}");
    Ok(())
}

pub fn the_manuals_debug_command_names_the_hog(release: &Release) -> Result<()> {
    let client = release.client;
    let manual = fs::read_to_string(client.repository.join("docs/kubernetes.md"))?;
    let line = manual.lines().map(str::trim).find(|line| line.starts_with("kubectl debug node/"));
    let line = line.context("the manual has no such command")?;
    let line = line.replace("node/NODE", &format!("node/{NODE_NAME}"));
    let line = line.replace(&format!("REGISTRY/{}", image::AGENT), image::AGENT);
    expect_finding(release, &client.bounded("sh").args(["-c", &line]).read()?)
}
