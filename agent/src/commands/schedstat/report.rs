//! What happened between two snapshots. This is also the shape of `--json`.

use serde::Serialize;
use stallscope_collectors::{
    platform::CpuSet,
    schedstat::{
        Cpu, CpuField, Format, Idle, Topology, cpu_gain, domain_gains, version_problem, was_rebuilt,
    },
};

use super::{
    figures::{self, CpuGains, DomainGains, Figures, Length, Named},
    input::Interval,
};
use crate::usage_error::UsageError;

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub origin: Origin,
    /// What couldn't be measured, and why.
    pub notes: Vec<String>,
    pub summary: Part,
    pub cpus: Vec<Part>,
}

#[derive(Clone, Serialize)]
pub struct Origin {
    pub schedstat_version: u32,
    pub kernel: Option<String>,
    #[serde(flatten)]
    pub length: Length,
    pub cpu_list: String,
}

/// One CPU, or the sum of all.
#[derive(Serialize)]
pub struct Part {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<u32>,
    #[serde(flatten)]
    pub figures: Figures,
    pub domains: Vec<Level>,
}

#[derive(Serialize)]
pub struct Level {
    pub domain: String,
    /// The CPUs of one CPU's domain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub span: Option<String>,
    /// By what the CPU was doing.
    #[serde(flatten)]
    pub balancing: Named<Figures>,
    #[serde(flatten)]
    pub figures: Figures,
}

impl Level {
    fn new(format: &Format, domain: &str, gains: &DomainGains, length: Length) -> Self {
        let group = |idle: Idle| (idle.name(), figures::of_balancing(format, gains, idle, length));
        Self {
            domain: domain.into(),
            span: None,
            balancing: Named(Idle::ALL.map(group).into()),
            figures: figures::of_singles(format, gains),
        }
    }
}

pub fn require_online(cpus: &CpuSet, is_online: impl Fn(u32) -> bool) -> Result<(), UsageError> {
    let absent: CpuSet = cpus.iter().filter(|&cpu| !is_online(cpu)).collect();
    match absent.count() {
        0 => Ok(()),
        _ => Err(UsageError(format!(
            "--cpus: /proc/schedstat has no CPU {absent}\n  It lists only CPUs that are online."
        ))),
    }
}

