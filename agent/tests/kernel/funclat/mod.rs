//! Kernel function latency. Probes reach the whole node, so nearly all of this runs in guests.

mod command;
mod daemon;
mod tracefs;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::harness::Test;
use crate::support::agent::Stallscope;

pub fn tests() -> Vec<Test> {
    let in_guests = daemon::tests()
        .into_iter()
        .chain(tracefs::tests())
        .map(|test| test.guest_only().thorough());
    in_guests.chain(command::tests()).collect()
}

/// `funclat --json` around a workload.
fn funclat(args: &[&str], orders: &[&str]) -> Result<Stallscope> {
    Stallscope::command(&["funclat", "--json"]).args(args).around(orders)
}

fn row<'a>(report: &'a Value, function: &str) -> Result<&'a Value> {
    let mut rows = report["functions"].as_array().into_iter().flatten();
    rows.find(|row| row["function"] == function)
        .with_context(|| format!("no {function} in {report:#}"))
}
