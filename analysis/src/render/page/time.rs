//! Times as the page's scripts take them.

use serde::Serializer;
use stallscope_model::{ByState, Moment, Span};

/// Seconds since 1970, of a moment in wall time.
pub fn unix(moment: Moment) -> f64 {
    moment.since(Moment::default()).as_millis() as f64 / 1e3
}

pub fn unix_span(span: Span) -> [f64; 2] {
    [span.start, span.end].map(unix)
}

/// With seven digits.
pub fn briefly<S: Serializer>(seconds: &ByState, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(seconds.iter().map(|(state, seconds)| (state, seconds as f32)))
}
