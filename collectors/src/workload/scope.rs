//! Which threads the user asked about.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use stallscope_ebpf::owner::Audience;

/// A path from the cgroup root, such as `/system.slice`. It stands for its descendants too.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String")]
pub struct CgroupPath(String);

impl CgroupPath {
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

crate::from_text!(CgroupPath);

impl fmt::Display for CgroupPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Threads outside the scope have no metrics and give no stacks, but can be named as culprits.
#[derive(Clone, Debug)]
pub enum Scope {
    Node,
    Cgroups(Vec<CgroupPath>),
    /// One process, as one workload called `name`.
    Process {
        pid: u32,
        name: String,
    },
    /// The processes that this thread will start, and their descendants, as one workload.
    ChildrenOf {
        tid: u32,
        name: String,
    },
}

impl Scope {
    /// The most subtrees that a scope can have.
    pub const MAX_CGROUPS: usize = 100;

    /// No paths mean the whole node.
    pub fn of(paths: Vec<CgroupPath>) -> Self {
        if paths.is_empty() || paths.iter().any(|path| path.0 == "/") {
            Self::Node
        } else {
            Self::Cgroups(paths)
        }
    }

    /// The scope as programs get it.
    pub(crate) fn audience(&self) -> Audience {
        let node = Audience { agent_pid: std::process::id(), ..Audience::default() };
        match *self {
            Self::Node => node,
            Self::Cgroups(_) => Audience { scoped: 1, ..node },
            Self::Process { pid, .. } => Audience { follow_process: pid, ..node },
            Self::ChildrenOf { tid, .. } => Audience { follow_children_of: tid, ..node },
        }
    }

    /// Whether any part of this subtree is in scope.
    pub fn overlaps(&self, path: &CgroupPath) -> bool {
        self.contains_cgroup(&path.0)
            || matches!(self, Self::Cgroups(tops) if tops.iter().any(|top| path.contains(&top.0)))
    }

    pub fn contains_cgroup(&self, path: &str) -> bool {
        match self {
            Self::Node => true,
            Self::Cgroups(tops) => tops.iter().any(|top| top.contains(path)),
            Self::Process { .. } | Self::ChildrenOf { .. } => false,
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
