//! Waits for a CPU, and who is blamed for them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::harness::{Recording, Test, case};
use crate::support::agent::Agent;
use crate::support::cgroup::Tree;
use crate::support::clock::{Bounds, sleep};
use crate::support::machine;
use crate::support::report::Report;
use crate::support::scrape::Scrape;
use crate::support::sys::{self, Policy};
use crate::support::watch::{Figures, Seen, Watch};
use crate::support::workload::{Schedstat, Workload};

pub fn tests() -> Vec<Test> {
    let tests = [
        case!(a_hog_gets_at_least_90_percent),
        case!(two_neighbours_share_it_as_they_shared_the_cpu),
        case!(too_many_threads_blame_their_own_workload),
        case!(a_thread_that_never_gets_the_cpu_has_a_culprit),
        case!(it_adds_up_to_runqueue_time),
        case!(the_finding_gives_the_weight_and_use_of_both_sides),
        case!(an_ordinary_user_can_look_back_at_an_incident_that_is_over),
        case!(switches_agree_with_proc_status),
        case!(the_stall_histogram_agrees_with_schedstat),
        case!(no_workload_has_over_20_series),
    ];
    let needs = [machine::two_cpus, machine::schedstat, machine::cpu_controller];
    tests.map(|test| needs.into_iter().fold(test.thorough(), Test::needs)).into()
}

/// A cgroup, its weight, and what one process in it does.
type Part = (&'static str, u32, &'static str);

/// These take turns on the busy CPU.
const CONTESTS: [&[Part]; 4] = [
    &[("victim", 200, "spin 1.2"), ("hog", 600, "spin 1.2")],
    &[("squeezed", 200, "spin 3.5"), ("heavy", 300, "spin 3.5"), ("light", 100, "spin 3.5")],
    &[("crowd", 100, "spin 0.8"); 3],
    &[("napper", 100, "nap 0.4"), ("spinner", 100, "spin 0.4")],
];

/// The kernel's account of one process, from rest to rest.
struct Account {
    cgroup: &'static str,
    schedstat: Schedstat,
    switches: [f64; 2],
    /// Its CPU time until the first of its contest was done. One that starts late runs on alone.
    ran_against_first: f64,
}

struct Run {
    seen: Seen,
    accounts: Vec<Account>,
    weight_file: &'static str,
    after_contests: Scrape,
    recalled: Result<Report>,
    /// Two scrapes between which the starved thread never ran.
    starvation: Result<[Scrape; 2]>,
}

static RUN: Recording<Run> = Recording::of(|| {
    let tree = Tree::controlled_by("cpu")?;
    tree.favour()?;
    let enter = |&(name, weight, order): &Part| {
        let cgroup = tree.child(name)?;
        cgroup.set_weight(weight)?;
        let workload = Workload::asleep(&cgroup, 1)?;
        workload.pin()?;
        Ok((name, order, workload))
    };
    let cast = CONTESTS.iter().map(|parts| parts.iter().map(enter).collect());
    let mut contests: Vec<Vec<_>> = cast.collect::<Result<_>>()?;
    let (_, _, mut starved) = enter(&("starved", 100, ""))?;
    // A v1 cgroup may have no real-time budget.
    let mut tyrant = Workload::asleep(&tree.child("tyrant")?.without_twin(), 1)?;
    tyrant.pin()?;
    sys::set_policy(tyrant.pid(), Policy::Fifo)?;

    let watch = Watch::start(&tree)?;
    let mut accounts = Vec::new();
    for rivals in &mut contests {
        accounts.extend(hold(rivals)?);
    }
    let after_contests = watch.agent.scrape()?;
    let recalled = watch.agent.recall(&["--json"]).and_then(|output| Report::parse(&output.stdout));
    let starvation = starve(&watch.agent, &mut starved, &mut tyrant);
    let (seen, _) = watch.finish()?;
    Ok(Run {
        seen,
        accounts,
        weight_file: tree.weight_file(),
        after_contests,
        recalled,
        starvation,
    })
});

