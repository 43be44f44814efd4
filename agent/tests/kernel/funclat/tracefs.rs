//! What the agent leaves in tracefs, and what it does without it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;

use anyhow::{Result, ensure};

use super::{funclat, row};
use crate::harness::{Test, case};
use crate::support::agent::{Agent, Stallscope};
use crate::support::machine::{CAP_BPF, CAP_PERFMON, CAP_SYS_ADMIN};
use crate::support::sys::Confinement;

pub fn tests() -> Vec<Test> {
    vec![
        case!(events_go_at_exit_or_at_the_next_start_and_others_stay),
        case!(without_writable_tracefs_the_default_pool_is_used_and_reported),
    ]
}

const EVENTS: &str = "/sys/kernel/tracing/kprobe_events";

fn events() -> Result<BTreeSet<String>> {
    Ok(fs::read_to_string(EVENTS)?.lines().map(String::from).collect())
}

fn command(line: &str) -> Result<()> {
    Ok(File::options().append(true).open(EVENTS)?.write_all(line.as_bytes())?)
}

fn agent(function: &str) -> Result<Agent> {
    Stallscope::node_wide_daemon()
        .set("collectors.offcpu.enabled", "false")
        .set("collectors.funclat.functions", function)
        .set("collectors.funclat.mechanism", "kretprobe")
        .set("collectors.funclat.maxactive", "77")
        .start_in_any_state()
}

fn events_go_at_exit_or_at_the_next_start_and_others_stay() -> Result<()> {
    ensure!(events()?.is_empty(), "earlier tests left {:?}", events()?);
    command("r:other/tool vfs_rename")?;
    let (foreign, killed) = (events()?, agent("vfs_unlink")?);
    let running = agent("vfs_rmdir")?;
    drop(killed);
    let all = events()?;
    let left = all.iter().find(|line| line.starts_with("r77:") && line.ends_with("vfs_unlink"));
    ensure!(all.len() == 3 && left.is_some(), "{all:?}");

    funclat(&["--mechanism=kretprobe", "vfs_mkdir"], &["exit 0"])?.output()?.exits(0)?;
    ensure!(events()?.iter().eq(all.iter().filter(|&line| Some(line) != left)), "{:?}", events()?);
    running.process.terminate()?.exits(0)?;
    ensure!(events()? == foreign, "{:?}", events()?);
    command("-:other/tool")
}

fn without_writable_tracefs_the_default_pool_is_used_and_reported() -> Result<()> {
    let command =
        funclat(&["--mechanism=kretprobe", "do_nanosleep"], &["functions sleepers 1 0.01"])?;
    let command = command.confined(Confinement::user_with(&[CAP_BPF, CAP_PERFMON, CAP_SYS_ADMIN]));
    let output = command.spawn()?.finish_quietly()?;
    output.exits(0)?.complains_of("default pool")?;
    let report = output.json()?;
    let row = row(&report, "do_nanosleep")?;
    ensure!(row["calls"] == 1 && row["missed"].is_null(), "{row:#}");
    Ok(())
}
