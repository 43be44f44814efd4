//! With a budget that nothing fits into, the agent samples as thinly as it can, and is still right.

use anyhow::{Context, Result, ensure};

use crate::harness::{Recording, Test, case};
use crate::support::agent::{Agent, Stallscope};
use crate::support::cgroup::Tree;
use crate::support::clock::{Bounds, sleep, wait_for, wait_for_start};
use crate::support::profile::Folded;
use crate::support::report::{Report, mentions};
use crate::support::scrape::{ANY, Growth, Scrape};
use crate::support::watch::Figures;
use crate::support::workload::{Schedstat, Workload};
use crate::support::{fault, machine};

const SAMPLED: &str = "stallscope_sampled_ratio";
const THINNEST: f64 = 1.0 / 1024.0;
const WAITERS: u32 = 8;

pub fn tests() -> Vec<Test> {
    let tests = [
        case!(it_runs_and_says_what_share_it_samples),
        case!(running_and_runnable_time_are_the_scheduler_s),
        case!(states_add_up_and_blocked_time_goes_to_the_right_one),
        case!(threads_that_end_unseen_keep_their_time),
        case!(a_victim_s_culprit_gets_about_its_share),
        case!(a_victim_is_stalled_and_a_storm_is_not_blocked).host_only(),
        case!(stuck_threads_keep_their_age),
        case!(long_waits_get_stacks),
    ];
    let needs = [machine::two_cpus, machine::schedstat, || fault::open().map(drop)];
    tests.map(|test| needs.into_iter().fold(test.thorough(), Test::needs)).into()
}

