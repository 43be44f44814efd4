//! What a workload is called, in views and in labels.

use std::{
    borrow::Borrow,
    cmp::Ordering,
    fmt,
    hash::{Hash, Hasher},
    ops::Deref,
    sync::Arc,
};

use serde::{Serialize, Serializer};

use super::{
    Pod, Workload,
    layout::{Mark, marks},
};

/// How finely pods are told apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    #[default]
    Container,
    Pod,
    Owner,
}

/// The names and values of the labels that tell a workload's series from others'.
pub type Labels = Arc<[(&'static str, Arc<str>)]>;

/// A workload's name, with what is known of it. It reads, compares and serialises as that name, so
/// a restarted container equals its former self.
#[derive(Clone)]
pub struct Identity(Arc<Facts>);

#[derive(Default)]
struct Facts {
    name: Arc<str>,
    cgroup: Option<Arc<str>>,
    container_id: Option<Arc<str>>,
    pod: Option<Arc<Pod>>,
    labels: Labels,
    level: Level,
    wider: Option<Identity>,
}

/// Labels without a value are left out.
fn labels(all: &[(&'static str, Option<&str>)]) -> Labels {
    all.iter().filter_map(|&(name, value)| Some((name, value?.into()))).collect()
}

impl Identity {
    /// A cgroup outside Kubernetes.
    pub(super) fn of_cgroup(path: &str, unit: Option<&str>, container_id: Option<&str>) -> Self {
        Self(Arc::new(Facts {
            name: path.into(),
            cgroup: path.starts_with('/').then(|| path.into()),
            container_id: container_id.map(Into::into),
            labels: labels(&[("cgroup", Some(path)), ("unit", unit)]),
            ..Facts::default()
        }))
    }

    /// A container that Docker or Podman has named.
    pub(super) fn of_container(path: &str, id: &str, engine: &str, name: &str) -> Self {
        Self(Arc::new(Facts {
            name: format!("{engine}:{name}").into(),
            cgroup: Some(path.into()),
            container_id: Some(id.into()),
            labels: labels(&[("cgroup", Some(path)), ("container", Some(name))]),
            ..Facts::default()
        }))
    }

    /// A pod whose cgroup is `path`.
    pub(super) fn of_pod(path: &str, pod: &Arc<Pod>) -> Self {
        let owner = Self::in_kubernetes(pod, Level::Owner, None);
        Self(Arc::new(Facts {
            cgroup: Some(path.into()),
            wider: Some(Self(Arc::new(owner))),
            ..Self::in_kubernetes(pod, Level::Pod, None)
        }))
    }

    /// A container of this pod.
    pub(super) fn with_container(self, path: &str, id: &str, name: &str) -> Self {
        let Some(pod) = self.pod() else { return self };
        let facts = Self::in_kubernetes(pod, Level::Container, Some(name));
        Self(Arc::new(Facts {
            cgroup: Some(path.into()),
            container_id: Some(id.into()),
            wider: Some(self),
            ..facts
        }))
    }

    fn in_kubernetes(pod: &Arc<Pod>, level: Level, container: Option<&str>) -> Facts {
        let own = (level < Level::Owner).then_some(&*pod.name);
        let steps = [Some(&*pod.namespace), own.or(Some(&pod.owner)), container];
        Facts {
            name: steps.into_iter().flatten().collect::<Vec<_>>().join("/").into(),
            pod: Some(Arc::clone(pod)),
            labels: labels(&[
                ("namespace", Some(&pod.namespace)),
                ("pod", own),
                ("container", container),
                ("owner", Some(&pod.owner)),
                ("owner_kind", pod.owner_kind.as_deref()),
            ]),
            level,
            ..Facts::default()
        }
    }

    pub fn overflow() -> Self {
        Workload::OVERFLOW.into()
    }

    /// Where its threads are. `None` for an owner, a process or a command.
    pub fn cgroup(&self) -> Option<&str> {
        self.0.cgroup.as_deref()
    }

    pub fn container_id(&self) -> Option<&str> {
        self.0.container_id.as_deref()
    }

    /// For an owner, it is any one of its pods.
    pub fn pod(&self) -> Option<&Arc<Pod>> {
        self.0.pod.as_ref()
    }

    /// From its path, if nothing names its pod. That of a static pod has only a hash.
    pub fn pod_uid(&self) -> Option<String> {
        if let Some(pod) = self.pod() {
            return pod.uid.clone();
        }
        let mut uids = marks(self.cgroup()?).into_iter().filter_map(|(_, mark)| match mark {
            Mark::Pod(uid) => Some(uid),
            _ => None,
        });
        uids.next_back().filter(|uid| uid.contains('-'))
    }

    pub fn labels(&self) -> &Labels {
        &self.0.labels
    }

    pub fn label(&self, name: &str) -> Option<&str> {
        self.0.labels.iter().find(|(known, _)| *known == name).map(|(_, value)| &**value)
    }

    /// The pod or owner that it is a part of. Outside Kubernetes, itself.
    pub fn at(&self, level: Level) -> &Self {
        match &self.0.wider {
            Some(wider) if self.0.level < level => wider.at(level),
            _ => self,
        }
    }
}

/// What has nothing but a name or a path.
impl From<&str> for Identity {
    fn from(name: &str) -> Self {
        Self::of_cgroup(name, None, None)
    }
}

impl Deref for Identity {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0.name
    }
}

impl Borrow<str> for Identity {
    fn borrow(&self) -> &str {
        self
    }
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || **self == **other
    }
}

impl Eq for Identity {}

impl PartialOrd for Identity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Identity {
    fn cmp(&self, other: &Self) -> Ordering {
        (**self).cmp(&**other)
    }
}

impl Hash for Identity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}

impl Serialize for Identity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}
