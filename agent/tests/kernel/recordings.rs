//! `explain --save` on this kernel, and `--from` as a user who could measure nothing.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::harness::{Test, case};
use crate::support::agent::Stallscope;
use crate::support::cgroup::Tree;
use crate::support::clock::sleep;
use crate::support::report::Report;
use crate::support::sys::{Confinement, NOBODY};
use crate::support::workload::Workload;

pub fn tests() -> Vec<Test> {
    let tests = [
        case!(a_cgroup_reads_back_the_same_when_it_is_gone),
        case!(a_process_and_a_command_read_back_the_same),
        case!(the_agents_past_reads_back_the_same_in_every_format),
    ];
    tests.map(Test::host_only).into()
}

/// Runs `explain` with `--save`, and gives the file to an unprivileged user.
fn save(explain: Stallscope, folder: &TempDir) -> Result<String> {
    let report = explain.output()?.exits(0)?.stdout.clone();
    let file = folder.path().join("saved");
    let mode = file.metadata()?.mode() & 0o777;
    ensure!(mode == 0o600, "the recording has mode {mode:o}");
    chown(&file, Some(NOBODY), None)?;
    chown(folder.path(), Some(NOBODY), None)?;
    Ok(report)
}

fn explain(flag: &str, folder: &TempDir) -> Stallscope {
    Stallscope::command(&["explain", flag]).args(&[folder.path().join("saved")])
}

/// As on another machine: it has no privileges, and finds nothing in `/proc` or `/sys`.
fn open(folder: &TempDir, args: &[&str]) -> Result<String> {
    let nowhere = folder.path().to_string_lossy();
    let explain = explain("--from", folder).args(args).confined(Confinement::UNPRIVILEGED);
    let explain = explain.set("host.procfs", &nowhere).set("host.sysfs", &nowhere);
    Ok(explain.output()?.exits(0)?.stdout.clone())
}

fn same(live: &str, read: &str) -> Result<()> {
    ensure!(live == read, "when saved:\n{live}\nwhen read:\n{read}");
    Ok(())
}

fn a_cgroup_reads_back_the_same_when_it_is_gone() -> Result<()> {
    let folder = TempDir::new()?;
    // It replaces a file that others could read.
    fs::write(folder.path().join("saved"), "")?;
    fs::set_permissions(folder.path().join("saved"), PermissionsExt::from_mode(0o644))?;
    let tree = Tree::new()?;
    let [victim, hog] = [tree.child("victim")?, tree.child("hog")?];
    let [victim_path, hog_path] = [victim.path(), hog.path()];
    let workloads = [Workload::spinning(&victim)?, Workload::spinning(&hog)?];
    let explain = explain("--save", &folder).args(&["--json", "--duration", "1s"]).cgroup(&tree);
    let live = save(explain, &folder)?;
    drop((workloads, victim, hog));
    drop(tree);

    same(&live, &open(&folder, &["--json"])?)?;
    let narrowed = Report::parse(&open(&folder, &["--json", "--cgroup", &victim_path])?)?;
    ensure!(narrowed.workloads.len() == 1, "{narrowed:#?}");
    let culprits = &narrowed.row(&victim_path)?.culprits;
    let blamed = culprits.iter().find(|culprit| culprit.name.as_ref() == Some(&hog_path));
    ensure!(blamed.is_some_and(|hog| hog.cpus_used > Some(0.0)), "{narrowed:#?}");
    Ok(())
}

fn a_process_and_a_command_read_back_the_same() -> Result<()> {
    let tree = Tree::new()?;
    let process = Workload::napping(&tree)?;
    let folder = TempDir::new()?;
    let pid = process.pid().to_string();
    let of_process = explain("--save", &folder).args(&["--duration", "500ms", "--pid", &pid]);
    same(&save(of_process, &folder)?, &open(&folder, &[])?)?;

    let stacks = ["--format", "folded", "--state", "all"];
    let live = save(explain("--save", &folder).args(&stacks).around(&["sleep 0.5"])?, &folder)?;
    ensure!(live.contains("nanosleep"), "no named stack:\n{live}");
    same(&live, &open(&folder, &stacks)?)
}

fn the_agents_past_reads_back_the_same_in_every_format() -> Result<()> {
    let tree = Tree::new()?;
    let _workloads =
        [Workload::napping(&tree)?, Workload::spinning(&tree)?, Workload::spinning(&tree)?];
    let agent = Stallscope::daemon(&tree).start()?;
    sleep(1.0);
    let address = agent.debug_address()?.to_string();
    for format in ["text", "json", "svg", "folded", "pprof"] {
        let folder = TempDir::new()?;
        let [live, read] = ["live", "read"].map(|name| folder.path().join(name));
        let flags = |output: &Path| {
            ["--state", "all", "--format", format, "--output", &output.to_string_lossy()]
                .map(String::from)
        };
        let since = ["--since", "1m", "--agent", &address];
        save(explain("--save", &folder).args(&since).args(&flags(&live)), &folder)?;
        open(&folder, &flags(&read).each_ref().map(String::as_str))?;
        ensure!(fs::read(live)? == fs::read(read)?, "{format} differs");
        Report::parse(&open(&folder, &["--json"])?)?.row(&tree.path())?;
    }
    Ok(())
}
