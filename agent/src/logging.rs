//! Logs, on stderr.

use std::io;

use tracing::Level;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use crate::config::{Log, LogFormat, LogLevel};

pub fn start(settings: &Log) {
    let level = match settings.level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    // Without the last, a closed stderr would make every log line a panic.
    let logs = tracing_subscriber::fmt()
        .with_max_level(level)
        .with_target(false)
        .with_writer(io::stderr)
        .log_internal_errors(false);
    // Libraries repeat what the agent reports itself, and at their finest they quote whole pods.
    let own = Targets::new().with_target("stallscope", level);
    match settings.format {
        LogFormat::Text => logs.finish().with(own).init(),
        LogFormat::Json => logs.json().flatten_event(true).finish().with(own).init(),
    }
}
