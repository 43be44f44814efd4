//! Which threads are in scope, and whom their calls are charged to.

use aya_ebpf::maps::{Array, HashMap};

use super::{
    Address, Cgroup, Lookup, Table, Task, add, current_task_address, read_once, visible_id,
};
use crate::{
    cgroups::CgroupId,
    layout::Field,
    shared::Shared,
    workload::{Caller, HasCaller, ScopeFilter, WorkloadId},
};

crate::declare! {
    global SCOPE_FILTER: ScopeFilter;
    /// The tops of the subtrees in scope.
    map SCOPE: HashMap<CgroupId, u8> = HashMap::with_max_entries(256, 0);
    /// Rises in the first entry when a thread changes cgroup, and in the second when `SCOPE` changes.
    map EPOCH: Array<u64> = Array::with_max_entries(2, 0);
}

#[inline(always)]
pub fn scope_filter(pick: impl FnOnce(&ScopeFilter) -> &u32) -> u32 {
    read_once(pick(&SCOPE_FILTER))
}

#[inline(always)]
pub fn is_following() -> bool {
    scope_filter(|a| &a.follow_process) | scope_filter(|a| &a.follow_children_of) != 0
}

crate::checked_once! {
    /// Whether the task at this address is in the scope's cgroups: 1 or 0.
    pub fn is_in_subtrees(task: u64) -> u64 {
        Cgroup::of(Address(task)).map_or(0, |cgroup| cgroup.climb(top_or_parent))
    }

    fn top_or_parent(cgroup: u64) -> u64 {
        let cgroup = Cgroup::unpack(cgroup);
        if SCOPE.entry(cgroup.id()).is_some() { 1 } else { cgroup.parent().map_or(0, Cgroup::pack) }
    }
}

#[inline(always)]
pub fn is_scoped() -> bool {
    scope_filter(|a| &a.scoped) != 0
}

/// Whether the current thread, which has just made `child`, is the one that starts the command.
#[inline(always)]
pub fn is_launch(child: Task) -> bool {
    child.tid() == child.pid()
        && visible_id(current_task_address()) == scope_filter(|a| &a.follow_children_of)
}

/// Never 0, so that a [`Caller`] with that is out of date.
#[inline(always)]
fn epoch() -> Option<u32> {
    Some(((EPOCH.entry(0)?.get() + EPOCH.entry(1)?.get()) as u32) << 1 | 1)
}

/// For `cgroup_attach_task`, which doesn't name all the threads that it moves.
#[inline(always)]
pub fn outdate_callers() -> Option<()> {
    add(EPOCH.entry(0)?, 1);
    Some(())
}

#[inline(never)]
fn refresh(caller: &Shared<Caller>, task: Address, epoch: u32) {
    let tid = visible_id(task);
    let pid = visible_id(task.follow(Field::TaskLeader));
    caller.epoch.set(epoch);
    caller.tid.set(tid);
    caller.pid.set(pid);
    if scope_filter(|a| &a.follow_children_of) != 0 {
        caller.workload_id.set(WorkloadId::FOLLOWED);
        return;
    }
    let parent = visible_id(task.follow(Field::TaskParent).follow(Field::TaskLeader));
    let agent = scope_filter(|a| &a.agent_pid);
    // The idle tasks have no id anywhere, but take interrupts.
    let is_visible = tid != 0 || task.read::<u32>(Field::TaskTid) == 0;
    caller.scope_state.set(Caller::OUT_OF_SCOPE);
    if !is_visible || pid == agent || parent == agent {
        return;
    }
    if is_following() {
        caller.workload_id.set(WorkloadId::FOLLOWED);
        caller.scope_state.set((pid == scope_filter(|a| &a.follow_process)).into());
    } else if let Some(cgroup) = Cgroup::of(task) {
        caller.workload_id.set(WorkloadId::of(cgroup.id()));
        caller.scope_state.set((!is_scoped() || is_in_subtrees(task.0) != 0).into());
    }
}

/// Any task, by its cgroup or process. A command's descendants can't be told in this way.
#[inline(always)]
pub fn identify_caller(task: Address) -> Caller {
    let mut caller = Caller::default();
    refresh(Shared::from_mut(&mut caller), task, 0);
    caller
}

#[inline(always)]
pub fn key_of(task: Task) -> u64 {
    let mut key = 0;
    // The verifier allows no arithmetic on a pointer, but a copy is a number.
    super::copy(&mut key, &task.0.address().0);
    key
}

/// A thread in scope found no room.
pub struct Full;

/// A table of threads by task address.
impl<T: HasCaller> Table<u64, T> {
    /// The current thread, unless it is out of scope. `clear` readies an entry for a new thread.
    #[inline(always)]
    pub fn current(
        &self,
        clear: impl FnOnce(&Shared<T>),
    ) -> Option<Result<&'static Shared<T>, Full>> {
        let task = current_task_address();
        let epoch = epoch()?;
        let thread = match self.entry(task.0) {
            Some(thread) => thread,
            None => {
                let mut caller = Caller::default();
                refresh(Shared::from_mut(&mut caller), task, epoch);
                if scope_filter(|a| &a.follow_children_of) != 0 {
                    // The kernel can skip `adopt`, as it can any program.
                    let relative = |field| self.entry(task.follow(field).0);
                    let relative =
                        relative(Field::TaskLeader).or_else(|| relative(Field::TaskParent));
                    caller.scope_state = relative.map_or(Caller::OUT_OF_SCOPE, |relative| {
                        T::caller(relative).scope_state.get()
                    });
                }
                let Some(thread) = self.insert(task.0) else {
                    return (caller.scope_state != Caller::OUT_OF_SCOPE).then_some(Err(Full));
                };
                clear(thread);
                T::caller(thread).set(caller);
                thread
            }
        };
        if T::caller(thread).epoch.get() != epoch {
            refresh(T::caller(thread), task, epoch);
        }
        (T::caller(thread).scope_state.get() != Caller::OUT_OF_SCOPE).then_some(Ok(thread))
    }

    /// For `task_newtask`: follows the command, and its descendants.
    #[inline(always)]
    pub fn adopt(&self, child: Task, clear: impl FnOnce(&Shared<T>)) -> Result<(), Full> {
        let key = key_of(child);
        // In case the end of an earlier task at this address was missed.
        self.remove(key);
        if scope_filter(|a| &a.follow_children_of) == 0 {
            return Ok(());
        }
        let parent =
            self.entry(current_task_address().0).map(|parent| T::caller(parent).scope_state.get());
        let scope_state = if is_launch(child) {
            Caller::LAUNCHING
        } else {
            parent.unwrap_or(Caller::OUT_OF_SCOPE)
        };
        if scope_state == Caller::OUT_OF_SCOPE {
            return Ok(());
        }
        let thread = self.insert(key).ok_or(Full)?;
        clear(thread);
        T::caller(thread).set(Caller { scope_state, ..Caller::default() });
        Ok(())
    }

    /// For `sched_process_exec`, after which a thread can have another id.
    #[inline(always)]
    pub fn note_exec(&self) -> Option<()> {
        let caller = T::caller(self.entry(current_task_address().0)?);
        caller.epoch.set(0);
        if caller.scope_state.get() == Caller::LAUNCHING {
            caller.scope_state.set(Caller::IN_SCOPE);
        }
        Some(())
    }
}
