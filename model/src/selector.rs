//! How users say which workloads they mean.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Identity, Level, PodName};

/// A path from the cgroup root, such as `/system.slice`. It stands for its descendants too.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String")]
pub struct CgroupPath(String);

impl CgroupPath {
    /// A cgroup's path, then its parent's, and so on. The root is only its own ancestor.
    pub fn ancestors(cgroup: &str) -> impl Iterator<Item = &str> {
        std::iter::successors(Some(cgroup), |path| {
            path.rsplit_once('/').map(|(parent, _)| parent).filter(|parent| !parent.is_empty())
        })
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn contains(&self, path: &str) -> bool {
        self.0 == "/"
            || path
                .strip_prefix(&self.0)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

impl FromStr for CgroupPath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let steps: Vec<&str> =
            text.trim().split('/').filter(|step| !matches!(*step, "" | ".")).collect();
        if text.trim().is_empty() || steps.contains(&"..") {
            return Err(format!(
                "{text:?} is not a cgroup path; count it from the cgroup root, such as /system.slice"
            ));
        }
        Ok(Self(format!("/{}", steps.join("/"))))
    }
}

impl TryFrom<String> for CgroupPath {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for CgroupPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Docker shows this much of a container's id.
const SHORT_ID: usize = 12;

#[derive(Clone, Debug)]
pub enum Selector {
    Cgroup(CgroupPath),
    Pod(PodName),
    Owner(PodName),
    /// Its name, with or without its pod's and namespace before it, or the start of its id.
    Container(String),
    /// A systemd unit. `.service` may be left out.
    Unit(String),
}

impl Selector {
    pub fn contains(&self, workload: &Identity) -> bool {
        self.cgroup_around(workload).is_some()
    }

    /// If it selects this workload: the pod's, container's or unit's cgroup that it does so by.
    pub fn cgroup_around<'a>(&'a self, workload: &'a Identity) -> Option<&'a str> {
        let pod_cgroup = || workload.at(Level::Pod).cgroup();
        match self {
            Self::Cgroup(top) => {
                top.contains(workload.cgroup().unwrap_or(workload)).then(|| top.as_str())
            }
            Self::Pod(name) => workload
                .pod()
                .filter(|pod| name.is(&pod.namespace, &pod.name))
                .and_then(|_| pod_cgroup()),
            Self::Owner(name) => workload
                .pod()
                .filter(|pod| name.is(&pod.namespace, &pod.owner))
                .and_then(|_| pod_cgroup()),
            Self::Container(text) => {
                let id = workload.container_id()?;
                let start =
                    workload.strip_suffix(text).filter(|_| workload.label("container").is_some());
                let has_name =
                    start.is_some_and(|start| start.is_empty() || start.ends_with(['/', ':']));
                workload
                    .cgroup()
                    .filter(|_| has_name || text.len() >= SHORT_ID && id.starts_with(text))
            }
            Self::Unit(text) => CgroupPath::ancestors(workload.cgroup()?).find(|cgroup| {
                let unit = cgroup.rsplit('/').next().unwrap_or_default();
                unit == text && unit.contains('.') || unit.strip_suffix(".service") == Some(text)
            }),
        }
    }

    /// The flag and the parameter that give it.
    pub fn noun(&self) -> &'static str {
        match self {
            Self::Cgroup(_) => "cgroup",
            Self::Pod(_) => "pod",
            Self::Owner(_) => "owner",
            Self::Container(_) => "container",
            Self::Unit(_) => "unit",
        }
    }

    pub fn namespace(&self) -> Option<&str> {
        match self {
            Self::Pod(name) | Self::Owner(name) => name.namespace.as_deref(),
            _ => None,
        }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cgroup(path) => path.fmt(f),
            Self::Pod(name) | Self::Owner(name) => name.fmt(f),
            Self::Container(text) | Self::Unit(text) => text.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_holds_its_descendants_but_not_a_longer_name() {
        let path: CgroupPath = "system.slice//".parse().unwrap();
        assert!(path.contains("/system.slice") && path.contains("/system.slice/a.service"));
        assert!(!path.contains("/system.slice2") && !path.contains("/"));
        assert!("/a/../b".parse::<CgroupPath>().is_err());
    }
}
