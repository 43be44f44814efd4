//! Keeps the kernel's list of the subtrees in scope true while cgroups come and go.

use aya::maps::{Array, HashMap, MapData};
use stallscope_ebpf::cgroups::CgroupId;

use super::{Mounts, Resolver, Scope};
use crate::platform::{
    Host, State,
    bpf::{Loading, Plain},
};

pub struct ScopeMap {
    map: HashMap<MapData, Plain<CgroupId>, u8>,
    epoch: Array<MapData, u64>,
    changes: u64,
    mounts: Mounts,
    version: Option<u64>,
    /// Those that have held a thread.
    named: Vec<CgroupId>,
    listed: Vec<CgroupId>,
}

impl ScopeMap {
    pub fn open(loading: &mut Loading, host: &Host) -> Result<Self, State> {
        Ok(Self {
            map: loading.map("SCOPE")?,
            epoch: loading.map("EPOCH")?,
            changes: 0,
            mounts: Mounts::find(host),
            version: None,
            named: Vec::new(),
            listed: Vec::new(),
        })
    }

    pub fn update(&mut self, resolver: &Resolver) {
        let Scope::Cgroups(paths) = &resolver.scope else { return };
        if let Some(named) = resolver.cgroups.find_if_changed(paths, &mut self.version) {
            self.named = named;
        }
        // The file system also knows one that is still empty, whose first waits would be missed.
        let mut roots: Vec<_> = paths.iter().flat_map(|path| self.mounts.ids(path)).collect();
        roots.extend(&self.named);
        if roots == self.listed {
            return;
        }
        for id in self.listed.iter().filter(|id| !roots.contains(id)) {
            let _ = self.map.remove(&Plain(*id));
        }
        for id in roots.iter().filter(|id| !self.listed.contains(id)) {
            // The map has room for both hierarchies of the largest scope.
            let _ = self.map.insert(Plain(*id), 0, 0);
        }
        self.listed = roots;
        self.changes += 1;
        let _ = self.epoch.set(1, self.changes, 0);
    }
}
