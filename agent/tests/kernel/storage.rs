//! Storage that is slow, frozen or hung, and thrashing. All of it is for guests only.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use nix::sys::signal::{Signal, kill};
use tempfile::TempDir;

use crate::harness::{Recording, Test, case};
use crate::support::cgroup::Tree;
use crate::support::clock::{Bounds, sleep, sleep_past, timed, wait_until};
use crate::support::fuse::Fuse;
use crate::support::process::Output;
use crate::support::report::{Report, Stuck, mentions};
use crate::support::scrape::Scrape;
use crate::support::sys::{self, Frozen, Policy};
use crate::support::watch::{Seen, Watch};
use crate::support::workload::Workload;

const DISK: &str = "/scratch";
const OLDEST: &str = "stallscope_oldest_stall_seconds";
const STUCK: &str = "stallscope_stuck_threads";
/// How long the slow workloads go on, in seconds.
const LENGTH: f64 = 2.5;
const MEMORY_LIMIT: usize = 2 << 20;

pub fn tests() -> Vec<Test> {
    let tests = [
        case!(slow_synchronous_writes_are_io),
        case!(slow_fsyncs_are_io),
        case!(slow_reads_are_io),
        case!(slow_fuse_reads_and_writes_are_io),
        case!(thrashing_under_a_limit_is_memory),
        case!(a_write_to_a_frozen_file_system_is_kernel),
        case!(the_oldest_stall_rises_while_it_is_frozen),
        case!(a_frozen_writers_kernel_stack_shows_while_it_hangs),
        case!(the_stall_histogram_has_it_after_the_thaw),
        case!(a_read_on_a_hung_mount_is_named_with_the_mount),
        case!(a_stat_on_a_hung_mount_is_named_with_the_mount),
        case!(a_page_fault_on_a_hung_mount_is_named_with_the_mount),
        case!(beside_a_hung_mount_the_agent_starts_answers_and_exits),
    ];
    tests.map(|test| test.guest_only().thorough()).into()
}