struct Run {
    scope: String,
    /// Before the agent was thinned, and around the contest.
    early: Scrape,
    first: Scrape,
    last: Scrape,
    /// The kernel's figures for the contest.
    accounts: [(&'static str, Schedstat); 2],
    hog_ran: f64,
    has_brief_lives: bool,
    report: Report,
    text: String,
    page: String,
    has_stack: bool,
}

fn is_thinnest(agent: &Agent) -> Result<bool> {
    sleep(0.3);
    Ok(agent.scrape()?.value(SAMPLED, &[("collector", "offcpu")]) == Some(THINNEST))
}

static RUN: Recording<Run> = Recording::of(|| {
    let tree = Tree::new()?;
    let asleep = |name| Workload::asleep(&tree.child(name)?, 1);
    let mut victim = asleep("victim")?;
    let mut hog = asleep("hog")?;
    let mut napper = asleep("napper")?;
    let mut stuck = asleep("stuck")?;
    let mut stuck_later = asleep("later")?;
    let mut brief = asleep("brief")?;
    let daemon =
        Stallscope::daemon(&tree).set("metrics.min_age", "0s").set("overhead.interval", "300ms");
    let agent = daemon.set("overhead.budget_percent", "0.0001").start()?;
    stuck.tell("fault 600")?;
    let waiters = tree.child("waiters")?;
    let _waiters =
        (0..WAITERS).map(|_| Workload::waiting(&waiters, "mutex")).collect::<Result<Vec<_>>>()?;
    let early = agent.scrape_until("a stuck thread", |scrape| {
        scrape.text.contains("stallscope_stuck_threads{")
    })?;
    wait_for_start("the thinnest sampling", || is_thinnest(&agent))?;

    // Before the contest, since reading symbols takes a guest's CPU for seconds.
    let has_stack = wait_for("a long wait's stack", || {
        sleep(0.5);
        let profile =
            Folded::parse(agent.debug("/debug/explain?seconds=1&format=folded")?.text()?)?;
        let is_it = |frames: &[String]| {
            mentions(frames, "futex_wait") && mentions(frames, "sites::lock_mutex")
        };
        Ok((profile.seconds(|line| is_it(&line.frames)) > 0.0).then_some(()))
    });

    let mut storm = asleep("storm")?;
    storm.pin_to(machine::nth_cpu(0)?)?;
    // The hooks are on for 9 ms at a time here, which is too short to see two rivals take turns.
    napper.pin_to(machine::nth_cpu(0)?)?;
    stuck_later.tell("fault 600")?;
    victim.pin()?;
    hog.pin()?;
    hog.favour();
    victim.favour();
    let (first, before) = (agent.scrape()?, [victim.schedstat()?, napper.schedstat()?]);
    let hog_before = hog.schedstat()?;
    storm.tell("storm switches 3")?;
    napper.tell("storm wakeups 3")?;
    hog.tell("spin 3")?;
    victim.tell("spin 3")?;
    for workload in [&mut storm, &mut napper, &mut hog, &mut victim] {
        workload.answer()?;
        workload.settle()?;
    }
    let last = agent.scrape()?;
    let accounts = [
        ("victim", victim.schedstat()?.since(before[0])),
        ("napper", napper.schedstat()?.since(before[1])),
    ];

    let before_brief = agent.scrape()?;
    brief.tell("threads 20 0.05")?;
    let brief_lives = brief.lifetimes()?;
    // The kernel frees a task a while after its end.
    let brief_path = format!("{}/brief", tree.path());
    let brief_time = wait_for("the time of threads that ended", || {
        sleep(0.3);
        let scrape = agent.scrape()?;
        let growth = scrape.since(&before_brief);
        Ok(growth.check(&brief_path, ANY, growth.elapsed() + brief_lives).ok())
    });
    let hog_ran = hog.schedstat()?.since(hog_before).running;

    // With both of its emulated CPUs busy, a guest's agent doesn't answer in time.
    if machine::lab_series().is_none() {
        storm.keep_on("storm switches")?;
        hog.keep_on("spin")?;
        victim.keep_on("spin")?;
    }
    let report = agent.look(2)?;
    drop((storm, hog, victim));
    let text = agent.debug("/debug/explain")?.text()?.into();
    Ok(Run {
        scope: tree.path(),
        early,
        first,
        last,
        accounts,
        hog_ran,
        has_brief_lives: brief_time.is_ok(),
        report,
        text,
        page: agent.debug("/page/answer")?.text()?.into(),
        has_stack: has_stack.is_ok(),
    })
});

impl Run {
    fn path(&self, workload: &str) -> String {
        format!("{}/{workload}", self.scope)
    }

    fn growth(&self) -> Growth<'_> {
        self.last.since(&self.first)
    }

    fn figures(&self, workload: &str) -> Figures {
        Figures::scraped(self.growth(), &self.path(workload))
    }
}

fn it_runs_and_says_what_share_it_samples() -> Result<()> {
    let Run { first, last, report, text, page, .. } = RUN.get()?;
    ensure!(last.collector_state("offcpu")? == "running", "{}", last.text);
    last.since(first).never_falls()?;
    // Attaching and detaching take time of their own.
    Bounds::between(THINNEST / 4.0, 16.0 * THINNEST)
        .check("sampled_share", report.sampled_share)?;
    ensure!(report.unmeasured_seconds == 0.0 && text.contains("the agent sampled"), "{text}");
    ensure!(page.contains("the agent sampled"), "{page}");
    Ok(())
}

fn running_and_runnable_time_are_the_scheduler_s() -> Result<()> {
    let run = RUN.get()?;
    run.accounts.iter().try_for_each(|(workload, kernel)| {
        run.figures(workload).check(|figures| {
            Bounds::exactly(kernel.waiting).check_within(
                0.03,
                "runqueue",
                figures.seconds("runqueue"),
            )?;
            // The scheduler leaves out steal time, and for a thread that never sleeps the agent doesn't.
            let steal =
                if *workload == "victim" { 3.2 - kernel.waiting - kernel.running } else { 0.0 };
            Bounds::between(kernel.running, kernel.running + steal.max(0.0)).check_within(
                0.03,
                "running",
                figures.seconds("running"),
            )
        })
    })
}

fn states_add_up_and_blocked_time_goes_to_the_right_one() -> Result<()> {
    let run = RUN.get()?;
    for (workload, threads) in
        [("victim", 1), ("napper", 1), ("stuck", 2), ("waiters", 2 * WAITERS)]
    {
        run.growth().conserves(&run.path(workload), threads)?;
    }
    run.figures("waiters").check(|figures| {
        let half = figures.elapsed * WAITERS;
        half.check_within(0.15, "futex", figures.seconds("futex"))?;
        half.check_within(0.15, "sleep", figures.seconds("sleep"))
    })
}

fn threads_that_end_unseen_keep_their_time() -> Result<()> {
    let run = RUN.get()?;
    ensure!(run.has_brief_lives, "their time never added up");
    Ok(())
}

fn a_victim_s_culprit_gets_about_its_share() -> Result<()> {
    let run = RUN.get()?;
    run.figures("victim").check(|figures| {
        // The victim waited whenever the hog ran, but there are only a few dozen samples of it.
        let truth = run.hog_ran / figures.seconds("runqueue");
        let share = figures.blame("cgroup", &run.path("hog")) / figures.seconds("runqueue");
        Bounds::between(truth - 0.4, truth + 0.4).check("the hog's share", share)
    })
}

fn a_victim_is_stalled_and_a_storm_is_not_blocked() -> Result<()> {
    let run = RUN.get()?;
    let row = run.report.row(&run.path("victim"))?;
    ensure!(row.stalled && row.cause.as_deref() == Some("runqueue"), "{row:#?}");
    row.says(&format!("behind {}", run.path("hog")))?;
    for workload in ["storm", "waiters"] {
        let row = run.report.row(&run.path(workload))?;
        ensure!(row.cause.as_deref().is_none_or(|cause| cause == "runqueue"), "{row:#?}");
    }
    Ok(())
}

fn stuck_threads_keep_their_age() -> Result<()> {
    let run = RUN.get()?;
    let age = |scrape: &Scrape, workload| {
        let labels = [("cgroup", &*run.path(workload)), ("state", "memory")];
        scrape
            .value("stallscope_oldest_stall_seconds", &labels)
            .with_context(|| format!("{workload} isn't stuck"))
    };
    (run.last.at - run.early.at)
        .check("its ageing", age(&run.last, "stuck")? - age(&run.early, "stuck")?)?;
    // The start of this one was most likely not seen.
    run.growth().elapsed().check_within(0.1, "its age", age(&run.last, "later")?)?;
    ensure!(!run.text.contains("Stuck earlier"), "{}", run.text);
    Ok(())
}

fn long_waits_get_stacks() -> Result<()> {
    ensure!(RUN.get()?.has_stack, "none came");
    Ok(())
}