impl Report {
    pub fn of(interval: &Interval, chosen: Option<&CpuSet>) -> anyhow::Result<Self> {
        let Interval { before, after, .. } = interval;
        let problem = version_problem(after);
        if let Some(problem) = problem.clone().filter(|_| after.cpus.is_empty()) {
            return Err(problem.into());
        }
        if let Some(cpus) = chosen {
            require_online(cpus, |cpu| before.cpu(cpu).or(after.cpu(cpu)).is_some())?;
        }
        let is_chosen =
            |id: &u32| chosen.or(interval.cpus.as_ref()).is_none_or(|set| set.contains(*id));
        let pairs: Vec<(&Cpu, &Cpu)> =
            after.cpus.iter().filter_map(|new| Some((before.cpu(new.id)?, new))).collect();
        let (is_counting, caveat) = match problem {
            Some(problem) => (false, Some(format!("{}. {}", problem.cause, problem.remedy))),
            None => counting(interval.sysctl, &pairs),
        };
        let format = after.format().filter(|_| is_counting);
        let length = Length {
            jiffies: after.jiffies - before.jiffies,
            seconds: interval.elapsed.map(|elapsed| elapsed.as_secs_f64()),
        };

        let mut cpus = Vec::new();
        let mut rebuilt = CpuSet::default();
        let mut total = CpuGains::default();
        let mut sums: Vec<Sum> = Vec::new();
        for &(old, new) in pairs.iter().filter(|(_, new)| is_chosen(&new.id)) {
            let gains = CpuField::ALL.map(|field| cpu_gain(old, new, field));
            add(&mut total, &gains);
            let mut domains = Vec::new();
            if let Some(format) = format {
                let is_partial = was_rebuilt(old, new);
                rebuilt.extend(is_partial.then_some(new.id));
                let named = levels(interval, new).into_iter().zip(&new.domains);
                for ((name, domain), counters) in named.zip(domain_gains(old, new)) {
                    let gains =
                        DomainGains { counters: counters.map(u64::from), cpus: 1, is_partial };
                    let span = domain.span();
                    let level = Level::new(format, &name, &gains, length);
                    domains.push(Level { span: Some(span.to_string()), ..level });
                    Sum::include(&mut sums, Sum { name, width: span.count(), gains });
                }
            }
            let figures = figures::of_cpu(&gains, is_counting);
            cpus.push(Part { cpu: Some(new.id), figures, domains });
        }
        anyhow::ensure!(
            !cpus.is_empty(),
            "no chosen CPU is in both snapshots\n  A CPU must be online at both ends."
        );
        sums.sort_by_key(|sum| sum.width);

        let ids = before.cpus.iter().chain(&after.cpus).map(|cpu| cpu.id).filter(is_chosen);
        let unpaired: CpuSet =
            ids.filter(|&id| before.cpu(id).and(after.cpu(id)).is_none()).collect();
        let about = |cpus: &CpuSet, what| (cpus.count() > 0).then(|| format!("CPU {cpus}: {what}"));
        let notes = [
            caveat,
            about(
                &unpaired,
                "left out, for being in only one snapshot. An offline CPU isn't listed.",
            ),
            about(
                &rebuilt,
                "domains were rebuilt, as by CPU hotplug or a cpuset change, and count only from then on.",
            ),
        ];
        let level = |sum: &Sum| Some(Level::new(format?, &sum.name, &sum.gains, length));
        Ok(Self {
            origin: Origin {
                schedstat_version: after.version,
                kernel: interval.kernel.clone(),
                length,
                cpu_list: cpus.iter().filter_map(|part| part.cpu).collect::<CpuSet>().to_string(),
            },
            notes: notes.into_iter().flatten().collect(),
            summary: Part {
                cpu: None,
                figures: figures::of_cpu(&total, is_counting),
                domains: sums.iter().filter_map(level).collect(),
            },
            cpus,
        })
    }
}

/// One level over all CPUs.
struct Sum {
    name: String,
    /// The most CPUs that it spans anywhere.
    width: u32,
    gains: DomainGains,
}

impl Sum {
    fn include(sums: &mut Vec<Self>, more: Self) {
        let Some(sum) = sums.iter_mut().find(|sum| sum.name == more.name) else {
            return sums.push(more);
        };
        sum.width = sum.width.max(more.width);
        sum.gains.cpus += more.gains.cpus;
        sum.gains.is_partial |= more.gains.is_partial;
        add(&mut sum.gains.counters, &more.gains.counters);
    }
}

fn add(sums: &mut [u64], gains: &[u64]) {
    sums.iter_mut().zip(gains).for_each(|(sum, gain)| *sum = sum.saturating_add(*gain));
}

fn levels(interval: &Interval, cpu: &Cpu) -> Vec<String> {
    let recorded = interval.levels.get(&cpu.id).filter(|names| names.len() == cpu.domains.len());
    recorded.cloned().unwrap_or_else(|| Topology::default().levels(cpu))
}

/// Whether the counters that depend on the sysctl mean anything, and what to say about them.
fn counting(sysctl: [Option<bool>; 2], pairs: &[(&Cpu, &Cpu)]) -> (bool, Option<String>) {
    let moved = |field| pairs.iter().any(|(old, new)| cpu_gain(old, new, field) > 0);
    let why = match sysctl {
        [Some(true), Some(true)] => return (true, None),
        [Some(false), Some(false)] => "kernel.sched_schedstats was 0",
        [Some(_), Some(_)] => "kernel.sched_schedstats was 0 for part of the time",
        // No time slice starts without a call of the scheduler.
        _ if moved(CpuField::Schedules) || !moved(CpuField::Timeslices) => return (true, None),
        _ => "Most counters stood still, as they do while kernel.sched_schedstats is 0",
    };
    (
        false,
        Some(format!(
            "{why}, so yields, schedule calls, wakeups and load balancing were not measured."
        )),
    )
}
