//! How an agent is doing, as `/debug/status` says it.

use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    /// Its clock, in seconds since 1970.
    pub time: f64,
    pub collectors: Vec<CollectorStatus>,
    pub history: HistoryStatus,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CollectorStatus {
    pub name: String,
    /// As in `stallscope_collector_state`, or `starting`.
    pub state: String,
    pub cause: Option<String>,
    pub remedy: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct HistoryStatus {
    pub on_disk: bool,
    /// Why it can't be written now.
    pub problem: Option<String>,
}
