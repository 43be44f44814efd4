//! The page: its files, and the answers that it asks an agent or a recording for.

mod answer;
mod live;
mod query;
mod recorded;

use std::{io, sync::Arc};

use axum::{
    Router,
    http::{HeaderValue, header},
    middleware,
    response::Response,
    routing::get,
};

use stallscope_model::recording::Recording;

use crate::daemon::Daemon;

/// Only its own files and answers, and no way to turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($kind:literal: $($name:literal),+;)*) => {
        [$($((concat!("/page/", $name), $kind, include_str!($name))),+),*]
    };
}

pub fn of_agent() -> Router<Arc<Daemon>> {
    with_files(live::routes())
}

pub fn of_recording(recording: Recording) -> io::Result<Router> {
    recorded::routes(recording).map(with_files)
}

fn with_files<S: Clone + Send + Sync + 'static>(answers: Router<S>) -> Router<S> {
    let index = ("/", "text/html; charset=utf-8", include_str!("index.html"));
    let files = files! {
        "image/svg+xml": "icon.svg";
        "text/css; charset=utf-8": "page.css", "charts.css";
        "text/javascript; charset=utf-8": "main.js", "place.js", "dom.js", "words.js", "parts.js",
            "views.js", "timeline.js", "workloads.js", "threads.js", "flame.js", "arrows.js", "verdicts.js", "requests.js", "status.js";
    };
    (files.into_iter().chain([index]))
        .fold(answers, |router, (path, kind, text)| {
            router.route(path, get(([(header::CONTENT_TYPE, kind)], text)))
        })
        .layer(middleware::map_response(protect))
}

async fn protect(mut response: Response) -> Response {
    for (name, value) in [
        ("content-security-policy", POLICY),
        ("cross-origin-resource-policy", "same-origin"),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "no-referrer"),
        // The same local port leads to another agent tomorrow.
        ("cache-control", "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
