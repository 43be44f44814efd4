//! What stacks say about the inside of a program: its locks, its garbage collector and its loops.

pub mod known;
mod sight;

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_model::{Frames, Identity, OpenWait, Period, ThreadState, Traffic, Waits};

use self::known::{Known, Meaning, TABLE, is_among, is_plumbing};
pub use self::sight::Sight;
use crate::ratio;

/// A wait is told by this many of its innermost user frames.
const DEPTH: usize = 16;
/// Threads that wait inside their program, on average. Fewer can't get a diagnosis.
const FLOOR: f64 = 0.15;
/// A function speaks for some stacks if it is in this share of their time.
const MOST: f64 = 0.6;

/// Innermost first.
pub fn functions(frames: &Frames) -> impl Iterator<Item = &str> + Clone {
    frames.frames.iter().filter(|frame| !frame.is_kernel).map(|frame| &*frame.function)
}

/// The well-known functions that bear on a stack in this state, innermost first, with their depths.
fn landmarks(state: ThreadState, frames: &Frames) -> impl Iterator<Item = (usize, &'static Known)> {
    let is_running = state == ThreadState::Running;
    let depth = match state {
        ThreadState::Running => usize::MAX,
        ThreadState::Futex | ThreadState::Poll => DEPTH,
        _ => 0,
    };
    let functions = functions(frames).take(depth).enumerate();
    functions.filter_map(move |(depth, function)| Some((depth, known::find(function, is_running)?)))
}

/// The outermost with this meaning, and its depth.
pub fn landmark(waits: &Waits, means: Meaning) -> Option<(usize, &'static Known)> {
    landmarks(waits.state, waits.frames()).filter(|(_, known)| known.means == means).last()
}

/// The lock that it waits for, and the function that asked for it, if that has a name.
pub fn lock(waits: &Waits) -> Option<(&'static Known, Option<&str>)> {
    let (depth, known) =
        landmark(waits, Meaning::Lock).filter(|_| landmark(waits, Meaning::Internal).is_none())?;
    let caller = functions(waits.frames()).skip(depth + 1).find(|name| !is_plumbing(name));
    Some((known, caller.filter(|name| !is_among(&TABLE.generated, name))))
}

pub fn frame_above_lock(waits: &Waits) -> Option<&str> {
    functions(waits.frames()).nth(landmark(waits, Meaning::Lock)?.0 + 1)
}

pub fn is_for_lock(wait: &OpenWait) -> bool {
    let frames = wait.stack.as_ref().and_then(|stack| stack.frames());
    let mut all = frames.into_iter().flat_map(|frames| landmarks(wait.state, frames));
    all.any(|(_, known)| known.means == Meaning::Lock)
}

/// Whether it is in the kernel, for a socket or to look for events.
pub fn is_serving(waits: &Waits) -> bool {
    let mut kernel = waits.frames().frames.iter().filter(|frame| frame.is_kernel);
    kernel.any(|frame| is_among(&TABLE.serving, &frame.function))
}

/// A JVM's threads sleep on a futex.
pub fn state(waits: &Waits) -> ThreadState {
    landmark(waits, Meaning::Sleep).map_or(waits.state, |_| ThreadState::Sleep)
}

/// Where some threads are.
#[derive(Clone, Copy, PartialEq)]
pub enum Place<'a> {
    Function(&'a str),
    /// In code that a runtime has generated, and not named.
    Generated,
    Unknown,
}

