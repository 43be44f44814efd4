//! Counts block requests by disk and by who made them, and who dirties the page cache.

use aya_ebpf::{
    bindings::{BPF_F_MMAPABLE, BPF_NOEXIST},
    maps::{Array, HashMap},
};
use bytemuck::Zeroable;
use stallscope_ebpf::{
    causes::{Dirtier, Requests, Source},
    cgroups::CgroupId,
    checked_once,
    classify::PF_KTHREAD,
    declare,
    kernel::{Address, Context, Lookup, add, current_task_address, has, now},
    layout::Field,
    offcpu::{Loss, WorkloadId},
    scramble, shared_struct,
};

use crate::maps::{lose, setting, thread_at};

const TAG_PLACES: u32 = 4096;
const MAX_DISKS: u32 = 1024;
const WRITER_PLACES: u32 = 1024;

/// A thread's dirty pages are counted in steps of this many bytes.
const DIRTY_STEP: u64 = 64 << 10;

const READ: u32 = 0;
const WRITE: u32 = 1;

shared_struct! {
    /// An entry of a table in which a key has one place, and pushes out whatever is there.
    pub struct Note {
        pub key: u64,
        pub value: u64,
    }
}

declare! {
    /// By a request's first bio, the workload that made it. The kernel's own record names only a
    /// cgroup with the I/O controller, which most hosts give to few.
    map TAGS: Array<Note> = Array::with_max_entries(TAG_PLACES, BPF_F_MMAPABLE);
    /// By queue, when a request last ended. User space removes the idle, since disks come and go.
    map LAST_ENDS: HashMap<u64, u64> = HashMap::with_max_entries(MAX_DISKS, 0);
    /// By task, the bytes that it had dirtied when last counted.
    map WRITERS: Array<Note> = Array::with_max_entries(WRITER_PLACES, BPF_F_MMAPABLE);
    /// These two are added to atomically, and emptied by user space.
    map REQUESTS: HashMap<Source, Requests> = HashMap::with_max_entries(1, 0);
    map DIRTIED: HashMap<Dirtier, u64> = HashMap::with_max_entries(1, 0);
}

#[inline(always)]
fn place(key: Address, places: u32) -> u32 {
    (scramble(key.0) >> 32) as u32 % places
}

/// `None` for a kernel thread, which works for others.
#[inline(always)]
fn workload_of(task: Address) -> Option<WorkloadId> {
    (task.peek::<u32>(Field::TaskFlags) & PF_KTHREAD == 0).then_some(())?;
    Some(thread_at(task.0)?.workload_id.get())
}

#[inline(always)]
pub fn on_request(context: Context) -> Option<()> {
    let bio = Address(match setting(|s| &s.bio_argument) {
        0 => context.number::<0>(),
        _ => context.number::<1>(),
    });
    let tag = TAGS.entry(place(bio, TAG_PLACES))?;
    tag.value.set(workload_of(current_task_address()).unwrap_or_default().0);
    tag.key.set(bio.0);
    Some(())
}

