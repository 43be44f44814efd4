//! What a backend's response means, by the rules of the OTLP specification.

use std::{
    io::Read,
    time::{Duration, SystemTime},
};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use flate2::read::GzDecoder;
use hyper::{HeaderMap, StatusCode};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use percent_encoding::percent_decode_str;
use prost::Message;

pub const MAX_RESPONSE_BYTES: usize = 4 << 20;

#[derive(Debug, PartialEq)]
pub enum Answer {
    /// All but `rejected` items. A `message` with none rejected is a warning.
    Accepted {
        rejected: u64,
        message: String,
    },
    Retry {
        cause: String,
        after: Option<Duration>,
    },
    /// Sending it again would not help.
    Refused(String),
}

/// `google.rpc.Status`.
#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
    #[prost(message, repeated, tag = "3")]
    details: Vec<Any>,
}

#[derive(Message)]
struct Any {
    #[prost(string, tag = "1")]
    type_url: String,
    #[prost(bytes = "vec", tag = "2")]
    value: Vec<u8>,
}

#[derive(Message)]
struct RetryInfo {
    #[prost(message, optional, tag = "1")]
    delay: Option<Delay>,
}

#[derive(Message)]
struct Delay {
    #[prost(int64, tag = "1")]
    seconds: i64,
    #[prost(int32, tag = "2")]
    nanos: i32,
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().trim()
}

fn inflate(body: &[u8], is_gzip: bool) -> Vec<u8> {
    if !is_gzip {
        return body.into();
    }
    let mut plain = Vec::new();
    match GzDecoder::new(body).take(MAX_RESPONSE_BYTES as u64).read_to_end(&mut plain) {
        Ok(_) => plain,
        Err(_) => body.into(),
    }
}

fn accepted(body: &[u8]) -> Answer {
    // The response for metrics has the same fields.
    match ExportTraceServiceResponse::decode(body) {
        Ok(response) => {
            let partial = response.partial_success.unwrap_or_default();
            let rejected = partial.rejected_spans.try_into().unwrap_or(0);
            Answer::Accepted { rejected, message: partial.error_message }
        }
        Err(_) => Answer::Refused("its answer is not OTLP; check the port and the path".into()),
    }
}

fn explained(status: String, message: &str) -> String {
    if message.is_empty() { status } else { format!("{status}: {message}") }
}

pub fn http(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Answer {
    let body = inflate(body, header(headers, "content-encoding") == "gzip");
    let content_type = header(headers, "content-type");
    if status.is_success() {
        // Some backends confirm in JSON or plain text. A page is a sign of the wrong port.
        let is_informal =
            ["application/json", "text/plain"].iter().any(|kind| content_type.starts_with(kind));
        return accepted(if is_informal { &[] } else { &body });
    }
    let message = match Status::decode(&*body) {
        Ok(status) if content_type.contains("protobuf") => status.message,
        _ if content_type.contains("html") => String::new(),
        _ => String::from_utf8_lossy(&body).trim().into(),
    };
    let cause = explained(format!("HTTP {status}"), &message);
    if !matches!(status.as_u16(), 429 | 502 | 503 | 504) {
        return Answer::Refused(cause);
    }
    let after = header(headers, "retry-after");
    let until = || httpdate::parse_http_date(after).ok()?.duration_since(SystemTime::now()).ok();
    Answer::Retry { cause, after: after.parse().map(Duration::from_secs).ok().or_else(until) }
}

/// `headers` has the trailers too.
pub fn grpc(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Answer {
    let Ok(code) = header(headers, "grpc-status").parse::<u32>() else {
        return match status.is_success() {
            true => Answer::Refused("its answer is not gRPC; check the port".into()),
            // From a proxy.
            false => http(status, headers, body),
        };
    };
    if code == 0 {
        return accepted(&inflate(body.get(5..).unwrap_or_default(), body.first() == Some(&1)));
    }
    let message = percent_decode_str(header(headers, "grpc-message")).decode_utf8_lossy();
    let cause = explained(format!("gRPC status {code}"), &message);
    match (code, retry_delay(headers)) {
        // CANCELLED, DEADLINE_EXCEEDED, ABORTED, OUT_OF_RANGE, UNAVAILABLE and DATA_LOSS; and
        // RESOURCE_EXHAUSTED if the server expects to recover.
        (1 | 4 | 10 | 11 | 14 | 15, after) | (8, after @ Some(_)) => Answer::Retry { cause, after },
        _ => Answer::Refused(cause),
    }
}

fn retry_delay(headers: &HeaderMap) -> Option<Duration> {
    let details = header(headers, "grpc-status-details-bin").trim_end_matches('=');
    let status = Status::decode(&*BASE64_STANDARD_NO_PAD.decode(details).ok()?).ok()?;
    let info = status.details.iter().find(|any| any.type_url.ends_with("/google.rpc.RetryInfo"))?;
    let Delay { seconds, nanos } = RetryInfo::decode(&*info.value).ok()?.delay.unwrap_or_default();
    Some(Duration::new(seconds.try_into().ok()?, nanos.try_into().ok()?))
}
