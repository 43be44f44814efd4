//! Each of Prometheus's formats, as real servers store it.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::harness::{Recording, Test, case};
use crate::otlp::receiver::{Mood, Receiver};
use crate::prometheus::{Prometheus, SERVER_2, SERVER_3, installed, job, populate};
use crate::support::agent::Stallscope;
use crate::support::cgroup::Tree;
use crate::support::clock::{Bounds, sleep, wait_until};
use crate::support::sys::{self, Policy};
use crate::support::workload::Workload;
use crate::support::{client, machine};
use crate::workloads::AWKWARD_NAMES;

const WAITS: &str = "stallscope_runqueue_wait_seconds";
const CLASSIC: &str = "--enable-feature=exemplar-storage";
const NATIVE: &str = "--enable-feature=exemplar-storage,native-histograms";

pub fn tests() -> Vec<Test> {
    let tests = [
        case!(every_format_names_the_same_workloads),
        case!(a_classic_bucket_is_the_same_series_in_every_format),
        case!(the_native_p99_is_within_a_fifth_of_the_schedulers_own),
        case!(a_histogram_without_waits_is_still_native),
        case!(a_workloads_histogram_keeps_an_exemplar_without_classic_buckets),
    ];
    let prepare = |test: Test| test.needs(|| installed(&[SERVER_2, SERVER_3]));
    tests.map(|test| prepare(test).needs(machine::two_cpus).host_only()).into()
}

struct Run {
    true_p99: f64,
    /// The trace and span id of each span that was exported.
    spans: Vec<[String; 2]>,
    /// One for each server and format.
    stores: Vec<Stored>,
}

struct Stored {
    name: String,
    is_native: bool,
    /// In the cgroups with awkward names.
    threads: Vec<Option<f64>>,
    bounds: BTreeSet<String>,
    p99: Option<f64>,
    empty_count: Option<f64>,
    exemplar: Option<Value>,
}

/// Makes `victim` wait 200 times, 5 of them behind a hog. Gives each wait as the scheduler timed it.
fn make_waits(victim: &mut Workload) -> Result<Vec<f64>> {
    let mut hog = Workload::start()?;
    hog.pin()?;
    sys::set_policy(hog.pid(), Policy::Fifo)?;
    let mut wake = |waits: &mut Vec<f64>| -> Result<()> {
        let before = victim.schedstat()?;
        victim.order("spin 0")?;
        victim.settle()?;
        let gained = victim.schedstat()?.since(before);
        // If it ran more than once, the first wait is the one that matters.
        waits.extend((1..gained.timeslices as u32).map(|_| 0.0).chain([gained.waiting]));
        Ok(())
    };
    let mut waits = Vec::new();
    wait_until("five long waits", || {
        hog.tell("spin 0.15")?;
        sleep(0.005);
        wake(&mut waits)?;
        hog.answer()?;
        Ok(waits.iter().filter(|&&wait| wait > 0.11).count() >= 5)
    })?;
    while waits.len() < 200 {
        wake(&mut waits)?;
    }
    Ok(waits)
}

