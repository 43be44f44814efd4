//! Single threads and their waits. `W` is how a workload is known: collectors have a handle whose
//! name can still change, and everything after them has its [`Identity`].

use std::{
    borrow::Cow,
    hash::Hash,
    sync::{Arc, OnceLock},
    time::Duration,
};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{Class, Culprit, Doer, Identity, Moment, Span, Stack, ThreadState};

/// Its ids are those of the agent's PID namespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Thread<W = Identity> {
    pub name: String,
    pub tid: u32,
    pub pid: u32,
    pub workload: W,
}

impl<W> Thread<W> {
    pub fn in_workload<V>(&self, workload: V) -> Thread<V> {
        Thread { name: self.name.clone(), tid: self.tid, pid: self.pid, workload }
    }
}

/// The mount that a stuck thread waits for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    /// As the thread sees it.
    pub path: String,
    pub file_system: String,
    pub source: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FoundMount {
    #[serde(flatten)]
    pub mount: Mount,
    /// The cgroup of its FUSE daemon, if that is known. A cgroup namespace hides the path's start.
    #[serde(default)]
    pub daemon_cgroup: Option<String>,
}

/// Time that threads spent with one stack.
#[derive(Clone, Debug)]
pub struct Sample<W = Identity> {
    pub workload: W,
    pub state: ThreadState,
    pub stack: Arc<Stack>,
    pub doer: Doer,
    /// An unbiased estimate, where short waits were sampled.
    pub seconds: f64,
    /// What the time is spread over. A long wait starts before its batch does.
    pub span: Span,
    pub waker: Option<Thread<W>>,
}

/// A wait that has lasted long, and was still going on when it was last seen.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenWait<W = Identity> {
    pub thread: Thread<W>,
    pub state: ThreadState,
    pub seen: Moment,
    pub age: Duration,
    /// The wait began before the agent did, so `age` is a lower bound.
    pub predates_agent: bool,
    /// `None` if stacks are off.
    pub stack: Option<Arc<Stack>>,
    /// Filled in the background, if it waits for a file system that can be found.
    #[serde(with = "crate::late::optional")]
    pub mount: Option<Arc<OnceLock<FoundMount>>>,
}

impl<W> OpenWait<W> {
    /// Whether it is a stall, and not a wait for work.
    pub fn is_stuck(&self) -> bool {
        self.state.class() == Class::Stalled
    }

    /// Whether it is stuck, or waits for a file lock. The second is no stall by itself, since a
    /// pool's idle workers can queue for one.
    pub fn is_blocked(&self) -> bool {
        self.is_stuck() || self.state == ThreadState::FileLock
    }

    pub fn start(&self) -> Moment {
        self.seen.minus(self.age)
    }

    pub fn mount(&self) -> Option<&Mount> {
        Some(&self.mount.as_ref()?.get()?.mount)
    }

    /// The one of these workloads that serves the mount that it waits for.
    pub fn daemon<'a>(&self, known: impl Iterator<Item = &'a Identity>) -> Option<&'a Identity> {
        let seen = self.mount.as_ref()?.get()?.daemon_cgroup.as_deref()?;
        let end = seen.trim_start_matches("/..");
        let mut found = known.filter(|name| match name.cgroup() {
            Some(cgroup) if end.len() < seen.len() => !end.is_empty() && cgroup.ends_with(end),
            cgroup => cgroup == Some(seen),
        });
        found.next().filter(|_| found.next().is_none())
    }
}

/// A stall or a call, with all that happened inside it. It has no arguments, data or results.
#[derive(Clone, Debug)]
pub struct SlowEvent {
    pub name: Cow<'static, str>,
    pub thread: Thread,
    pub span: Span,
    /// Of its longest wait, if that was traced.
    pub state: Option<ThreadState>,
    /// Who had the CPU at one instant of that wait.
    pub culprit: Option<Culprit>,
    pub failure: Option<Cow<'static, str>>,
    pub stack: Option<Arc<Stack>>,
}

impl SlowEvent {
    /// Keeps the `most` that are longest, of as many workloads as may be.
    pub fn keep_longest(events: &mut Vec<Self>, most: usize) {
        events.sort_by_key(|event| std::cmp::Reverse(event.span.length()));
        keep_fairly(events, most, |event| event.thread.workload.clone());
    }
}

/// Keeps each group's first item, then each one's second, and so on, so that a flood hides nobody.
/// Those that are kept stay in their order.
pub fn keep_fairly<T, G: Hash + Eq>(items: &mut Vec<T>, most: usize, group: impl Fn(&T) -> G) {
    let mut counts = FxHashMap::<G, usize>::default();
    let mut turns = Vec::new();
    for (index, item) in items.iter().enumerate() {
        let count = counts.entry(group(item)).or_default();
        *count += 1;
        turns.push((*count, index));
    }
    let mut sorted = turns.clone();
    sorted.sort_unstable();
    if let Some(first_dropped) = sorted.get(most) {
        let mut turns = turns.iter();
        items.retain(|_| turns.next() < Some(first_dropped));
    }
}
