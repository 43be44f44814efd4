//! Declarations of metrics, and those of the figures that any collector may measure.

use std::borrow::Cow;

use stallscope_model::Histogram;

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
    /// A workload, and its culprit. Only the top few culprits get series.
    Victim,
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

pub static THREAD_SECONDS: Metric = Metric {
    name: "stallscope_thread_seconds_total",
    help: "Time that the workload's threads spent in each state. The states add up to threads times elapsed time.",
    kind: Kind::Counter,
    unit: Unit::Seconds,
    subject: Subject::Workload,
    labels: &["state", "class"],
};

pub static HELD_UP: Metric = Metric {
    name: "stallscope_held_up_seconds_total",
    help: "The part of the stalled time that did harm: long waits, and all those of a saturated thread. Stretches with under 20 ms of it a second aren't counted, so a healthy workload has no series.",
    kind: Kind::Counter,
    unit: Unit::Seconds,
    subject: Subject::Workload,
    labels: &["state"],
};

pub static THREADS: Metric = Metric {
    name: "stallscope_threads",
    help: "Threads in the workload.",
    kind: Kind::Gauge(Fold::Sum),
    unit: Unit::Count,
    subject: Subject::Workload,
    labels: &[],
};

pub static OLDEST_STALL: Metric = Metric {
    name: "stallscope_oldest_stall_seconds",
    help: "Age of the oldest stall that is still going on. Absent while no thread is stuck in that state.",
    kind: Kind::Gauge(Fold::Max),
    unit: Unit::Seconds,
    subject: Subject::Workload,
    labels: &["state"],
};

pub static STUCK_THREADS: Metric = Metric {
    name: "stallscope_stuck_threads",
    help: "Threads in a stall that has lasted longer than collectors.offcpu.stuck_threshold. Absent while there are none.",
    kind: Kind::Gauge(Fold::Sum),
    unit: Unit::Count,
    subject: Subject::Workload,
    labels: &["state"],
};
