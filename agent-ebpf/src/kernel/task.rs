//! `struct task_struct`, and its run queue.

use super::{Address, Cgroup, Object, OpenFile, Struct, current_task_address, fence, has, layout};
use crate::{
    cgroups::CgroupId,
    classify::PF_KTHREAD,
    layout::Field,
    shared::Shared,
    unwinding::Registers,
    workload::{ThreadInfo, WorkloadId},
};

/// PID namespaces nested deeper than this are not searched for the agent's own.
const NAMESPACE_LEVELS: usize = 8;

#[derive(Clone, Copy)]
pub struct Task(pub Object);

/// The system call that a task is in.
#[derive(Clone, Copy)]
pub struct SystemCall {
    /// Negative outside a system call.
    pub number: i32,
    pub is_compat: bool,
    pub first_argument: u32,
}

impl SystemCall {
    #[inline(always)]
    fn new(number: i32, status: u32, native: u32, compat: u32) -> Self {
        let is_compat = status & layout(|layout| &layout.compat_mask) != 0;
        Self { number, is_compat, first_argument: if is_compat { compat } else { native } }
    }

    /// The slower way, for a task of which only the address is known.
    #[inline(always)]
    pub fn of(task: Address) -> Self {
        let regs = registers_of(task);
        let native = regs.read(Field::RegsArgument);
        let compat = regs.read(Field::RegsCompatArgument);
        Self::new(regs.read(Field::RegsCall), task.read(Field::TaskCompat), native, compat)
    }
}

/// The user registers that a task saved on entering the kernel.
#[inline(always)]
pub fn registers_of(task: Address) -> Address {
    task.follow(Field::TaskStack).plus(layout(|layout| &layout.regs_offset) as usize)
}

/// Of a task that is off its CPU, or is the current one.
#[inline(always)]
pub fn user_registers(task: Address, registers: &mut Registers) {
    let regs = registers_of(task);
    registers.instruction = regs.read(Field::RegsInstruction);
    registers.stack = regs.read(Field::RegsStack);
    registers.frame = regs.read(Field::RegsFrame);
    registers.link = regs.read(Field::RegsLink);
    registers.thread = task.read(Field::TaskThreadPointer);
}

/// The arguments of the system call that `regs` were saved for.
#[inline(always)]
pub fn call_arguments(regs: impl Struct, is_compat: bool, arguments: &Shared<[u64; 6]>) {
    use Field::*;
    // A fence keeps the two sets of loads apart: the verifier wants one offset for each.
    if is_compat {
        arguments[0].set(regs.field::<u32>(RegsCompatArgument).into());
        arguments[1].set(regs.field::<u32>(RegsCompatArgument1).into());
        arguments[2].set(regs.field::<u32>(RegsArgument2).into());
        arguments[3].set(regs.field::<u32>(RegsCompatArgument3).into());
        arguments[4].set(regs.field::<u32>(RegsCompatArgument4).into());
        arguments[5].set(regs.field::<u32>(RegsCompatArgument5).into());
        fence();
    } else {
        arguments[0].set(regs.field(RegsArgument));
        arguments[1].set(regs.field(RegsArgument1));
        arguments[2].set(regs.field(RegsArgument2));
        arguments[3].set(regs.field(RegsArgument3));
        arguments[4].set(regs.field(RegsArgument4));
        arguments[5].set(regs.field(RegsArgument5));
    }
}

/// Whether the current thread is in a 32-bit system call.
#[inline(always)]
pub fn is_in_compat_call() -> bool {
    let status: u32 = match Object::current_task() {
        Some(task) => task.read(Field::TaskCompat),
        None => current_task_address().read(Field::TaskCompat),
    };
    status & layout(|layout| &layout.compat_mask) != 0
}

#[inline(always)]
pub fn identify(thread_info: &mut ThreadInfo, task: Address, workload_id: WorkloadId) {
    thread_info.tid = visible_id(task);
    thread_info.pid = visible_id(task.follow(Field::TaskLeader));
    thread_info.workload_id = workload_id;
    thread_info.name = task.read(Field::TaskName);
}

impl Task {
    #[inline(always)]
    pub fn state(self) -> u32 {
        self.0.read(Field::TaskState)
    }

    #[inline(always)]
    pub fn flags(self) -> u32 {
        self.0.read(Field::TaskFlags)
    }

    #[inline(always)]
    pub fn is_kernel_thread(self) -> bool {
        self.flags() & PF_KTHREAD != 0
    }

    /// In the kernel's first PID namespace. 0 for every CPU's idle task.
    #[inline(always)]
    pub fn tid(self) -> u32 {
        self.0.read(Field::TaskTid)
    }

    #[inline(always)]
    pub fn pid(self) -> u32 {
        self.0.read(Field::TaskPid)
    }

