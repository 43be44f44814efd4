//! Live sampling. A timer stands in for the PMU, so all is tested but the branch stack itself. One
//! test has that too, where the hardware exists.

mod collector;
mod command;
mod hardware;

use anyhow::Result;
use serde_json::Value;

use crate::harness::Test;
use crate::support::agent::Stallscope;
use crate::support::cgroup::Cgroup;
use crate::support::puppet;

pub fn tests() -> Vec<Test> {
    [collector::tests(), command::tests(), hardware::tests()].into_iter().flatten().collect()
}

/// `lbr sample` around a workload that carries out these orders.
fn sample_of(flags: &[&str], orders: &[&str]) -> Result<Stallscope> {
    let sample = Stallscope::command(&["lbr", "sample"]).args(flags).args(&["--"]);
    Ok(sample.args(&[std::env::current_exe()?]).args(&[puppet::SUBCOMMAND]).args(orders))
}

/// The daemon with only this collector.
fn daemon(scope: &Cgroup) -> Stallscope {
    let others = ["offcpu", "schedstat", "pressure"].into_iter();
    let daemon = Stallscope::daemon(scope).set("metrics.min_age", "0s");
    others
        .fold(daemon, |daemon, name| daemon.set(&format!("collectors.{name}.enabled"), "false"))
        .set("collectors.lbr.enabled", "true")
}

fn rows<'a>(report: &'a Value, table: &str) -> impl Iterator<Item = &'a Value> {
    report[table].as_array().into_iter().flatten()
}

fn text<'a>(row: &'a Value, key: &str) -> &'a str {
    row[key].as_str().unwrap_or_default()
}

fn samples<'a>(rows: impl Iterator<Item = &'a Value>) -> u64 {
    rows.filter_map(|row| row["samples"].as_u64()).sum()
}