static RUN: Recording<Run> = Recording::of(|| {
    let tree = Tree::new()?;
    let _workloads = populate(&tree)?;
    let (busy, quiet) = (tree.child("victim")?, tree.child("quiet")?);
    let (mut victim, _sleeper) = (Workload::asleep(&busy, 1)?, Workload::asleep(&quiet, 1)?);
    victim.pin()?;
    victim.favour();
    let backend = Receiver::start("http/protobuf", Mood::Accept)?;
    let endpoint = format!("http://{}", backend.address);
    let agent = Stallscope::daemon(&tree).set("otlp.endpoint", &endpoint).start()?;
    let mut waits = make_waits(&mut victim)?;
    waits.sort_by(f64::total_cmp);

    wait_until("an exemplar", || {
        let accept = ["Accept: application/openmetrics-text"];
        let response = client::request(agent.address, "GET", "/metrics", &accept)?;
        Ok(response
            .text()?
            .lines()
            .any(|line| line.contains("victim") && line.contains("trace_id")))
    })?;

    // Prometheus would take another format than it asked for without complaint.
    for accept in ["text/plain", "application/openmetrics-text"] {
        let header = format!("Accept: {accept}");
        let response = client::request(agent.address, "GET", "/metrics", &[&header])?;
        let kind = response.header("content-type").unwrap_or_default();
        ensure!(kind.starts_with(accept), "asked for {accept}, and got {kind}");
    }

    let job = |name, settings: &str| job(name, agent.address, settings);
    let only = |name, protocol| job(name, &format!("scrape_protocols: [{protocol}]"));
    let jobs = [
        only("text", "PrometheusText0.0.4"),
        only("openmetrics", "OpenMetricsText1.0.0"),
        only("native", "PrometheusProto"),
        job("both", "scrape_protocols: [PrometheusProto], always_scrape_classic_histograms: true"),
    ];
    // Version 2.42 can't be told which format to ask for.
    let servers = [
        (
            SERVER_2,
            Prometheus::start(SERVER_2, &[job("openmetrics", "")], &[CLASSIC])?,
            vec!["openmetrics"],
        ),
        (SERVER_2, Prometheus::start(SERVER_2, &[job("native", "")], &[NATIVE])?, vec!["native"]),
        (
            SERVER_3,
            Prometheus::start(SERVER_3, &jobs, &[NATIVE])?,
            vec!["text", "openmetrics", "native", "both"],
        ),
    ];
    let mut stores = Vec::new();
    for (tool, server, jobs) in &servers {
        for job in jobs {
            let of = |metric: &str, name: &str| {
                format!("{metric}{{job={job:?},cgroup={:?}}}", format!("{}/{name}", tree.path()))
            };
            server.comes_to(&of("stallscope_threads", "victim"), 1.0).context(*tool)?;
            let threads = AWKWARD_NAMES.map(|name| server.query(&of("stallscope_threads", name)));
            let buckets = format!("stallscope_stall_seconds_bucket{{job={job:?}}}");
            let exemplars = server.ask("query_exemplars", "query", &of("", "victim"))?;
            stores.push(Stored {
                exemplar: exemplars.pointer("/0/exemplars/0").cloned(),
                name: format!("{tool}, job {job}"),
                is_native: matches!(*job, "native" | "both"),
                threads: threads.into_iter().collect::<Result<_>>()?,
                bounds: serde_json::from_value(server.ask(
                    "label/le/values",
                    "match[]",
                    &buckets,
                )?)?,
                p99: server.query(&format!("histogram_quantile(0.99, {})", of(WAITS, "victim")))?,
                empty_count: server.query(&format!("histogram_count({})", of(WAITS, "quiet")))?,
            });
        }
    }
    let hex = |id: Vec<u8>| id.iter().map(|byte| format!("{byte:02x}")).collect();
    let mut spans = Vec::new();
    for call in backend.calls() {
        spans.extend(
            call.spans()?.into_iter().map(|(_, span)| [span.trace_id, span.span_id].map(hex)),
        );
    }
    Ok(Run { true_p99: waits[(waits.len() * 99).div_ceil(100) - 1], spans, stores })
});

fn every_format_names_the_same_workloads() -> Result<()> {
    for Stored { name, threads, .. } in &RUN.get()?.stores {
        ensure!(threads.iter().all(|&count| count == Some(3.0)), "{name}: {threads:?}");
    }
    Ok(())
}

fn a_classic_bucket_is_the_same_series_in_every_format() -> Result<()> {
    let stores = RUN.get()?.stores.iter().filter(|stored| !stored.name.ends_with("native"));
    let stores: Vec<_> = stores.collect();
    for Stored { name, bounds, .. } in &stores {
        ensure!(bounds.len() == 13 && *bounds == stores[0].bounds, "{name}: {bounds:?}");
    }
    Ok(())
}

fn the_native_p99_is_within_a_fifth_of_the_schedulers_own() -> Result<()> {
    let Run { true_p99, stores, .. } = RUN.get()?;
    for Stored { name, p99, .. } in stores.iter().filter(|stored| stored.is_native) {
        let p99 = p99.with_context(|| format!("{name} has no native histogram"))?;
        Bounds::exactly(*true_p99).check_within(0.2, name, p99)?;
    }
    Ok(())
}

fn a_histogram_without_waits_is_still_native() -> Result<()> {
    for Stored { name, is_native, empty_count, .. } in &RUN.get()?.stores {
        ensure!(*empty_count == is_native.then_some(0.0), "{name}: {empty_count:?}");
    }
    Ok(())
}

fn a_workloads_histogram_keeps_an_exemplar_without_classic_buckets() -> Result<()> {
    let Run { spans, stores, .. } = RUN.get()?;
    for Stored { name, exemplar, .. } in stores.iter().filter(|one| !one.name.ends_with("text")) {
        let labels = &exemplar.as_ref().with_context(|| format!("{name} has none"))?["labels"];
        let is_named = |[trace, span]: &[String; 2]| {
            labels["trace_id"] == *trace && labels["span_id"] == *span
        };
        ensure!(spans.iter().any(is_named), "{name}: {labels} is not among {spans:?}");
    }
    Ok(())
}
