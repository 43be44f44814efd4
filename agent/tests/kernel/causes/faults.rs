//! Each fault and its healthy twin on a disk of its own, all staged before `explain` starts.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::harness::{Recording, Test, case};
use crate::support::agent::Stallscope;
use crate::support::cgroup::{self, Tree};
use crate::support::disks::{Disk, run};
use crate::support::machine::{CAP_BPF, CAP_PERFMON};
use crate::support::programs::launch_as;
use crate::support::report::{Diagnosis, Report, check_schema};
use crate::support::sys::Confinement;
use crate::support::toil;

pub fn tests() -> Vec<Test> {
    let is_v2 = cgroup::mode() == "v2";
    let tests = [
        case!(neighbours_are_blamed_by_their_time_on_that_disk),
        case!(so_are_they_for_one_that_waits_in_page_faults),
        case!(writeback_is_blamed_on_who_dirtied_the_pages),
        case!(an_io_limit_is_named),
        case!(an_ancestors_io_limit_is_named).only_if(is_v2),
        case!(a_slow_disk_and_a_slow_layer_are_named),
        case!(thrashing_under_a_limit_is_no_disk_problem),
        case!(memory_high_is_named).only_if(is_v2),
        case!(each_kind_of_file_lock_has_its_file_and_holder),
        case!(an_inodes_lock_leads_to_its_holder_and_on_to_that_ones_limit),
        case!(the_healthy_have_no_diagnosis),
    ];
    tests.map(Test::thorough).into()
}

const LOCKS: [&str; 4] = ["flock", "inherited", "posix", "ofd"];
const MEMORY_LIMIT: usize = 3 << 20;

