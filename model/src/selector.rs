//! How users say which workloads they mean.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Identity, PodName};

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

#[derive(Clone, Debug)]
pub enum Selector {
    Cgroup(CgroupPath),
    Pod(PodName),
}

impl Selector {
    pub fn contains(&self, workload: &Identity) -> bool {
        match self {
            Self::Cgroup(top) => top.contains(workload.cgroup().unwrap_or(workload)),
            Self::Pod(name) => workload.pod().is_some_and(|pod| pod.is(name)),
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
