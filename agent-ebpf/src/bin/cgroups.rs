//! Names cgroups for user space, also those that are gone before anyone could read their path.
//!
//! In: new tasks, moved tasks, removed cgroups, and a walk over all tasks.
//! Out: a `Notice` when a cgroup first holds a thread, and another when it is removed.
#![no_std]
#![no_main]

use aya_ebpf::{
    bindings::BPF_F_NO_PREALLOC,
    maps::{Array, HashMap},
};
use bytemuck::{Pod, Zeroable};
use stallscope_ebpf::{
    cgroups::{CgroupId, NAME_BYTES, Notice},
    checked_once, declare,
    kernel::{Address, Cgroup, Context, Lookup, Ring, Task, add, scope_filter::key_of},
    programs,
};

declare! {
    /// The cgroups that user space has been told of. When it is full, others are named again.
    map NAMED: HashMap<CgroupId, u8> = HashMap::with_max_entries(16_384, BPF_F_NO_PREALLOC);
    map NOTICES: Ring = Ring::new(256 << 10);
    /// Notices that didn't fit. Added to atomically.
    map LOSSES: Array<u64> = Array::with_max_entries(1, 0);
}

programs! {
    "tp_btf/task_newtask" => name_new,
    "tp_btf/cgroup_attach_task" => name_moved,
    "tp_btf/cgroup_rmdir" => name_removed,
    "iter/task" => name_all,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Named {
    notice: Notice,
    name: [u8; NAME_BYTES],
}

fn name_new(context: Context) -> Option<()> {
    name_with_ancestors(Task(context.object::<0>()?))
}

fn name_moved(context: Context) -> Option<()> {
    name_with_ancestors(Task(context.object::<2>()?))
}

fn name_all(context: Context) -> Option<()> {
    name_with_ancestors(Task(context.object::<1>()?))
}

fn name_removed(context: Context) -> Option<()> {
    let id = Cgroup::new(context.object::<0>()?)?.id();
    // It may have been named although it isn't in the map.
    let _ = NAMED.remove(id);
    send(&Notice { id, parent: CgroupId::NONE }, size_of::<Notice>())
}

#[inline(always)]
fn name_with_ancestors(task: Task) -> Option<()> {
    let cgroup = task.cgroup()?;
    if cgroup.is_root() || NAMED.entry(cgroup.id()).is_some() {
        return None;
    }
    let cgroup = Cgroup::of(Address(key_of(task)))?;
    if cgroup.climb(name_one) == RING_FULL {
        return None;
    }
    // Last, so that a chain which didn't fit is sent again.
    NAMED.insert(cgroup.id(), 0, 0).ok()
}

const RING_FULL: u64 = 1;

checked_once! {
    /// Gives the parent, or 0 at the root.
    fn name_one(cgroup: u64) -> u64 {
        let cgroup = Cgroup::unpack(cgroup);
        let Some(parent) = cgroup.parent() else { return 0 };
        let notice = Notice { id: cgroup.id(), parent: parent.id() };
        let mut record = Named { notice, name: [0; NAME_BYTES] };
        let length = cgroup.name().load_text(&mut record.name);
        send(&record, size_of::<Notice>() + length).map_or(RING_FULL, |()| parent.pack())
    }
}

#[inline(always)]
fn send<T: Pod>(record: &T, bytes: usize) -> Option<()> {
    let sent = NOTICES.send(record, bytes);
    if sent.is_none() {
        add(LOSSES.entry(0)?, 1);
    }
    sent
}
