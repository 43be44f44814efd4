//! A daemon and an `explain`, both with default settings, that watch the same incidents.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use super::agent::{Agent, Stallscope};
use super::cgroup::Cgroup;
use super::clock::{Bounds, wait_for_start};
use super::machine;
use super::process::Logged;
use super::report::{Report, Row};
use super::scrape::{Growth, Scrape, THREAD_SECONDS};
use super::sys::Confinement;

const BLAME: &str = "stallscope_runqueue_blame_seconds_total";
const STALLED: [&str; 5] = ["runqueue", "throttled", "memory", "io", "kernel"];

pub struct Watch {
    pub agent: Agent,
    scope: String,
    explain: Logged,
    first: Scrape,
}

impl Watch {
    /// Returns once both measure. The workloads must be in their cgroups by now.
    pub fn start(scope: &Cgroup) -> Result<Self> {
        Self::start_as(scope, |daemon| daemon, |explain| explain)
    }

    pub fn start_as(
        scope: &Cgroup,
        daemon: fn(Stallscope) -> Stallscope,
        explain: fn(Stallscope) -> Stallscope,
    ) -> Result<Self> {
        let command = Stallscope::command(&["explain", "--json", "--duration", "3m"]);
        // Off the busy CPU, where they would earn some of the blame. In a guest their start takes
        // seconds, for which no workload should wait.
        let aside =
            |command: Stallscope| {
                anyhow::Ok(command.confined(Confinement::Cpu(
                    machine::nth_cpu(0)?,
                    machine::lab_series().is_some(),
                )))
            };
        let explain = explain(aside(command.cgroup(scope))?).spawn()?;
        let agent = daemon(aside(Stallscope::daemon(scope))?).start()?;
        wait_for_start("explain to measure", || Ok(explain.stderr()?.contains("Measuring for")))
            .with_context(|| explain.log_for_report())?;
        Ok(Self { first: agent.scrape()?, scope: scope.path(), agent, explain })
    }

    /// Takes a last scrape and ends `explain`. The daemon goes on.
    pub fn finish(self) -> Result<(Seen, Agent)> {
        let last = self.agent.scrape()?;
        let output = self.explain.terminate()?;
        let report = Report::parse(&output.exits(0)?.stdout)?;
        let printed = output.stdout + &output.stderr;
        Ok((Seen { scope: self.scope, first: self.first, last, report, printed }, self.agent))
    }
}

/// What the two saw. Workloads are named by their path below the scope.
pub struct Seen {
    scope: String,
    pub first: Scrape,
    pub last: Scrape,
    pub report: Report,
    /// All that `explain` wrote.
    pub printed: String,
}

impl Seen {
    pub fn path(&self, workload: &str) -> String {
        format!("{}/{workload}", self.scope)
    }

    pub fn growth(&self) -> Growth<'_> {
        self.last.since(&self.first)
    }

    pub fn row(&self, workload: &str) -> Result<&Row> {
        self.report.row(&self.path(workload))
    }

    /// Applies one check to the figures of `explain` and to those of `/metrics`.
    pub fn check(&self, workload: &str, check: impl Fn(&Figures) -> Result<()>) -> Result<()> {
        let path = self.path(workload);
        Figures::reported(&self.report, &path)?.check(&check).context("in explain")?;
        Figures::scraped(self.growth(), &path).check(&check).context("in /metrics")
    }

    /// Checks that both give `state` as the workload's main stall.
    pub fn finds(&self, workload: &str, state: &str) -> Result<()> {
        self.check(workload, |figures| {
            let (time, stalled) = (figures.seconds(state), figures.stalled());
            ensure!(time > stalled / 2.0, "{state} is not the main stall");
            Ok(())
        })?;
        let row = self.row(workload)?;
        ensure!(row.stalled && row.cause.as_deref() == Some(state), "not {state}: {row:#?}");
        Ok(())
    }

    pub fn check_series_budget(&self) -> Result<()> {
        ensure!(!self.last.cgroups().is_empty(), "no workloads:\n{}", self.last.text);
        for cgroup in self.last.cgroups() {
            let own = self.last.samples.keys().filter(|series| series.label("cgroup") == cgroup);
            let own: Vec<_> = own.collect();
            ensure!(own.len() <= 20, "{cgroup} has {} series: {own:#?}", own.len());
        }
        Ok(())
    }
}

/// One workload's seconds, from either source.
#[derive(Debug)]
pub struct Figures {
    pub elapsed: Bounds,
    states: BTreeMap<String, f64>,
    /// By the culprit's kind and name.
    blame: BTreeMap<(String, String), f64>,
}

impl Figures {
    pub fn reported(report: &Report, cgroup: &str) -> Result<Self> {
        let row = report.row(cgroup)?;
        let blame = row.culprits.iter().map(|culprit| {
            ((culprit.kind.clone(), culprit.name.clone().unwrap_or_default()), culprit.seconds)
        });
        let elapsed = report.elapsed();
        Ok(Self { elapsed, states: row.seconds.clone(), blame: blame.collect() })
    }

    pub fn scraped(growth: Growth, cgroup: &str) -> Self {
        let gains = |metric| {
            let before = |series| growth.first.samples.get(series).unwrap_or(&0.0);
            let all = growth.last.select(metric, &[]).filter(|(s, _)| s.label("cgroup") == cgroup);
            all.map(move |(series, value)| (series, value - before(series)))
        };
        let states = gains(THREAD_SECONDS).map(|(s, gain)| (s.label("state").into(), gain));
        let blame = gains(BLAME)
            .map(|(s, gain)| ((s.label("culprit_kind").into(), s.label("culprit").into()), gain));
        Self { elapsed: growth.elapsed(), states: states.collect(), blame: blame.collect() }
    }

    pub fn check(&self, check: impl Fn(&Self) -> Result<()>) -> Result<()> {
        check(self).with_context(|| format!("{self:.4?}"))
    }

    pub fn seconds(&self, state: &str) -> f64 {
        self.states.get(state).copied().unwrap_or(0.0)
    }

    pub fn stalled(&self) -> f64 {
        STALLED.iter().map(|state| self.seconds(state)).sum()
    }

    pub fn blame(&self, kind: &str, culprit: &str) -> f64 {
        self.blame.get(&(kind.into(), culprit.into())).copied().unwrap_or(0.0)
    }

    pub fn all_blame(&self) -> f64 {
        self.blame.values().sum()
    }

    /// Checks that a culprit has at least 90% of the blame for a real wait.
    pub fn blames(&self, kind: &str, culprit: &str) -> Result<()> {
        let waited = self.seconds("runqueue");
        ensure!(waited > 0.2, "it hardly waited");
        Bounds::between(0.9, 1.0).check(culprit, self.blame(kind, culprit) / waited)
    }
}
