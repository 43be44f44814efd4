//! The chart's alerts and recording rules.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use stallscope_analysis::diagnosis::Kind;

use super::grafana::{items, text};
use super::scene::WINDOW;
use crate::harness::{Test, case};
use crate::prometheus::{LINTERS, installed};
use crate::support::machine;
use crate::support::process::Logged;
use crate::support::sys::Confinement;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const FILES: [&str; 2] = [
    include_str!("../../../../deploy/helm/stallscope/rules/alerts.yaml"),
    include_str!("../../../../deploy/helm/stallscope/rules/recording.yaml"),
];

/// These are quiet where there is a diagnosis.
pub const GIVE_WAY: [&str; 2] = ["StallscopeStarvedOfCpu", "StallscopeThrottled"];

pub fn tests() -> Vec<Test> {
    let tests = [
        case!(promtool_s_cases_pass).needs(|| installed(&LINTERS)),
        case!(each_alert_has_cases_and_a_runbook_entry),
    ];
    tests.map(|test| test.without_root().host_only()).into()
}

/// The files with seconds in place of minutes. An alert is pending as soon as its expression holds.
pub fn hastened() -> [String; 2] {
    let window = format!("[{WINDOW}s]");
    let shorten = |file: String, minutes: &str| file.replace(minutes, &window);
    FILES.map(|file| {
        ["[5m]", "[10m]", "[15m]"].into_iter().fold(file.replace("> 120", "> 2"), shorten)
    })
}

/// Each alert's name and hastened expression.
pub fn alerts() -> Result<Vec<[String; 2]>> {
    let file: Value = serde_saphyr::from_str(&hastened()[0])?;
    let rules = items(&file["groups"]).flat_map(|group| items(&group["rules"]));
    Ok(rules.map(|rule| ["alert", "expr"].map(|key| text(&rule[key]).into())).collect())
}

/// Those of one kind: `alert` or `record`.
pub fn names(kind: &str) -> Vec<&'static str> {
    let key = format!("- {kind}: ");
    let lines = FILES.into_iter().flat_map(str::lines);
    lines.filter_map(|line| line.trim_start().strip_prefix(&key)).collect()
}

fn promtool_s_cases_pass() -> Result<()> {
    for linter in LINTERS {
        let mut command = Command::new(machine::tool(linter)?);
        command.current_dir(format!("{ROOT}/deploy/prometheus"));
        command.args(["test", "rules", "alerts.test.yaml", "recording.test.yaml"]);
        Logged::spawn(&mut command, Confinement::None)?.finish()?.exits(0).context(linter)?;
    }
    Ok(())
}

fn each_alert_has_cases_and_a_runbook_entry() -> Result<()> {
    let cases = fs::read_to_string(format!("{ROOT}/deploy/prometheus/alerts.test.yaml"))?;
    let runbook = fs::read_to_string(format!("{ROOT}/docs/alerts.md"))?;
    ensure!(!names("alert").is_empty());
    for name in names("alert") {
        let quiet = format!("- {{ alertname: {name}, ");
        ensure!(cases.contains(&quiet), "{name} has no case in which it is quiet");
        let entries = if name == "StallscopeDiagnosis" {
            Kind::ALL.map(Kind::name).into()
        } else {
            vec![name]
        };
        for entry in entries {
            let link = format!("runbook: docs/alerts.md#{}\n", entry.to_lowercase());
            ensure!(
                cases.contains(&link),
                "{entry} has no case in which it fires and names its entry"
            );
            ensure!(runbook.contains(&format!("## {entry}\n")), "{entry} has no runbook entry");
        }
    }
    Ok(())
}
