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
    declare,
    kernel::{Cgroup, Context, Lookup, Ring, Task, add},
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
    let mut cgroup = task.cgroup()?;
    let leaf = cgroup.id();
    if cgroup.is_root() || NAMED.entry(leaf).is_some() {
        return None;
    }
    let mut record = Named::zeroed();
    for _ in 0..Cgroup::MAX_DEPTH {
        let Some(parent) = cgroup.parent() else { break };
        record.notice = Notice { id: cgroup.id(), parent: parent.id() };
        let length = cgroup.name().load_text(&mut record.name);
        send(&record, size_of::<Notice>() + length)?;
        cgroup = parent;
    }
    // Last, so that a chain which didn't fit is sent again.
    NAMED.insert(leaf, 0, 0).ok()
}

#[inline(always)]
fn send<T: Pod>(record: &T, bytes: usize) -> Option<()> {
    let sent = NOTICES.send(record, bytes);
    if sent.is_none() {
        add(LOSSES.entry(0)?, 1);
    }
    sent
}
