//! Keeps workloads' binaries out of the helper's resident memory. One look-up in a large binary maps
//! megabytes of it, which the kernel then hesitates to reclaim.

use std::ops::Range;

use procfs::{
    FromRead,
    process::{MMPermissions, MemoryMaps},
};

use super::sys;

pub struct Resident {
    /// The helper's own program and libraries, whose read-only pages can have been relocated.
    own: Option<Vec<Range<u64>>>,
}

/// The kernel's list, since blazesym doesn't show what it maps.
fn read_only_files() -> Option<Vec<Range<u64>>> {
    let all = MemoryMaps::from_file("/proc/self/maps").ok()?.into_iter();
    let files = all.filter(|map| map.inode != 0 && !map.perms.contains(MMPermissions::WRITE));
    Some(files.map(|map| map.address.0..map.address.1).collect())
}

impl Resident {
    /// Before any binary is opened.
    pub fn new() -> Self {
        Self { own: read_only_files() }
    }

    pub fn release(&self) {
        let Some((own, all)) = self.own.as_ref().zip(read_only_files()) else { return };
        let overlap = |a: &Range<u64>, b: &Range<u64>| a.start < b.end && b.start < a.end;
        let others = all.into_iter().filter(|range| !own.iter().any(|own| overlap(own, range)));
        others.for_each(sys::unmap_pages);
    }
}
