//! Measures the agent's own cost, keeps it within the budget, and restarts collectors that fail.

mod governor;
mod reading;
mod thinning;

use std::{collections::VecDeque, sync::Mutex, time::Duration};

use governor::{Allowance, Governor, Part, Sample};
use reading::{Reading, online_cpus, resident_bytes};
use stallscope_collectors::platform::{
    Sampling, clock, lock,
    metric::{Label, Metric},
    pause,
};
use stallscope_model::Moment;
use tracing::info;

use crate::{
    config,
    metrics::{Snapshot, cost},
    runtime::{Detail, Directive, Runtime, Worker},
};

/// The reported share is the mean of this many intervals.
const REPORTED: usize = 8;
/// Intervals in which programs were loaded aren't judged, unless that goes on for this long.
const MAX_UNJUDGED: Duration = Duration::from_secs(20);
const TRIM_INTERVAL: Duration = Duration::from_secs(60);
const SUSPENDED_AFTER: Duration = Duration::from_secs(10);

pub struct Overhead {
    settings: config::Overhead,
    started: Moment,
    reading: Mutex<Reading>,
    shares: Mutex<VecDeque<f64>>,
}

/// A reading, with what only the supervisor needs, by collector.
struct CostReading {
    reading: Reading,
    threads: Vec<Duration>,
}

impl Overhead {
    pub fn new(settings: config::Overhead) -> Self {
        Self {
            settings,
            started: clock::now(),
            reading: Mutex::default(),
            shares: Mutex::default(),
        }
    }

    fn read(&self, runtime: &Runtime) -> Reading {
        let mut reading = lock(&self.reading);
        reading.update(&runtime.services);
        reading.clone()
    }

    pub fn report(&self, runtime: &Runtime, snapshot: &mut Snapshot) {
        let mut add = |metric: &'static Metric, values: &[&str], value: f64| {
            let values = values.iter().map(|value| Label::from(value.to_string()));
            let labels = metric.labels.iter().copied().zip(values).collect();
            snapshot.add(metric, labels, value.into(), self.started);
        };
        let reading = self.read(runtime);
        add(&cost::CPU, &["agent"], reading.agent.as_secs_f64());
        add(&cost::CPU, &["symbols"], reading.symbols.as_secs_f64());
        let helpers = runtime.services.symbol_helpers().into_iter();
        let helpers = helpers.filter_map(|pid| resident_bytes(&pid.to_string())).sum();
        for (process, bytes) in [("agent", resident_bytes("self")), ("symbols", Some(helpers))] {
            bytes.into_iter().for_each(|bytes| add(&cost::RESIDENT, &[process], bytes as f64));
        }
        for ((collector, program), time) in &reading.programs {
            add(&cost::BPF_TIME, &[collector, program], time.as_secs_f64());
        }
        for (collector, bytes) in runtime.services.costs.map_bytes() {
            add(&cost::MAP_BYTES, &[collector], bytes as f64);
        }
        for worker in runtime.workers.iter().filter(|worker| worker.collector().is_enabled()) {
            add(&cost::RESTARTS, &[worker.name], worker.restarts() as f64);
            add(&cost::SAMPLED, &[worker.name], worker.sampled_share());
        }
        self.settings.budget().into_iter().for_each(|budget| add(&cost::BUDGET, &[], budget));
        let shares = lock(&self.shares);
        if !shares.is_empty() {
            add(&cost::OVERHEAD, &[], shares.iter().sum::<f64>() / shares.len() as f64);
        }
    }

    fn direct(&self, worker: &Worker, allowance: &Allowance) {
        let events = allowance.events.step;
        let stacks = allowance.stacks.step;
        let sampling = Sampling { events, stacks, interval: self.settings.interval };
        let old = worker
            .direct(Directive {
                detail: allowance.detail,
                is_on_trial: allowance.is_on_trial,
                sampling,
            })
            .sampling;
        let collector = worker.name;
        let reason = "to keep the agent within its CPU budget";
        match events {
            _ if events == old.events => {}
            0 => info!(collector, "collector sees every event again"),
            _ => info!(collector, "collector samples 1 in {} events, {reason}", 1 << events),
        }
        if stacks > old.stacks {
            info!(collector, "collector takes fewer stacks, {reason}");
        }
    }

    pub fn supervise(&self, runtime: &Runtime) -> ! {
        let Runtime { workers, services } = runtime;
        let allowance = |worker: &Worker| {
            let collector = worker.collector();
            Allowance::new(
                collector.priority(),
                collector.lean(services).is_some(),
                collector.thinning_steps(),
            )
        };
        let budget = self.settings.budget().unwrap_or(f64::INFINITY);
        let mut governor = Governor::new(budget, workers.iter().map(allowance).collect());
        let cost_reading = || CostReading {
            reading: self.read(runtime),
            threads: workers.iter().map(|worker| worker.heartbeat().cpu).collect(),
        };
        let mut last = cost_reading();
        let mut unjudged = Duration::ZERO;
        let mut trimmed = Moment::default();
        loop {
            pause(self.settings.interval);
            if last.reading.at.since(trimmed) >= TRIM_INTERVAL {
                trimmed = last.reading.at;
                #[cfg(target_env = "gnu")]
                crate::glibc::trim();
            }
            let next = cost_reading();
            // If the whole process was stopped, the collectors have yet to be heard from.
            if next.reading.at.since(last.reading.at) < self.settings.interval + SUSPENDED_AFTER {
                workers.iter().for_each(|worker| worker.restart_if_failed(next.reading.at));
            }
            let total = next.share_since(&last, |cost_reading| cost_reading.reading.total());
            let mut shares = lock(&self.shares);
            shares.push_front(total);
            shares.truncate(REPORTED);
            drop(shares);

            let has_loaded =
                workers.iter().any(|worker| worker.heartbeat().settled >= last.reading.at);
            unjudged = if has_loaded { unjudged + self.settings.interval } else { Duration::ZERO };
            if !has_loaded || unjudged > MAX_UNJUDGED {
                let parts = next.parts_since(&last, workers, &governor.allowances);
                governor.add(Sample { total, parts });
                workers
                    .iter()
                    .zip(&governor.allowances)
                    .for_each(|(worker, allowance)| self.direct(worker, allowance));
            }
            last = next;
        }
    }
}

impl CostReading {
    fn share_since(&self, last: &Self, pick: impl Fn(&Self) -> Duration) -> f64 {
        let elapsed = self.reading.at.since(last.reading.at).max(Duration::from_millis(1));
        pick(self).saturating_sub(pick(last)).div_duration_f64(elapsed) / online_cpus()
    }

    fn parts_since(&self, last: &Self, workers: &[Worker], allowances: &[Allowance]) -> Vec<Part> {
        let part = |(index, worker): (usize, &Worker)| {
            let kernel =
                self.share_since(last, |cost_reading| cost_reading.reading.kernel(worker.name));
            let wants_symbols =
                allowances[index].detail == Detail::Full && worker.collector().wants_user_symbols();
            let symbols = if wants_symbols {
                self.share_since(last, |cost_reading| cost_reading.reading.symbols)
            } else {
                0.0
            };
            let all = kernel
                + symbols
                + self.share_since(last, |cost_reading| cost_reading.threads[index]);
            let is_measuring = worker.state().is_some_and(|state| state.is_measuring());
            Part { is_measuring, kernel, symbols, all }
        };
        workers.iter().enumerate().map(part).collect()
    }
}
