//! What a workload is called, in views and in labels.

use std::{
    borrow::Borrow,
    cmp::Ordering,
    fmt,
    hash::{Hash, Hasher},
    ops::Deref,
    sync::Arc,
};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Pod;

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

/// A workload's name, with what is known of it. It reads and compares as that name, so a
/// restarted container equals its former self.
#[derive(Clone)]
pub struct Identity(Arc<Facts>);

/// What a workload is. All else follows from this, so it is what a recording keeps.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Origin {
    /// Outside Kubernetes. For a process or a command, `path` is its name.
    Cgroup {
        path: Arc<str>,
        unit: Option<Arc<str>>,
        container_id: Option<Arc<str>>,
    },
    /// One that Docker or Podman has named.
    Container {
        path: Arc<str>,
        id: Arc<str>,
        engine: Arc<str>,
        name: Arc<str>,
    },
    PodContainer {
        path: Arc<str>,
        id: Arc<str>,
        name: Arc<str>,
        pod_path: Arc<str>,
        pod: Arc<Pod>,
    },
    Pod {
        path: Arc<str>,
        pod: Arc<Pod>,
    },
    /// What made this pod.
    Owner {
        pod: Arc<Pod>,
    },
}

struct Facts {
    origin: Origin,
    name: Arc<str>,
    labels: Labels,
    /// The pod of a container, or the owner of a pod.
    wider: Option<Identity>,
}

/// Labels without a value are left out.
fn labels(all: &[(&'static str, Option<&str>)]) -> Labels {
    all.iter().filter_map(|&(name, value)| Some((name, value?.into()))).collect()
}

fn pod_labels(pod: &Pod, name: Option<&str>, container: Option<&str>) -> Labels {
    labels(&[
        ("namespace", Some(&pod.namespace)),
        ("pod", name),
        ("container", container),
        ("owner", Some(&pod.owner)),
        ("owner_kind", pod.owner_kind.as_deref()),
    ])
}

impl Origin {
    fn name(&self) -> Arc<str> {
        match self {
            Self::Cgroup { path, .. } => Arc::clone(path),
            Self::Container { engine, name, .. } => format!("{engine}:{name}").into(),
            Self::PodContainer { pod, name, .. } => {
                format!("{}/{}/{name}", pod.namespace, pod.name).into()
            }
            Self::Pod { pod, .. } => format!("{}/{}", pod.namespace, pod.name).into(),
            Self::Owner { pod } => format!("{}/{}", pod.namespace, pod.owner).into(),
        }
    }

    fn labels(&self) -> Labels {
        match self {
            Self::Cgroup { path, unit, .. } => {
                labels(&[("cgroup", Some(path)), ("unit", unit.as_deref())])
            }
            Self::Container { path, name, .. } => {
                labels(&[("cgroup", Some(path)), ("container", Some(name))])
            }
            Self::PodContainer { pod, name, .. } => pod_labels(pod, Some(&pod.name), Some(name)),
            Self::Pod { pod, .. } => pod_labels(pod, Some(&pod.name), None),
            Self::Owner { pod } => pod_labels(pod, None, None),
        }
    }

    fn wider(&self) -> Option<Self> {
        match self.clone() {
            Self::PodContainer { pod_path, pod, .. } => Some(Self::Pod { path: pod_path, pod }),
            Self::Pod { pod, .. } => Some(Self::Owner { pod }),
            _ => None,
        }
    }
}

impl Identity {
    /// The name for what has none of its own. No path looks like it.
    pub const OVERFLOW: &str = "(overflow)";

    fn new(origin: Origin) -> Self {
        let wider = origin.wider().map(Self::new);
        Self(Arc::new(Facts { name: origin.name(), labels: origin.labels(), wider, origin }))
    }

    /// A cgroup outside Kubernetes.
    pub fn of_cgroup(path: &str, unit: Option<&str>, container_id: Option<&str>) -> Self {
        Self::new(Origin::Cgroup {
            path: path.into(),
            unit: unit.map(Into::into),
            container_id: container_id.map(Into::into),
        })
    }

    /// A container that Docker or Podman has named.
    pub fn of_container(path: &str, id: &str, engine: &str, name: &str) -> Self {
        Self::new(Origin::Container {
            path: path.into(),
            id: id.into(),
            engine: engine.into(),
            name: name.into(),
        })
    }

    /// A pod whose cgroup is `path`.
    pub fn of_pod(path: &str, pod: &Arc<Pod>) -> Self {
        Self::new(Origin::Pod { path: path.into(), pod: Arc::clone(pod) })
    }

    /// A container of this pod.
    pub fn with_container(self, path: &str, id: &str, name: &str) -> Self {
        let Origin::Pod { path: pod_path, pod } = self.0.origin.clone() else { return self };
        Self::new(Origin::PodContainer {
            path: path.into(),
            id: id.into(),
            name: name.into(),
            pod_path,
            pod,
        })
    }

    pub fn overflow() -> Self {
        Self::OVERFLOW.into()
    }

    /// Where its threads are. `None` for an owner, a process or a command.
    pub fn cgroup(&self) -> Option<&str> {
        match &self.0.origin {
            Origin::Cgroup { path, .. } => path.starts_with('/').then_some(path),
            Origin::Container { path, .. }
            | Origin::PodContainer { path, .. }
            | Origin::Pod { path, .. } => Some(path),
            Origin::Owner { .. } => None,
        }
    }

    pub fn container_id(&self) -> Option<&str> {
        match &self.0.origin {
            Origin::Cgroup { container_id, .. } => container_id.as_deref(),
            Origin::Container { id, .. } | Origin::PodContainer { id, .. } => Some(id),
            Origin::Pod { .. } | Origin::Owner { .. } => None,
        }
    }

    /// For an owner, it is any one of its pods.
    pub fn pod(&self) -> Option<&Arc<Pod>> {
        match &self.0.origin {
            Origin::PodContainer { pod, .. } | Origin::Pod { pod, .. } | Origin::Owner { pod } => {
                Some(pod)
            }
            Origin::Cgroup { .. } | Origin::Container { .. } => None,
        }
    }

    /// Whether its threads are a pod's, and in none of its containers. Those of Kata and gVisor are.
    pub fn is_sandbox(&self) -> bool {
        match &self.0.origin {
            Origin::Pod { .. } => true,
            // Where Kata puts all but the virtual CPUs, unless it has sandbox_cgroup_only.
            Origin::Cgroup { path, .. } => path.starts_with("/kata_overhead/"),
            _ => false,
        }
    }

    pub fn labels(&self) -> &Labels {
        &self.0.labels
    }

    pub fn label(&self, name: &str) -> Option<&str> {
        self.0.labels.iter().find(|(known, _)| *known == name).map(|(_, value)| &**value)
    }

    /// The pod or owner that it is a part of. Outside Kubernetes, itself.
    pub fn at(&self, level: Level) -> &Self {
        let own =
            if matches!(self.0.origin, Origin::Pod { .. }) { Level::Pod } else { Level::Container };
        match &self.0.wider {
            Some(wider) if own < level => wider.at(level),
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

/// Reports, which people read, have the name alone. Recordings have all that is known.
impl Serialize for Identity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.serialize_str(self)
        } else {
            self.0.origin.serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for Identity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Origin::deserialize(deserializer).map(Self::new)
    }
}