fn hold(rivals: &mut [(&'static str, &str, Workload)]) -> Result<Vec<Account>> {
    let mut before = Vec::new();
    for (_, _, workload) in rivals.iter() {
        before.push((workload.schedstat()?, workload.switches()?));
    }
    for (_, order, workload) in rivals.iter_mut() {
        workload.tell(order)?;
    }
    rivals[0].2.answer()?;
    let midway = rivals.iter().map(|(_, _, workload)| workload.schedstat());
    let midway = midway.collect::<Result<Vec<_>>>()?;
    rivals[1..].iter_mut().try_for_each(|(_, _, workload)| workload.answer().map(drop))?;

    let mut accounts = Vec::new();
    let readings = before.into_iter().zip(midway);
    for ((cgroup, _, workload), ((schedstat, switches), midway)) in rivals.iter().zip(readings) {
        workload.settle()?;
        let after = workload.switches()?;
        let switches = [after[0] - switches[0], after[1] - switches[1]];
        accounts.push(Account {
            cgroup,
            schedstat: workload.schedstat()?.since(schedstat),
            switches,
            ran_against_first: midway.since(schedstat).running,
        });
    }
    Ok(accounts)
}

/// The kernel lets ordinary threads in once a second, so an attempt can be spoiled.
fn starve(agent: &Agent, starved: &mut Workload, tyrant: &mut Workload) -> Result<[Scrape; 2]> {
    for _ in 0..5 {
        let (turns, first) = (starved.schedstat()?.timeslices, agent.scrape()?);
        tyrant.tell("spin 1.5")?;
        tyrant.wait_for_state('R')?;
        starved.tell("spin 0")?;
        sleep(0.4);
        let last = agent.scrape()?;
        if starved.schedstat()?.timeslices == turns {
            return Ok([first, last]);
        }
        tyrant.answer()?;
        starved.answer()?;
        starved.settle()?;
    }
    bail!("the real-time thread never kept the CPU to itself")
}

impl Run {
    fn sum(&self, cgroup: &str, of: fn(&Account) -> f64) -> f64 {
        self.accounts.iter().filter(|account| account.cgroup == cgroup).map(of).sum()
    }
}

fn a_hog_gets_at_least_90_percent() -> Result<()> {
    let seen = &RUN.get()?.seen;
    seen.finds("victim", "runqueue")?;
    seen.check("victim", |figures| figures.blames("cgroup", &seen.path("hog")))?;
    seen.row("victim")?.says(&format!("behind {}", seen.path("hog")))
}

fn two_neighbours_share_it_as_they_shared_the_cpu() -> Result<()> {
    let run = RUN.get()?;
    let [heavy, light] = ["heavy", "light"].map(|n| run.sum(n, |own| own.ran_against_first));
    let used = heavy / (heavy + light);
    // The weights ask for 0.75, which an emulated CPU keeps to only roughly.
    Bounds::between(0.55, 0.9).check("the heavy neighbour's share of the CPU", used)?;
    run.seen.finds("squeezed", "runqueue")?;
    run.seen.check("squeezed", |figures| {
        let [heavy, light] = ["heavy", "light"].map(|n| figures.blame("cgroup", &run.seen.path(n)));
        ensure!(heavy + light >= 0.9 * figures.seconds("runqueue"), "others are blamed");
        // Blame is sampled once a wait, and there are a few hundred.
        Bounds::between(used - 0.13, used + 0.13).check("its share", heavy / (heavy + light))
    })
}

fn too_many_threads_blame_their_own_workload() -> Result<()> {
    let seen = &RUN.get()?.seen;
    seen.finds("crowd", "runqueue")?;
    seen.check("crowd", |figures| figures.blames("self", &seen.path("crowd")))?;
    seen.row("crowd")?.says("behind its own threads")
}

fn a_thread_that_never_gets_the_cpu_has_a_culprit() -> Result<()> {
    let Run { seen, starvation, .. } = RUN.get()?;
    let [first, last] = starvation.as_ref().map_err(|error| anyhow!("{error:#}"))?;
    let blames_tyrant = |figures: &Figures| figures.blames("cgroup", &seen.path("tyrant"));
    Figures::scraped(last.since(first), &seen.path("starved")).check(blames_tyrant)?;
    seen.finds("starved", "runqueue")?;
    seen.check("starved", blames_tyrant)
}

fn it_adds_up_to_runqueue_time() -> Result<()> {
    let run = RUN.get()?;
    let mut cgroups = run.accounts.iter().map(|account| account.cgroup).chain(["starved"]);
    cgroups.try_for_each(|cgroup| {
        run.seen.check(cgroup, |figures| {
            let waited = figures.seconds("runqueue");
            ensure!(waited > 0.0, "{cgroup} never waited");
            Bounds::exactly(waited).check_within(0.001, cgroup, figures.all_blame())
        })
    })
}

fn the_finding_gives_the_weight_and_use_of_both_sides() -> Result<()> {
    let run = RUN.get()?;
    let (row, file) = (run.seen.row("victim")?, run.weight_file);
    let theirs = row.culprits.first().and_then(|hog| hog.cpus_used).context("no culprit's use")?;
    for (cgroup, cpus) in [("victim", row.cpus_used), ("hog", theirs)] {
        // The scheduler leaves out steal time, and the agent doesn't.
        let ran = run.sum(cgroup, |own| own.schedstat.running);
        let seconds = cpus * run.seen.report.duration_seconds;
        Bounds::between(ran, 1.2 * ran).check_within(0.1, cgroup, seconds)?;
    }
    row.says(&format!("It used {:.2} CPUs with {file} 200", row.cpus_used))?;
    row.says(&format!("{} used {theirs:.2} with {file} 600", run.seen.path("hog")))
}

fn an_ordinary_user_can_look_back_at_an_incident_that_is_over() -> Result<()> {
    let Run { seen, recalled, accounts, .. } = RUN.get()?;
    let report = recalled.as_ref().map_err(|error| anyhow!("{error:#}"))?;
    Figures::reported(report, &seen.path("victim"))?.check(|figures| {
        let waited = Bounds::exactly(accounts[0].schedstat.waiting);
        waited.check_within(0.1, "runqueue", figures.seconds("runqueue"))?;
        figures.blames("cgroup", &seen.path("hog"))
    })?;
    report.row(&seen.path("victim"))?.says(&format!("behind {}", seen.path("hog")))
}

fn switches_agree_with_proc_status() -> Result<()> {
    let run = RUN.get()?;
    for (index, kind) in ["voluntary", "involuntary"].into_iter().enumerate() {
        let mut expected = BTreeMap::new();
        for account in &run.accounts {
            *expected.entry(run.seen.path(account.cgroup)).or_insert(0.0) +=
                account.switches[index];
        }
        ensure!(expected.values().any(|&count| count > 10.0), "few {kind} ones: {expected:?}");
        for (cgroup, count) in expected {
            let labels = [("cgroup", cgroup.as_str()), ("kind", kind)];
            let counted = run.seen.growth().value("stallscope_context_switches_total", &labels);
            ensure!(counted == count, "{cgroup}: {counted} {kind} switches, and not {count}");
        }
    }
    Ok(())
}

fn the_stall_histogram_agrees_with_schedstat() -> Result<()> {
    let run = RUN.get()?;
    let growth = run.after_contests.since(&run.seen.first);
    let gain =
        |part| growth.value(&format!("stallscope_stall_seconds_{part}"), &[("state", "runqueue")]);
    let total = |of: fn(&Schedstat) -> f64| {
        Bounds::exactly(run.accounts.iter().map(|account| of(&account.schedstat)).sum())
    };
    total(|kernel| kernel.timeslices).check_within(0.02, "_count", gain("count"))?;
    total(|kernel| kernel.waiting).check_within(0.1, "_sum", gain("sum"))
}

fn no_workload_has_over_20_series() -> Result<()> {
    RUN.get()?.seen.check_series_budget()
}