struct Run {
    scope: String,
    locks: String,
    /// By the cgroup that uses it.
    disks: Vec<(&'static str, String)>,
    report: Report,
}

static RUN: Recording<Run> = Recording::of(|| {
    let (tree, locks) = (Tree::controlled_by("io")?.with("memory")?, TempDir::new()?);
    let (mut running, mut disks) = (Vec::new(), Vec::new());
    let start = |name: &str, arguments: String| toil::start(&tree.child(name)?, &arguments);
    let script = |name: &str, script: String| {
        launch_as(Confinement::None, &tree.child(name)?, Path::new("sh"), &["-c", &script])
    };
    let direct = |disk: &Disk, threads: u32| format!("read direct {} 4000 {threads}", disk.path());
    let mut disk = |user, disk: Disk| {
        disks.push((user, disk.name.clone()));
        disk
    };

    let shared = disk("victim", Disk::new(8.0, 1, false)?);
    for (name, threads) in [("victim", 1), ("heavy", 9), ("light", 3)] {
        running.push(start(name, direct(&shared, threads))?);
    }
    running.push(start("maps", format!("read mapped {} 4000", shared.path()))?);
    running.push(start("alone", direct(&Disk::new(2.0, 1, false)?, 8))?);

    let written = disk("reader", Disk::new(6.0, 1, true)?);
    let folder = written.format()?;
    written.tune("wbt_lat_usec", "0")?;
    written.tune("max_sectors_kb", "16")?;
    written.tune("iosched/writes_starved", "0")?;
    // Two at once, so that the disk has work also while one of them is short of CPU.
    let copy = |file| {
        format!(
            "while :; do dd if=/dev/zero of={folder}/{file} bs=1M count=4 conv=notrunc; sync -f {folder}; done"
        )
    };
    running.extend([script("backup", copy("a"))?, script("backup", copy("b"))?]);
    running.push(start("reader", format!("read direct {} 32", written.path()))?);

    let limited = disk("limited", Disk::new(1.0, 8, false)?);
    tree.child("limited")?.set_disk_limit(&limited.number()?, "riops", 20)?;
    running.push(start("limited", direct(&limited, 1))?);
    if tree.is_v2() && tree.under("io").is_v2() {
        tree.child("parent")?.set_disk_limit(&limited.number()?, "rbps", 80 << 10)?;
        running.push(toil::start(&tree.child("parent")?.child("child")?, &direct(&limited, 1))?);
    }

    running.push(start("slow", direct(&disk("slow", Disk::new(40.0, 8, false)?), 1))?);
    running.push(start(
        "layered",
        direct(&disk("layered", Disk::new(0.5, 8, false)?.delayed(50)?), 1),
    )?);

    for (name, way, megabytes) in
        [("mapped", "mapped", 8), ("cached", "cached", 8), ("first-read", "cached", 4000)]
    {
        tree.child(name)?.set_memory_limit(MEMORY_LIMIT)?;
        let disk = Disk::new(if megabytes > 8 { 5.0 } else { 1.0 }, 8, false)?;
        running.push(start(name, format!("read {way} {} {megabytes}", disk.path()))?);
    }
    if tree.under("memory").is_v2() {
        tree.child("high")?.write("memory.high", &MEMORY_LIMIT.to_string())?;
        running.push(start("high", format!("read cached {} 8", Disk::new(1.0, 8, false)?.path()))?);
    }

    let swap = Disk::new(4.0, 8, true)?.path();
    run("mkswap", &[&swap])?;
    run("swapon", &[&swap])?;
    tree.child("swaps")?.set_memory_limit(MEMORY_LIMIT)?;
    running.push(start("swaps", "touch 4".into())?);

    for kind in LOCKS {
        let file = locks.path().join(kind);
        running.push(start(&format!("holds-{kind}"), format!("lock {kind} {}", file.display()))?);
        let wanted = if kind == "inherited" { "flock" } else { kind };
        running.push(start(&format!("wants-{kind}"), format!("lock {wanted} {}", file.display()))?);
    }
    let pool = format!("lock posix {}/pool", locks.path().display());
    running.extend([start("pool", pool.clone())?, start("pool", pool)?]);

    // A direct write that makes a file longer keeps its inode locked.
    let logged = Disk::new(0.5, 8, true)?;
    let log = format!("{}/log", logged.format()?);
    tree.child("extends")?.set_disk_limit(&logged.number()?, "wiops", 5)?;
    running.push(script("extends", format!("exec dd if=/dev/zero of={log} bs=4k oflag=direct"))?);
    running.push(script("touches", format!("while :; do chmod 600 {log}; done"))?);

    let explain = Stallscope::command(&["explain", "--json", "--duration", "6s"])
        .set("scope.cgroups", &tree.path())
        .set("collectors.offcpu.user_stacks", "false")
        .with_causes();
    // What the chart grants.
    let least =
        Confinement::User { capabilities: &[CAP_BPF, CAP_PERFMON, CAP_SYSLOG], memlock: u64::MAX };
    let output = explain.confined(least).output()?;
    check_schema(&output.exits(0)?.json()?)?;
    ensure!(!output.stderr.contains("culprit"), "{}", output.stderr);
    for name in ["backup", "touches"] {
        tree.child(name)?.kill_all()?;
    }
    drop(running);
    run("swapoff", &[&swap])?;
    let (scope, locks) = (tree.path(), locks.path().display().to_string());
    Ok(Run { scope, locks, disks, report: Report::parse(&output.stdout)? })
});

const CAP_SYSLOG: u32 = 34;

impl Run {
    /// An emulated guest can be short of CPU as well.
    fn diagnosis(&self, name: &str) -> Result<Option<&Diagnosis>> {
        let all = &self.report.row(&format!("{}/{name}", self.scope))?.diagnoses;
        Ok(all.iter().find(|one| !one.kind.starts_with("cpu_") && one.confidence != "possible"))
    }

    fn finds(&self, name: &str, kind: &str, culprit: Option<&str>) -> Result<&Diagnosis> {
        let row = self.report.row(&format!("{}/{name}", self.scope))?;
        let culprit = culprit.map(|culprit| format!("{}/{culprit}", self.scope));
        let found =
            self.diagnosis(name)?.filter(|found| found.kind == kind && found.culprit == culprit);
        found.with_context(|| format!("{name}: {}\n{:#?}", row.finding, row.diagnoses))
    }

