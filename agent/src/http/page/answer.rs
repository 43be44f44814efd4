//! What the page gets: its figures, and the files that it offers.

use std::{io, sync::Arc};

use axum::{
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;
use stallscope_analysis::render::{
    Format,
    page::{Page, Query},
};
use stallscope_model::status::CollectorStatus;

use crate::http::{outbox, request::ErrorResponse};

#[derive(Serialize)]
pub struct Answer {
    pub node: String,
    /// All that a recording has, if it has several.
    pub nodes: Vec<Arc<str>>,
    pub version: &'static str,
    /// `None` for a recording.
    pub agent: Option<Agent>,
    #[serde(flatten)]
    pub page: Page,
}

#[derive(Serialize)]
pub struct Agent {
    /// When to ask again.
    pub rest_seconds: f64,
    pub collectors: Vec<CollectorStatus>,
    pub is_stored: bool,
    pub has_stacks: bool,
    pub stuck_threshold_seconds: f64,
    pub trace_threshold_seconds: f64,
}

impl Answer {
    pub fn response(&self) -> io::Result<Response> {
        let body = outbox::body(serde_json::to_vec(self)?);
        Ok(([(header::CONTENT_TYPE, Format::Json.content_type())], body).into_response())
    }
}

pub const PROFILES: [(&str, Format); 2] =
    [("/page/offcpu.svg", Format::Svg), ("/page/offcpu.pb.gz", Format::Pprof)];

/// Whose profile is asked for.
pub fn workload(query: &Query) -> Result<String, ErrorResponse> {
    query
        .workload
        .clone()
        .ok_or((StatusCode::BAD_REQUEST, "workload: give a workload's name\n".into()))
}

/// Without a format, it is a recording.
pub fn download(format: Option<Format>, bytes: Vec<u8>) -> Response {
    let kind = format.map_or("application/octet-stream", Format::content_type);
    let headers = [(header::CONTENT_TYPE, kind), (header::CONTENT_DISPOSITION, "attachment")];
    (headers, outbox::body(bytes)).into_response()
}
