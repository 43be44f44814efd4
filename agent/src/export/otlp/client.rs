//! One try at one request, over either protocol. gRPC is the same protobuf in a five-byte frame,
//! over HTTP/2, with its status in trailers.

use std::{error::Error, io::Write, time::Duration};

use flate2::write::GzEncoder;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::{
    Method,
    body::Bytes,
    header::{CONTENT_TYPE, HeaderValue, TE, USER_AGENT},
};
use rustls::ClientConfig;
use stallscope_collectors::platform::duration;

use super::{
    answer::{self, Answer, MAX_RESPONSE_BYTES},
    tls,
    transport::{Failure, Transport},
};
use crate::config::otlp::{Compression, Protocol, Route};

const AGENT: &str = concat!("stallscope/", env!("CARGO_PKG_VERSION"), " OTel-OTLP-Exporter-Rust");

pub struct Client {
    pub route: Route,
    tls: ClientConfig,
    transport: Transport,
}

impl Client {
    pub fn new(route: Route) -> Result<Self, String> {
        let tls = tls::configure(&route)?;
        Ok(Self { transport: Transport::new(&route, tls.clone()), tls, route })
    }

    /// Compresses and frames a message.
    pub fn wrap(&self, message: Vec<u8>) -> Bytes {
        let is_gzip = self.route.compression == Compression::Gzip;
        let body = if is_gzip { gzip(&message) } else { message };
        match self.route.protocol {
            Protocol::HttpProtobuf => body.into(),
            Protocol::Grpc => {
                [&[is_gzip.into()][..], &(body.len() as u32).to_be_bytes(), &body].concat().into()
            }
        }
    }

    pub async fn send(&mut self, body: Bytes) -> Answer {
        let limit = self.route.timeout.unwrap_or(Duration::MAX);
        let cause = match tokio::time::timeout(limit, self.exchange(body)).await {
            Ok(Ok(answer)) => return answer,
            Ok(Err(error)) if error.is::<LengthLimitError>() => {
                return Answer::Refused("its answer is larger than 4 MiB".into());
            }
            Ok(Err(error)) => {
                let causes = std::iter::successors(Some(&*error as &dyn Error), |&e| e.source());
                causes.last().map(ToString::to_string).unwrap_or_default()
            }
            Err(_) => format!("no answer within {}", duration::format(limit)),
        };
        // The connection may be dead without knowing it, or a certificate may have been renewed.
        if let Ok(renewed) = tls::configure(&self.route) {
            self.tls = renewed;
        }
        self.transport = Transport::new(&self.route, self.tls.clone());
        Answer::Retry { cause, after: None }
    }

    async fn exchange(&self, body: Bytes) -> Result<Answer, Failure> {
        let route = &self.route;
        let mut request = hyper::Request::new(Full::new(body));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = route.url.clone();
        let headers = request.headers_mut();
        let text = HeaderValue::from_static;
        headers.clone_from(&route.headers);
        headers.entry(USER_AGENT).or_insert(text(AGENT));
        let (content_type, encoding) = match route.protocol {
            Protocol::HttpProtobuf => ("application/x-protobuf", "content-encoding"),
            Protocol::Grpc => {
                headers.insert(TE, text("trailers"));
                headers.insert("grpc-accept-encoding", text("gzip"));
                if let Some(limit) = route.timeout {
                    // The protocol allows eight digits.
                    let limit = format!("{}m", limit.as_millis().min(99_999_999));
                    headers.insert("grpc-timeout", limit.try_into()?);
                }
                ("application/grpc", "grpc-encoding")
            }
        };
        headers.insert(CONTENT_TYPE, text(content_type));
        if route.compression == Compression::Gzip {
            headers.insert(encoding, text("gzip"));
        }

        let (mut head, body) = self.transport.request(request).await?.into_parts();
        let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await?;
        head.headers.extend(body.trailers().cloned().unwrap_or_default());
        Ok(match route.protocol {
            Protocol::HttpProtobuf => answer::http(head.status, &head.headers, &body.to_bytes()),
            Protocol::Grpc => answer::grpc(head.status, &head.headers, &body.to_bytes()),
        })
    }
}

fn gzip(message: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    // Writing to memory doesn't fail.
    encoder.write_all(message).and_then(|()| encoder.finish()).unwrap_or_default()
}
