//! The daemon as a server: its routes, its logs, and how it starts and stops.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use anyhow::{Context, Result, ensure};
use flate2::read::GzDecoder;
use serde_json::Value;

use crate::harness::{Recording, Test, case};
use crate::support::agent::Stallscope;
use crate::support::cgroup::Tree;
use crate::support::client::{self, Response};
use crate::support::clock::Bounds;
use crate::support::held;
use crate::support::process::Output;
use crate::support::scrape::Scrape;
use crate::support::sys::BpfObject;
use crate::support::workload::Workload;

pub fn tests() -> Vec<Test> {
    let tests = [
        case!(health_and_readiness_answer),
        case!(metrics_are_classic_text_with_build_info),
        case!(metrics_are_gzipped_only_on_request),
        case!(bad_requests_get_their_status),
        case!(debug_routes_have_an_address_of_their_own),
        case!(concurrent_scrapes_are_answered_despite_a_stalled_client),
        case!(json_logs_are_one_object_per_line),
        case!(sigterm_exits_cleanly_despite_a_stalled_client),
        case!(nothing_is_left_in_the_kernel_after_sigterm),
        case!(a_busy_port_is_named),
        case!(a_disabled_collector_loads_nothing),
    ];
    tests.map(Test::host_only).into()
}

/// One life of a daemon. A client that never finishes its request is connected throughout.
struct Run {
    cgroup: String,
    health: [Response; 2],
    plain: Response,
    gzipped: Response,
    gzip_refused: Response,
    /// Each with what was asked, and the status that it deserves.
    refusals: [(&'static str, u16, Response); 3],
    stacks_on_metrics_address: Response,
    debug_address: Result<Response>,
    concurrent: Vec<Result<Scrape>>,
    loaded: Vec<BpfObject>,
    output: Result<Output>,
}

static RUN: Recording<Run> = Recording::of(|| {
    let tree = Tree::new()?;
    let _workload = Workload::asleep(&tree, 1)?;
    let agent = Stallscope::daemon(&tree).args(&["--log-format", "json"]).start()?;
    let address = agent.address;
    let debug_address = agent.process.address_in_log("debug routes on ");
    let mut stalled = TcpStream::connect(address)?;
    stalled.write_all(b"GET /metrics HTTP/1.1\r\nHo")?;

    let get = |path| client::get(address, path);
    let metrics_with = |header| client::request(address, "GET", "/metrics", &[header]);
    Ok(Run {
        cgroup: tree.path(),
        refusals: [
            ("an unknown path", 404, get("/missing")?),
            ("POST", 405, client::request(address, "POST", "/metrics", &["Content-Length: 0"])?),
            ("not HTTP", 400, client::exchange(address, b"\x00\xff nonsense\r\n\r\n")?),
        ],
        health: [get("/healthz")?, get("/readyz")?],
        plain: get("/metrics")?,
        gzipped: metrics_with("Accept-Encoding: deflate, gzip")?,
        gzip_refused: metrics_with("Accept-Encoding: gzip;q=0")?,
        stacks_on_metrics_address: get("/debug/pprof/offcpu")?,
        debug_address: debug_address.and_then(|address| client::get(address, "/missing")),
        concurrent: std::thread::scope(|scope| {
            let scrapers = [(); 4].map(|()| scope.spawn(|| agent.scrape()));
            scrapers.map(|scraper| scraper.join().expect("a scrape doesn't panic")).into()
        }),
        loaded: held::objects(agent.process.pid())?,
        output: agent.process.terminate(),
    })
});

fn recorded<T>(result: &Result<T>) -> Result<&T> {
    result.as_ref().map_err(|error| anyhow::anyhow!("{error:#}"))
}

impl Run {
    /// Parses a body, which must hold the workload.
    fn metrics(&self, text: &str) -> Result<Scrape> {
        let scrape = Scrape::parse(text, Bounds::exactly(0.0))?;
        ensure!(scrape.has(&self.cgroup), "no {} in:\n{text}", self.cgroup);
        Ok(scrape)
    }
}

fn health_and_readiness_answer() -> Result<()> {
    RUN.get()?.health.iter().try_for_each(|response| response.text().map(drop))
}

fn metrics_are_classic_text_with_build_info() -> Result<()> {
    let run = RUN.get()?;
    let kind = run.plain.header("content-type").unwrap_or_default();
    ensure!(kind.starts_with("text/plain; version=0.0.4"), "the content type is {kind:?}");
    let scrape = run.metrics(run.plain.text()?)?;
    let build = scrape.value("stallscope_build_info", &[("version", env!("CARGO_PKG_VERSION"))]);
    ensure!(build == Some(1.0), "no build info in:\n{}", scrape.text);
    for declaration in
        ["# TYPE stallscope_thread_seconds_total counter", "# TYPE stallscope_threads gauge"]
    {
        ensure!(scrape.text.contains(declaration), "no {declaration:?} in:\n{}", scrape.text);
    }
    Ok(())
}

fn metrics_are_gzipped_only_on_request() -> Result<()> {
    let run = RUN.get()?;
    let encoding = run.gzipped.header("content-encoding");
    ensure!(encoding == Some("gzip"), "asked for gzip, got {encoding:?}");
    let mut text = String::new();
    GzDecoder::new(&run.gzipped.body[..]).read_to_string(&mut text)?;
    run.metrics(&text)?;

    for (what, response) in [("no Accept-Encoding", &run.plain), ("gzip;q=0", &run.gzip_refused)] {
        let encoding = response.header("content-encoding");
        ensure!(encoding.is_none(), "{what} got {encoding:?}");
        run.metrics(response.text()?)?;
    }
    Ok(())
}

fn bad_requests_get_their_status() -> Result<()> {
    for (what, expected, Response { status, .. }) in &RUN.get()?.refusals {
        ensure!(status == expected, "{what} got {status}, not {expected}");
    }
    Ok(())
}

fn debug_routes_have_an_address_of_their_own() -> Result<()> {
    let run = RUN.get()?;
    let status = run.stacks_on_metrics_address.status;
    ensure!(status == 404, "the metrics address answers a debug route with {status}");
    let status = recorded(&run.debug_address)?.status;
    ensure!(status == 404, "the debug address answers an unknown path with {status}");
    Ok(())
}

fn concurrent_scrapes_are_answered_despite_a_stalled_client() -> Result<()> {
    let run = RUN.get()?;
    run.concurrent.iter().try_for_each(|scrape| run.metrics(&recorded(scrape)?.text).map(drop))
}

fn json_logs_are_one_object_per_line() -> Result<()> {
    let output = recorded(&RUN.get()?.output)?;
    let parse = |line| serde_json::from_str(line).with_context(|| format!("not JSON: {line}"));
    let lines: Vec<Value> = output.stderr.lines().map(parse).collect::<Result<_>>()?;
    let mut messages = lines.iter().filter_map(|line| line["message"].as_str());
    ensure!(messages.any(|text| text.contains("listening on 127.0.0.1:")), "{lines:#?}");
    ensure!(output.stdout.is_empty(), "logs on stdout: {}", output.stdout);
    Ok(())
}

fn sigterm_exits_cleanly_despite_a_stalled_client() -> Result<()> {
    recorded(&RUN.get()?.output)?.exits(0).map(drop)
}

fn nothing_is_left_in_the_kernel_after_sigterm() -> Result<()> {
    let run = RUN.get()?;
    recorded(&run.output)?;
    held::all_go(&run.loaded)
}

fn a_busy_port_is_named() -> Result<()> {
    let tree = Tree::new()?;
    let occupant = TcpListener::bind("127.0.0.1:0")?;
    let address = occupant.local_addr()?.to_string();
    let daemon = Stallscope::command(&["run", "--listen", &address]).cgroup(&tree);
    daemon.output()?.exits(1)?.complains_of(&address)
}

fn a_disabled_collector_loads_nothing() -> Result<()> {
    let tree = Tree::new()?;
    let _workload = Workload::asleep(&tree, 1)?;
    let daemon = Stallscope::daemon(&tree).set("collectors.offcpu.enabled", "false");
    let agent = daemon.start_in_any_state()?;

    let scrape = agent.scrape()?;
    let state = scrape.collector_state("offcpu")?;
    ensure!(state == "disabled", "the collector is {state}");
    ensure!(scrape.cgroups().is_empty(), "figures that nothing measured:\n{}", scrape.text);
    let loaded = held::objects(agent.process.pid())?;
    ensure!(loaded.is_empty(), "the agent holds {loaded:?}");
    Ok(())
}
