//! The metrics of the schedstat collector.

use super::format::{Balance, CpuField, Single};
use crate::platform::metric::{Kind, Metric, Subject, Unit};

const fn counter(
    name: &'static str,
    labels: &'static [&'static str],
    help: &'static str,
) -> Metric {
    Metric { name, help, kind: Kind::Counter, unit: Unit::Count, subject: Subject::Node, labels }
}

macro_rules! cpu {
    ($name:literal, $unit:ident, $help:literal) => {
        Metric {
            unit: Unit::$unit,
            ..counter(concat!("stallscope_schedstat_", $name, "_total"), &["cpu"], $help)
        }
    };
}

#[rustfmt::skip]
pub static CPU: [(CpuField, Metric); 8] = [
    (CpuField::Running, cpu!("running_seconds", Seconds, "Time that tasks ran on the CPU.")),
    (CpuField::Waiting, cpu!("waiting_seconds", Seconds, "Time that runnable tasks waited for the CPU, added up over tasks.")),
    (CpuField::Timeslices, cpu!("timeslices", Count, "Times that a task was given the CPU.")),
    (CpuField::Yields, cpu!("yields", Count, "Times that a task offered to give up the CPU, as with sched_yield.")),
    (CpuField::Schedules, cpu!("schedule_calls", Count, "Times that the scheduler chose what to run next.")),
    (CpuField::IdleSwitches, cpu!("idle_switches", Count, "Schedule calls that left the CPU idle.")),
    (CpuField::Wakeups, cpu!("wakeups", Count, "Wakeups that the CPU carried out.")),
    (CpuField::LocalWakeups, cpu!("local_wakeups", Count, "Wakeups of a task that was to run on the same CPU.")),
];

/// A domain's metric in its two forms, which have one name. An agent uses one of them.
pub struct DomainMetric {
    summed: Metric,
    per_cpu: Metric,
}

impl DomainMetric {
    pub fn form(&self, per_cpu: bool) -> &Metric {
        if per_cpu { &self.per_cpu } else { &self.summed }
    }
}

macro_rules! domain {
    ($name:literal, [$($label:literal),*], $help:literal) => {{
        let name = concat!("stallscope_schedstat_", $name, "_total");
        DomainMetric {
            summed: counter(name, &["domain", $($label),*], $help),
            per_cpu: counter(name, &["cpu", "domain", $($label),*], $help),
        }
    }};
}

#[rustfmt::skip]
pub static BALANCE: [(Balance, DomainMetric); 7] = [
    (Balance::Attempts, domain!("balance_attempts", ["idle"], "Times that a CPU looked for tasks to pull from others in the domain.")),
    (Balance::Balanced, domain!("balance_unneeded", ["idle"], "Attempts that found the domain balanced, or left the work to another CPU.")),
    (Balance::Failed, domain!("balance_failures", ["idle"], "Attempts that found an imbalance and could move no task.")),
    (Balance::Pulled, domain!("balance_pulled_tasks", ["idle"], "Tasks that balancing moved.")),
    (Balance::PulledHot, domain!("balance_pulled_hot_tasks", ["idle"], "Tasks that balancing moved although their cache was warm.")),
    (Balance::NoBusyQueue, domain!("balance_no_busier_queue", ["idle"], "Attempts that found a busier group of CPUs, but no busier CPU in it.")),
    (Balance::NoBusyGroup, domain!("balance_no_busier_group", ["idle"], "Attempts that found no busier group of CPUs.")),
];

pub static IMBALANCE: DomainMetric = domain!(
    "balance_imbalance",
    ["idle", "kind"],
    "Sum of the imbalances that attempts found. Each kind has its own unit: load, util, task, misfit, or mixed where the kernel doesn't tell them apart."
);

#[rustfmt::skip]
pub static SINGLE: [(Single, DomainMetric); 5] = [
    (Single::ActiveAttempts, domain!("active_balance_attempts", [], "Times that a CPU was stopped to push a task away.")),
    (Single::ActiveFailed, domain!("active_balance_failures", [], "Active attempts that moved no task.")),
    (Single::ActivePushed, domain!("active_balance_pushed_tasks", [], "Tasks that active attempts moved.")),
    (Single::RemoteWakeups, domain!("remote_wakeups", [], "Wakeups of a task on another CPU, under the narrowest domain that holds both CPUs.")),
    (Single::AffineWakeups, domain!("affine_wakeups", [], "Wakeups that drew the task towards the waker's CPU.")),
];

pub fn all(per_cpu: bool) -> Vec<&'static Metric> {
    let balance = BALANCE.iter().map(|(_, metric)| metric).chain([&IMBALANCE]);
    let domains = balance.chain(SINGLE.iter().map(|(_, metric)| metric));
    CPU.iter().map(|(_, metric)| metric).chain(domains.map(|metric| metric.form(per_cpu))).collect()
}

/// Those that stand still while `kernel.sched_schedstats` is 0.
pub fn switched(per_cpu: bool) -> impl Iterator<Item = &'static Metric> {
    let is_basic = |metric: &Metric| CPU.iter().any(|(field, m)| m == metric && field.is_basic());
    all(per_cpu).into_iter().filter(move |metric| !is_basic(metric))
}
