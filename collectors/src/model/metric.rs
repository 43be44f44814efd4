use std::{borrow::Cow, sync::Arc};

use super::Histogram;
use crate::workload::Workload;

pub type Label = Cow<'static, str>;

/// A collector's declaration of a metric. The reference in the manual is made from these.
#[derive(Debug, PartialEq, Eq)]
pub struct Metric {
    /// As Prometheus shows it, with unit and `_total`.
    pub name: &'static str,
    pub help: &'static str,
    pub kind: Kind,
    pub unit: Unit,
    pub subject: Subject,
    /// Besides those that name the subject.
    pub labels: &'static [&'static str],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Counter,
    /// Absent unless the latest batch has it; but a workload's gauge without labels falls to 0.
    Gauge(Fold),
    Histogram,
}

/// How the gauges of workloads that share a series are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fold {
    Sum,
    Max,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Count,
    Seconds,
    Bytes,
    Ratio,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    Node,
    Workload,
    /// A workload, and a [`Culprit`]. Only the top few culprits get series.
    Victim,
}

/// Who had a CPU that a workload waited for.
#[derive(Clone, Debug)]
pub enum Culprit {
    /// Possibly the victim itself.
    Workload(Arc<Workload>),
    /// Kernel threads.
    Kernel,
    /// Nobody: the CPU was waking from idle.
    Idle,
    Unknown,
}

#[derive(Clone, Debug)]
pub enum Value {
    /// What a counter gained, or where a gauge stands.
    Number(f64),
    Histogram(Histogram),
}

impl From<f64> for Value {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

impl From<Histogram> for Value {
    fn from(histogram: Histogram) -> Self {
        Self::Histogram(histogram)
    }
}

impl Value {
    /// Combines two values of a metric of this `kind`.
    pub fn merge(&mut self, other: &Self, kind: Kind) {
        match (self, other) {
            (Self::Number(a), Self::Number(b)) if kind == Kind::Gauge(Fold::Max) => *a = a.max(*b),
            (Self::Number(a), Self::Number(b)) => *a += b,
            (Self::Histogram(a), Self::Histogram(b)) => a.merge(b),
            _ => debug_assert!(false, "a metric changed its kind"),
        }
    }

    /// The number, or a histogram's sum.
    pub fn total(&self) -> f64 {
        match self {
            Self::Number(number) => *number,
            Self::Histogram(histogram) => histogram.sum,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Point {
    pub metric: &'static Metric,
    pub workload: Option<Arc<Workload>>,
    /// In the order of [`Metric::labels`].
    pub labels: Vec<Label>,
    pub culprit: Option<Culprit>,
    pub value: Value,
}

pub static DROPPED: Metric = Metric {
    name: "stallscope_dropped_total",
    help: "Records or measurements that were lost. Deliberate sampling and folding are not counted.",
    kind: Kind::Counter,
    unit: Unit::Count,
    subject: Subject::Node,
    labels: &["component", "reason"],
};

pub static TRACES_LIMITED: Metric = Metric {
    name: "stallscope_traces_limited_total",
    help: "Stalls and calls over their threshold that the workload's or the node's rate limit kept from being traced. Absent with neither traces nor the debug address.",
    kind: Kind::Counter,
    unit: Unit::Count,
    subject: Subject::Node,
    labels: &["collector", "limit"],
};
