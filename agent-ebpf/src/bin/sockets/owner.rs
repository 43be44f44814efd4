//! Whose a socket is: the workload that sends on it. The kernel's own record names the cgroup that
//! made the listener, which may be systemd's, and only on cgroup v2.

use aya_ebpf::maps::{HashMap, PerCpuArray};
use bytemuck::Zeroable;
use stallscope_ebpf::{
    checked_once, declare,
    kernel::{
        Address, Cgroup, Context, Lookup, Task, current_task_address, current_thread_id, identify,
        read_once,
        scope_filter::{is_in_subtrees, is_scoped, key_of, scope_filter},
        visible_id,
    },
    layout::Field,
    scramble,
    shared::Shared,
    shared_struct, thread_table,
    workload::{Caller, HasCaller, ThreadInfo, WorkloadId},
};

use crate::{SETTINGS, table::Found};

/// A process can change cgroup, or hand a socket on.
const TRUSTED_FOR: u64 = 1_000_000_000;
const SENDER_PLACES: u32 = 64;

shared_struct! {
    /// A thread of the followed command.
    pub struct Thread {
        pub caller: Caller,
    }
}

impl HasCaller for Thread {
    #[inline(always)]
    fn caller(thread: &Shared<Self>) -> &Shared<Caller> {
        &thread.caller
    }
}

thread_table!(Thread, 0);

shared_struct! {
    pub struct Sender {
        pub id: u64,
        pub identified: u64,
        pub owner: ThreadInfo,
    }
}

declare! {
    /// Threads that have sent lately, since one may make thousands of connections a second. Each CPU
    /// has its own, so that no two write one entry.
    map SENDERS: PerCpuArray<Sender> = PerCpuArray::with_max_entries(SENDER_PLACES, 0);
    /// The workloads that were asked about, and those that their calls have led to.
    map REACHED: HashMap<WorkloadId, u8> = HashMap::with_max_entries(1, 0);
}

/// Whether it may be told whom this workload calls.
#[inline(always)]
pub fn may_tell(workload_id: WorkloadId) -> bool {
    read_once(&SETTINGS.is_discreet) == 0 || REACHED.entry(workload_id).is_some()
}

pub fn on_new_task(context: Context) -> Option<()> {
    threads().adopt(Task(context.object::<0>()?), |_| ()).ok()
}

pub fn on_exec(_: Context) -> Option<()> {
    threads().note_exec()
}

pub fn on_task_free(context: Context) -> Option<()> {
    threads().remove(key_of(Task(context.object::<0>()?)))
}

#[inline(always)]
pub fn workload_of(task: Address) -> WorkloadId {
    WorkloadId(find_workload(task.0))
}

/// To be called in the sender's context.
#[inline(always)]
pub fn note_sender(found: Found, time: u64) {
    if time.wrapping_sub(found.identified.get()) > TRUSTED_FOR {
        note_current(found.place, time);
    }
}

#[inline(always)]
pub fn describe(owner: &Shared<ThreadInfo>, task: Address, workload_id: WorkloadId) {
    let mut found = ThreadInfo::zeroed();
    if workload_id != WorkloadId::UNKNOWN {
        identify(&mut found, task, workload_id);
    }
    owner.set(found);
}

checked_once! {
    /// 0 if the task is out of scope.
    fn find_workload(task: u64) -> u64 {
        const KERNEL_THREAD: u32 = 0x0020_0000;
        let task = Address(task);
        if scope_filter(|a| &a.follow_children_of) != 0
            && let Some(thread) = threads().entry(task.0)
            && thread.caller.scope_state.get() == Caller::IN_SCOPE
        {
            return WorkloadId::FOLLOWED.0;
        }
        let pid = visible_id(task.follow(Field::TaskLeader));
        if pid == 0
            || pid == scope_filter(|a| &a.agent_pid)
            || task.read::<u32>(Field::TaskFlags) & KERNEL_THREAD != 0
        {
            0
        } else if pid == scope_filter(|a| &a.follow_process) {
            WorkloadId::FOLLOWED.0
        } else if read_once(&SETTINGS.measures_cgroups) == 0
            || is_scoped() && is_in_subtrees(task.0) == 0
        {
            0
        } else {
            Cgroup::of(task).map_or(0, |cgroup| WorkloadId::of(cgroup.id()).0)
        }
    }

    fn note_current(place: u64, time: u64) {
        let found = Found::at(place)?;
        found.identified.set(time);
        let id = current_thread_id();
        let known = SENDERS.entry(scramble(id) as u32 % SENDER_PLACES)?;
        if known.id.get() == id && time.wrapping_sub(known.identified.get()) <= TRUSTED_FOR {
            found.owner.set(known.owner.get());
            // Another thread may have preempted this one, and taken the place.
            if known.id.get() == id {
                return Some(());
            }
        }
        let task = current_task_address();
        describe(&found.owner, task, workload_of(task));
        known.id.set(0);
        known.owner.set(found.owner.get());
        known.identified.set(time);
        known.id.set(id);
        Some(())
    }
}
