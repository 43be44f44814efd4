//! The cgroups that the kernel has named, by id.

use std::{sync::Arc, time::Duration};

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_ebpf::cgroups::CgroupId;
use stallscope_model::Moment;

use super::{Workload, to_text};

/// A removed cgroup keeps its name this long, for what collectors haven't handed in yet.
const RETENTION: Duration = Duration::from_secs(30);
/// A cgroup that nobody has asked about for this long is forgotten, in case its removal was lost.
const UNUSED: Duration = Duration::from_secs(3600);

struct Node {
    parent: CgroupId,
    name: Box<str>,
    appeared: Option<Moment>,
    removed: Option<Moment>,
    used: Moment,
    /// Made when first asked for, since children are named before their parents.
    workload: Option<Arc<Workload>>,
}

pub struct Tree {
    root: Arc<Workload>,
    nodes: FxHashMap<CgroupId, Node>,
}

impl Tree {
    pub fn new(root: Arc<Workload>) -> Self {
        Self { root, nodes: FxHashMap::default() }
    }

    /// `appeared` is `None` for a cgroup that is older than the agent.
    pub fn add(
        &mut self,
        id: CgroupId,
        parent: CgroupId,
        name: &[u8],
        appeared: Option<Moment>,
        now: Moment,
    ) {
        let new = || Node {
            parent,
            name: to_text(name).into(),
            appeared,
            removed: None,
            used: now,
            workload: None,
        };
        self.nodes.entry(id).or_insert_with(new).used = now;
    }

    pub fn remove(&mut self, id: CgroupId, now: Moment) {
        if let Some(node) = self.nodes.get_mut(&id) {
            node.removed = Some(now);
            node.workload.iter().for_each(|workload| workload.remove(now));
        }
    }

    /// `None` if it, or one of its ancestors, hasn't been named.
    pub fn get(&mut self, id: CgroupId, now: Moment) -> Option<Arc<Workload>> {
        if id == CgroupId::ROOT {
            return Some(Arc::clone(&self.root));
        }
        let node = self.nodes.get_mut(&id)?;
        node.used = now;
        if let Some(workload) = &node.workload {
            return Some(Arc::clone(workload));
        }
        // Taken out meanwhile, so that a cycle ends.
        let mut node = self.nodes.remove(&id)?;
        node.workload = self.get(node.parent, now).map(|parent| {
            let path = format!("{}/{}", parent.path.trim_end_matches('/'), node.name);
            let workload = Workload::new(&path, Some(parent), node.appeared);
            node.removed.into_iter().for_each(|when| workload.remove(when));
            workload
        });
        self.nodes.entry(id).or_insert(node).workload.clone()
    }

    /// The live cgroups with this path: at most one in each hierarchy.
    pub fn find(&mut self, path: &str, now: Moment) -> Vec<CgroupId> {
        let last = path.rsplit('/').next().unwrap_or_default();
        let mut ids: Vec<CgroupId> = self
            .nodes
            .iter()
            .filter(|(_, node)| node.removed.is_none() && &*node.name == last)
            .map(|(id, _)| *id)
            .collect();
        ids.retain(|&id| self.get(id, now).is_some_and(|workload| &*workload.path == path));
        ids
    }

    /// Every cgroup that has held a thread, and is still there.
    pub fn live(&mut self, now: Moment) -> Vec<Arc<Workload>> {
        self.live_ids().into_iter().filter_map(|id| self.get(id, now)).collect()
    }

    pub fn live_ids(&self) -> Vec<CgroupId> {
        self.nodes.iter().filter(|(_, node)| node.removed.is_none()).map(|(id, _)| *id).collect()
    }

    /// Forgets what is gone or unused, and returns it.
    pub fn expire(&mut self, now: Moment) -> Vec<CgroupId> {
        // Nobody asks about a parent that has no threads of its own.
        let parents: FxHashSet<CgroupId> = self.nodes.values().map(|node| node.parent).collect();
        let is_old = |id: &CgroupId, node: &Node| match node.removed {
            Some(removed) => now.since(removed) > RETENTION,
            None => now.since(node.used) > UNUSED && !parents.contains(id),
        };
        let expired = self.nodes.extract_if(|id, node| is_old(id, node));
        expired
            .map(|(id, node)| {
                node.workload.iter().for_each(|workload| workload.remove(now));
                id
            })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parent_lasts_as_long_as_a_child_is_in_use() {
        let (mut tree, start) = (Tree::new(Workload::new("/", None, None)), Moment::default());
        tree.add(CgroupId(7), CgroupId::ROOT, b"a", None, start);
        tree.add(CgroupId(8), CgroupId(7), b"b", None, start);
        tree.get(CgroupId(8), start);
        tree.get(CgroupId(8), start + UNUSED);
        assert_eq!(tree.expire(start + UNUSED + RETENTION), []);
        assert_eq!(tree.expire(start + 3 * UNUSED), [CgroupId(8)]);
    }

    #[test]
    fn a_removed_cgroup_keeps_its_name_for_a_while_beside_its_successor() {
        let (mut tree, start) = (Tree::new(Workload::new("/", None, None)), Moment::default());
        tree.add(CgroupId(8), CgroupId(7), b"b\xff", None, start);
        assert!(tree.get(CgroupId(8), start).is_none());
        tree.add(CgroupId(7), CgroupId::ROOT, b"a", None, start);
        tree.remove(CgroupId(8), start);
        tree.add(CgroupId(9), CgroupId(7), b"b\xff", None, start);

        let old = tree.get(CgroupId(8), start).unwrap();
        assert_eq!((&*old.path, old.removed()), ("/a/b\\xff", Some(start)));
        assert_eq!(tree.find("/a/b\\xff", start), [CgroupId(9)]);
        assert_eq!(tree.expire(start + Duration::from_secs(31)), [CgroupId(8)]);
    }
}
