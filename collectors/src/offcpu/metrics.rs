//! The metrics of the off-CPU collector.

use crate::platform::metric::{
    HELD_UP, Kind, Metric, OLDEST_STALL, STUCK_THREADS, Subject, THREAD_SECONDS, THREADS, Unit,
};

pub static CORRECTED: Metric = Metric {
    name: "stallscope_corrected_seconds_total",
    help: "By how much the kernel's accounts of threads had to be changed to fit the time that passed. It should stay under a hundredth of their time.",
    kind: Kind::Counter,
    unit: Unit::Seconds,
    subject: Subject::Node,
    labels: &[],
};

pub static RUNQUEUE_WAIT: Metric = Metric {
    name: "stallscope_runqueue_wait_seconds",
    help: "How long a thread waited each time before it got a CPU, not counting time under a quota.",
    kind: Kind::Histogram,
    unit: Unit::Seconds,
    subject: Subject::Workload,
    labels: &[],
};

pub static BLAME: Metric = Metric {
    name: "stallscope_runqueue_blame_seconds_total",
    help: "The workload's runqueue time, divided by who had the CPU meanwhile.",
    kind: Kind::Counter,
    unit: Unit::Seconds,
    subject: Subject::Victim,
    labels: &[],
};

pub static DISK_BLAME: Metric = Metric {
    name: "stallscope_disk_blame_seconds_total",
    help: "The workload's io time, divided by who kept its disks busy. It grows only while the workload is held up in that state.",
    ..BLAME
};

pub static LOCK_BLAME: Metric = Metric {
    name: "stallscope_lock_blame_seconds_total",
    help: "The workload's file_lock and kernel time, divided by who held the lock. It grows only while the workload is held up in that state.",
    ..BLAME
};

pub static SWITCHES: Metric = Metric {
    name: "stallscope_context_switches_total",
    help: "Times that a thread left its CPU: voluntary to wait, involuntary when it was preempted or throttled.",
    kind: Kind::Counter,
    unit: Unit::Count,
    subject: Subject::Workload,
    labels: &["kind"],
};

pub static STALL: Metric = Metric {
    name: "stallscope_stall_seconds",
    help: "Length of the finished stalls of all workloads in scope.",
    kind: Kind::Histogram,
    unit: Unit::Seconds,
    subject: Subject::Node,
    labels: &["state"],
};

pub static ALL: [&Metric; 12] = [
    &THREAD_SECONDS,
    &HELD_UP,
    &THREADS,
    &RUNQUEUE_WAIT,
    &BLAME,
    &DISK_BLAME,
    &LOCK_BLAME,
    &SWITCHES,
    &OLDEST_STALL,
    &STUCK_THREADS,
    &STALL,
    &CORRECTED,
];