    /// In the agent's PID namespace. 0 if the task is outside it.
    #[inline(always)]
    pub fn visible_tid(self) -> u32 {
        visible_id(self.0.address())
    }

    #[inline(always)]
    pub fn visible_pid(self) -> u32 {
        visible_id(self.0.address().follow(Field::TaskLeader))
    }

    #[inline(always)]
    pub fn cgroup(self) -> Option<Cgroup> {
        Cgroup::of(self.0)
    }

    #[inline(always)]
    pub fn cgroup_id(self) -> CgroupId {
        self.cgroup().map_or(CgroupId::NONE, Cgroup::id)
    }

    #[inline(always)]
    pub fn queue(self) -> Option<Queue> {
        self.0.follow(Field::TaskQueue).map(Queue)
    }

    /// How often it has left a CPU. The count wraps.
    #[inline(always)]
    pub fn switches(self) -> u32 {
        self.0.read::<u32>(Field::TaskVoluntary).wrapping_add(self.0.read(Field::TaskInvoluntary))
    }

    /// The scheduler's, in which lower comes first: -1 for a deadline task, and 0 to 99 for real time.
    #[inline(always)]
    pub fn priority(self) -> i32 {
        self.0.read(Field::TaskPriority)
    }

    #[inline(always)]
    pub fn kernel_stack<const N: usize>(self, frames: &mut [u64; N]) -> usize {
        self.0.task_stack(frames).min(N)
    }

    /// Read from the registers that the task saved on entering the kernel, so that no hook on
    /// system calls is needed.
    #[inline(always)]
    pub fn system_call(self) -> SystemCall {
        if layout(|layout| &layout.has_regs_helper) != 0
            && let Some(regs) = self.0.task_registers()
        {
            let native = regs.read(Field::RegsArgument);
            let compat = regs.read(Field::RegsCompatArgument);
            SystemCall::new(
                regs.read(Field::RegsCall),
                self.0.read(Field::TaskCompat),
                native,
                compat,
            )
        } else {
            SystemCall::of(self.0.address())
        }
    }

    /// The user one, as it was on entering the kernel.
    #[inline(always)]
    pub fn stack_pointer(self) -> u64 {
        registers_of(self.0.address()).read(Field::RegsStack)
    }

    #[inline(always)]
    pub fn open_file(self, descriptor: u32) -> Option<OpenFile> {
        OpenFile::of(self.0, descriptor)
    }

    /// Where the task's path lookup has got to.
    #[inline(always)]
    pub fn looked_up_file(self) -> Option<OpenFile> {
        if !has(Field::LookupDentry) {
            return None;
        }
        let lookup = self.0.address().follow(Field::TaskLookup);
        (lookup.0 != 0).then(|| OpenFile {
            file: Address(0),
            inode: lookup.follow(Field::LookupDentry).follow(Field::DentryInode),
        })
    }
}

/// A task's thread id in the agent's PID namespace, or 0.
#[inline(never)]
pub fn visible_id(task: Address) -> u32 {
    let namespace = layout(|layout| &layout.pid_namespace);
    if namespace == 0 {
        return task.read(Field::TaskTid);
    }
    let ids = task.follow(Field::TaskIds);
    let deepest: u32 = ids.read(Field::PidLevel);
    for level in 1..NAMESPACE_LEVELS {
        // A `struct upid`: a number, and the namespace in which it holds.
        let [number, namespace_address]: [u64; 2] =
            ids.at(Field::PidNumbers).plus(level * 16).load();
        if level <= deepest as usize
            && Address(namespace_address).read::<u32>(Field::NamespaceInode) == namespace
        {
            return number as u32;
        }
    }
    0
}

/// `struct cfs_rq`: the run queue of one group on one CPU. Tasks of every scheduling class have one.
#[derive(Clone, Copy)]
pub struct Queue(pub Object);

impl Queue {
    /// The CPU's `struct rq`.
    #[inline(always)]
    pub fn cpu(self) -> Option<Object> {
        self.0.follow(Field::QueueCpu)
    }

    /// Whether its own quota or an ancestor's holds it back.
    #[inline(always)]
    pub fn is_throttled(self) -> bool {
        self.0.read_or_zero::<u32>(Field::QueueThrottleCount) != 0
    }

    /// Its total throttled time at `cpu_clock`. Before 6.6, a throttle counts only when it ends.
    #[inline(always)]
    pub fn throttle_clock(self, cpu_clock: u64) -> u64 {
        let finished: u64 = self.0.read_or_zero(Field::QueueThrottleClock);
        match self.0.read_or_zero::<u64>(Field::QueueThrottledSince) {
            0 => finished,
            since => finished + cpu_clock.saturating_sub(since),
        }
    }
}
