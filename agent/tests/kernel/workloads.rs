//! Which series a cgroup gets: its name, its birth and its removal.

use anyhow::{Context, Result, ensure};

use crate::harness::{Recording, Test, case};
use crate::support::agent::{Stallscope, Window};
use crate::support::cgroup::{Hierarchy, Tree};
use crate::support::clock::{self, Bounds};
use crate::support::scrape::{ANY, Scrape, THREAD_SECONDS};
use crate::support::workload::Workload;

/// Text that would break out of a label, or look like an escape, if it were written as it is.
pub const AWKWARD_NAMES: [&str; 4] = [
    r#"quote",evil="1"} 7"#,
    r"back\slash\n\",
    r"unit\x2dname.service",
    "gr\u{fc}\u{df} \u{4e16}\u{754c}",
];
/// They differ only in bytes that are not UTF-8.
pub const BINARY_NAMES: [&[u8]; 2] = [b"binary-\xff", b"binary-\xfe"];

pub fn tests() -> Vec<Test> {
    let hybrid = Hierarchy::v2().is_some() && Hierarchy::v1_cpu().is_some();
    vec![
        case!(quotes_and_backslashes_in_names_stay_text).host_only(),
        case!(names_that_are_not_utf8_lose_no_time).host_only(),
        case!(a_scope_may_be_given_under_the_mount_point).host_only(),
        case!(a_removed_workload_shows_its_last_seconds_and_then_goes).host_only(),
        case!(a_cgroup_made_again_continues_its_series).thorough(),
        case!(short_lived_cgroups_fold_and_lasting_ones_get_all_their_time).thorough(),
        case!(the_cpu_controller_names_threads_in_the_v2_root).only_if(hybrid),
        case!(the_whole_node_is_watched_by_default).thorough().guest_only(),
    ]
}

struct Names {
    root: String,
    window: Window,
}

static NAMES: Recording<Names> = Recording::of(|| {
    let (tree, second_tree) = (Tree::new()?, Tree::new()?);
    let names = AWKWARD_NAMES.map(str::as_bytes).into_iter().chain(BINARY_NAMES);
    let sleepers = names.map(|name| Workload::asleep(&tree.child(name)?, 1));
    let _sleepers = sleepers.collect::<Result<Vec<_>>>()?;
    let _second = Workload::asleep(&second_tree.child("by-mount-point")?, 1)?;
    let daemon = Stallscope::daemon(&tree)
        .stackless_in_guests()
        .args(&["--cgroup"])
        .args(&[second_tree.dir()]);
    Ok(Names { root: tree.path(), window: daemon.start()?.measure()? })
});

fn quotes_and_backslashes_in_names_stay_text() -> Result<()> {
    let Names { root, window } = NAMES.get()?;
    AWKWARD_NAMES
        .iter()
        .try_for_each(|name| window.conserves(&format!("{root}/{name}"), 1))
        .with_context(|| format!("among {:#?}", window.last.cgroups()))
}

fn names_that_are_not_utf8_lose_no_time() -> Result<()> {
    let Names { root, window } = NAMES.get()?;
    let growth = window.last.since(&window.first);
    let prefix = format!("{root}/binary-");
    let cgroups = window.last.cgroups().into_iter().filter(|name| name.starts_with(&prefix));
    let seconds = cgroups.map(|cgroup| growth.seconds(cgroup, ANY)).sum();
    (growth.elapsed() * 2).check("thread seconds of both cgroups", seconds)
}

fn a_scope_may_be_given_under_the_mount_point() -> Result<()> {
    let window = &NAMES.get()?.window;
    let cgroups = window.last.cgroups();
    let mut matching = cgroups.iter().filter(|name| name.ends_with("/by-mount-point"));
    let cgroup = matching.next().with_context(|| format!("missing from {cgroups:#?}"))?;
    ensure!(cgroup.matches('/').count() == 2, "{cgroup} is not counted from the cgroup root");
    window.conserves(cgroup, 1)
}

fn a_removed_workload_shows_its_last_seconds_and_then_goes() -> Result<()> {
    let tree = Tree::new()?;
    let cgroup = tree.child("doomed")?;
    let workload = Workload::asleep(&cgroup, 2)?;
    let agent =
        Stallscope::daemon(&tree).stackless_in_guests().set("metrics.linger", "200ms").start()?;

    let first = agent.scrape()?;
    clock::sleep_past(first.at, 0.4);
    let killed = workload.kill();
    cgroup.remove()?;
    // Well past the linger: only the want of a scrape can keep the series this long.
    clock::sleep(1.2);
    let last = agent.scrape()?;
    last.since(&first).check(&cgroup.path(), ANY, (killed - first.at) * 2)?;

    let later = agent.scrape_until("the series to go", |scrape| !scrape.has(&cgroup.path()))?;
    let again = later.value(THREAD_SECONDS, &[]).unwrap_or(0.0);
    Bounds::exactly(0.0).check("seconds exported again under another name", again)
}

