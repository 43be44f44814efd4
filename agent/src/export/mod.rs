//! The exporters. They know no collector.

pub mod otlp;
pub mod prometheus;
