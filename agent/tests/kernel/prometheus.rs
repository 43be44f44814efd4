//! Real Prometheus servers, and their linter, as the agent's clients.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{Test, case};
use crate::support::agent::Stallscope;
use crate::support::cgroup::Tree;
use crate::support::clock::{Bounds, wait_until};
use crate::support::process::Logged;
use crate::support::scrape::THREAD_SECONDS;
use crate::support::sys::Confinement;
use crate::support::workload::Workload;
use crate::support::{client, machine};
use crate::workloads::{AWKWARD_NAMES, BINARY_NAMES};

pub const SERVER_2: &str = "prometheus-2/prometheus";
pub const SERVER_3: &str = "prometheus-3/prometheus";
pub const VICTORIA_METRICS: &str = "victoria-metrics/victoria-metrics";
pub const LINTERS: [&str; 2] = ["prometheus-2/promtool", "prometheus-3/promtool"];

pub fn tests() -> Vec<Test> {
    let tests = [
        case!(version_2_scrapes_the_agent_and_answers_a_rate).needs(|| installed(&[SERVER_2])),
        case!(version_3_scrapes_the_agent_and_answers_a_rate).needs(|| installed(&[SERVER_3])),
        case!(promtool_finds_the_metrics_clean).needs(|| installed(&LINTERS)),
    ];
    tests.map(Test::host_only).into()
}

pub fn installed(tools: &[&str]) -> Result<()> {
    tools.iter().try_for_each(|name| machine::tool(name).map(drop))
}

pub struct Prometheus {
    address: SocketAddr,
    pub process: Logged,
    _storage: TempDir,
}

/// A scrape config. `settings` are further pairs of YAML, with commas between them.
pub fn job(name: &str, target: SocketAddr, settings: &str) -> String {
    let targets = format!("static_configs: [targets: ['{target}']]");
    format!("{{job_name: {name}, scrape_interval: 1s, {targets}, {settings}}}")
}

impl Prometheus {
    pub fn start(tool: &str, jobs: &[String], flags: &[&str]) -> Result<Self> {
        Self::run(&machine::tool(tool)?, &format!("scrape_configs: [{}]", jobs.join(", ")), flags)
    }

    pub fn run(program: &Path, config: &str, flags: &[&str]) -> Result<Self> {
        let own = [
            "--config.file=config.yml",
            "--storage.tsdb.path=data",
            "--web.listen-address=127.0.0.1:0",
        ];
        Self::launch(program, config, &[flags, &own].concat(), "Listening on")
    }

    /// It has the same API, and scrapes classic text.
    pub fn victoria_metrics(config: &str) -> Result<Self> {
        let flags = [
            "-promscrape.config=config.yml",
            "-storageDataPath=data",
            "-httpListenAddr=127.0.0.1:0",
            "-search.latencyOffset=1ms",
            "-search.disableCache",
        ];
        Self::launch(&machine::tool(VICTORIA_METRICS)?, config, &flags, "started server at")
    }

    /// VictoriaMetrics finds samples only once they are flushed.
    pub fn flush(&self) -> Result<()> {
        client::get(self.address, "/internal/force_flush")?.text().map(drop)
    }

    fn launch(program: &Path, config: &str, flags: &[&str], greeting: &str) -> Result<Self> {
        let storage = TempDir::new()?;
        fs::write(storage.path().join("config.yml"), config)?;
        let mut command = Command::new(program);
        command.current_dir(&storage).env_clear().stdin(Stdio::null()).args(flags);
        let mut process = Logged::spawn(&mut command, Confinement::None)?;
        let address = process.wait_for_address(greeting)?;
        wait_until("the server", || Ok(client::get(address, "/-/ready")?.status == 200))?;
        Ok(Self { address, process, _storage: storage })
    }

    /// The `data` with which a route of the API answers its one parameter.
    pub fn ask(&self, route: &str, parameter: &str, value: &str) -> Result<Value> {
        let encoded: String = value.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let response =
            client::get(self.address, &format!("/api/v1/{route}?{parameter}={encoded}"))?;
        Ok(serde_json::from_str::<Value>(response.text()?)?["data"].take())
    }