#[inline(always)]
pub fn on_complete(context: Context) -> Option<()> {
    let request = Address(context.number::<0>());
    let bytes = u64::from(context.argument::<2>() as u32);
    // It is 0 on a disk whose `iostats` are off.
    let start = Some(request.peek::<u64>(Field::RequestStart)).filter(|&start| start != 0)?;
    let end = now();
    let queue = request.peek_pointer(Field::RequestQueue);
    let mut idle_until = start;
    if let Some(last) = LAST_ENDS.entry(queue.0) {
        idle_until = start.max(last.get());
        last.set(end);
    } else {
        LAST_ENDS.insert(queue.0, end, 0).unwrap_or_else(|_| lose(Loss::CausesFull));
    }

    let bio = request.peek_pointer(Field::RequestBio);
    let mut source = Source { queue: queue.0, ..Source::zeroed() };
    let tag = TAGS.entry(place(bio, TAG_PLACES))?;
    if bio.0 == 0 {
        source.workload_id = Source::FLUSHES;
    } else if tag.key.get() == bio.0 {
        // Its address will be that of a bio which joins another's request.
        tag.key.set(0);
        source.workload_id = WorkloadId(tag.value.get());
    }
    if source.workload_id == WorkloadId::UNKNOWN {
        source.cgroup = CgroupId(io_cgroup(bio.0));
    }
    let requests = REQUESTS.entry(source).or_else(|| {
        open_tally(request.0, source.workload_id.0, source.cgroup.0);
        REQUESTS.entry(source)
    })?;

    let latency = end.saturating_sub(start);
    add(&requests.count, 1);
    add(&requests.latency, latency);
    match request.peek::<u32>(Field::RequestFlags) & 0xff {
        READ => {
            add(&requests.read_bytes, bytes);
            add(&requests.read_latency, latency);
        }
        WRITE => add(&requests.written_bytes, bytes),
        _ => {}
    }
    // A request for a flush is empty, and ends with the flush that the kernel made for it.
    if bytes != 0 || bio.0 == 0 {
        add(&requests.busy, end.saturating_sub(idle_until));
    }
    if bytes != 0 && latency < requests.shortest.get() {
        requests.shortest.set(latency);
    }
    Some(())
}

checked_once! {
    /// 0 for the root.
    fn io_cgroup(bio: u64) -> u64 {
        if !has(Field::BioGroup) {
            return 0;
        }
        let controller = Address(bio).follow(Field::BioGroup).follow(Field::GroupController);
        let cgroup = controller.follow(Field::ControllerCgroup);
        if cgroup.read::<u32>(Field::CgroupLevel) == 0 {
            return 0;
        }
        let is_v1 = cgroup.follow(Field::CgroupHierarchy).read::<u32>(Field::HierarchyId) != 0;
        let id: u64 = cgroup.follow(Field::CgroupNode).read(Field::NodeId);
        id | if is_v1 { CgroupId::V1 } else { 0 }
    }

    fn open_tally(request: u64, workload_id: u64, cgroup: u64) {
        let request = Address(request);
        let queue = request.follow(Field::RequestQueue);
        let disk = match has(Field::RequestDisk) {
            true => request.follow(Field::RequestDisk),
            false => queue.follow(Field::QueueDisk),
        };
        let source =
            Source { queue: queue.0, workload_id: WorkloadId(workload_id), cgroup: CgroupId(cgroup) };
        let blank = Requests { shortest: u64::MAX, disk: disk.read(Field::DiskName), ..Requests::zeroed() };
        if REQUESTS.insert(source, blank, BPF_NOEXIST.into()).is_err() && REQUESTS.entry(source).is_none() {
            lose(Loss::CausesFull);
        }
        Some(())
    }
}

/// Runs for each page that gets dirty.
#[inline(always)]
pub fn on_dirty(context: Context) -> Option<()> {
    let task = current_task_address();
    let total: u64 = task.peek(Field::TaskDiskWrites);
    let writer = WRITERS.entry(place(task, WRITER_PLACES))?;
    let is_known = writer.key.get() == task.0 && writer.value.get() <= total;
    let gain = total.wrapping_sub(writer.value.get());
    if is_known && gain < DIRTY_STEP {
        return None;
    }
    writer.key.set(task.0);
    writer.value.set(total);
    is_known.then_some(())?;
    let file_system = Address(context.number::<0>()).follow(Field::InodeSuper);
    let device = file_system.read::<u32>(Field::SuperDevice).into();
    let dirtier = Dirtier { workload_id: workload_of(task)?, device };
    match DIRTIED.entry(dirtier) {
        Some(total) => add(total, gain),
        None => DIRTIED.insert(dirtier, gain, 0).unwrap_or_else(|_| lose(Loss::CausesFull)),
    }
    Some(())
}
