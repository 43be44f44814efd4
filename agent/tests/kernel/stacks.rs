//! Which waits keep their stacks, and with what weight.

use anyhow::{Context, Result, ensure};

use crate::harness::{Recording, Test, case};
use crate::support::cgroup::Tree;
use crate::support::clock::Bounds;
use crate::support::machine;
use crate::support::profile::Folded;
use crate::support::report::mentions;
use crate::support::watch::{Seen, Watch};
use crate::support::workload::Workload;

/// Few enough that the loss of one shows.
const LONG_WAITS: u32 = 6;

pub fn tests() -> Vec<Test> {
    let tests = [
        case!(every_long_wait_of_a_fast_switcher_keeps_its_user_stack),
        case!(sampled_short_waits_add_up_to_their_time),
        case!(sampled_short_waits_keep_their_proportions),
    ];
    tests.map(|test| test.needs(machine::two_cpus)).into()
}

struct Run {
    seen: Seen,
    profile: Folded,
    /// The time at each site, by the workloads' own clocks.
    long: Bounds,
    short: [Bounds; 2],
    switches: f64,
}

static RUN: Recording<Run> = Recording::of(|| {
    let tree = Tree::new()?;
    let mut switcher = Workload::asleep(&tree.child("switcher")?, 1)?;
    let mut sampled = Workload::asleep(&tree.child("sampled")?, 1)?;
    switcher.pin()?;
    switcher.favour();
    sampled.favour();

    let watch = Watch::start(&tree)?;
    switcher.tell(&format!("rally {LONG_WAITS}"))?;
    let [long] = switcher.lengths()?;
    sampled.tell("short-waits 10 2.5")?;
    let short = sampled.lengths()?;
    let (seen, agent) = watch.finish()?;
    let switches = switcher.switches()?.iter().sum();
    Ok(Run { seen, profile: Folded::recalled(&agent, "")?, long, short, switches })
});

impl Run {
    /// Applies a check to the futex time at some sites, in `explain` and in the daemon's profile.
    fn check<const N: usize>(
        &self,
        workload: &str,
        sites: [&str; N],
        check: impl Fn([f64; N]) -> Result<()>,
    ) -> Result<()> {
        let sites = sites.map(|site| format!("sites::{site}"));
        let row = self.seen.row(workload)?;
        let explained = sites.each_ref().map(|site| {
            let there = row.stacks.iter().filter(|stack| mentions(&stack.user_stack, site));
            there.filter(|stack| stack.state == "futex").map(|stack| stack.seconds).sum()
        });
        check(explained).with_context(|| format!("in explain: {:#?}", row.stacks))?;
        let profiled = sites.each_ref().map(|site| {
            self.profile.seconds(|line| {
                line.cgroup == row.name && line.state == "futex" && mentions(&line.frames, site)
            })
        });
        check(profiled).with_context(|| format!("in the daemon: {:#?}", self.profile))
    }
}

fn every_long_wait_of_a_fast_switcher_keeps_its_user_stack() -> Result<()> {
    let run = RUN.get()?;
    ensure!(run.switches > 50.0 * f64::from(LONG_WAITS), "only {} switches", run.switches);
    run.check("switcher", ["rare_long_wait"], |[time]| run.long.check_within(0.05, "time", time))
}

// The daemon takes about 1,200 samples, so each tolerance is over four standard deviations.

fn sampled_short_waits_add_up_to_their_time() -> Result<()> {
    let run = RUN.get()?;
    run.check("sampled", ["shorter_wait", "longer_wait"], |[shorter, longer]| {
        (run.short[0] + run.short[1]).check_within(0.12, "both sites", shorter + longer)
    })
}

fn sampled_short_waits_keep_their_proportions() -> Result<()> {
    let run = RUN.get()?;
    let [a, b] = run.short;
    // Both sites wait equally often, and overshoot by about as much each time.
    let possible =
        Bounds::between(a.low / (a.low + b.low) - 0.06, a.high / (a.high + b.high) + 0.06);
    run.check("sampled", ["shorter_wait", "longer_wait"], |[shorter, longer]| {
        possible.check("the shorter wait's share", shorter / (shorter + longer))
    })
}
