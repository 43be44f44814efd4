//! Whole user stacks: of running and of blocked threads, and through real programs.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::harness::{Recording, Test, case};
use crate::support::agent::Stallscope;
use crate::support::cgroup::{Cgroup, Tree};
use crate::support::clock::wait_until;
use crate::support::machine;
use crate::support::process::Logged;
use crate::support::profile::{Folded, Line};
use crate::support::programs::{Postgres, launch_as};
use crate::support::report::{Report, mentions};
use crate::support::sys::Confinement;
use crate::support::workload::Workload;

/// Other interpreters to test, separated by colons.
const PYTHONS: &str = "STALLSCOPE_PYTHONS";
const ALL_STACKS: [&str; 5] = ["explain", "--state", "all", "--format", "folded"];

pub fn tests() -> Vec<Test> {
    let postgres = case!(postgres_has_the_stacks_that_eu_stack_finds).needs(Postgres::is_installed);
    let python = || machine::programs(&["python3"]);
    vec![
        case!(a_running_thread_has_stacks_for_its_time).thorough(),
        case!(a_wait_that_has_not_ended_has_a_whole_stack).thorough(),
        case!(a_process_that_exits_right_after_its_wait_keeps_its_names).host_only(),
        postgres.needs(machine::two_cpus).needs(|| machine::programs(&["eu-stack"])).host_only(),
        case!(python_s_frames_are_those_of_its_own_traceback)
            .needs(machine::two_cpus)
            .needs(python)
            .host_only(),
        case!(without_user_stacks_the_verdict_names_the_setting).host_only(),
    ]
}

fn is_whole(line: &Line) -> bool {
    line.frames.first().is_some_and(|first| first != "[incomplete]" && !first.ends_with("_[k]"))
}

fn user_frames(line: &Line) -> Vec<&str> {
    line.frames.iter().map(String::as_str).filter(|name| !name.ends_with("_[k]")).collect()
}

fn stacks_of(cgroup: &Cgroup) -> Result<Folded> {
    let explain = Stallscope::command(&ALL_STACKS).args(&["--duration", "2s"]);
    Folded::parse(&explain.set("scope.cgroups", &cgroup.path()).output()?.exits(0)?.stdout)
}

static RUN: Recording<(Folded, Report)> = Recording::of(|| {
    let tree = Tree::new()?;
    let spinner = Workload::spinning(&tree.child("spinner")?)?;
    spinner.favour();
    let _sleeper = Workload::asleep(&tree.child("sleeper")?, 1)?;
    let file = tempfile::NamedTempFile::new()?;
    let explain = Stallscope::command(&ALL_STACKS).args(&["--duration", "2s", "--save"]);
    let output = explain.args(&[file.path()]).set("scope.cgroups", &tree.path()).output()?;
    let json =
        Stallscope::command(&["explain", "--json", "--from"]).args(&[file.path()]).output()?;
    Ok((Folded::parse(&output.exits(0)?.stdout)?, Report::parse(&json.exits(0)?.stdout)?))
});

fn a_running_thread_has_stacks_for_its_time() -> Result<()> {
    let (profile, report) = RUN.get()?;
    let row =
        report.workloads.iter().find(|row| row.name.ends_with("/spinner")).context("no row")?;
    let is_running = |line: &Line| line.cgroup == row.name && line.state == "running";
    ensure!(profile.seconds(is_running) > row.seconds["running"] / 2.0, "{row:#?} {profile:#?}");
    // It reads the clock all the time, which can be a system call, or code that has no unwind table.
    let is_own = |line: &Line| is_running(line) && mentions(&line.frames, "puppet");
    ensure!(profile.seconds(is_own) > 0.0, "{profile:#?}");
    Ok(())
}

fn a_wait_that_has_not_ended_has_a_whole_stack() -> Result<()> {
    let (profile, _) = RUN.get()?;
    let is_own = |line: &Line| is_whole(line) && mentions(&line.frames, "puppet");
    let seconds = profile.seconds(|line| line.cgroup.ends_with("/sleeper") && is_own(line));
    ensure!(seconds > 1.5, "{profile:#?}");
    Ok(())
}

