//! The sum of some batches of the off-CPU collector.

use std::{sync::Arc, time::Duration};

use rustc_hash::FxHashMap;
use stallscope_collectors::{
    model::{Batch, Class, DROPPED, Moment, Point, ThreadState},
    offcpu::metrics,
};

use super::Suspect;

#[derive(Clone, Debug, Default)]
pub struct Usage {
    /// By [`ThreadState`].
    pub seconds: [f64; ThreadState::COUNT],
    /// The most that were seen at once.
    pub threads: u32,
    pub blame: Vec<(Suspect, f64)>,
}

impl Usage {
    pub fn in_class(&self, class: Class) -> f64 {
        ThreadState::ALL
            .into_iter()
            .filter(|state| state.class() == class)
            .map(|state| self.seconds[state as usize])
            .sum()
    }

    fn blame(&mut self, suspect: Suspect, seconds: f64) {
        match self.blame.iter_mut().find(|(known, _)| *known == suspect) {
            Some((_, total)) => *total += seconds,
            None => self.blame.push((suspect, seconds)),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Period {
    /// `None` until a batch is added.
    pub span: Option<(Moment, Moment)>,
    pub workloads: FxHashMap<Arc<str>, Usage>,
    /// Records that the collector lost.
    pub dropped: u64,
}

impl Period {
    pub fn length(&self) -> Duration {
        self.span.map_or(Duration::ZERO, |(start, end)| end.since(start))
    }

    /// Cgroups that were removed younger than `min_age` count towards their surviving ancestors.
    pub fn add(&mut self, batch: &Batch, min_age: Duration) {
        self.span = Some((self.span.map_or(batch.start, |(start, _)| start), batch.end));
        let mut threads: FxHashMap<&Arc<str>, u32> = FxHashMap::default();
        for Point { metric, workload, labels, culprit, value } in &batch.points {
            if *metric == &DROPPED {
                self.dropped += value.total() as u64;
            }
            let Some(workload) = workload else { continue };
            let home = &workload.or_survivor(min_age).name;
            if *metric == &metrics::THREADS {
                *threads.entry(home).or_default() += value.total() as u32;
            } else if let Some(culprit) = culprit {
                self.usage(home)
                    .blame(Suspect::of(culprit, workload, min_age).for_victim(home), value.total());
            } else if *metric == &metrics::THREAD_SECONDS
                && let Some(state) = ThreadState::from_name(&labels[0])
            {
                self.usage(home).seconds[state as usize] += value.total();
            }
        }
        for (name, count) in threads {
            let usage = self.usage(name);
            usage.threads = usage.threads.max(count);
        }
    }

    fn usage(&mut self, name: &Arc<str>) -> &mut Usage {
        self.workloads.entry(Arc::clone(name)).or_default()
    }
}
