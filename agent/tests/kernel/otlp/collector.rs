//! The real OpenTelemetry Collector, which passes on what it understood, and real Prometheus.

use std::fs;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use opentelemetry_proto::tonic::metrics::v1::{
    AggregationTemporality, ExponentialHistogramDataPoint, metric::Data,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::proxy::Proxy;
use super::receiver::{Call, Mood, Receiver};
use super::{GRPC, HTTP, STALL, Staller, attribute, hex};
use crate::harness::{Test, case};
use crate::prometheus::{Prometheus, SERVER_2, SERVER_3, installed, job};
use crate::support::clock::{Bounds, wait_for, wait_until};
use crate::support::machine;
use crate::support::process::Logged;
use crate::support::sys::Confinement;

const COLLECTOR: &str = "otelcol/otelcol";

pub fn tests() -> Vec<Test> {
    let tests = [
        case!(a_stall_and_the_metrics_arrive_over_http),
        case!(a_stall_and_the_metrics_arrive_over_grpc),
        case!(deltas_in_explicit_buckets_add_up_to_what_happened),
        case!(each_protocol_goes_through_a_proxy),
        case!(both_protocols_use_a_custom_ca_and_a_client_certificate),
        case!(the_exemplar_that_prometheus_stores_names_the_trace)
            .needs(|| installed(&[SERVER_2, SERVER_3])),
    ];
    tests.map(|test| test.needs(|| installed(&[COLLECTOR]))).into()
}

struct Collector {
    endpoint: String,
    output: Receiver,
    _process: Logged,
    _folder: TempDir,
}

impl Collector {
    fn start(protocol: &str, tls: Option<Value>) -> Result<Self> {
        let output = Receiver::start(HTTP, Mood::Accept)?;
        let (name, greeting) = match protocol {
            GRPC => ("grpc", "Starting GRPC server"),
            _ => ("http", "Starting HTTP server"),
        };
        let scheme = if tls.is_some() { "https" } else { "http" };
        let mut server = json!({"endpoint": "127.0.0.1:0"});
        if let Some(tls) = tls {
            server["tls"] = tls;
        }
        let pipeline = json!({"receivers": ["otlp"], "exporters": ["otlphttp"]});
        let config = json!({
            "receivers": {"otlp": {"protocols": {name: server}}},
            "exporters": {"otlphttp": {"endpoint": format!("http://{}", output.address)}},
            "service": {
                "pipelines": {"traces": pipeline, "metrics": pipeline},
                "telemetry": {"metrics": {"level": "none"}},
            },
        });
        let folder = TempDir::new()?;
        fs::write(folder.path().join("config.yml"), config.to_string())?;
        let mut command = Command::new(machine::tool(COLLECTOR)?);
        command.current_dir(&folder).env_clear().stdin(Stdio::null()).arg("--config=config.yml");
        let mut process = Logged::spawn(&mut command, Confinement::None)?;
        let endpoint = format!("{scheme}://{}", process.wait_for_address(greeting)?);
        Ok(Self { endpoint, output, _process: process, _folder: folder })
    }
}

/// The histogram of stalls on memory, if this call has it.
fn memory_stalls(call: &Call) -> Result<Option<ExponentialHistogramDataPoint>> {
    for metric in call.metrics()?.into_iter().filter(|metric| metric.name == "stallscope.stall") {
        let Some(Data::ExponentialHistogram(data)) = metric.data else { continue };
        ensure!(metric.unit == "s");
        ensure!(data.aggregation_temporality() == AggregationTemporality::Cumulative);
        let mut points = data.data_points.into_iter();
        if let Some(point) = points.find(|p| attribute(&p.attributes, "state") == "memory") {
            return Ok(Some(point));
        }
    }
    Ok(None)
}

fn a_stall_and_the_metrics_arrive(protocol: &str) -> Result<()> {
    let collector = Collector::start(protocol, None)?;
    let mut staller = Staller::new()?;
    let agent = staller
        .agent(HTTP, "")
        .set("otlp.signals", "traces,metrics")
        .set("metrics.min_age", "0s")
        .variable("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.endpoint)
        .variable("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
        .variable("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
        .variable("OTEL_METRIC_EXPORT_INTERVAL", "300")
        .variable("OTEL_RESOURCE_ATTRIBUTES", "team=a%2Cb")
        .start()?;
    agent.wait_for_symbols()?;
    let stall = staller.stall()?;
    let (resource, span) =
        stall.arrives_at(&collector.output).with_context(|| agent.process.log_for_report())?;

    let [start, end] = [span.start_time_unix_nano, span.end_time_unix_nano].map(|n| n as f64 / 1e9);
    Bounds::between(STALL, stall.0.width()).check_within(0.05, "the span's length", end - start)?;
    // The agent reads two clocks to convert a time, and may be preempted in between.
    ensure!(
        stall.0.low - 0.05 < start && end < stall.0.high + 0.05,
        "{start} is not in {:?}",
        stall.0
    );
    let (cgroup, pid) = (staller.tree.path(), staller.workload.pid().to_string());
    let name = fs::read_to_string(format!("/proc/{pid}/comm"))?;
    let host = fs::read_to_string("/proc/sys/kernel/hostname")?;
    for (all, key, expected) in [
        (&resource, "service.name", &*format!("stallscope{cgroup}")),
        (&resource, "host.name", host.trim()),
        (&resource, "team", "a,b"),
        (&span.attributes, "process.pid", &pid),
        (&span.attributes, "thread.id", &pid),
        (&span.attributes, "thread.name", name.trim()),
    ] {
        ensure!(attribute(all, key) == expected, "{key} is not {expected} in {all:?}");
    }
    let mut trace = Vec::new();
    for call in collector.output.calls() {
        trace.extend(
            call.spans()?.into_iter().map(|(_, s)| s).filter(|s| s.trace_id == span.trace_id),
        );
    }
    let has_stack = trace.iter().any(|span| {
        attribute(&span.attributes, "code.stacktrace").contains("handle_userfault [kernel]")
    });
    let has_child = trace.iter().any(|s| s.parent_span_id == span.span_id && s.name == "memory");
    ensure!(has_stack && has_child, "{trace:?}");

    let histograms = wait_for("two exports with the trace as an exemplar", || {
        let mut found = Vec::new();
        for call in collector.output.calls() {
            let points = memory_stalls(&call)?.into_iter();
            let named = points.filter(|p| p.exemplars.iter().any(|e| e.trace_id == span.trace_id));
            found.extend(named.map(|point| (point, call.clone())));
        }
        Ok((found.len() >= 2).then_some(found))
    })?;
    let ((first, _), (second, call)) = (&histograms[0], &histograms[1]);
    ensure!(first.start_time_unix_nano == second.start_time_unix_nano, "the start time moved");
    ensure!((1..span.end_time_unix_nano).contains(&first.start_time_unix_nano), "{first:?}");
    let buckets = first.positive.as_ref().context("no buckets")?;
    let lower = |index: i32| (f64::from(index) / f64::from(1 << first.scale)).exp2();
    let top = buckets.offset + buckets.bucket_counts.len() as i32 - 1;
    ensure!(lower(top) < stall.0.width() && lower(top + 1) >= STALL, "{first:?}");

    let exported: Vec<_> = call.metrics()?.into_iter().map(|m| m.name.replace('.', "_")).collect();
    let scrape = agent.scrape()?;
    for family in scrape.text.lines().filter_map(|line| line.strip_prefix("# TYPE ")) {
        let name = family.split(' ').next().unwrap_or_default();
        let ends = ["_total", "_seconds", "_bytes", "_ratio"];
        let name = ends.iter().fold(name, |name, end| name.trim_end_matches(end));
        // These come and go with the machine's load, or take some seconds to come.
        let is_passing =
            ["oldest_stall", "stuck", "blame", "overhead"].iter().any(|part| name.contains(part));
        ensure!(is_passing || exported.iter().any(|n| n == name), "no {name} in {exported:?}");
    }
    let log = agent.process.terminate()?.exits(0)?.stderr.clone();
    ensure!(!log.lines().any(|line| line.contains("WARN") && line.contains("127.0.0.1")), "{log}");
    Ok(())
}

fn a_stall_and_the_metrics_arrive_over_http() -> Result<()> {
    a_stall_and_the_metrics_arrive(HTTP)
}

fn a_stall_and_the_metrics_arrive_over_grpc() -> Result<()> {
    a_stall_and_the_metrics_arrive(GRPC)
}

fn deltas_in_explicit_buckets_add_up_to_what_happened() -> Result<()> {
    let collector = Collector::start(HTTP, None)?;
    let mut staller = Staller::new()?;
    let agent = staller
        .agent(HTTP, &collector.endpoint)
        .set("otlp.signals", "metrics")
        .set("otlp.metrics_interval", "200ms")
        .variable("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "Delta")
        .variable(
            "OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION",
            "explicit_bucket_histogram",
        )
        .start()?;
    let points = || {
        let mut all = Vec::new();
        for call in collector.output.calls() {
            for metric in
                call.metrics()?.into_iter().filter(|metric| metric.name == "stallscope.stall")
            {
                let Some(Data::Histogram(data)) = metric.data else { anyhow::bail!("{metric:?}") };
                ensure!(data.aggregation_temporality() == AggregationTemporality::Delta);
                all.extend(
                    data.data_points
                        .into_iter()
                        .filter(|p| attribute(&p.attributes, "state") == "memory"),
                );
            }
        }
        all.sort_by_key(|point| point.time_unix_nano);
        Ok(all)
    };
    for _ in 0..2 {
        staller.stall()?;
        let before = points()?.len();
        wait_until("three more exports", || Ok(points()?.len() >= before + 3))?;
    }
    drop(agent);
    let all = points()?;
    ensure!(
        all.windows(2).all(|pair| pair[0].time_unix_nano == pair[1].start_time_unix_nano),
        "{all:?}"
    );
    let buckets =
        all.iter().flat_map(|point| point.explicit_bounds.iter().zip(&point.bucket_counts));
    let long: u64 = buckets.filter(|(bound, _)| **bound >= STALL).map(|(_, count)| count).sum();
    ensure!(long == 2, "{long} stalls in {all:?}");
    Ok(())
}

fn each_protocol_goes_through_a_proxy() -> Result<()> {
    let folder = TempDir::new()?;
    let [certificate, key] =
        ["server.pem", "server.key"].map(|name| folder.path().join(name).display().to_string());
    // No resolver knows this name, so only the proxy leads there.
    let made = rcgen::generate_simple_self_signed(["backend.invalid".to_owned()])?;
    fs::write(&certificate, made.cert.pem())?;
    fs::write(&key, made.signing_key.serialize_pem())?;
    let staller = Staller::new()?;
    for (protocol, scheme, variable, request) in [
        (HTTP, "http", "http_proxy", "POST http://backend.invalid:4318/v1/metrics "),
        (HTTP, "https", "HTTPS_PROXY", "CONNECT backend.invalid:4318 "),
        (GRPC, "http", "HTTPS_PROXY", "CONNECT backend.invalid:4318 "),
    ] {
        let tls = (scheme == "https").then(|| json!({"cert_file": certificate, "key_file": key}));
        let collector = Collector::start(protocol, tls)?;
        let proxy = Proxy::to(collector.endpoint.rsplit('/').next().unwrap_or_default())?;
        let agent = staller
            .agent(protocol, &format!("{scheme}://backend.invalid:4318"))
            .set("collectors.offcpu.enabled", "false")
            .set("otlp.signals", "metrics")
            .set("otlp.metrics_interval", "100ms")
            .set("otlp.ca_file", &certificate)
            .variable(variable, &format!("http://me:s3cret@{}", proxy.address))
            .spawn()?;
        collector.output.met(Mood::Accept).with_context(|| agent.log_for_report())?;
        let head = proxy.heads.lock().unwrap()[0].clone();
        ensure!(head.starts_with(request) && head.contains("Basic bWU6czNjcmV0"), "{head}");
        ensure!(!agent.stderr()?.contains("s3cret"));
    }
    Ok(())
}

fn both_protocols_use_a_custom_ca_and_a_client_certificate() -> Result<()> {
    let folder = TempDir::new()?;
    let path = |name: &str| folder.path().join(name).display().to_string();
    for name in ["server", "client"] {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        fs::write(path(&format!("{name}.pem")), made.cert.pem())?;
        fs::write(path(&format!("{name}.key")), made.signing_key.serialize_pem())?;
    }
    let tls = json!({
        "cert_file": path("server.pem"),
        "key_file": path("server.key"),
        "client_ca_file": path("client.pem"),
    });
    let staller = Staller::new()?;
    for protocol in [HTTP, GRPC] {
        let collector = Collector::start(protocol, Some(tls.clone()))?;
        // At first the agent trusts the wrong certificate.
        fs::copy(path("client.pem"), path("ca.pem"))?;
        let agent = staller
            .agent(protocol, &collector.endpoint)
            .set("collectors.offcpu.enabled", "false")
            .set("otlp.signals", "metrics")
            .set("otlp.metrics_interval", "200ms")
            .set("otlp.compression", "none")
            .variable("OTEL_EXPORTER_OTLP_CERTIFICATE", &path("ca.pem"))
            .variable("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", &path("client.pem"))
            .variable("OTEL_EXPORTER_OTLP_METRICS_CLIENT_KEY", &path("client.key"))
            .spawn()?;
        wait_until("a complaint", || Ok(agent.stderr()?.contains("invalid peer certificate")))
            .with_context(|| agent.log_for_report())?;
        ensure!(collector.output.calls().is_empty(), "an untrusted server was sent data");
        fs::copy(path("server.pem"), path("ca.pem"))?;
        let call = collector.output.met(Mood::Accept).with_context(|| agent.log_for_report())?;
        ensure!(call.metrics()?.iter().any(|metric| metric.name == "stallscope.build_info"));
    }
    Ok(())
}

fn the_exemplar_that_prometheus_stores_names_the_trace() -> Result<()> {
    let collector = Collector::start(GRPC, None)?;
    let mut staller = Staller::new()?;
    let agent = staller.agent(GRPC, &collector.endpoint).start()?;
    let mut servers = Vec::new();
    // Without native histograms a server asks for OpenMetrics, and with them for protobuf.
    for features in ["exemplar-storage", "exemplar-storage,native-histograms"] {
        for tool in [SERVER_2, SERVER_3] {
            let flag = format!("--enable-feature={features}");
            let server = Prometheus::start(tool, &[job("agent", agent.address, "")], &[&flag])?;
            servers.push((format!("{tool} with {features}"), server));
        }
    }
    let (_, span) = staller.stall()?.arrives_at(&collector.output)?;
    for (name, server) in servers {
        let query = r#"{__name__=~"stallscope_stall_seconds.*",state="memory"}"#;
        let stored = wait_for(&format!("an exemplar in {name}"), || {
            Ok(server.ask("query_exemplars", "query", query)?.pointer("/0/exemplars/0").cloned())
        })?;
        ensure!(stored["labels"]["trace_id"] == hex(&span.trace_id), "{name} has {stored}");
    }
    Ok(())
}
