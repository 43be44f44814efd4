//! The fields of `io.prometheus.client` that the agent fills.

use prost::Message;

pub const COUNTER: i32 = 0;
pub const GAUGE: i32 = 1;
pub const HISTOGRAM: i32 = 4;

#[derive(Message)]
pub struct MetricFamily {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub help: String,
    #[prost(int32, required, tag = "3")]
    pub kind: i32,
    #[prost(message, repeated, tag = "4")]
    pub metrics: Vec<Metric>,
    #[prost(string, tag = "5")]
    pub unit: String,
}

#[derive(Message)]
pub struct Metric {
    #[prost(message, repeated, tag = "1")]
    pub labels: Vec<LabelPair>,
    #[prost(message, optional, tag = "2")]
    pub gauge: Option<Gauge>,
    #[prost(message, optional, tag = "3")]
    pub counter: Option<Counter>,
    #[prost(message, optional, tag = "7")]
    pub histogram: Option<Histogram>,
}

#[derive(Message)]
pub struct LabelPair {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, required, tag = "2")]
    pub value: String,
}

#[derive(Message)]
pub struct Gauge {
    #[prost(double, required, tag = "1")]
    pub value: f64,
}

#[derive(Message)]
pub struct Counter {
    #[prost(double, required, tag = "1")]
    pub value: f64,
    #[prost(message, optional, tag = "3")]
    pub created: Option<Timestamp>,
}

#[derive(Message)]
pub struct Histogram {
    #[prost(uint64, required, tag = "1")]
    pub count: u64,
    #[prost(double, required, tag = "2")]
    pub sum: f64,
    #[prost(message, repeated, tag = "3")]
    pub classic: Vec<Bucket>,
    #[prost(sint32, required, tag = "5")]
    pub schema: i32,
    #[prost(double, required, tag = "6")]
    pub zero_threshold: f64,
    #[prost(uint64, required, tag = "7")]
    pub zero_count: u64,
    #[prost(message, repeated, tag = "12")]
    pub spans: Vec<Span>,
    /// Each native bucket's count, less that of the one before.
    #[prost(sint64, repeated, tag = "13")]
    pub deltas: Vec<i64>,
    #[prost(message, optional, tag = "15")]
    pub created: Option<Timestamp>,
    #[prost(message, repeated, tag = "16")]
    pub exemplars: Vec<Exemplar>,
}

#[derive(Message)]
pub struct Bucket {
    #[prost(uint64, required, tag = "1")]
    pub cumulative_count: u64,
    #[prost(double, required, tag = "2")]
    pub bound: f64,
    #[prost(message, optional, tag = "3")]
    pub exemplar: Option<Exemplar>,
}

/// A run of native buckets.
#[derive(Message)]
pub struct Span {
    /// The gap since the last run; for the first run, its first index.
    #[prost(sint32, required, tag = "1")]
    pub offset: i32,
    #[prost(uint32, required, tag = "2")]
    pub length: u32,
}

#[derive(Message)]
pub struct Exemplar {
    #[prost(message, repeated, tag = "1")]
    pub labels: Vec<LabelPair>,
    #[prost(double, required, tag = "2")]
    pub value: f64,
    #[prost(message, optional, tag = "3")]
    pub time: Option<Timestamp>,
}

#[derive(Message)]
pub struct Timestamp {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
    #[prost(int32, tag = "2")]
    pub nanos: i32,
}
