//! With the CPU's own branch records, or with the reason why there are none.

use std::fs;

use anyhow::{Context, Result, ensure};
use stallscope_collectors::platform::workload::Scope;
use stallscope_collectors::platform::{Host, Services};

use super::{daemon, rows, sample_of, text};
use crate::harness::{Test, case};
use crate::support::agent::Stallscope;
use crate::support::branchy;
use crate::support::cgroup::Tree;
use crate::support::workload::Workload;

pub fn tests() -> Vec<Test> {
    let lacks_it = depth().is_err();
    vec![
        case!(the_whole_path_works_with_real_branch_records)
            .host_only()
            .needs_hardware(|| depth().map(drop)),
        case!(without_it_the_command_says_why).without_root().only_if(lacks_it),
        case!(without_it_doctor_and_the_daemon_say_why).host_only().only_if(lacks_it),
    ]
}

fn depth() -> Result<usize> {
    let sources = fs::read_dir("/sys/bus/event_source/devices")?.flatten();
    let depths = sources.filter_map(|source| {
        fs::read_to_string(source.path().join("caps/branches")).ok()?.trim().parse().ok()
    });
    depths.max().filter(|&depth| depth > 0).context("needs a CPU with branch records")
}

fn the_whole_path_works_with_real_branch_records() -> Result<()> {
    let report = sample_of(&["--json"], &["branchy 1"])?.output()?.exits(0)?.json()?;
    let is_busy = |row: &serde_json::Value| {
        ["from", "to"].iter().all(|end| text(row, end).starts_with(branchy::FUNCTION))
    };
    ensure!(is_busy(&report["hottest"][0]), "{report:#}");
    // Not all hardware says which branches it mispredicted.
    let worst = &report["most_mispredicted"][0];
    let finds_coin = is_busy(worst) && worst["misprediction_rate"].as_f64() > Some(0.1);
    ensure!(finds_coin || report["total"]["mispredicted"].is_null(), "{report:#}");

    let output = sample_of(&["--format", "brstack"], &["branchy 0.2"])?.output()?;
    let deepest = output.exits(0)?.stdout.lines().map(|line| line.split_whitespace().count()).max();
    ensure!(deepest > Some(1) && deepest <= Some(depth()?), "{}", output.stdout);

    let tree = Tree::new()?;
    let mut workload = Workload::asleep(&tree, 1)?;
    let agent = daemon(&tree).start_in_any_state()?;
    workload.keep_on("branchy")?;
    agent.scrape_until("sampled branches", |scrape| {
        scrape.value("stallscope_lbr_branches_total", &[("cgroup", &tree.path())]) > Some(1000.0)
    })?;
    let report = serde_json::from_str::<serde_json::Value>(
        agent.debug("/debug/lbr?format=json&seconds=1")?.text()?,
    )?;
    ensure!(is_busy(&report["hottest"][0]), "{report:#}");

    let services = Services::new(Host::default(), Scope::Node);
    if services.capabilities.branch_snapshots().is_ok() {
        let funclat = Stallscope::command(&["funclat", "--json", "--lbr", "do_nanosleep"]);
        let report = funclat.around(&["sleep 0.2"])?.output()?.exits(0)?.json()?;
        let last = report["calls"][0]["branches"][0].as_str();
        ensure!(last.is_some_and(|branch| branch.starts_with("do_nanosleep+")), "{report:#}");
    }
    Ok(())
}

fn without_it_the_command_says_why() -> Result<()> {
    let output = sample_of(&[], &["exit 3"])?.output()?;
    output.exits(1)?.complains_of("lbr is unsupported: ")?;
    let is_guest = fs::read_to_string("/proc/cpuinfo")?.contains(" hypervisor");
    output.complains_of(if is_guest { "this virtual machine has" } else { "no branch records" })
}

fn without_it_doctor_and_the_daemon_say_why() -> Result<()> {
    let doctor = Stallscope::command(&["doctor", "--json", "--require", "lbr"]).output()?;
    let report = doctor.exits(1)?.json()?;
    let lbr = rows(&report, "collectors").find(|row| row["name"] == "lbr").context("no lbr")?;
    let (cause, snapshots) = (text(lbr, "cause"), &report["host"]["branch_snapshots"]);
    ensure!(lbr["state"] == "unsupported" && cause.contains("branch records"), "{lbr:#}");
    ensure!(
        snapshots["available"] == false && snapshots["problem"]["cause"] == cause,
        "{snapshots:#}"
    );

    let tree = Tree::new()?;
    let agent = daemon(&tree).start_in_any_state()?;
    ensure!(agent.scrape()?.collector_state("lbr")? == "unsupported");
    let response = agent.debug("/debug/pprof/lbr")?;
    let body = String::from_utf8_lossy(&response.body);
    ensure!(response.status == 503 && body.contains(cause), "{}: {body}", response.status);
    Ok(())
}
