//! What stallscope measures, as plain values. Nothing here asks a kernel, a clock or a file system.

mod blame;
mod branch;
mod callers;
mod controls;
mod histogram;
mod identity;
mod late;
mod narrow;
mod period;
mod pod;
pub mod recording;
mod resources;
mod selector;
mod stack;
mod stacks;
mod state;
mod thread;
mod time;
mod traffic;
mod usage;

pub use blame::{Blame, Culprit, CulpritKind, KERNEL_LOCKS};
pub use branch::{BranchProfile, BranchWorkload, Counts, Edge, Place, Site, keep_heaviest};
pub use controls::{Controls, Process, Quota, WeightFile};
pub use histogram::{Exemplar, Histogram};
pub use identity::{Identity, Labels, Level};
pub use period::{Coverages, Episode, Increment, NodeCpu, Period};
pub use pod::{Pod, PodName};
pub use resources::{Disk, DiskLimit, Load, Memory, MemoryLimit, Resources};
pub use selector::{CgroupPath, Selector};
pub use stack::{Frame, Frames, Stack};
pub use stacks::{Stacks, Waits};
pub use state::{ByState, Class, ThreadState};
pub use thread::{FoundMount, Mount, OpenWait, Sample, SlowEvent, Thread, keep_fairly};
pub use time::{Clocks, Coverage, Moment, Span};
pub use traffic::{Awaited, Call, SERVING, Split, Timings, Traffic};
pub use usage::{Interval, Usage};
