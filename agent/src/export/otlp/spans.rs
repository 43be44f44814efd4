//! Traces as export requests.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use opentelemetry::{
    InstrumentationScope, KeyValue,
    trace::{SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId, TraceState},
};
use opentelemetry_http::{Bytes, HttpClient, HttpError};
use opentelemetry_otlp::{Protocol, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::{
    Resource,
    trace::{SpanData, SpanEvents, SpanExporter, SpanLinks},
};
use stallscope_analysis::text::printable;
use stallscope_collectors::platform::{Attribute, LastBranches, Side, WaitDetails, lock};
use stallscope_model::Frames;

use super::{MAX_RETRY_TIME, PIECE_ITEMS, Request, pack, resource::Resources};
use crate::traces::{Span, Trace};

const MAX_STACK_BYTES: usize = 16 << 10;

/// The exporter's client. The exporter makes a request for each resource; this gathers them, so
/// that a thousand workloads don't take a thousand round trips.
#[derive(Clone, Debug, Default)]
struct RequestBuffer(Arc<Mutex<Vec<u8>>>);

#[async_trait::async_trait]
impl HttpClient for RequestBuffer {
    async fn send_bytes(
        &self,
        request: hyper::Request<Bytes>,
    ) -> Result<hyper::Response<Bytes>, HttpError> {
        lock(&self.0).extend_from_slice(request.body());
        Ok(hyper::Response::default())
    }
}

pub async fn encode(traces: &[Trace], resources: &Resources) -> anyhow::Result<Vec<Request>> {
    let mut workloads = BTreeMap::<&str, (_, Vec<_>)>::new();
    for trace in traces {
        let workload = &trace.spans[0].event.thread.workload;
        let (_, spans) = workloads.entry(&workload.path).or_insert((workload, Vec::new()));
        spans.extend(trace.spans.iter().map(|span| (trace.id, span)));
    }
    let buffer = RequestBuffer::default();
    // What isn't set here, the exporter would take from the environment.
    let mut exporter = opentelemetry_otlp::SpanExporter::builder()
        .with_http()
        .with_protocol(Protocol::HttpBinary)
        .with_endpoint("http://unused.invalid")
        .with_timeout(MAX_RETRY_TIME)
        .with_http_client(buffer.clone())
        .build()?;
    let mut requests = Vec::new();
    for (workload, spans) in workloads.into_values() {
        let attributes = resources.life(&workload.identity()).into_iter();
        let attributes = attributes.map(|(key, value)| KeyValue::new(key, value));
        exporter.set_resource(&Resource::builder_empty().with_attributes(attributes).build());
        for piece in spans.chunks(PIECE_ITEMS) {
            exporter.export(piece.iter().map(|&(trace, span)| data(trace, span)).collect()).await?;
            let body = std::mem::take(&mut *lock(&buffer.0));
            pack(&mut requests, Request { body, items: piece.len() as u64, totals: Vec::new() });
        }
    }
    Ok(requests)
}

fn data(trace: [u8; 16], span: &Span) -> SpanData {
    let event = &span.event;
    let mut attributes = vec![
        KeyValue::new("process.pid", i64::from(event.thread.pid)),
        KeyValue::new("thread.id", i64::from(event.thread.tid)),
        KeyValue::new("thread.name", event.thread.name.clone()),
    ];
    attributes.extend(event.wait.iter().flat_map(wait_attributes));
    attributes.extend(event.attributes.iter().map(|(key, value)| match value {
        Attribute::Text(text) => KeyValue::new(key.clone(), text.clone()),
        Attribute::Integer(number) => KeyValue::new(key.clone(), *number),
    }));
    attributes.extend(event.failure.clone().map(|kind| KeyValue::new("error.type", kind)));
    let last_branches = event.last_branches.as_ref().and_then(LastBranches::lines);
    attributes
        .extend(last_branches.map(|lines| KeyValue::new("stallscope.branches", lines.join("\n"))));
    let frames = event.stack.as_ref().and_then(|stack| stack.frames());
    let stack = frames.filter(|stack| !stack.frames.is_empty()).map(stack_trace);
    attributes.extend(stack.map(|text| KeyValue::new("code.stacktrace", text)));
    SpanData {
        span_context: SpanContext::new(
            TraceId::from_bytes(trace),
            SpanId::from_bytes(span.id),
            TraceFlags::SAMPLED,
            false,
            TraceState::NONE,
        ),
        parent_span_id: span.parent.map_or(SpanId::INVALID, SpanId::from_bytes),
        parent_span_is_remote: false,
        span_kind: match event.side {
            Some(Side::Client) => SpanKind::Client,
            Some(Side::Server) => SpanKind::Server,
            None => SpanKind::Internal,
        },
        name: event.name.clone(),
        start_time: span.start,
        end_time: span.end,
        attributes,
        dropped_attributes_count: 0,
        events: SpanEvents::default(),
        links: SpanLinks::default(),
        status: event.failure.clone().map_or(Status::Unset, Status::error),
        instrumentation_scope: InstrumentationScope::builder("stallscope")
            .with_version(env!("CARGO_PKG_VERSION"))
            .build(),
    }
}

fn wait_attributes(WaitDetails { state, culprit, waker }: &WaitDetails) -> Vec<KeyValue> {
    let mut attributes = vec![
        KeyValue::new("stallscope.state", state.name()),
        KeyValue::new("stallscope.class", state.class().name()),
    ];
    if let Some(culprit) = culprit {
        attributes.extend(
            culprit
                .workload()
                .map(|name| KeyValue::new("stallscope.culprit.name", name.to_string())),
        );
        attributes.push(KeyValue::new("stallscope.culprit.kind", culprit.kind().name()));
    }
    if let Some(waker) = waker {
        attributes.extend([
            KeyValue::new("stallscope.waker.name", waker.name.clone()),
            KeyValue::new("stallscope.waker.tid", i64::from(waker.tid)),
            KeyValue::new("stallscope.waker.pid", i64::from(waker.pid)),
            KeyValue::new("stallscope.waker.cgroup", waker.workload.path.to_string()),
        ]);
    }
    attributes
}

/// A frame on each line, innermost first.
fn stack_trace(stack: &Frames) -> String {
    let lines = stack.frames.iter().map(|frame| {
        format!("{}{}", printable(&frame.function), if frame.is_kernel { " [kernel]" } else { "" })
    });
    let mut text = lines.collect::<Vec<_>>().join("\n");
    if stack.is_incomplete || text.len() > MAX_STACK_BYTES {
        text.truncate(text.floor_char_boundary(MAX_STACK_BYTES));
        text.push_str("\n[incomplete]");
    }
    text
}
