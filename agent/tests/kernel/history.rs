//! The history on disk: across a crash, beside a second agent, and on disks that fail.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{Test, case};
use crate::support::agent::{Agent, Stallscope};
use crate::support::cgroup::{Cgroup, Tree};
use crate::support::clock::{now, sleep, wait_until};
use crate::support::fuse::Fuse;
use crate::support::machine;
use crate::support::process::Output;
use crate::support::report::{Report, check_schema};
use crate::support::workload::Workload;

const UP: &str = "stallscope_history_up";

pub fn tests() -> Vec<Test> {
    let tests = [
        case!(an_incident_outlasts_a_crash_and_its_cgroup).needs(machine::cpu_controller),
        case!(a_second_agent_measures_and_stores_nothing),
        case!(a_full_or_read_only_disk_is_named_and_stops_nothing)
            .needs(|| machine::programs(&["unshare", "mount"])),
        case!(a_hung_disk_stops_nothing).needs(|| Fuse::mount(None).map(drop)),
    ];
    tests.map(Test::host_only).into()
}

fn storing(scope: &Cgroup, directory: &Path) -> Stallscope {
    Stallscope::daemon(scope).set("history.directory", &directory.to_string_lossy())
}

fn ask(agent: &Agent, args: &[&str]) -> Result<Output> {
    Stallscope::command(args).args(&["--agent", &agent.debug_address()?.to_string()]).output()
}

fn count_files(directory: &Path) -> usize {
    let all = fs::read_dir(directory).into_iter().flatten().flatten();
    all.filter(|file| file.path().extension().is_some()).count()
}

fn an_incident_outlasts_a_crash_and_its_cgroup() -> Result<()> {
    let (tree, folder) = (Tree::controlled_by("cpu")?, TempDir::new()?);
    let directory = folder.path().join("history");
    let limited = tree.child("limited")?;
    let name = limited.path();
    limited.set_quota(0.1)?;
    let spinner = Workload::spinning(&limited)?;
    let agent = storing(&tree, &directory).start()?;
    // Nobody scrapes it. The wait gives up after 30 s.
    wait_until("a period on the disk", || Ok(count_files(&directory) > 0))?;
    drop((agent, spinner, limited));
    let crash = now();

    // The same path, for a workload that has no trouble.
    let _napper = Workload::napping(&tree.child("limited")?)?;
    sleep(2.0 - (now() - crash).min(2.0));
    let agent = storing(&tree, &directory).start()?;
    let listed = ask(&agent, &["incidents", "--json"])?.exits(0)?.json()?;
    let [incident] = &listed["incidents"].as_array().context("no list")?[..] else {
        anyhow::bail!("there should be one: {listed:#}");
    };
    ensure!(incident["ongoing"] == false && incident["diagnoses"][0]["workload"] == *name);
    ensure!(listed["stretch"]["unmeasured"].as_array().map(Vec::len) == Some(1), "{listed:#}");

    let command = incident["command"].as_str().context("no command")?;
    let words: Vec<_> = command.split(' ').skip(1).chain(["--json"]).collect();
    let live = Stallscope::command(&words).output()?;
    check_schema(&live.exits(0)?.json()?)?;
    live.complains_of(" UTC.")?;
    agent.process.terminate()?.exits(0)?;
    let began = incident["began"].as_str().context("no start")?;
    let from = ["explain", "--json", "--at", began, "--from"];
    let dead = Stallscope::command(&from).args(&[&directory]).output()?;
    for output in [live, dead] {
        let report = Report::parse(&output.exits(0)?.stdout)?;
        let kind = report.row(&name)?.leading().map(|found| &*found.kind);
        ensure!(kind == Some("cpu_quota"), "{report:#?}");
    }

    // It wrote its last seconds as it stopped.
    ensure!(count_files(&directory) >= 2 && directory.metadata()?.mode() & 0o777 == 0o700);
    for file in fs::read_dir(&directory)? {
        ensure!(file?.metadata()?.mode() & 0o777 == 0o600);
    }
    Ok(())
}

fn wait_for_log(agent: &Agent, text: &str) -> Result<()> {
    wait_until(text, || Ok(agent.process.stderr()?.contains(text)))
}

fn a_second_agent_measures_and_stores_nothing() -> Result<()> {
    let (tree, folder) = (Tree::new()?, TempDir::new()?);
    let first = storing(&tree, folder.path()).start()?;
    wait_for_log(&first, "storing the history")?;
    let second = storing(&tree, folder.path()).start()?;
    wait_for_log(&second, "another stallscope is using it")?;
    ensure!(first.scrape()?.value(UP, &[]) == Some(1.0));
    ensure!(second.scrape()?.value(UP, &[]) == Some(0.0));
    second.process.terminate()?.exits(0)?;
    ensure!(count_files(folder.path()) == 0);
    Ok(())
}

/// It has its last seconds, from memory.
fn still_answers(agent: &Agent, scope: &Cgroup) -> Result<Value> {
    agent.measure()?.conserves(&scope.path(), 1)?;
    let answer = ask(agent, &["explain", "--json", "--since", "1s"])?;
    Report::parse(&answer.exits(0)?.stdout)?.row(&scope.path())?;
    answer.json()
}

fn a_full_or_read_only_disk_is_named_and_stops_nothing() -> Result<()> {
    const FULL: &str =
        "mount -t tmpfs -o size=4k none /mnt && echo >/mnt/filler && exec \"$0\" \"$@\"";
    const READ_ONLY: &str = "mount -t tmpfs -o ro none /mnt && exec \"$0\" \"$@\"";
    let tree = Tree::new()?;
    let _sleeper = Workload::asleep(&tree, 1)?;
    for (wrapper, cause) in [
        (&["unshare", "--mount", "sh", "-c", FULL], "No space left"),
        (&["unshare", "--mount", "sh", "-c", READ_ONLY], "Read-only file system"),
    ] {
        let agent = storing(&tree, Path::new("/mnt/history")).through(wrapper).start()?;
        still_answers(&agent, &tree)?;
        agent.process.terminate()?.exits(0)?.complains_of(cause)?;
    }
    Ok(())
}

fn a_hung_disk_stops_nothing() -> Result<()> {
    let (tree, fuse) = (Tree::new()?, Fuse::mount(None)?);
    let _sleeper = Workload::asleep(&tree, 1)?;
    let hang = fuse.hang();
    let agent = storing(&tree, &fuse.path().join("history")).start()?;
    let answer = still_answers(&agent, &tree);
    let is_hung = fuse.unanswered() > 0;
    drop(hang);
    let problems = answer?["stretch"]["problems"].to_string();
    ensure!(is_hung && problems.contains("couldn't be read in time"), "{problems}");
    Ok(())
}