impl<'a> Place<'a> {
    /// The innermost function that tells something, and that most of their time is in.
    pub fn of(stacks: &[&'a Waits]) -> Self {
        let mut times = FxHashMap::<&str, f64>::default();
        for waits in stacks {
            let names: FxHashSet<_> = functions(waits.frames()).collect();
            names.into_iter().for_each(|name| *times.entry(name).or_default() += waits.seconds);
        }
        let floor = MOST * stacks.iter().map(|waits| waits.seconds).sum::<f64>();
        let common = |waits: &&'a Waits| {
            // A blocked thread's innermost function only makes the system call.
            let wrapper = usize::from(waits.state > ThreadState::Memory);
            functions(waits.frames())
                .skip(wrapper)
                .filter(|name| times[name] >= floor)
                .collect::<Vec<_>>()
        };
        let common = stacks.iter().map(common).max_by_key(Vec::len).unwrap_or_default();
        let is_nameless = |name: &str| name.starts_with('[') && !is_among(&TABLE.generated, name);
        let telling = common.iter().find(|name| is_among(&TABLE.telling, name));
        let any = || common.iter().find(|name| !is_nameless(name) && !is_plumbing(name));
        match telling.or_else(any) {
            Some(name) if is_among(&TABLE.generated, name) => Self::Generated,
            Some(name) => Self::Function(name),
            None => Self::Unknown,
        }
    }

    pub fn function(self) -> Option<&'a str> {
        match self {
            Self::Function(name) => Some(name),
            Self::Generated | Self::Unknown => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Runtime {
    Go,
    Java,
    Node,
    Python,
}

impl Runtime {
    pub fn of(frames: &Frames) -> Option<Self> {
        functions(frames).find_map(|name| match name {
            _ if name.starts_with("runtime.") => Some(Self::Go),
            _ if name.starts_with("Thread::call_run") || name.starts_with("JavaThread::") => {
                Some(Self::Java)
            }
            _ if name.starts_with("node::") => Some(Self::Node),
            _ if name.ends_with(".py)") => Some(Self::Python),
            _ => None,
        })
    }

    /// How to get names for the code that it generates.
    pub fn naming(self) -> Option<&'static str> {
        match self {
            Self::Java => {
                Some("run java with -XX:+PreserveFramePointer, then jcmd PID Compiler.perfmap")
            }
            Self::Node => Some("run node with --perf-basic-prof --interpreted-frames-native-stack"),
            Self::Go | Self::Python => None,
        }
    }

    /// Its waits that look like idleness.
    pub fn hidden(self) -> Option<&'static str> {
        match self {
            Self::Go => Some("waits of goroutines for each other"),
            Self::Java => Some("waits for locks of java.util.concurrent"),
            Self::Python => Some("waits for a threading.Lock"),
            Self::Node => None,
        }
    }
}

/// How much is amiss inside a workload, in threads or requests on average.
#[derive(Clone, Copy, Default)]
pub struct Suspicion {
    /// For a lock, or for memory from a collected heap.
    pub waiting: f64,
    pub slow_answers: f64,
}

impl Suspicion {
    /// Whether neither figure is `step` times that of the other.
    pub fn is_like(self, other: Self, step: f64) -> bool {
        let is_near = |a: f64, b: f64, floor: f64| a.max(b) < step * a.min(b).max(floor);
        is_near(self.waiting, other.waiting, FLOOR)
            && is_near(self.slow_answers, other.slow_answers, Traffic::SLOW)
    }
}

/// The workloads whose stacks could give a diagnosis.
pub fn suspects(period: &Period) -> FxHashMap<&Identity, Suspicion> {
    let length = period.length().as_secs_f64();
    let ended = period
        .stacks
        .iter()
        .map(|waits| (&waits.workload, waits.state, Some(waits.frames()), waits.seconds));
    let open = period.open_waits.iter().map(|wait| {
        let frames = wait.stack.as_ref().and_then(|stack| stack.frames());
        (&wait.thread.workload, wait.state, frames, period.part_of(wait).as_secs_f64())
    });
    let is_telling =
        |(_, known): (_, &Known)| matches!(known.means, Meaning::Lock | Meaning::Allocation);
    let mut all = FxHashMap::<&Identity, Suspicion>::default();
    for (name, state, frames, seconds) in ended.chain(open) {
        if state != ThreadState::Running
            && frames.is_some_and(|frames| landmarks(state, frames).any(is_telling))
        {
            all.entry(name).or_default().waiting += ratio(seconds, length);
        }
    }
    for (name, traffic) in &period.traffic {
        all.entry(name).or_default().slow_answers = ratio(traffic.answers.waited(), length);
    }
    all.retain(|_, one| one.waiting > FLOOR || one.slow_answers > Traffic::SLOW);
    all
}