    fn finds_on_disk(&self, name: &str, kind: &str, culprit: Option<&str>) -> Result<&Diagnosis> {
        let found = self.finds(name, kind, culprit)?;
        let disk = self.disks.iter().find(|(user, _)| *user == name).map(|(_, disk)| disk);
        ensure!(found.resource.as_ref() == disk, "{found:#?} is not on {disk:?}");
        Ok(found)
    }
}

fn neighbours_are_blamed_by_their_time_on_that_disk() -> Result<()> {
    let found = RUN.get()?.finds_on_disk("victim", "disk_neighbour", Some("heavy"))?;
    let neighbours = found.evidence["neighbours"].as_array().context("no neighbours")?;
    let shares: Vec<_> = neighbours.iter().filter_map(|one| one["share"].as_f64()).collect();
    ensure!(shares.len() == 2 && (2.2..4.0).contains(&(shares[0] / shares[1])), "{found:#?}");
    Ok(())
}

fn so_are_they_for_one_that_waits_in_page_faults() -> Result<()> {
    RUN.get()?.finds("maps", "disk_neighbour", Some("heavy")).map(drop)
}

fn writeback_is_blamed_on_who_dirtied_the_pages() -> Result<()> {
    RUN.get()?.finds_on_disk("reader", "disk_neighbour", Some("backup")).map(drop)
}

fn an_io_limit_is_named() -> Result<()> {
    let found = RUN.get()?.finds_on_disk("limited", "disk_limit", None)?;
    ensure!(found.summary.contains("its limit of 20 reads a second"), "{found:#?}");
    Ok(())
}

fn an_ancestors_io_limit_is_named() -> Result<()> {
    let run = RUN.get()?;
    let found = run.finds("parent/child", "disk_limit", None)?;
    ensure!(
        found.summary.contains(&format!("80 KiB of reads a second that {}/parent has", run.scope)),
        "{found:#?}"
    );
    Ok(())
}

fn a_slow_disk_and_a_slow_layer_are_named() -> Result<()> {
    for (name, seconds) in [("slow", 0.04), ("layered", 0.05)] {
        let found = RUN.get()?.finds_on_disk(name, "disk_slow", None)?;
        let latency = found.evidence["request_seconds"].as_f64().unwrap_or_default();
        ensure!((0.9 * seconds..3.0 * seconds).contains(&latency), "{found:#?}");
    }
    Ok(())
}

fn is_short_of_memory(name: &str) -> Result<&'static Diagnosis> {
    let found = RUN.get()?.finds(name, "memory_limit", None)?;
    let is_named = found.resource.as_ref().is_some_and(|cgroup| cgroup.ends_with(name));
    ensure!(is_named && found.evidence["limit_bytes"] == MEMORY_LIMIT as f64, "{found:#?}");
    Ok(found)
}

fn thrashing_under_a_limit_is_no_disk_problem() -> Result<()> {
    ["mapped", "cached", "swaps"]
        .into_iter()
        .try_for_each(|name| is_short_of_memory(name).map(drop))
}

fn memory_high_is_named() -> Result<()> {
    let found = is_short_of_memory("high")?;
    ensure!(found.evidence["setting"] == "memory.high", "{found:#?}");
    Ok(())
}

fn each_kind_of_file_lock_has_its_file_and_holder() -> Result<()> {
    let run = RUN.get()?;
    for kind in LOCKS {
        let found =
            run.finds(&format!("wants-{kind}"), "file_lock", Some(&format!("holds-{kind}")))?;
        ensure!(found.resource == Some(format!("{}/{kind}", run.locks)), "{found:#?}");
    }
    Ok(())
}

fn an_inodes_lock_leads_to_its_holder_and_on_to_that_ones_limit() -> Result<()> {
    RUN.get()?.finds("extends", "disk_limit", None)?;
    let found = RUN.get()?.finds("touches", "kernel_lock", Some("extends"))?;
    ensure!(found.resource.as_deref() == Some("chmod_common"), "{found:#?}");
    ensure!(found.summary.contains("/extends is at its limit of 5 writes a second"), "{found:#?}");
    Ok(())
}

fn the_healthy_have_no_diagnosis() -> Result<()> {
    for name in ["alone", "first-read", "pool", "holds-flock"] {
        let found = RUN.get()?.diagnosis(name)?;
        ensure!(found.is_none(), "{found:#?}");
    }
    Ok(())
}