fn a_process_that_exits_right_after_its_wait_keeps_its_names() -> Result<()> {
    let output = Stallscope::command(&ALL_STACKS).args(&["--", "sleep", "0.4"]).output()?;
    let profile = Folded::parse(&output.exits(0)?.stdout)?;
    let is_named = |line: &Line| user_frames(line).iter().any(|name| name.contains("nanosleep"));
    ensure!(profile.seconds(|line| is_whole(line) && is_named(line)) > 0.35, "{profile:#?}");
    Ok(())
}

/// The C library has several names for one function, so Postgres's own are compared, and the depth.
fn outline<'a>(frames: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    frames.map(|name| if name.starts_with(char::is_uppercase) { name } else { "" }).collect()
}

/// Debian builds it without frame pointers, and version 15 starts its workers in a signal handler.
fn postgres_has_the_stacks_that_eu_stack_finds() -> Result<()> {
    let tree = Tree::new()?;
    let cgroup = tree.child("db")?;
    let _postgres = Postgres::start(&cgroup)?;
    let profile = stacks_of(&cgroup)?;
    let is_waiting = |line: &Line| line.state != "running";
    let whole = profile.seconds(|line| is_waiting(line) && is_whole(line));
    ensure!(whole > 0.95 * profile.seconds(is_waiting), "{profile:#?}");

    let ours: BTreeSet<_> =
        profile.0.iter().map(|line| outline(user_frames(line).into_iter())).collect();
    let mut matches = 0;
    for pid in cgroup.processes()? {
        let mut command = Command::new("eu-stack");
        let output = Logged::spawn(command.args(["-p", &pid.to_string()]), Confinement::None)?
            .finish_quietly()?;
        let frames = output.stdout.lines().filter(|line| line.starts_with('#')).rev();
        matches += usize::from(ours.contains(&outline(
            frames.map(|line| line.split_whitespace().nth(2).unwrap_or_default()),
        )));
    }
    // It has six processes, of which one may be at work just then.
    ensure!(matches >= 4, "only {matches} are among {ours:#?}");
    Ok(())
}

/// Each thread prints its frames, outermost first. One then sleeps again and again, one for good,
/// and one computes.
const SCRIPT: &str = "import os, sys, threading, time, traceback
def tell(state):
  frames = traceback.extract_stack()[:-1]
  os.write(2, (';'.join([state] + [f'{it.name} ({os.path.basename(it.filename)})' for it in frames]) + '\\n').encode())
class Caf\u{e9}:
  def nap(self):
    tell('sleep')
    while True: time.sleep(0.05)
def \u{7b49}\u{5f85}(): tell('sleep'); time.sleep(600)
def compute():
  tell('running')
  while True: pass
for target in Caf\u{e9}().nap, \u{7b49}\u{5f85}: threading.Thread(target=target).start()
sorted([1], key=lambda _: compute())
";

fn python_s_frames_are_those_of_its_own_traceback() -> Result<()> {
    let others = std::env::var(PYTHONS).unwrap_or_default();
    for python in others.split_terminator(':').chain(["python3"]) {
        let tree = Tree::new()?;
        let process = launch_as(Confinement::None, &tree, Path::new(python), &["-c", SCRIPT])?;
        wait_until("its threads", || Ok(process.stderr()?.lines().count() == 3))?;
        let profile = stacks_of(&tree)?;
        for told in process.stderr()?.lines() {
            let (state, frames) = told.split_once(';').context("no frames")?;
            let is_same = |line: &Line| {
                let own = line.frames.iter().filter_map(|name| name.split_once(" ("));
                // A traceback leaves out the class.
                let own = own.map(|(name, file)| {
                    format!("{} ({file}", name.rsplit('.').next().unwrap_or(name))
                });
                (line.state == "running") == (state == "running")
                    && is_whole(line)
                    && own.eq(frames.split(';'))
            };
            ensure!(profile.seconds(is_same) > 0.0, "{python} lacks {told} in {profile:#?}");
        }
    }
    Ok(())
}

fn without_user_stacks_the_verdict_names_the_setting() -> Result<()> {
    let says_so = |user_stacks: &str| {
        let explain =
            Stallscope::command(&["explain"]).set("collectors.offcpu.user_stacks", user_stacks);
        anyhow::Ok(
            explain
                .around(&["sleep 0.1"])?
                .output()?
                .exits(0)?
                .stdout
                .contains("collectors.offcpu.user_stacks"),
        )
    };
    ensure!(says_so("false")? && !says_so("true")?);
    Ok(())
}
