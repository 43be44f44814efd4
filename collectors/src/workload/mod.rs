//! Workload identity: a container, a systemd unit or another cgroup.

mod cgroups;
mod cpu;
mod mounts;
mod owners;
mod scope;
mod tops;
mod tree;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

pub use cpu::{CpuControls, Quota};
pub use mounts::Mounts;
pub use scope::{CgroupPath, Scope};
pub(crate) use {cgroups::Cgroups, owners::Owners, tops::Tops};

use crate::model::Moment;

/// One life of a cgroup. If it is made again, that is another `Workload` with the same name.
#[derive(Debug)]
pub struct Workload {
    /// A cgroup's path, with bytes that aren't UTF-8 as `\xNN`.
    pub name: Arc<str>,
    pub parent: Option<Arc<Workload>>,
    /// When it first held a thread. `None` if that was before the agent started.
    pub appeared: Option<Moment>,
    removed: OnceLock<Moment>,
}

impl Workload {
    /// The name for what has none of its own. No path looks like it.
    pub const OVERFLOW: &str = "(overflow)";

    pub fn new(name: &str, parent: Option<Arc<Self>>, appeared: Option<Moment>) -> Arc<Self> {
        Arc::new(Self { name: name.into(), parent, appeared, removed: OnceLock::new() })
    }

    pub fn removed(&self) -> Option<Moment> {
        self.removed.get().copied()
    }

    /// Whether it is, or was at its removal, younger than `age`.
    pub fn is_younger_than(&self, age: Duration, now: Moment) -> bool {
        self.appeared.is_some_and(|appeared| self.removed().unwrap_or(now).since(appeared) < age)
    }

    /// Itself or, if it was removed younger than `age`, its nearest ancestor that wasn't.
    pub fn or_survivor(self: &Arc<Self>, age: Duration) -> &Arc<Self> {
        match (&self.parent, self.removed()) {
            (Some(parent), Some(removed)) if self.is_younger_than(age, removed) => {
                parent.or_survivor(age)
            }
            _ => self,
        }
    }

    /// Only the first call counts.
    pub fn remove(&self, when: Moment) {
        let _ = self.removed.set(when);
    }
}

/// Text for bytes that a workload chose.
pub(crate) fn to_text(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    text
}
