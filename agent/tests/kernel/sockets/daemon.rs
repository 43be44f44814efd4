//! What the daemon exports of requests whose lengths are known.

use anyhow::{Context, Result, ensure};
use opentelemetry_proto::tonic::trace::v1::{Span, span::SpanKind};

use crate::harness::{Recording, Test, case};
use crate::otlp::receiver::{Mood, Receiver};
use crate::otlp::{HTTP, attribute, length};
use crate::support::agent::Stallscope;
use crate::support::cgroup::Tree;
use crate::support::clock::{sleep, wait_for};
use crate::support::network::Network;
use crate::support::scrape::Scrape;

const REPLY_WAIT: &str = "stallscope_reply_wait_seconds_total";

pub fn tests() -> Vec<Test> {
    vec![
        case!(answers_are_counted_and_timed).thorough(),
        case!(a_wait_grows_by_one_each_second_whether_or_not_it_ends).thorough(),
        case!(a_slow_reply_is_a_client_span_with_its_peer).thorough(),
        case!(the_diagnosis_is_counted_and_no_address_is_a_label).thorough(),
        case!(a_server_with_a_peer_stays_within_20_series).host_only(),
    ]
}

struct Run {
    scope: String,
    first: Scrape,
    last: Scrape,
    span: Span,
}

static RUN: Recording<Run> = Recording::of(|| {
    let (tree, network) = (Tree::new()?, Network::new()?);
    let receiver = Receiver::start(HTTP, Mood::Accept)?;
    let agent = Stallscope::daemon(&tree)
        .stackless_in_guests()
        .set("collectors.sockets.enabled", "true")
        .set("metrics.min_age", "0s")
        .set("otlp.endpoint", &format!("http://{}", receiver.address))
        .start()?;
    let _peers = [
        ("back", "--listen 127.0.0.1:1000 --delay 400"),
        ("silent", "--listen 127.0.0.1:1001 --delay 600000"),
        ("front", "--listen 127.0.0.1:2000 --call 127.0.0.1:1000"),
        ("client", "--call 127.0.0.1:2000 --pause 0"),
        ("waiter", "--call 127.0.0.1:1001"),
    ]
    .into_iter()
    .map(|(name, arguments)| network.peer(&tree.child(name)?, arguments))
    .collect::<Result<Vec<_>>>()?;
    let scope = tree.path();
    let silent = format!("{scope}/silent");
    let first = agent.scrape_until("the waiter's peer", |scrape| {
        scrape.value(REPLY_WAIT, &[("culprit", &silent)]).is_some()
    })?;
    sleep(6.0);
    let last = agent.scrape_until("a diagnosis", |scrape| {
        scrape.value("stallscope_diagnosed_seconds_total", &[("kind", "slow_peer")]).is_some()
    })?;
    let back = format!("{scope}/back");
    let span = wait_for("a reply's span", || {
        let mut spans = receiver.spans()?.into_iter().map(|(_, span)| span);
        Ok(spans.find(|span| attribute(&span.attributes, "stallscope.peer") == back))
    })?;
    Ok(Run { scope, first, last, span })
});

fn answers_are_counted_and_timed() -> Result<()> {
    let Run { scope, first, last, .. } = RUN.get()?;
    let (growth, back) = (last.since(first), format!("{scope}/back"));
    let [count, sum] = ["count", "sum"].map(|part| {
        growth.value(&format!("stallscope_answer_seconds_{part}"), &[("cgroup", &back)])
    });
    ensure!((0.4..0.6).contains(&(sum / count)), "{count} answers took {sum} s");
    // It has one request at a time, nearly always.
    growth.elapsed().check_within(1.5, "the time of its answers", sum)
}

fn a_wait_grows_by_one_each_second_whether_or_not_it_ends() -> Result<()> {
    let Run { scope, first, last, .. } = RUN.get()?;
    for (caller, peer, tolerance) in [("front", "back", 1.5), ("waiter", "silent", 0.1)] {
        let names = [caller, peer].map(|name| format!("{scope}/{name}"));
        let growth = last.since(first);
        let waited = growth.value(REPLY_WAIT, &[("cgroup", &names[0]), ("culprit", &names[1])]);
        growth.elapsed().check_within(tolerance, caller, waited)?;
    }
    Ok(())
}

fn a_slow_reply_is_a_client_span_with_its_peer() -> Result<()> {
    let Run { span, .. } = RUN.get()?;
    let found = ["transport", "type", "peer.address", "peer.port"]
        .map(|key| attribute(&span.attributes, &format!("network.{key}")));
    ensure!(found == ["tcp", "ipv4", "127.0.0.1", "1000"], "{span:#?}");
    ensure!(span.name == "reply" && span.kind() == SpanKind::Client, "{span:#?}");
    ensure!(length(span) >= 0.3, "{span:#?}");
    Ok(())
}

fn the_diagnosis_is_counted_and_no_address_is_a_label() -> Result<()> {
    let Run { scope, last, .. } = RUN.get()?;
    let [front, back] = ["front", "back"].map(|name| format!("{scope}/{name}"));
    let labels = [("cgroup", &*front), ("kind", "slow_peer"), ("culprit", &back)];
    last.value("stallscope_diagnosed_seconds_total", &labels).with_context(|| last.text.clone())?;
    ensure!(!last.text.contains("127.0.0.1"), "{}", last.text);
    Ok(())
}

fn a_server_with_a_peer_stays_within_20_series() -> Result<()> {
    let Run { scope, last, .. } = RUN.get()?;
    let front = format!("{scope}/front");
    // A native histogram is one series, and a healthy workload has neither of the last two.
    let left_out = ["_count", "_sum", "_diagnosed_", "_held_up_"];
    let own = last.samples.keys().filter(|series| series.label("cgroup") == front);
    let own: Vec<_> =
        own.filter(|series| !left_out.iter().any(|part| series.name.contains(part))).collect();
    ensure!((10..=20).contains(&own.len()), "{own:#?}");
    Ok(())
}
