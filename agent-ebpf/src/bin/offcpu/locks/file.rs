//! `flock`, POSIX and OFD locks.
//!
//! The process id in a lock can't name its holder: a `flock` outlives the process that took it, and
//! an OFD lock has none. So a second walk looks for who has the open file.

use aya_ebpf::maps::HashMap;
use stallscope_ebpf::{
    causes::{Holder, LockKind, NAME_BYTES, PATH_BYTES},
    checked_once, declare,
    kernel::{Address, Context, Lookup, OpenFile, Path, PathStep, Task, scope_filter::key_of},
    layout::Field,
    opaque,
    workload::WorkloadId,
};

use super::LOCK_DRAFT;
use crate::maps::{thread_of, workload_of_task};

/// How many of a file's locks are looked at, and how many of the waiters for each.
const MAX_LOCKS: usize = 64;
const MAX_WAITERS: usize = 8;
const PATH_STEPS: usize = 32;
/// The verifier follows every round of a loop, so a long one is two, in functions of their own.
const ROUNDS: u32 = 256;
/// In place of an owner, where the locks of several have waiters.
const UNCLEAR: u64 = 1;

declare! {
    /// By owner. User space enters those that it asks about.
    map HOLDERS: HashMap<u64, Holder> = HashMap::with_max_entries(1, 0);
}

checked_once! {
    pub fn describe_file_lock(task: u64, descriptor: u32, with_path: u64) {
        let task = Address(task);
        let open = OpenFile::of(task, descriptor)?;
        let locks = Some(open.inode.follow(Field::InodeLocks)).filter(|locks| locks.0 != 0)?;
        let is_sure = find_blocker(locks.at(Field::LocksFlock).0, open.file.0) != 0
            || find_blocker(locks.at(Field::LocksPosix).0, open.file.0) != 0;
        let draft = LOCK_DRAFT.borrow(0)?;
        // Any other wait in `fcntl` has no lock with waiters.
        (is_sure || draft.wait.owner != 0).then_some(())?;
        if draft.wait.owner == UNCLEAR {
            draft.wait.owner = 0;
        }
        draft.wait.kind = LockKind::File as u16;
        draft.wait.inode = open.inode.0;
        draft.wait.is_whole = 0;
        draft.path = Path::of(open.file);
        draft.root = Path::root_of(task);
        let _ = with_path != 0 && (0..PATH_STEPS).all(|_| copy_lock_name() != 0);
        Some(())
    }

    /// Notes the owners of the locks on this list that have waiters. Succeeds at the one that the
    /// open `file` waits for. A waiter can also be queued behind another, and then none does.
    fn find_blocker(list: u64, file: u64) {
        let mut entry = list;
        for _ in 0..MAX_LOCKS {
            entry = Some(Address(entry).load::<u64>()).filter(|&next| next != list && next != 0)?;
            if note_blocker(entry, file) != 0 {
                return Some(());
            }
        }
        None
    }

    fn note_blocker(entry: u64, file: u64) {
        let lock = Address(entry).container(Field::LockEntry);
        let list = lock.at(Field::LockWaiters);
        let first = Some(list.load::<Address>()).filter(|&first| first != list)?;
        let waiters = core::iter::successors(Some(first), |waiter| Some(waiter.load()));
        let is_sure = waiters.take(MAX_WAITERS).take_while(|&waiter| waiter != list).any(|waiter| {
            waiter.container(Field::LockWaiting).follow(Field::LockFile).0 == file
        });
        let wait = &mut LOCK_DRAFT.borrow(0)?.wait;
        let owner = lock.follow(Field::LockOwner).0;
        let is_only = wait.owner == 0 || wait.owner == owner;
        wait.owner = if is_sure || is_only { owner } else { UNCLEAR };
        wait.taker = lock.read(Field::LockPid);
        is_sure.then_some(())
    }

    /// Fails at the root, or without room.
    fn copy_lock_name() {
        let draft = LOCK_DRAFT.borrow(0)?;
        let length = opaque(draft.wait.path_length.into()) as usize;
        (length <= PATH_BYTES).then_some(())?;
        match if draft.path == draft.root { PathStep::Top } else { draft.path.climb() } {
            PathStep::Top => {
                draft.wait.is_whole = 1;
                return None;
            }
            PathStep::Mount => {}
            PathStep::Name(name) => {
                let room = draft.wait.path[length..].first_chunk_mut::<NAME_BYTES>()?;
                draft.wait.path_length += name.load_text(room) as u32 + 1;
            }
        }
        Some(())
    }
}

pub fn find_holders(context: Context) -> Option<()> {
    let task = Task(context.object::<1>()?);
    (task.tid() == task.pid()).then_some(())?;
    let workload_id = workload_of_task(task, thread_of(task)?).0;
    let files = Address(key_of(task)).follow(Field::TaskFiles);
    note_holder(files.0, workload_id, task.pid());
    let table = files.follow(Field::FilesTable).0;
    let _ = (0..ROUNDS)
        .all(|block| visit_open_files(table, block * ROUNDS, workload_id, task.pid()) != 0);
    Some(())
}

checked_once! {
    /// Fails at the end of the table.
    fn visit_open_files(table: u64, first: u32, workload_id: u64, pid: u32) {
        let size: u32 = Address(table).read(Field::TableSize);
        let files = Address(table).follow(Field::TableFiles).plus(first as usize * 8);
        for index in 0..ROUNDS {
            (opaque((first + index).into()) < size.into()).then_some(())?;
            note_holder(files.plus(index as usize * 8).load(), workload_id, pid);
        }
        Some(())
    }

    fn note_holder(owner: u64, workload_id: u64, pid: u32) {
        (owner != 0).then_some(())?;
        let holder = HOLDERS.entry(owner).filter(|holder| holder.is_taker.get() == 0)?;
        let earlier = holder.workload_id.get();
        if earlier != WorkloadId::UNKNOWN && earlier.0 != workload_id {
            holder.is_shared.set(1);
        }
        holder.is_taker.set((pid == holder.taker.get()).into());
        holder.workload_id.set(WorkloadId(workload_id));
        Some(())
    }
}