fn a_cgroup_made_again_continues_its_series() -> Result<()> {
    let tree = Tree::new()?;
    let (scope, outside) = (tree.child("in")?, tree.child("out")?);
    let service = scope.child("service")?;
    let old = Workload::asleep(&service, 1)?;
    let new = Workload::asleep(&outside, 2)?;
    let agent =
        Stallscope::daemon(&scope).stackless_in_guests().set("metrics.min_age", "0s").start()?;

    let first = agent.scrape()?;
    clock::sleep_past(first.at, 0.4);
    let stopped = old.kill();
    service.remove()?;
    let between = agent.scrape()?;
    let started = scope.child("service")?.admit(new.pid())?;
    clock::sleep_past(started, 0.6);
    let last = agent.scrape()?;

    between.since(&first).never_falls()?;
    last.since(&between).never_falls()?;
    let expected = (stopped - first.at) + (last.at - started) * 2;
    last.since(&first).check(&service.path(), ANY, expected)?;
    let threads = last.threads(&service.path());
    ensure!(threads == Some(2.0), "the new cgroup has {threads:?} threads, not 2");
    Ok(())
}

fn short_lived_cgroups_fold_and_lasting_ones_get_all_their_time() -> Result<()> {
    const DEFAULT_MIN_AGE: f64 = 2.0;
    let tree = Tree::new()?;
    let (scope, outside) = (tree.child("in")?, tree.child("out")?);
    let jobs = scope.child("jobs")?;
    let visitor = Workload::asleep(&outside, 1)?;
    let resident = Workload::asleep(&outside, 1)?;
    let agent = Stallscope::daemon(&scope).stackless_in_guests().start()?;

    let (lasting, made) = clock::timed(|| scope.child("lasting"))?;
    let settled = lasting.admit(resident.pid())?;
    let visit = |number| -> Result<Bounds> {
        // The job's own parent goes too, so its time has two levels to climb.
        let job = jobs.child(format!("job-{number}"))?;
        let entered = job.child("step")?.admit(visitor.pid())?;
        agent.scrape()?;
        clock::sleep_past(entered, 0.2);
        let left = outside.admit(visitor.pid())?;
        job.remove()?;
        Ok(left - entered)
    };
    let visits: Bounds = (0..4).map(visit).sum::<Result<_>>()?;

    let scrape = agent.scrape_until("the lasting cgroup", |scrape| scrape.has(&lasting.path()))?;
    let age = (scrape.at - made).high;
    ensure!(age >= DEFAULT_MIN_AGE, "a cgroup had series at the age of {age:.3} s");
    (scrape.at - settled).check("the lasting cgroup", scrape.seconds(&lasting.path(), ANY))?;

    let folded = |scrape: &Scrape| scrape.seconds(&jobs.path(), ANY);
    let scrape = agent.scrape_until("the jobs to fold", |s| folded(s) >= visits.low * 0.99)?;
    visits.check("the jobs' parent", folded(&scrape))?;
    let cgroups = scrape.cgroups();
    ensure!(!cgroups.iter().any(|name| name.contains("/job-")), "jobs have series: {cgroups:#?}");
    Ok(())
}

fn the_cpu_controller_names_threads_in_the_v2_root() -> Result<()> {
    let v2 = Hierarchy::v2().context("no v2 tree")?;
    let v2_tree = Tree::under(&v2)?;
    let cpu_tree = Tree::under(&Hierarchy::v1_cpu().context("no CPU controller")?)?;
    let (cpu_only, moved_to) = (cpu_tree.child("only")?, cpu_tree.child("moved")?);
    let (preferred, shadowed) = (v2_tree.child("preferred")?, cpu_tree.child("shadowed")?);

    let in_cpu_only = Workload::asleep(&cpu_only, 2)?;
    v2.root().admit(in_cpu_only.pid())?;
    let in_both = Workload::napping(&preferred)?;
    shadowed.admit(in_both.pid())?;
    let daemon = Stallscope::daemon(&v2_tree).stackless_in_guests().cgroup(&cpu_tree);
    let agent = daemon.set("metrics.min_age", "0s").start()?;

    let first = agent.scrape()?;
    clock::sleep_past(first.at, 0.5);
    let moved = moved_to.admit(in_cpu_only.pid())?;
    clock::sleep_past(moved, 0.5);
    let last = agent.scrape()?;

    let growth = last.since(&first);
    growth.check(&cpu_only.path(), ANY, (moved - first.at) * 2)?;
    growth.check(&moved_to.path(), ANY, (last.at - moved) * 2)?;
    growth.conserves(&preferred.path(), 1)?;
    ensure!(!last.has(&shadowed.path()), "a thread in a v2 cgroup was named after its v1 one");
    Ok(())
}

fn the_whole_node_is_watched_by_default() -> Result<()> {
    let tree = Tree::new()?;
    let _workload = Workload::asleep(&tree, 2)?;
    let agent = Stallscope::node_wide_daemon().stackless_in_guests().start()?;
    let window = agent.measure()?;
    window.conserves(&tree.path(), 2)?;

    // The root holds the kernel's threads, which come and go, but not the CPUs' idle tasks.
    let growth = window.last.since(&window.first);
    let threads = window.last.threads("/").context("the root cgroup has no series")?;
    let expected = Bounds::between(growth.elapsed().low * threads, growth.elapsed().high * threads);
    expected.check_within(0.1, "the root cgroup", growth.seconds("/", ANY))?;
    // The agent's own start keeps a CPU busy for a while.
    clock::wait_until("a second in which the node is mostly idle", || {
        let window = agent.measure()?;
        let growth = window.last.since(&window.first);
        Ok(growth.value(THREAD_SECONDS, &[("state", "running")]) < growth.elapsed().low)
    })
}
