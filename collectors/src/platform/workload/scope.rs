//! Which threads the user asked about.

use stallscope_ebpf::workload::ScopeFilter;
use stallscope_model::CgroupPath;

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
        if paths.is_empty() || paths.iter().any(|path| path.as_str() == "/") {
            Self::Node
        } else {
            Self::Cgroups(paths)
        }
    }

    /// The scope as programs get it.
    pub(crate) fn scope_filter(&self) -> ScopeFilter {
        let node = ScopeFilter { agent_pid: std::process::id(), ..ScopeFilter::default() };
        match *self {
            Self::Node => node,
            Self::Cgroups(_) => ScopeFilter { scoped: 1, ..node },
            Self::Process { pid, .. } => ScopeFilter { follow_process: pid, ..node },
            Self::ChildrenOf { tid, .. } => ScopeFilter { follow_children_of: tid, ..node },
        }
    }

    /// Whether any part of this subtree is in scope.
    pub fn overlaps(&self, path: &CgroupPath) -> bool {
        self.contains_cgroup(path.as_str())
            || matches!(self, Self::Cgroups(roots) if roots.iter().any(|top| path.contains(top.as_str())))
    }

    pub fn contains_cgroup(&self, path: &str) -> bool {
        match self {
            Self::Node => true,
            Self::Cgroups(roots) => roots.iter().any(|top| top.contains(path)),
            Self::Process { .. } | Self::ChildrenOf { .. } => false,
        }
    }
}
