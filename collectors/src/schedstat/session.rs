//! Polls the file, and writes what it gained.

use std::collections::BTreeMap;

use stallscope_model::Moment;

use super::{
    Config, Cpu, Snapshot, Source, Topology, cpu_gain, domain_gains,
    format::{CpuField, Format, SLOTS},
    gain::has_same_domains,
    levels::SPAN,
    metrics::{self, DomainMetric},
    version_problem,
};
use crate::platform::{
    Batch, Host, Point, Problem, Session, State,
    metric::{Label, Unit},
};

/// A CPU as it was last seen. At first its counters are 0, so the first batch has the kernel's totals.
#[derive(Default)]
struct Seen {
    cpu: Cpu,
    levels: Vec<String>,
}

pub struct Poller {
    source: Source,
    topology: Topology,
    per_cpu: bool,
    cpus: BTreeMap<u32, Seen>,
    /// The sysctl is yet to be switched on. That waits for the first `drain`, so that a trial
    /// start never touches it.
    will_switch_on: bool,
    refusal: Option<Problem>,
    is_counting: bool,
    /// The next batch has the totals since boot.
    is_first: bool,
    version_problem: Option<Problem>,
}

impl Poller {
    pub fn start(config: &Config, host: &Host) -> Result<Self, State> {
        let mut source = Source::new(host);
        let snapshot = source.read()?;
        let is_wanted = config.enable_sysctl && source.is_counting() == Some(false);
        let refusal = is_wanted.then(|| source.may_switch_on().err()).flatten();
        let mut poller = Self {
            source,
            topology: Topology::of(host),
            per_cpu: config.per_cpu_domains,
            cpus: BTreeMap::new(),
            will_switch_on: is_wanted && refusal.is_none(),
            refusal,
            is_counting: false,
            is_first: true,
            version_problem: None,
        };
        poller.cost_reading(&snapshot);
        Ok(poller)
    }

    /// Notes all that a snapshot tells besides its counts.
    fn cost_reading(&mut self, snapshot: &Snapshot) {
        let has_counted = |cpu: &Cpu| cpu.counters[CpuField::Schedules as usize] > 0;
        self.is_counting = self.will_switch_on
            || self.source.is_counting().unwrap_or_else(|| snapshot.cpus.iter().any(has_counted));
        self.version_problem = version_problem(snapshot);
        for (_, offline) in self.cpus.iter_mut().filter(|(id, _)| snapshot.cpu(**id).is_none()) {
            offline.cpu.domains.clear();
            offline.levels.clear();
        }
        let is_changed = |cpu: &&Cpu| {
            self.cpus.get(&cpu.id).is_none_or(|seen| !has_same_domains(&seen.cpu, cpu))
        };
        let changed: Vec<_> = snapshot.cpus.iter().filter(is_changed).collect();
        if !changed.is_empty() {
            self.topology.learn(changed.iter().copied());
        }
        for cpu in changed {
            self.cpus.entry(cpu.id).or_default().levels = self.topology.levels(cpu);
        }
    }
}

impl Session for Poller {
    fn drain(&mut self) -> bool {
        if std::mem::take(&mut self.will_switch_on) {
            self.refusal = self.source.switch_on().err();
        }
        false
    }

    fn collect(&mut self, batch: &mut Batch) -> Result<(), Problem> {
        let snapshot = self.source.read()?;
        self.cost_reading(&snapshot);
        if std::mem::take(&mut self.is_first) {
            batch.start = Moment::default();
        }
        let format = snapshot.format();
        let mut sums: BTreeMap<String, [u64; SLOTS]> = BTreeMap::new();
        for cpu in snapshot.cpus {
            let seen = self.cpus.entry(cpu.id).or_default();
            let id = Label::from(cpu.id.to_string());
            for (field, metric) in &metrics::CPU {
                let per_unit = if metric.unit == Unit::Seconds { 1e9 } else { 1.0 };
                batch.node(
                    metric,
                    [id.clone()],
                    cpu_gain(&seen.cpu, &cpu, *field) as f64 / per_unit,
                );
            }
            for (level, gains) in seen.levels.iter().zip(domain_gains(&seen.cpu, &cpu)) {
                let gains = gains.map(u64::from);
                if let Some(format) = format.filter(|_| self.per_cpu) {
                    write_domain(batch, format, Some(&id), level, &gains);
                } else if let Some(sum) = sums.get_mut(level) {
                    sum.iter_mut().zip(gains).for_each(|(sum, gain)| *sum += gain);
                } else {
                    sums.insert(level.clone(), gains);
                }
            }
            seen.cpu = cpu;
        }
        if let Some(format) = format {
            sums.iter().for_each(|(level, sum)| write_domain(batch, format, None, level, sum));
        }
        if !self.is_counting || format.is_none() {
            batch.withdrawn.extend(metrics::switched(self.per_cpu));
        }
        Ok(())
    }

    fn limitation(&self) -> Option<Problem> {
        if self.version_problem.is_some() {
            return self.version_problem.clone();
        }
        if !self.is_counting {
            let cause = "kernel.sched_schedstats is 0, so the kernel counts only running time, waiting time and time slices";
            return Some(match &self.refusal {
                Some(refusal) => {
                    Problem::new(format!("{cause}; {}", refusal.cause), &refusal.remedy)
                }
                None => Problem::new(
                    cause,
                    "For the rest, run `sysctl kernel.sched_schedstats=1`, or start the agent with collectors.schedstat.enable_sysctl = true.",
                ),
            });
        }
        let mut levels = self.cpus.values().flat_map(|seen| &seen.levels);
        levels.any(|level| level.starts_with(SPAN)).then(|| {
            Problem::new(
                "sysfs doesn't show the CPUs' topology, so domains are named by their size",
                "Mount the host's /sys, and set host.sysfs if it is elsewhere.",
            )
        })
    }
}

fn write_domain(
    batch: &mut Batch,
    format: &Format,
    cpu: Option<&Label>,
    level: &str,
    gains: &[u64; SLOTS],
) {
    let mut write = |metric: &'static DomainMetric, further: &[&'static str], slot: usize| {
        let labels = cpu.cloned().into_iter().chain([level.to_owned().into()]);
        batch.points.push(Point {
            metric: metric.form(cpu.is_some()),
            workload: None,
            labels: labels.chain(further.iter().map(|&label| label.into())).collect(),
            value: (gains[slot] as f64).into(),
        });
    };
    for idle in format.groups {
        for (field, metric) in &metrics::BALANCE {
            write(metric, &[idle.name()], field.slot(idle));
        }
        for field in format.group {
            if let Some(kind) = field.imbalance_kind() {
                write(&metrics::IMBALANCE, &[idle.name(), kind], field.slot(idle));
            }
        }
    }
    for (field, metric) in &metrics::SINGLE {
        write(metric, &[], field.slot());
    }
}
