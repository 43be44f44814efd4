//! The agent's metrics of its own cost.

use stallscope_collectors::platform::metric::{Fold, Kind, Metric, Subject, Unit};

const fn node(
    name: &'static str,
    (kind, unit): (Kind, Unit),
    labels: &'static [&'static str],
    help: &'static str,
) -> Metric {
    Metric { name, help, kind, unit, subject: Subject::Node, labels }
}

const SECONDS: (Kind, Unit) = (Kind::Counter, Unit::Seconds);
const BYTES: (Kind, Unit) = (Kind::Gauge(Fold::Sum), Unit::Bytes);
const RATIO: (Kind, Unit) = (Kind::Gauge(Fold::Max), Unit::Ratio);

pub static CPU: Metric = node(
    "stallscope_agent_cpu_seconds_total",
    SECONDS,
    &["process"],
    "CPU time of the `agent` itself, and of the helpers that read `symbols`.",
);
pub static RESIDENT: Metric = node(
    "stallscope_agent_resident_bytes",
    BYTES,
    &["process"],
    "Resident memory of the same. The agent's includes the maps that it has mapped, and the helpers' the files.",
);
pub static BPF_TIME: Metric = node(
    "stallscope_bpf_seconds_total",
    SECONDS,
    &["collector", "program"],
    "Time in each BPF program and on the kernel's way to it, estimated from a sample of its runs. The collector `cgroups` is the service that names workloads.",
);
pub static MAP_BYTES: Metric = node(
    "stallscope_bpf_map_bytes",
    BYTES,
    &["collector"],
    "Kernel memory in BPF maps. Before Linux 6.4, what they would take if they were full.",
);
pub static OVERHEAD: Metric = node(
    "stallscope_overhead_ratio",
    RATIO,
    &[],
    "The share of the node's CPU time that the agent, its helpers and its programs took in the last 8 overhead.interval.",
);
pub static BUDGET: Metric = node(
    "stallscope_overhead_budget_ratio",
    RATIO,
    &[],
    "The share above which the agent samples more thinly, or sheds detail. Absent without a limit.",
);
pub static SAMPLED: Metric = node(
    "stallscope_sampled_ratio",
    RATIO,
    &["collector"],
    "The share of its events that an enabled collector looks at: 1 in full, less while it is thinned to keep the budget, and 0 while it isn't measuring.",
);
pub static RESTARTS: Metric = node(
    "stallscope_collector_restarts_total",
    (Kind::Counter, Unit::Count),
    &["collector"],
    "Times that an enabled collector was started anew, because it had failed or hung.",
);

pub static ALL: [&Metric; 8] =
    [&CPU, &RESIDENT, &BPF_TIME, &MAP_BYTES, &OVERHEAD, &BUDGET, &SAMPLED, &RESTARTS];
