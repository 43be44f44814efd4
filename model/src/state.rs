//! The states that a thread's time is divided into.

use std::{
    collections::BTreeMap,
    ops::{AddAssign, Index, IndexMut},
};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// What a state means for the workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Class {
    Working,
    /// It has work, and the kernel holds it back.
    Stalled,
    /// The kernel can't tell a stall from idleness.
    Waiting,
    Idle,
}

impl Class {
    pub const ALL: [Self; 4] = [Self::Working, Self::Stalled, Self::Waiting, Self::Idle];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Working => "working",
            Self::Stalled => "stalled",
            Self::Waiting => "waiting",
            Self::Idle => "idle",
        }
    }
}

macro_rules! states {
    ($($state:ident $name:literal $class:ident $meaning:literal,)*) => {
        /// Every instant of a thread belongs to one of these. Where two fit, the earlier wins.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum ThreadState {
            $(#[doc = $meaning] #[serde(rename = $name)] $state,)*
        }

        impl ThreadState {
            pub const ALL: [Self; Self::COUNT] = [$(Self::$state),*];
            pub const COUNT: usize = [$($name),*].len();

            pub const fn name(self) -> &'static str {
                match self { $(Self::$state => $name,)* }
            }

            /// Completes the sentence "the thread is ...".
            pub const fn meaning(self) -> &'static str {
                match self { $(Self::$state => $meaning,)* }
            }

            pub const fn class(self) -> Class {
                match self { $(Self::$state => Class::$class,)* }
            }
        }
    };
}

states! {
    Running "running" Working "on a CPU",
    Runqueue "runqueue" Stalled "waiting for a CPU",
    Throttled "throttled" Stalled "held back by a CPU quota",
    Memory "memory" Stalled "waiting for memory (page faults, reclaim)",
    Io "io" Stalled "waiting for a disk, NFS or FUSE",
    Kernel "kernel" Stalled "in an uninterruptible kernel wait",
    Futex "futex" Waiting "on a futex (a mutex, or a pool with no work)",
    FileLock "file_lock" Waiting "waiting for a file lock",
    Socket "socket" Waiting "in a blocking socket call",
    Pipe "pipe" Waiting "on a pipe or terminal",
    Poll "poll" Idle "waiting for events (epoll, poll, accept)",
    Sleep "sleep" Idle "asleep on a timer or a signal",
    Child "child" Idle "waiting for a child process",
    Other "other" Idle "stopped, frozen or in some other wait",
}

/// Seconds in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ByState(pub [f64; ThreadState::COUNT]);

impl ByState {
    /// The states that have any time.
    pub fn iter(&self) -> impl Iterator<Item = (ThreadState, f64)> + use<> {
        ThreadState::ALL.into_iter().zip(self.0).filter(|&(_, seconds)| seconds > 0.0)
    }

    pub fn total(&self) -> f64 {
        self.0.iter().sum()
    }

    pub fn in_class(&self, class: Class) -> f64 {
        let states = ThreadState::ALL.into_iter().filter(|state| state.class() == class);
        states.map(|state| self[state]).sum()
    }

    /// The time with work to do.
    pub fn active(&self) -> f64 {
        self.in_class(Class::Working) + self.in_class(Class::Stalled)
    }

    /// The states of a class that have any time, longest first.
    pub fn longest(&self, class: Class) -> Vec<(ThreadState, f64)> {
        let mut states: Vec<_> = self.iter().filter(|(state, _)| state.class() == class).collect();
        states.sort_by(|a, b| b.1.total_cmp(&a.1));
        states
    }
}

impl Index<ThreadState> for ByState {
    type Output = f64;

    fn index(&self, state: ThreadState) -> &f64 {
        &self.0[state as usize]
    }
}

impl IndexMut<ThreadState> for ByState {
    fn index_mut(&mut self, state: ThreadState) -> &mut f64 {
        &mut self.0[state as usize]
    }
}

impl AddAssign<&Self> for ByState {
    fn add_assign(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, seconds)| *sum += seconds);
    }
}

impl FromIterator<(ThreadState, f64)> for ByState {
    fn from_iter<I: IntoIterator<Item = (ThreadState, f64)>>(times: I) -> Self {
        let mut sum = Self::default();
        times.into_iter().for_each(|(state, seconds)| sum[state] += seconds);
        sum
    }
}

/// By name, so that a recording outlasts a new state.
impl Serialize for ByState {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for ByState {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(BTreeMap::deserialize(deserializer)?.into_iter().collect())
    }
}