    /// The `data` with which a route of the API answers. A refusal is an error.
    pub fn call(&self, route: &str, parameters: &[(&str, &str)]) -> Result<Value> {
        let path = format!("/api/v1/{route}?{}", serde_urlencoded::to_string(parameters)?);
        let response = client::get(self.address, &path)?;
        Ok(serde_json::from_str::<Value>(response.text()?)?["data"].take())
    }

    /// The value of a query that gives at most one series.
    pub fn query(&self, query: &str) -> Result<Option<f64>> {
        let answer = self.ask("query", "query", query)?;
        let value = answer.pointer("/result/0/value/1").and_then(Value::as_str);
        Ok(value.map(str::parse).transpose()?)
    }

    /// Waits until a query gives exactly `expected`.
    pub fn comes_to(&self, query: &str, expected: f64) -> Result<()> {
        wait_until(
            &format!("{query} to be {expected}"),
            || Ok(self.query(query)? == Some(expected)),
        )
        .with_context(|| {
            let targets = self.ask("targets", "state", "active").unwrap_or_default();
            format!("it is {:?}, from {targets}", self.query(query))
        })
    }
}

/// Workloads that between them have every kind of series, and names that are hard to write.
pub fn populate(tree: &Tree) -> Result<Vec<Workload>> {
    let names = AWKWARD_NAMES.map(str::as_bytes).into_iter().chain(BINARY_NAMES);
    let sleepers = names.map(|name| Workload::asleep(&tree.child(name)?, 3));
    sleepers.chain([Workload::napping(&tree.child("napper")?)]).collect()
}

fn scrapes_the_agent_and_answers_a_rate(tool: &str) -> Result<()> {
    let tree = Tree::new()?;
    let _workloads = populate(&tree)?;
    let agent = Stallscope::daemon(&tree).start()?;
    let server = Prometheus::start(tool, &[job("agent", agent.address, "")], &[])?;
    wait_until("five successful scrapes", || {
        Ok(server.query("sum_over_time(up[1m])")? >= Some(5.0))
    })
    .with_context(|| server.process.log_for_report())?;

    let sleepers = AWKWARD_NAMES.map(|name| (name, 3.0));
    for (name, threads) in sleepers.into_iter().chain([("napper", 1.0)]) {
        let cgroup = format!("{}/{name}", tree.path());
        let query = format!("sum(rate({THREAD_SECONDS}{{cgroup={cgroup:?}}}[4s]))");
        let rate = server.query(&query)?.with_context(|| format!("no answer to {query}"))?;
        // Prometheus stamps a sample with the time at which it meant to scrape.
        Bounds::exactly(threads).check_within(0.1, &query, rate)?;
    }
    let waits = server.query("sum(rate(stallscope_runqueue_wait_seconds_count[4s]))")?;
    ensure!(waits > Some(0.0), "the rate of run-queue waits is {waits:?}");
    Ok(())
}

fn version_2_scrapes_the_agent_and_answers_a_rate() -> Result<()> {
    scrapes_the_agent_and_answers_a_rate(SERVER_2)
}

fn version_3_scrapes_the_agent_and_answers_a_rate() -> Result<()> {
    scrapes_the_agent_and_answers_a_rate(SERVER_3)
}

fn promtool_finds_the_metrics_clean() -> Result<()> {
    let tree = Tree::new()?;
    let _workloads = populate(&tree)?;
    let agent = Stallscope::daemon(&tree).start()?;
    let scrape = agent.scrape_until("a run-queue wait", |scrape| {
        scrape.value("stallscope_runqueue_wait_seconds_count", &[]) > Some(0.0)
    })?;
    let metrics = tempfile::NamedTempFile::new()?;
    fs::write(&metrics, &scrape.text)?;

    for linter in LINTERS {
        let mut command = Command::new(machine::tool(linter)?);
        command.args(["check", "metrics"]).stdin(File::open(&metrics)?);
        let output = Logged::spawn(&mut command, Confinement::None)?.finish()?;
        output.exits(0).context(linter)?;
    }
    Ok(())
}
