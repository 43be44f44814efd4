//! Backends that are down, slow or rejecting.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use tokio::net::TcpSocket;

use super::receiver::{Mood, PAUSE, Receiver};
use super::{GRPC, HTTP, Staller, hex};
use crate::harness::{Test, case};
use crate::support::agent::Agent;
use crate::support::client;
use crate::support::clock::wait_until;

const DROPPED: &str = "stallscope_dropped_total";

pub fn tests() -> Vec<Test> {
    vec![
        case!(export_over_http_outlasts_a_bad_backend),
        case!(export_over_grpc_outlasts_a_bad_backend),
        case!(a_backend_that_is_down_costs_only_counted_drops),
        case!(a_trace_accepted_before_any_scrape_becomes_an_exemplar),
        case!(sigterm_sends_what_is_left),
        case!(a_backend_that_hangs_holds_up_neither_scrapes_nor_the_exit),
    ]
}

fn url(address: SocketAddr) -> String {
    format!("http://{address}")
}

fn drops(agent: &Agent, reason: &str, least: usize) -> Result<()> {
    let labels = [("component", "otlp"), ("reason", reason)];
    agent.scrape_until(reason, |scrape| scrape.value(DROPPED, &labels) >= Some(least as f64))?;
    Ok(())
}

fn with_exemplars(agent: &Agent) -> Result<String> {
    let accept = "Accept: application/openmetrics-text; version=1.0.0";
    Ok(client::request(agent.address, "GET", "/metrics", &[accept])?.text()?.into())
}

fn outlasts_a_bad_backend(protocol: &str) -> Result<()> {
    let receiver = Receiver::start(protocol, Mood::Refuse)?;
    let mut staller = Staller::new()?;
    let agent = staller
        .agent(protocol, &format!("http://me:s3cret@{}", receiver.address))
        .set("log.level", "debug")
        .variable("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20s3cret-token")
        .start()?;

    staller.stall()?;
    let refused = receiver.met(Mood::Refuse).with_context(|| agent.process.log_for_report())?;
    ensure!(refused.headers["authorization"] == "Bearer s3cret-token");
    drops(&agent, "spans_rejected", refused.spans()?.len())?;

    receiver.turn(Mood::RejectOne);
    staller.stall()?;
    receiver.met(Mood::RejectOne)?;
    drops(&agent, "spans_rejected", refused.spans()?.len() + 1)?;

    receiver.turn(Mood::HangUp);
    let stall = staller.stall()?;
    receiver.met(Mood::HangUp)?;
    receiver.turn(Mood::Throttle);
    receiver.met(Mood::Throttle)?;
    ensure!(!with_exemplars(&agent)?.contains("trace_id"), "an exemplar names an unsent trace");
    receiver.turn(Mood::Accept);
    let (_, span) = stall.arrives_at(&receiver)?;
    wait_until("an exemplar", || Ok(with_exemplars(&agent)?.contains(&hex(&span.trace_id))))?;

    let calls = receiver.calls();
    for (call, next) in calls.iter().zip(&calls[1..]) {
        let is_repeated = call.spans()? == next.spans()?;
        ensure!(
            is_repeated == matches!(call.mood, Mood::HangUp | Mood::Throttle),
            "{:?}",
            call.mood
        );
        ensure!(
            call.mood != Mood::Throttle || next.at - call.at >= PAUSE.into(),
            "it didn't pause"
        );
    }
    let log = agent.process.terminate()?.exits(0)?.stderr.clone();
    for once in ["unknown token", "too old", "will keep trying", "takes traces again"] {
        ensure!(log.matches(once).count() == 1, "{once:?} should be logged once:\n{log}");
    }
    ensure!(!log.contains("s3cret"), "a secret was logged:\n{log}");
    Ok(())
}

fn export_over_http_outlasts_a_bad_backend() -> Result<()> {
    outlasts_a_bad_backend(HTTP)
}

fn export_over_grpc_outlasts_a_bad_backend() -> Result<()> {
    outlasts_a_bad_backend(GRPC)
}

fn a_backend_that_is_down_costs_only_counted_drops() -> Result<()> {
    // A port that is ours, and on which nothing listens.
    let socket = TcpSocket::new_v4()?;
    socket.bind("127.0.0.1:0".parse()?)?;
    let mut staller = Staller::new()?;
    let agent = staller
        .agent(HTTP, &url(socket.local_addr()?))
        .set("otlp.signals", "traces,metrics")
        .set("otlp.metrics_interval", "200ms")
        .set("otlp.max_queued_spans", "4")
        .set("otlp.flush_timeout", "100ms")
        .start()?;
    for _ in 0..6 {
        staller.stall()?;
    }
    drops(&agent, "queue_full", 1)?;
    drops(&agent, "points_expired", 1)?;
    let output = agent.process.terminate()?;
    let complaints = output.exits(0)?.stderr.matches("Connection refused").count();
    ensure!(complaints == 2, "each signal should complain once:\n{}", output.stderr);
    Ok(())
}

fn a_trace_accepted_before_any_scrape_becomes_an_exemplar() -> Result<()> {
    let receiver = Receiver::start(HTTP, Mood::Accept)?;
    let mut staller = Staller::new()?;
    let agent = staller.agent(HTTP, &url(receiver.address)).start()?;
    let (_, span) = staller.stall()?.arrives_at(&receiver)?;
    // A later batch shows that the first has been dealt with. A short stall has another bucket.
    let calls = receiver.calls().len();
    staller.workload.order("fault 0.12")?;
    wait_until("another batch", || Ok(receiver.calls().len() > calls))?;
    ensure!(with_exemplars(&agent)?.contains(&hex(&span.trace_id)), "the exemplar was lost");
    Ok(())
}

fn sigterm_sends_what_is_left() -> Result<()> {
    let receiver = Receiver::start(GRPC, Mood::Accept)?;
    let mut staller = Staller::new()?;
    let agent = staller.agent(GRPC, &url(receiver.address));
    let agent = agent.set("otlp.signals", "traces,metrics").start()?;
    let stall = staller.stall()?;
    agent.process.terminate()?.exits(0)?;
    ensure!(stall.find(&receiver)?.is_some(), "the last stall was not sent");
    let last = receiver.calls().into_iter().find(|call| !call.is_traces).context("no metrics")?;
    ensure!(last.metrics()?.iter().any(|metric| metric.name == "stallscope.stall"));
    Ok(())
}

fn a_backend_that_hangs_holds_up_neither_scrapes_nor_the_exit() -> Result<()> {
    let receiver = Receiver::start(HTTP, Mood::Hang)?;
    let mut staller = Staller::new()?;
    let agent = staller
        .agent(HTTP, &url(receiver.address))
        .set("otlp.signals", "traces,metrics")
        .set("otlp.metrics_interval", "200ms")
        .set("otlp.flush_timeout", "200ms")
        .variable("OTEL_EXPORTER_OTLP_TRACES_TIMEOUT", "0")
        .variable("OTEL_EXPORTER_OTLP_METRICS_TIMEOUT", "300")
        .start()?;
    staller.stall()?;
    wait_until("both signals to hang, and the one with a timeout to try again", || {
        let traces = receiver.calls().iter().filter(|call| call.is_traces).count();
        Ok(traces == 1 && receiver.calls().len() >= 3)
    })?;
    ensure!(
        agent.scrape()?.value("stallscope_stall_seconds_sum", &[("state", "memory")]) > Some(0.0)
    );
    let output = agent.process.terminate()?;
    output.exits(0)?.complains_of("no answer within 300ms")?;
    output.complains_of("otlp.flush_timeout has passed")
}
