//! The metrics of the function-latency collector.

use crate::platform::metric::{Fold, Kind, Metric, Subject, Unit};

pub static DURATION: Metric = Metric {
    name: "stallscope_function_duration_seconds",
    help: "How long the workload's calls of a kernel function took, waiting included.",
    kind: Kind::Histogram,
    unit: Unit::Seconds,
    subject: Subject::Workload,
    labels: &["function"],
};

pub static ERRORS: Metric = Metric {
    name: "stallscope_function_errors_total",
    help: "Calls that returned a negative error number. Only for functions whose result is an integer.",
    kind: Kind::Counter,
    unit: Unit::Count,
    subject: Subject::Workload,
    labels: &["function", "errno"],
};

pub static MECHANISM: Metric = Metric {
    name: "stallscope_function_mechanism",
    help: "1 for the way in which a function is probed: `fexit`, `kretprobe`, or `none` if it can't be.",
    kind: Kind::Gauge(Fold::Max),
    unit: Unit::Count,
    subject: Subject::Node,
    labels: &["function", "mechanism"],
};

pub static MISSED: Metric = Metric {
    name: "stallscope_function_missed_total",
    help: "The kernel's count of the calls, by any thread, for which it didn't run a probe. Absent where it keeps none.",
    kind: Kind::Counter,
    unit: Unit::Count,
    subject: Subject::Node,
    labels: &["function"],
};

pub static UNMATCHED: Metric = Metric {
    name: "stallscope_function_unmatched_total",
    help: "The agent's count of the calls in scope whose `entry` or `return` it didn't see.",
    kind: Kind::Counter,
    unit: Unit::Count,
    subject: Subject::Node,
    labels: &["function", "missing"],
};

pub static ALL: [&Metric; 5] = [&DURATION, &ERRORS, &MECHANISM, &MISSED, &UNMATCHED];
