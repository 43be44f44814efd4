//! The scoreboard: incidents in real programs, each after its healthy twin.

mod catalogue;
mod peers;
mod programs;
mod resources;
mod score;
mod stage;
mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};

use stallscope_analysis::diagnosis::{diagnose, keep_troubled};
use stallscope_analysis::inside::{functions, known::TABLE};
use stallscope_model::Period;
use stallscope_model::recording::Recording;

use self::catalogue::{Fault, Incident};
use self::score::{Score, score};
use self::stage::Stage;
use crate::harness::{Test, case};
use crate::support::agent::Stallscope;
use crate::support::clock::sleep;
use crate::support::process::Logged;
use crate::support::programs::Services;
use crate::support::report::{Report, check_schema};
use crate::support::sys::Confinement;
use crate::support::{cgroup, machine};

pub const SUBCOMMAND: &str = "scoreboard";
const RECORDINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recordings/incidents");

pub fn tests() -> Vec<Test> {
    let needs = [machine::two_cpus, machine::cpu_controller, machine::go, || {
        machine::programs(&["xz", "bindfs", "python3", "ip"])
    }];
    let live = case!(three_are_right_when_staged).host_only();
    vec![
        case!(every_recording_gets_the_right_verdict).without_root().host_only(),
        case!(every_recording_keeps_its_verdict_as_an_excerpt).without_root().host_only(),
        case!(every_well_known_function_is_in_a_recording).without_root().host_only(),
        needs.into_iter().fold(live, Test::needs),
    ]
}

#[derive(Parser)]
struct Arguments {
    /// How often each incident is staged
    #[arg(long, default_value_t = 1)]
    runs: u32,
    /// Keep each one's last recording in this folder
    #[arg(long)]
    save: Option<PathBuf>,
    /// Only the incidents whose names hold one of these
    names: Vec<String>,
}

fn all() -> impl Iterator<Item = &'static Incident> {
    catalogue::ALL.iter().chain(peers::ALL).chain(resources::ALL).chain(programs::ALL)
}

/// Its healthy twin, and then the fault.
fn phases(incident: &Incident) -> impl Iterator<Item = (String, Option<&Fault>)> {
    let fault = incident.fault.iter().map(|fault| (incident.name.into(), Some(fault)));
    [(format!("{}.healthy", incident.name), None)].into_iter().chain(fault)
}

fn file(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!("{name}.stallscope"))
}

/// With default settings but for the scope, and with no target.
fn look(stage: &Stage, save: Option<PathBuf>) -> Result<Report> {
    let mut explain = Stallscope::command(&["explain", "--json", "--duration", "6s"])
        .set("scope.cgroups", &stage.tree.path())
        .set("kubernetes.node_name", "scoreboard");
    if let Some(file) = save {
        explain = explain.args(&["--save"]).args(&[file]);
    }
    let report = Report::parse(&explain.output()?.exits(0)?.stdout)?;
    let has_run =
        |role: &str| report.workloads.iter().any(|row| row.name.contains(role) && row.threads > 0);
    ensure!(has_run("/victim"), "the victim has ended");
    Ok(report)
}

