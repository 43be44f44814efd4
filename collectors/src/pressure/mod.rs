//! The pressure collector: the node's pressure-stall totals.
//!
//! In: `/proc/pressure/`. Out: one counter. It stands apart from the schedstat collector because
//! a kernel can have either source without the other.

use std::{collections::BTreeMap, fs, path::PathBuf};

use serde::{Deserialize, Serialize};
use stallscope_model::{ByState, Moment, ThreadState};

use crate::platform::{
    Batch, Collector, Priority, Problem, Services, Session, State,
    capability::Needs,
    metric::{Kind, Metric, Subject, Unit},
};

pub const NAME: &str = "pressure";

static PRESSURE: Metric = Metric {
    name: "stallscope_pressure_seconds_total",
    help: "Time in which some of the node's tasks, or all that weren't idle (full), were stalled on the resource: cpu, io, irq or memory.",
    kind: Kind::Counter,
    unit: Unit::Seconds,
    subject: Subject::Node,
    labels: &["resource", "kind"],
};

/// For a whole node, the kernel prints a `full` line for `cpu` but doesn't measure it.
const RESOURCES: [(&str, &[&str]); 4] = [
    ("cpu", &["some"]),
    ("io", &["some", "full"]),
    ("irq", &["full"]),
    ("memory", &["some", "full"]),
];

/// The `[collectors.pressure]` section of the config.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
pub struct Config {
    pub enabled: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self { enabled: true }
    }
}

impl Collector for Config {
    fn name(&self) -> &'static str {
        NAME
    }

    fn is_enabled(&self) -> bool {
        self.enabled
    }

    fn needs(&self) -> Needs {
        Needs::default()
    }

    fn metrics(&self) -> Vec<&'static Metric> {
        vec![&PRESSURE]
    }

    fn priority(&self) -> Priority {
        Priority::Free
    }

    fn start(&self, services: &Services) -> Result<Box<dyn Session>, State> {
        let folder = services.host.procfs.join("pressure");
        let cpu = folder.join("cpu");
        fs::read(&cpu).map_err(|error| {
            State::Unsupported(Problem::new(
                format!("can't read {}: {error}", cpu.display()),
                "Use a kernel built with CONFIG_PSI, and boot it with psi=1.",
            ))
        })?;
        Ok(Box::new(Pressure { folder, microseconds: BTreeMap::new() }))
    }
}

struct Pressure {
    folder: PathBuf,
    /// The last totals, by resource and kind.
    microseconds: BTreeMap<[&'static str; 2], u64>,
}

impl Session for Pressure {
    fn collect(&mut self, batch: &mut Batch) -> Result<(), Problem> {
        let mut totals = Vec::new();
        for (resource, kinds) in RESOURCES {
            let path = self.folder.join(resource);
            let problem = |error: &dyn std::error::Error| {
                Problem::unexpected(&format!("reading {}", path.display()), error)
            };
            let text = match fs::read_to_string(&path) {
                Ok(text) => text,
                // Only kernels that account for interrupt time have this one.
                Err(_) if resource == "irq" => continue,
                Err(error) => return Err(problem(&error)),
            };
            for &kind in kinds {
                let start = format!("{kind} ");
                let line = text.lines().find(|line| line.starts_with(&start)).unwrap_or_default();
                let record =
                    procfs::parse_pressure_record(line).map_err(|error| problem(&error))?;
                totals.push(([resource, kind], record.total));
            }
        }
        let is_first = self.microseconds.is_empty();
        let mut some = ByState::default();
        for (labels, total) in totals {
            let before = self.microseconds.insert(labels, total).unwrap_or(0);
            let seconds = total.saturating_sub(before) as f64 / 1e6;
            batch.node(&PRESSURE, labels.map(Into::into), seconds);
            match labels {
                ["cpu", "some"] => some[ThreadState::Runqueue] = seconds,
                ["memory", "some"] => some[ThreadState::Memory] = seconds,
                ["io", "some"] => some[ThreadState::Io] = seconds,
                _ => {}
            }
        }
        if is_first {
            // It has the totals since boot.
            batch.start = Moment::default();
        } else {
            batch.pressure = Some(some);
        }
        Ok(())
    }
}
