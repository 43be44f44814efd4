//! An OTLP receiver for both protocols, which keeps what it gets and answers as it is told.

use std::convert::Infallible;
use std::io::Read;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::{Result, bail};
use flate2::read::GzDecoder;
use http_body_util::{BodyExt, Full, combinators::BoxBody};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::{http1, http2};
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::metrics::v1::Metric;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use tokio::sync::oneshot;

use crate::support::clock::{now, wait_for};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mood {
    Accept,
    /// Takes the request, and says that one span of it was rejected.
    RejectOne,
    /// For good, quoting the request's credentials.
    Refuse,
    /// Asks for a pause of [`PAUSE`] seconds.
    Throttle,
    Hang,
    HangUp,
}

pub const PAUSE: u8 = 2;

#[derive(Clone)]
pub struct Call {
    pub at: f64,
    pub mood: Mood,
    pub headers: HeaderMap,
    pub is_traces: bool,
    body: Vec<u8>,
}

impl Call {
    /// Each with the attributes of its resource.
    pub fn spans(&self) -> Result<Vec<(Vec<KeyValue>, Span)>> {
        let body = if self.is_traces { &self.body[..] } else { &[] };
        let mut all = Vec::new();
        for group in ExportTraceServiceRequest::decode(body)?.resource_spans {
            let resource = group.resource.unwrap_or_default().attributes;
            let spans = group.scope_spans.into_iter().flat_map(|scope| scope.spans);
            all.extend(spans.map(|span| (resource.clone(), span)));
        }
        Ok(all)
    }

    pub fn metrics(&self) -> Result<Vec<Metric>> {
        let body = if self.is_traces { &[] } else { &self.body[..] };
        let groups = ExportMetricsServiceRequest::decode(body)?.resource_metrics.into_iter();
        Ok(groups.flat_map(|group| group.scope_metrics).flat_map(|scope| scope.metrics).collect())
    }
}

struct State {
    mood: Mood,
    calls: Vec<Call>,
}

pub struct Receiver {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
    _stop: oneshot::Sender<()>,
}

impl Receiver {
    pub fn start(protocol: &str, mood: Mood) -> Result<Self> {
        let is_grpc = protocol == super::GRPC;
        let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = tokio.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
        let address = listener.local_addr()?;
        let state = Arc::new(Mutex::new(State { mood, calls: Vec::new() }));
        let shared = Arc::clone(&state);
        tokio.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (stream, state) = (TokioIo::new(stream), Arc::clone(&shared));
                let service = hyper::service::service_fn(move |request| {
                    answer(request, is_grpc, Arc::clone(&state))
                });
                if is_grpc {
                    let server = http2::Builder::new(TokioExecutor::new());
                    tokio::spawn(server.serve_connection(stream, service));
                } else {
                    tokio::spawn(http1::Builder::new().serve_connection(stream, service));
                }
            }
        });
        let (stop, stopped) = oneshot::channel();
        thread::spawn(move || tokio.block_on(stopped));
        Ok(Self { address, state, _stop: stop })
    }

    pub fn turn(&self, mood: Mood) {
        self.state.lock().unwrap().mood = mood;
    }

    /// Every span so far, with the attributes of its resource.
    pub fn spans(&self) -> Result<Vec<(Vec<KeyValue>, Span)>> {
        Ok(self.calls().iter().map(Call::spans).collect::<Result<Vec<_>>>()?.concat())
    }

    pub fn calls(&self) -> Vec<Call> {
        self.state.lock().unwrap().calls.clone()
    }

    /// Waits for the first call that was met in this mood.
    pub fn met(&self, mood: Mood) -> Result<Call> {
        wait_for(&format!("a request to {mood:?}"), || {
            Ok(self.calls().into_iter().find(|call| call.mood == mood))
        })
    }
}

async fn answer(
    request: Request<Incoming>,
    is_grpc: bool,
    state: Arc<Mutex<State>>,
) -> Result<Response<BoxBody<Bytes, Infallible>>> {
    let (head, body) = request.into_parts();
    let mut body = body.collect().await?.to_bytes()[if is_grpc { 5 } else { 0 }..].to_vec();
    if head.headers.contains_key(if is_grpc { "grpc-encoding" } else { "content-encoding" }) {
        GzDecoder::new(&*std::mem::take(&mut body)).read_to_end(&mut body)?;
    }
    let login = head.headers.get("authorization").map_or(Ok(""), |value| value.to_str())?;
    let complaint = format!("unknown token {}", login.trim_start_matches("Bearer "));
    let mood = {
        let mut state = state.lock().unwrap();
        let (mood, is_traces) = (state.mood, head.uri.path().contains("trace"));
        state.calls.push(Call { at: now(), mood, headers: head.headers, is_traces, body });
        mood
    };

    let partial = ExportTracePartialSuccess { rejected_spans: 1, error_message: "too old".into() };
    let partial_success = (mood == Mood::RejectOne).then_some(partial);
    let mut message = ExportTraceServiceResponse { partial_success }.encode_to_vec();
    let response = Response::builder();
    let response = match (mood, is_grpc) {
        (Mood::Hang, _) => std::future::pending().await,
        (Mood::HangUp, _) => bail!("hanging up"),
        (Mood::Refuse, false) => {
            message = complaint.into();
            response.status(401)
        }
        (Mood::Refuse, true) => {
            response.header("grpc-status", 16).header("grpc-message", complaint)
        }
        (Mood::Throttle, false) => response.status(429).header("retry-after", u16::from(PAUSE)),
        (Mood::Throttle, true) => {
            use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
            let status =
                b"\x1a\x30\x0a\x28type.googleapis.com/google.rpc.RetryInfo\x12\x04\x0a\x02\x08";
            let details = BASE64_STANDARD_NO_PAD.encode([&status[..], &[PAUSE]].concat());
            response.header("grpc-status", 8).header("grpc-status-details-bin", details)
        }
        (_, false) => response.header("content-type", "application/x-protobuf"),
        (_, true) => {
            let frame = [&[0, 0, 0, 0, message.len() as u8], &message[..]].concat();
            let trailers = HeaderMap::from_iter([("grpc-status".parse()?, 0.into())]);
            let body = Full::from(frame).with_trailers(async { Some(Ok(trailers)) });
            return Ok(response.header("content-type", "application/grpc").body(body.boxed())?);
        }
    };
    Ok(response.body(Full::from(message).boxed())?)
}
