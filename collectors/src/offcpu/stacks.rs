//! Turns the waits that kept their stack into weighted samples.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_ebpf::offcpu::{ALL_FRAMES, ThreadInfo, Wait, WorkloadId};
use stallscope_model::{Doer, Moment, Role, Sample, Span, Stack, ThreadState};

use super::model_state;
use crate::platform::{
    clock,
    symbols::{Content, Learner, Process, Symbols, UserFrames},
    workload::{Resolver, Workload},
};

/// One state's part of a wait.
#[derive(Debug, PartialEq)]
struct Part {
    state: ThreadState,
    start: u64,
    end: u64,
    /// In nanoseconds, and including the waits that sampling passed over.
    weight: f64,
}

fn parts(wait: &Wait) -> impl Iterator<Item = Part> {
    let scale = (wait.threshold as f64 / wait.score.max(1) as f64).max(wait.weight as f64);
    let mut end = wait.end;
    [
        (ThreadState::Runqueue, wait.interval.queued),
        (ThreadState::Throttled, wait.interval.throttled),
        (model_state(wait.state), wait.interval.own),
    ]
    .into_iter()
    .filter(|&(state, length)| length > 0 && (state != ThreadState::Running || wait.is_on_cpu != 0))
    .map(move |(state, length)| {
        let part =
            Part { state, start: end.saturating_sub(length), end, weight: length as f64 * scale };
        end = part.start;
        part
    })
}

#[derive(PartialEq, Eq, Hash)]
struct Key {
    workload_id: WorkloadId,
    state: ThreadState,
    stack: usize,
    name: [u8; 16],
    is_long_run: bool,
    waker: u32,
    /// The start of a wait that began before this batch, which stays a sample of its own.
    began: Option<u64>,
}

struct Pending {
    stack: Arc<Stack>,
    waker: ThreadInfo,
    part: Part,
}

pub struct Stacks {
    pub symbols: Arc<Symbols>,
    learner: Arc<dyn Learner>,
    batch_start: Moment,
    pending: FxHashMap<Key, Pending>,
}

impl Stacks {
    pub fn new(symbols: Arc<Symbols>, learner: Arc<dyn Learner>) -> Self {
        Self { symbols, learner, batch_start: clock::now(), pending: FxHashMap::default() }
    }

    /// Naming starts at once, while the process is likely alive.
    fn stack(&self, wait: &Wait, rest: &[u8]) -> Option<Arc<Stack>> {
        let (listed, copy) = rest.split_at(rest.len().min(ALL_FRAMES * 8));
        let mut frames = [0_u64; ALL_FRAMES];
        bytemuck::cast_slice_mut(&mut frames)[..listed.len()].copy_from_slice(listed);
        let (kernel, frames) = frames.split_at_checked(wait.kernel_depth as usize)?;
        let (addresses, frames) = frames.split_at_checked(wait.user_depth as usize)?;
        let process =
            Process { pid: wait.thread_info.pid, start: wait.process_start, execs: wait.execs };
        let python = frames.get(..wait.python_depth as usize)?;
        let user = UserFrames { process, addresses, walk: wait.walk, python };
        Some(match copy {
            [] => self.symbols.stack_with(kernel, user),
            _ => self.symbols.unwind(
                kernel,
                user,
                (&wait.registers, Content::Copy(copy)),
                &self.learner,
            ),
        })
    }

    /// Takes a wait, and what follows it in its record.
    pub fn add(&mut self, wait: &Wait, rest: &[u8]) -> Option<Arc<Stack>> {
        let stack = self.stack(wait, rest)?;
        for part in parts(wait) {
            let was_woken = part.state as u32 == wait.state;
            let key = Key {
                workload_id: wait.thread_info.workload_id,
                state: part.state,
                stack: Arc::as_ptr(&stack) as usize,
                name: wait.thread_info.name,
                is_long_run: wait.is_long_run != 0,
                waker: if was_woken { wait.waker.tid } else { 0 },
                began: (Moment::from_nanos(part.start) < self.batch_start).then_some(part.start),
            };
            self.pending
                .entry(key)
                .and_modify(|Pending { part: sum, .. }| {
                    sum.start = sum.start.min(part.start);
                    sum.end = sum.end.max(part.end);
                    sum.weight += part.weight;
                })
                .or_insert_with(|| Pending { stack: Arc::clone(&stack), waker: wait.waker, part });
        }
        Some(stack)
    }

    pub fn backlog(&self) -> usize {
        self.pending.len()
    }

    /// The samples of the batch that has this `end`.
    pub fn take(
        &mut self,
        end: Moment,
        resolver: &Resolver,
        watched: &FxHashSet<WorkloadId>,
    ) -> Vec<Sample<Arc<Workload>>> {
        self.batch_start = end;
        let mut roles = FxHashMap::default();
        std::mem::take(&mut self.pending)
            .into_iter()
            .filter_map(|(key, Pending { stack, waker, part })| {
                Some(Sample {
                    workload: resolver.in_scope(key.workload_id).or_else(|| {
                        resolver
                            .workload(key.workload_id)
                            .filter(|_| watched.contains(&key.workload_id))
                    })?,
                    doer: Doer {
                        role: Some(Arc::clone(
                            roles.entry(key.name).or_insert_with(|| Role::name_of(&key.name)),
                        )),
                        is_long_run: key.is_long_run,
                    },
                    state: part.state,
                    stack,
                    seconds: part.weight / 1e9,
                    span: Span {
                        start: Moment::from_nanos(part.start),
                        end: Moment::from_nanos(part.end),
                    },
                    waker: resolver.waker(&waker).filter(|_| key.waker != 0),
                })
            })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use stallscope_ebpf::offcpu::Interval;

    use super::*;

    #[test]
    fn a_sampled_wait_stands_for_those_passed_over_and_a_long_one_for_itself() {
        let interval = Interval { own: 30, throttled: 0, queued: 10 };
        let wait =
            Wait { end: 100, interval, score: 40, state: ThreadState::Io as u32, ..Wait::zeroed() };
        let expected = |scale: f64| {
            [
                Part { state: ThreadState::Runqueue, start: 90, end: 100, weight: 10.0 * scale },
                Part { state: ThreadState::Io, start: 60, end: 90, weight: 30.0 * scale },
            ]
        };
        let kept =
            |threshold, weight| parts(&Wait { threshold, weight, ..wait }).collect::<Vec<_>>();
        assert_eq!(kept(200, 1), expected(5.0));
        assert_eq!(kept(20, 1), expected(1.0));
        assert_eq!(kept(200, 8), expected(8.0));
    }
}
