//! Decides what a cgroup is called, from its path and what the directory knows so far.

use std::time::Duration;

use stallscope_model::Identity;

use super::{
    Container,
    directory::{Api, DirectoryState},
    layout::{Mark, marks},
};

/// A container has threads before anything names it. Its figures wait this long for a name.
pub const NAME_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visibility {
    Shown,
    /// A part of a pod that is no container and does next to nothing, such as the pause container.
    /// It has no figures of its own, but its pod can be a culprit.
    Quiet,
    /// In a namespace that is left out, or perhaps so. It is named nowhere.
    Hidden,
}

/// How much is known, and so what waiting could still bring.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum NameDetail {
    Path,
    /// The pod, from the node's files, and not the container.
    GuessedPod,
    Pod,
    /// The container too.
    GuessedOwner,
    All,
}

#[derive(Clone, Debug)]
pub struct Naming {
    pub identity: Identity,
    pub visibility: Visibility,
    /// A better name is likely soon, so no series should be made under this one.
    pub is_awaited: bool,
    /// The same, for the name of its owner alone.
    pub is_owner_awaited: bool,
    pub(super) depth: NameDetail,
}

impl Naming {
    fn new(identity: Identity, depth: NameDetail) -> Self {
        let visibility = Visibility::Shown;
        Self { identity, visibility, is_awaited: false, is_owner_awaited: false, depth }
    }

    /// From the path alone.
    pub(super) fn of_path(path: &str) -> Self {
        let marks = marks(path);
        let identity = match marks.last() {
            Some((_, Mark::Unit(unit))) => Identity::of_cgroup(path, Some(unit), None),
            Some((_, Mark::Container(id))) => Identity::of_cgroup(path, None, Some(id)),
            _ => path.into(),
        };
        let is_all = marks.iter().all(|(_, mark)| matches!(mark, Mark::Unit(_)));
        Self::new(identity, if is_all { NameDetail::All } else { NameDetail::Path })
    }

    /// The innermost container or pod that is known. A node may itself be a container.
    pub(super) fn look_up(path: &str, known: &DirectoryState) -> Option<Self> {
        let marks = marks(path);
        marks.iter().enumerate().rev().find_map(|(index, (top, mark))| match mark {
            Mark::Unit(_) | Mark::Monitor => None,
            Mark::Pod(uid) => {
                let pod = known.pod(uid)?;
                let depth =
                    if pod.owner_kind.is_some() { NameDetail::Pod } else { NameDetail::GuessedPod };
                Some(Self::new(Identity::of_pod(top, pod), depth))
            }
            Mark::Container(id) => {
                let pod_top = match marks[..index].last() {
                    Some((top, Mark::Pod(_))) => Some(*top),
                    _ => None,
                };
                match known.container(id)? {
                    Container::InPod { uid, name } => {
                        let pod = known.pod(uid)?;
                        let is_all = pod.owner_kind.is_some() || known.api == Api::Off;
                        let pod = Identity::of_pod(pod_top.unwrap_or(top), pod);
                        let depth = if is_all { NameDetail::All } else { NameDetail::GuessedOwner };
                        Some(Self::new(pod.with_container(top, id, name), depth))
                    }
                    // Docker and CRI-O keep a pod's sandbox among their containers.
                    Container::Alone { .. } if pod_top.is_some() => None,
                    Container::Alone { engine, name } => Some(Self::new(
                        Identity::of_container(top, id, engine, name),
                        NameDetail::All,
                    )),
                }
            }
        })
    }
}

#[cfg(test)]
mod tests;
