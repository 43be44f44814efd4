//! The metrics of the socket collector.

use crate::platform::metric::{Kind, Metric, Subject, Unit};

pub static ANSWER: Metric = Metric {
    name: "stallscope_answer_seconds",
    help: "How long the workload took from the arrival of a request to the first byte of its answer, on the TCP and Unix sockets that it serves.",
    kind: Kind::Histogram,
    unit: Unit::Seconds,
    subject: Subject::Workload,
    labels: &[],
};

pub static REPLY_WAIT: Metric = Metric {
    name: "stallscope_reply_wait_seconds_total",
    help: "Time that the workload's requests waited for a reply or a slow connection, also while they last, divided by peer. The culprit is the peer, or `other` if that isn't on this node.",
    kind: Kind::Counter,
    unit: Unit::Seconds,
    subject: Subject::Victim,
    labels: &[],
};

pub static ALL: [&Metric; 2] = [&ANSWER, &REPLY_WAIT];
