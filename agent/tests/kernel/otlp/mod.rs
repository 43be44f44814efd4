//! Export over OTLP: to the real Collector, and to a receiver that misbehaves.

mod collector;
mod outages;
mod proxy;
pub mod receiver;
mod stalls;

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value::Value};
use opentelemetry_proto::tonic::trace::v1::Span;
use receiver::{Mood, Receiver};

use crate::harness::Test;
use crate::support::agent::Stallscope;
use crate::support::cgroup::Tree;
use crate::support::clock::{Bounds, wait_for};
use crate::support::fault;
use crate::support::workload::Workload;

pub const HTTP: &str = "http/protobuf";
const GRPC: &str = "grpc";
const STALL: f64 = 0.3;

pub fn tests() -> Vec<Test> {
    let all = collector::tests().into_iter().chain(outages::tests());
    all.map(Test::host_only)
        .chain(stalls::tests())
        .map(|test| test.needs(|| fault::open().map(drop)))
        .collect()
}

/// A workload that stalls when it is told to.
struct Staller {
    workload: Workload,
    tree: Tree,
}

/// When a stall was asked for and when it was over, by the wall clock.
#[derive(Clone, Copy)]
struct Stall(Bounds);

impl Staller {
    fn new() -> Result<Self> {
        let tree = Tree::new()?;
        let workload = Workload::asleep(&tree, 1)?;
        // On a busy machine, waits for a CPU would be traced too.
        workload.favour();
        Ok(Self { workload, tree })
    }

    fn agent(&self, protocol: &str, endpoint: &str) -> Stallscope {
        Stallscope::daemon(&self.tree).set("otlp.protocol", protocol).set("otlp.endpoint", endpoint)
    }

    fn stall(&mut self) -> Result<Stall> {
        let wall = || SystemTime::now().duration_since(UNIX_EPOCH).map(|time| time.as_secs_f64());
        let before = wall()?;
        self.workload.order(&format!("fault {STALL}"))?;
        Ok(Stall(Bounds::between(before, wall()?)))
    }
}

impl Stall {
    /// The root span that has this stall's middle, among those that the receiver accepted.
    fn find(self, receiver: &Receiver) -> Result<Option<(Vec<KeyValue>, Span)>> {
        let mut spans = Vec::new();
        for call in receiver.calls().iter().filter(|call| call.mood == Mood::Accept) {
            spans.extend(call.spans()?);
        }
        Ok(spans.into_iter().find(|(_, span)| {
            let middle = (span.start_time_unix_nano / 2 + span.end_time_unix_nano / 2) as f64 / 1e9;
            span.parent_span_id.is_empty()
                && span.name == "page fault"
                && (self.0.low..self.0.high).contains(&middle)
        }))
    }

    fn arrives_at(self, receiver: &Receiver) -> Result<(Vec<KeyValue>, Span)> {
        wait_for("the stall's span", || self.find(receiver))
    }
}

/// An attribute as text, which is empty if there is none.
pub fn attribute(all: &[KeyValue], key: &str) -> String {
    match all.iter().find(|pair| pair.key == key).and_then(|pair| pair.value.clone()?.value) {
        Some(Value::StringValue(text)) => text,
        Some(Value::IntValue(number)) => number.to_string(),
        _ => String::new(),
    }
}

/// In seconds.
pub fn length(span: &Span) -> f64 {
    (span.end_time_unix_nano - span.start_time_unix_nano) as f64 / 1e9
}

pub fn hex(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}
