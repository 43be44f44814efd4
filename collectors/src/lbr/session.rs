//! The running collector: turns the sampler's counts into metrics.

use std::os::fd::BorrowedFd;

use stallscope_model::Counts;

use super::{BRANCHES, CYCLES, Config, Event, MISPREDICTED, NAME, SAMPLES, Sampler, live};
use crate::platform::{Batch, Problem, Services, Session, State, metric::Metric};

pub struct Lbr {
    sampler: Sampler,
    event: Event,
    is_losing: bool,
}

impl Lbr {
    pub fn start(config: &Config, services: &Services) -> Result<Self, State> {
        // Whatever the scope, so that `doctor` answers for the daemon.
        live::require(config, services, true).map_err(State::Unsupported)?;
        Ok(Self {
            sampler: Sampler::start(config, services)?,
            event: config.event,
            is_losing: false,
        })
    }
}

/// Without the figures that the hardware didn't give.
pub(super) fn figures(counts: Counts) -> impl Iterator<Item = (&'static Metric, u64)> {
    [
        (&SAMPLES, counts.samples, counts.samples),
        (&BRANCHES, counts.branches, counts.branches),
        (&MISPREDICTED, counts.mispredicted, counts.judged),
        (&CYCLES, counts.cycles, counts.timed),
    ]
    .into_iter()
    .filter_map(|(metric, value, basis)| (basis > 0).then_some((metric, value)))
}

impl Session for Lbr {
    fn collect(&mut self, batch: &mut Batch) -> Result<(), Problem> {
        let gained = self.sampler.take();
        for (workload, counts) in gained.workloads.values() {
            for (metric, value) in figures(*counts) {
                batch.workload(metric, workload, [], value as f64);
            }
        }
        for (reason, count) in gained.lost.by_reason() {
            batch.dropped(NAME, reason, count);
        }
        self.is_losing = gained.lost.ring_full > 0;
        batch.branches = Some(gained.profile);
        Ok(())
    }

    fn limitation(&self) -> Option<Problem> {
        let timer = (self.event == Event::CpuClock).then(|| {
            Problem::new(
                "samples of cpu-clock hold no branches",
                "Where the CPU has branch records, set collectors.lbr.event to \"hardware\".",
            )
        });
        let losses = self.is_losing.then(|| {
            Problem::new(
                "some samples found their ring full",
                "Raise collectors.lbr.ring_kib, or lower collectors.lbr.frequency.",
            )
        });
        [timer, losses, self.sampler.limitation()].into_iter().flatten().reduce(Problem::and)
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.sampler.descriptors()
    }

    fn drain(&mut self) -> bool {
        self.sampler.read(|_| {});
        false
    }
}