fn run(arguments: &Arguments) -> Result<ExitCode> {
    machine::root()?;
    // No other program can then get caught in a hung mount, or in a bad network.
    unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET)?;
    ensure!(
        Command::new("ip").args(["link", "set", "lo", "up"]).status()?.success(),
        "no loopback"
    );
    mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>)?;
    cgroup::Hierarchy::mount_own_memory_cgroup()?;
    cgroup::remove_leftovers();
    arguments.save.iter().try_for_each(fs::create_dir_all)?;
    let is_wanted = |incident: &&Incident| {
        arguments.names.is_empty()
            || arguments.names.iter().any(|name| incident.name.contains(name))
    };
    let incidents: Vec<_> = all().filter(is_wanted).collect();
    ensure!(!incidents.is_empty(), "no incident has such a name");
    let services = Services::build()?;
    let mut totals = BTreeMap::<_, BTreeMap<Score, u32>>::new();
    for incident in (0..arguments.runs).flat_map(|_| &incidents) {
        let mut stage = Stage::new(&services)?;
        for (name, fault) in phases(incident) {
            fault.map_or(incident.start, |fault| fault.strike)(&mut stage).context(name.clone())?;
            sleep(0.5);
            let report = look(&stage, arguments.save.as_ref().map(|folder| file(folder, &name)))?;
            let result = score(&report, fault);
            let kind = fault.map_or("healthy", |fault| fault.kind);
            println!("{:8} {kind:16} {name}", format!("{result:?}").to_lowercase());
            for diagnosis in report
                .workloads
                .iter()
                .filter_map(|row| row.leading())
                .filter(|_| result != Score::Right)
            {
                println!("           {}", diagnosis.summary);
            }
            *totals.entry(kind).or_default().entry(result).or_default() += 1;
        }
    }
    println!("\n{:16} right  partial  silent  wrong", "");
    for (kind, scores) in &totals {
        let [right, partial, silent, wrong] =
            [Score::Right, Score::Partial, Score::Silent, Score::Wrong]
                .map(|score| scores.get(&score).unwrap_or(&0));
        println!("{kind:16} {right:5}  {partial:7}  {silent:6}  {wrong:5}");
    }
    Ok(ExitCode::from(u8::from(totals.values().any(|scores| scores.contains_key(&Score::Wrong)))))
}

pub fn main(args: &[String]) -> ExitCode {
    run(&Arguments::parse_from(args)).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn every_recording_gets_the_right_verdict() -> Result<()> {
    let mut misses = Vec::new();
    for (name, fault) in all().flat_map(phases) {
        let explain = Stallscope::command(&["explain", "--json", "--from"]);
        let output = explain.args(&[file(Path::new(RECORDINGS), &name)]).output()?;
        check_schema(&output.exits(0)?.json()?)?;
        let result = score(&Report::parse(&output.stdout)?, fault);
        misses.extend((result != Score::Right).then(|| format!("{name} is {result:?}")));
    }
    ensure!(misses.is_empty(), "{misses:#?}");
    Ok(())
}

/// `kubectl stallscope top` gets no more than that of each node.
fn every_recording_keeps_its_verdict_as_an_excerpt() -> Result<()> {
    let verdicts = |period: &Period| -> BTreeSet<_> {
        diagnose(period)
            .all_leading()
            .map(|one| (one.summary.clone(), one.remedy.clone()))
            .collect()
    };
    for (name, _) in all().flat_map(phases) {
        let mut period =
            Recording::read(fs::File::open(file(Path::new(RECORDINGS), &name))?)?.period;
        let whole = verdicts(&period);
        keep_troubled(&mut period);
        let kept = verdicts(&Recording::new(period, None).period);
        ensure!(kept == whole, "{name} has {kept:?}, and had {whole:?}");
    }
    Ok(())
}

fn every_well_known_function_is_in_a_recording() -> Result<()> {
    let mut missing: Vec<_> = TABLE.functions.iter().map(|known| &known.name).collect();
    for (name, _) in programs::ALL.iter().flat_map(phases) {
        let recording = Recording::read(fs::File::open(file(Path::new(RECORDINGS), &name))?)?;
        for waits in recording.period.profile() {
            missing.retain(|known| !functions(waits.frames()).any(|name| known.matches(name)));
        }
    }
    let missing: Vec<_> = missing.iter().map(|known| &known.text).collect();
    ensure!(missing.is_empty(), "no real program had {missing:?}");
    Ok(())
}

/// Those that other load on the machine can't change much.
fn three_are_right_when_staged() -> Result<()> {
    let mut scoreboard = Command::new(std::env::current_exe()?);
    scoreboard.args([
        SUBCOMMAND,
        "xz-with-ten-threads",
        "python-on-a-stopped-mount",
        "c-behind-a-holder-that-sleeps",
    ]);
    let output = Logged::spawn(&mut scoreboard, Confinement::None)?.finish_quietly()?;
    for kind in ["cpu_own_threads", "mount_hung", "app_lock"] {
        // The daemon is unknown on an older kernel that has other FUSE mounts.
        let is_found = |line: &str| {
            line.contains(kind) && (line.starts_with("right") || line.starts_with("partial"))
        };
        ensure!(output.stdout.lines().any(is_found), "{output:#?}");
    }
    Ok(())
}