struct Run {
    seen: Seen,
    /// The daemon's own report, while the mount hung and the disk was frozen.
    recalled: Report,
    pids: Vec<(&'static str, i32)>,
    times_at_limit: f64,
    hung_mount: String,
    /// When the write to the frozen disk began and ended, and a scrape in between and one after.
    frozen_write: [Bounds; 2],
    while_frozen: Scrape,
    after_thaw: Scrape,
    exit: (Output, Bounds),
}

/// The mount hangs before the agents start and until they are gone. Meanwhile the disk is first
/// slow and then frozen.
static RUN: Recording<Run> = Recording::of(|| {
    let tree = Tree::controlled_by("memory")?;
    let disk = TempDir::new_in(DISK)?;
    let slow = Fuse::mount(Some(0.03))?;
    let hung = Fuse::mount(None)?;
    let on_disk = |name, size| uncached_file(&disk.path().join(name), size);
    let ready = |name, mut workload: Workload, file: &Path, mode| -> Result<_> {
        tree.child(name)?.admit(workload.pid())?;
        workload.order(&format!("open {} {mode}", file.display()))?;
        Ok(workload)
    };

    let mut busy = Vec::new();
    for (name, file, mode, action) in [
        ("writer", on_disk("a", 4096)?, "synchronous", "write"),
        ("syncer", on_disk("b", 4096)?, "plain", "fsync"),
        ("reader", on_disk("c", 4096)?, "direct", "read"),
        ("thrasher", on_disk("d", 2 * MEMORY_LIMIT)?, "mapped", "touch"),
        ("fuse-reader", slow.path().join("a"), "plain", "read"),
        ("fuse-writer", slow.path().join("b"), "plain", "write"),
    ] {
        let workload = ready(name, Workload::start()?, &file, mode)?;
        // Or, on a slow machine, its main stall is behind the agents as they read symbols.
        sys::set_policy(workload.pid(), Policy::Fifo)?;
        busy.push((workload, action));
    }
    let limited = tree.child("thrasher")?;
    limited.set_memory_limit(MEMORY_LIMIT)?;
    let mut writer = ready("frozen", Workload::start()?, &on_disk("e", 4096)?, "plain")?;
    let mut pids = vec![("frozen", writer.pid().as_raw())];

    // With all of the program cached, a victim hangs where it is told to and not in its own code.
    let program = hung.path().join("program");
    fs::read(&program)?;
    let mut victims = Vec::new();
    for (action, file, mode) in
        [("read", "a", "plain"), ("stat", "b", "plain"), ("touch", "c", "mapped")]
    {
        let victim = ready(action, Workload::start_from(&program)?, &hung.path().join(file), mode)?;
        pids.push((action, victim.pid().as_raw()));
        victims.push((victim, action));
    }
    let _hang = hung.hang();
    for (victim, action) in &mut victims {
        let before = hung.unanswered();
        victim.tell(&format!("file {action} 0"))?;
        wait_until("a request to hang", || Ok(hung.unanswered() > before))?;
    }

    let watch = Watch::start(&tree)?;
    for (workload, action) in &mut busy {
        workload.tell(&format!("file {action} {LENGTH}"))?;
    }
    for (workload, _) in &mut busy {
        workload.answer()?;
    }

    let frozen = Frozen::new(DISK)?;
    let ((), began) =
        timed(|| writer.tell("file write 0").and_then(|()| writer.wait_for_state('D')))?;
    sleep_past(began, 1.3);
    let while_frozen = watch.agent.scrape()?;
    sleep(0.5);
    let (seen, agent) = watch.finish()?;
    // Long enough to count as hung.
    sleep_past(began, 3.2);
    let recalled = Report::parse(&agent.recall(&["--json"])?.stdout)?;
    let (_, ended) = timed(|| {
        drop(frozen);
        writer.answer()
    })?;
    let after_thaw = agent.scrape()?;
    let exit = timed(|| agent.process.terminate())?;
    // Or they would complain of the error that ends the hang.
    victims.iter().try_for_each(|(victim, _)| kill(victim.pid(), Signal::SIGKILL))?;
    Ok(Run {
        seen,
        recalled,
        pids,
        times_at_limit: limited.times_at_memory_limit()?,
        hung_mount: hung.path().display().to_string(),
        frozen_write: [began, ended],
        while_frozen,
        after_thaw,
        exit,
    })
});

fn uncached_file(path: &Path, size: usize) -> Result<PathBuf> {
    let mut file = File::create(path)?;
    file.write_all(&vec![1; size])?;
    file.sync_all()?;
    posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?;
    Ok(path.into())
}

impl Run {
    /// The workload's one thread, as stuck in `explain` and in `explain --since`.
    fn stuck(&self, workload: &str, state: &str) -> Result<[&Stuck; 2]> {
        self.seen.finds(workload, state)?;
        let path = self.seen.path(workload);
        let count = self.seen.last.value(STUCK, &[("cgroup", &path), ("state", state)]);
        ensure!(count == Some(1.0), "{STUCK} is {count:?}");
        let [live, recalled] = [&self.seen.report, &self.recalled].map(|report| {
            let row = report.row(&path)?;
            row.says("1 thread is still stuck")?;
            match &row.stuck[..] {
                [it] if it.state == state && self.pids.contains(&(workload, it.tid)) => Ok(it),
                _ => bail!("expected one of {:?}, in {state}: {row:#?}", self.pids),
            }
        });
        Ok([live?, recalled.context("in explain --since")?])
    }
}

fn is_slowed_by(workload: &str, state: &str) -> Result<()> {
    let seen = &RUN.get()?.seen;
    seen.finds(workload, state)?;
    seen.check(workload, |figures| {
        let time = figures.seconds(state);
        // On a slow machine, more of that time goes to its own work.
        let unhindered = figures.seconds("running") + figures.seconds("runqueue");
        ensure!(
            time > 0.6 * (LENGTH - unhindered).max(0.5),
            "too little {state} for {LENGTH} s of it"
        );
        Bounds::between(0.9, 1.0)
            .check(state, time / (figures.stalled() - figures.seconds("runqueue")))
    })
}

fn slow_synchronous_writes_are_io() -> Result<()> {
    is_slowed_by("writer", "io")
}

fn slow_fsyncs_are_io() -> Result<()> {
    is_slowed_by("syncer", "io")
}

fn slow_reads_are_io() -> Result<()> {
    is_slowed_by("reader", "io")
}

fn slow_fuse_reads_and_writes_are_io() -> Result<()> {
    is_slowed_by("fuse-reader", "io")?;
    is_slowed_by("fuse-writer", "io")
}

fn thrashing_under_a_limit_is_memory() -> Result<()> {
    ensure!(RUN.get()?.times_at_limit > 0.0, "the workload never reached its limit");
    is_slowed_by("thrasher", "memory")
}

fn a_write_to_a_frozen_file_system_is_kernel() -> Result<()> {
    let run = RUN.get()?;
    run.seen.finds("frozen", "kernel")?;
    let row = run.recalled.row(&run.seen.path("frozen"))?;
    row.has_diagnosis("mount_hung", None)?;
    ensure!(row.diagnoses[0].summary.contains(&format!("{DISK}, which is frozen")), "{row:#?}");
    let slow = run.recalled.row(&run.seen.path("fuse-reader"))?;
    ensure!(slow.diagnoses.is_empty(), "a slow mount isn't hung: {slow:#?}");
    let so_far = run.seen.last.at - run.frozen_write[0];
    run.seen.growth().check(&run.seen.path("frozen"), |state| state == "kernel", so_far)
}

fn the_oldest_stall_rises_while_it_is_frozen() -> Result<()> {
    let run = RUN.get()?;
    let path = run.seen.path("frozen");
    let age = |scrape: &Scrape| scrape.value(OLDEST, &[("cgroup", &path), ("state", "kernel")]);
    let (earlier, later) = (&run.while_frozen, &run.seen.last);
    for scrape in [earlier, later] {
        (scrape.at - run.frozen_write[0]).check(OLDEST, age(scrape).context("it is absent")?)?;
    }
    ensure!(age(later) > age(earlier), "it doesn't rise");
    ensure!(age(&run.after_thaw).is_none(), "it outlasts the stall");
    Ok(())
}

fn a_frozen_writers_kernel_stack_shows_while_it_hangs() -> Result<()> {
    for stuck in RUN.get()?.stuck("frozen", "kernel")? {
        let has = |function| mentions(&stuck.kernel_stack, function);
        ensure!(has("percpu_rwsem_wait") && has("write"), "{stuck:#?}");
        ensure!(!stuck.at_least && stuck.seconds > 1.8, "{stuck:#?}");
    }
    Ok(())
}

fn the_stall_histogram_has_it_after_the_thaw() -> Result<()> {
    let run = RUN.get()?;
    let [began, ended] = run.frozen_write;
    let (length, growth) = (ended - began, run.after_thaw.since(&run.seen.last));
    let gain =
        |part, labels: &[_]| growth.value(&format!("stallscope_stall_seconds_{part}"), labels);
    let kernel = ("state", "kernel");
    length.check("_sum", gain("sum", &[kernel]))?;
    let count = gain("count", &[kernel]);
    ensure!(count == 1.0, "_count gained {count}");
    let buckets: Vec<_> =
        growth.last.select("stallscope_stall_seconds_bucket", &[kernel]).collect();
    ensure!(buckets.len() > 4, "too few buckets: {buckets:?}");
    for (bucket, _) in buckets {
        let edge: f64 = bucket.label("le").parse()?;
        let gained = gain("bucket", &[kernel, ("le", bucket.label("le"))]);
        let possible = if gained == 0.0 { edge < length.high } else { edge >= length.low };
        ensure!(possible, "le={edge} gained {gained} from a stall of {length:?}");
    }
    Ok(())
}

fn hangs(workload: &str, state: &str, kernel_function: &str) -> Result<()> {
    let run = RUN.get()?;
    for stuck in run.stuck(workload, state)? {
        let mount = stuck.mount.as_ref().with_context(|| format!("no mount: {stuck:#?}"))?;
        ensure!(mount.path == run.hung_mount && mount.file_system == "fuse", "{mount:?}");
        ensure!(mentions(&stuck.kernel_stack, kernel_function), "{stuck:#?}");
        ensure!(stuck.at_least, "it began before the agent did: {stuck:#?}");
    }
    run.seen.row(workload)?.says(&format!("on {}", run.hung_mount))?;
    let row = run.recalled.row(&run.seen.path(workload))?;
    row.has_diagnosis("mount_hung", None)?;
    ensure!(row.diagnoses[0].resource.as_ref() == Some(&run.hung_mount), "{row:#?}");
    run.seen.check(workload, |figures| figures.elapsed.check(state, figures.seconds(state)))
}

fn a_read_on_a_hung_mount_is_named_with_the_mount() -> Result<()> {
    hangs("read", "io", "sys_pread64")
}

fn a_stat_on_a_hung_mount_is_named_with_the_mount() -> Result<()> {
    hangs("stat", "io", "fuse_dentry_revalidate")
}

fn a_page_fault_on_a_hung_mount_is_named_with_the_mount() -> Result<()> {
    hangs("touch", "memory", "filemap_fault")
}

/// The hang lasts for minutes, so these limits tell waiting for it from a slow machine.
fn beside_a_hung_mount_the_agent_starts_answers_and_exits() -> Result<()> {
    let run = RUN.get()?;
    for scrape in [&run.seen.first, &run.while_frozen, &run.seen.last, &run.after_thaw] {
        ensure!(scrape.at.width() < 5.0, "a scrape took {} s", scrape.at.width());
        let state = scrape.collector_state("offcpu")?;
        ensure!(matches!(state, "running" | "degraded"), "the collector is {state}");
    }
    let (output, during) = &run.exit;
    ensure!(during.width() < 5.0, "it took {} s to exit", during.width());
    output.exits(0).map(drop)
}
