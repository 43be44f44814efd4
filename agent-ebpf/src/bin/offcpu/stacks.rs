//! Takes stacks when a wait ends and its length is known, so only those that are kept cost
//! anything. A user stack can be read only in its own thread, hence the second hook.

use bytemuck::Zeroable;
use stallscope_ebpf::{
    account::LONG_CPU_WAIT,
    classify::Call,
    kernel::{
        Address, Context, Lookup, SystemCall, Task, cpu_number, current_task_address, identify,
        read_once, registers_of, scope_filter::key_of, take_user_stack,
    },
    layout::Field,
    offcpu::{
        ALL_FRAMES, IDLE_DISCOUNT, Interval, KERNEL_FRAMES, Loss, ThreadInfo, UserStacks, Wait,
    },
    shared::Shared,
    state::ThreadState,
    thinning::Repeats,
    unwinding::{PAGE_BYTES, walk},
};

use crate::{
    context::Switch,
    maps::{
        Account, BLANK_STACK, CPUS, Cpu, EARLY_STACKS, SAMPLE, Sample, WAITS, WAKEUPS, WATCHED,
        Wakeup, gives_stacks, is_in_scope, lose, roll, setting, thread_at, thread_of,
    },
    sleeper::kind_of,
    traces,
    user_stack::{self, user_frames},
};

/// A thread is unwound at switch-out at most once in 2 to this power in nanoseconds.
const EARLY_STACK_BITS: u32 = 20;

#[inline(always)]
fn stacks_are_on() -> bool {
    setting(|s| &s.stacks) != 0
}

#[inline(always)]
fn takes(when: UserStacks) -> bool {
    setting(|s| &s.user_stacks) == when as u32
}

/// Keeps a wait with a chance in proportion to its length, and surely from the threshold on. It
/// stands for `count` like it.
#[inline(always)]
pub fn on_arrive(switch: &Switch, thread: &Account, interval: &Interval, count: u64) -> Option<()> {
    let is_idle = thread.current() >= ThreadState::Poll as u8;
    let own = if is_idle { interval.own / IDLE_DISCOUNT } else { interval.own };
    let score = own + interval.throttled + interval.queued;
    let threshold = switch.thinning.stack_threshold.get();
    // In two steps, so that thresholds of minutes don't overflow.
    let is_kept = stacks_are_on()
        && ((threshold >> 8) * u64::from(roll(switch.cpu) >> 8)) >> 16 < score * count;
    let traced = traces::length(thread, interval);
    if !is_kept && traced == 0 {
        return None;
    }
    let sample = SAMPLE.borrow(0)?;
    let wait = &mut sample.wait;
    wait.score = if is_kept { score } else { 0 };
    wait.threshold = threshold;
    wait.weight = count;
    wait.traced = traced;
    wait.interval = *interval;
    keep(switch, sample, thread)
}

/// Passes over most of the waits for work that are like the thread's last ones. The rest stand for them.
#[inline(never)]
fn survives_as_repeat(switch: &Switch, wait: &mut Wait, thread: &Account) -> bool {
    let stride = switch.thinning.repeat_stride.get();
    let Interval { own, throttled, queued } = wait.interval;
    let state = thread.current();
    if stride <= 1
        || state < ThreadState::Futex as u8
        || state == ThreadState::FileLock as u8
        || own >= Repeats::LONGEST
        || throttled + queued >= LONG_CPU_WAIT
        || wait.traced != 0
    {
        return true;
    }
    let mut repeats = Repeats(thread.repeats.get());
    let is_repeat = repeats.note(state, switch.next.stack_pointer());
    thread.repeats.set(repeats.0);
    if !is_repeat || WATCHED.entry(thread.workload_id.get()).is_some() {
        return true;
    }
    wait.threshold *= stride;
    wait.weight *= stride;
    u64::from(roll(switch.cpu)) % stride == 0
}

#[inline(never)]
fn keep(switch: &Switch, sample: &mut Sample, thread: &Account) -> Option<()> {
    let task = switch.next;
    let workload_id = thread.workload_id.get();
    let Sample { wait, frames, .. } = sample;
    if !survives_as_repeat(switch, wait, thread) || !gives_stacks(key_of(task), workload_id) {
        return None;
    }
    if wait.traced != 0 {
        match traces::admit(switch, wait, thread) {
            // Its stack is taken whatever the threshold, so it stands for no more than that.
            Some(()) => wait.score = wait.threshold,
            None => wait.traced = 0,
        }
    }
    if read_once(&wait.score) == 0 {
        return None;
    }
    let address = task.0.address();
    identify(&mut wait.thread_info, address, workload_id);
    wait.end = thread.since.get() + wait.interval.length();
    wait.state = thread.current().into();
    wait.call = registers_of(address).read(Field::RegsCall);
    identify_program(wait, address);
    if stacks_are_on() {
        wait.kernel_depth = task.kernel_stack(frames.first_chunk_mut::<KERNEL_FRAMES>()?) as u32;
    }
    wait.user_depth = 0;
    wait.python_depth = 0;
    wait.stack_pages = 0;
    wait.walk = walk::POINTERS;
    wait.waker = ThreadInfo::zeroed();
    if setting(|s| &s.wakers) != 0
        && let Some(wakeup) = WAKEUPS.entry(address.0)
        && wakeup.since.get() == thread.since.get()
    {
        wakeup.waker.copy_to(&mut wait.waker);
    }
    if takes(UserStacks::Early) {
        if let Some(early) = EARLY_STACKS.entry(address.0)
            && early.taken_at.get() == thread.since.get()
        {
            early.frames.copy_to(user_frames(sample)?);
            sample.wait.user_depth = early.depth.get() as u32;
        }
    } else if takes(UserStacks::OnResume) && !task.is_kernel_thread() {
        switch.cpu.awaits_user_stack.set(1);
        return Some(());
    }
    send(sample);
    Some(())
}

#[inline(always)]
pub fn identify_program(wait: &mut Wait, task: Address) {
    (wait.process_start, wait.execs) = program_of(task);
}

/// With its process id, these tell a task's program from any other.
#[inline(always)]
pub fn program_of(task: Address) -> (u64, u32) {
    (task.follow(Field::TaskLeader).read(Field::TaskStartTime), task.read(Field::TaskExecs))
}

#[inline(always)]
pub fn send(sample: &Sample) {
    let wait = &sample.wait;
    let rest = match wait.stack_pages as usize {
        0 => (wait.kernel_depth + wait.user_depth + wait.python_depth) as usize * 8,
        pages => ALL_FRAMES * 8 + pages * PAGE_BYTES,
    };
    if WAITS.send(sample, size_of::<Wait>() + rest).is_none() {
        lose(Loss::StacksFull);
    }
}

/// Runs in a thread that has just got its CPU back.
#[inline(always)]
pub fn on_resume(context: Context) -> Option<()> {
    let cpu = CPUS.entry(cpu_number())?;
    if cpu.awaits_user_stack.get() == 0 {
        return None;
    }
    cpu.awaits_user_stack.set(0);
    user_stack::take(context, 0, true);
    send(SAMPLE.borrow(0)?);
    Some(())
}

/// The kernel skips a kprobe while another runs on that CPU. The wait then goes without its user stack.
#[inline(always)]
pub fn give_up_waiting(cpu: &Shared<Cpu>) {
    if takes(UserStacks::OnResume) && cpu.awaits_user_stack.get() != 0 {
        cpu.awaits_user_stack.set(0);
        lose(Loss::MissedStack);
        SAMPLE.borrow(0).into_iter().for_each(|sample| send(sample));
    }
}

#[inline(always)]
pub fn on_leave(context: Context, task: Task, thread: &Account) {
    if takes(UserStacks::Early)
        && (thread.since.get() >> EARLY_STACK_BITS) as u32 != thread.unwound_at.get()
    {
        take_early_stack(context, task, thread);
    }
}

#[inline(never)]
fn take_early_stack(context: Context, task: Task, thread: &Account) -> Option<()> {
    thread.unwound_at.set((thread.since.get() >> EARLY_STACK_BITS) as u32);
    if task.is_kernel_thread() || !is_in_scope(task, thread.workload_id.get()) {
        return None;
    }
    let key = task.0.address().0;
    if EARLY_STACKS.entry(key).is_none() {
        #[expect(
            clippy::needless_borrows_for_generic_args,
            reason = "a copy would not fit on the stack"
        )]
        let _ = EARLY_STACKS.insert(key, &BLANK_STACK, 0);
    }
    let early = EARLY_STACKS.entry(key)?;
    early.depth.set(take_user_stack(context, &early.frames) as u64);
    early.taken_at.set(thread.since.get());
    Some(())
}

/// Notes who ends a wait for a futex, a file lock or a pipe.
#[inline(always)]
pub fn on_waking(context: Context) -> Option<()> {
    let task = Task(context.object::<0>()?);
    let thread = thread_of(task)?;
    let waker = current_task_address();
    let workload_id = thread_at(waker.0)?.workload_id.get();
    // A timer wakes from an interrupt, in whichever thread it finds. So believe only a thread
    // that is in a call which can end this kind of wait.
    let call = kind_of(SystemCall::of(waker));
    let plausible = match ThreadState::from_number(thread.current()) {
        ThreadState::Futex => matches!(call, Call::Futex | Call::Exit),
        ThreadState::FileLock => {
            matches!(call, Call::FileLock | Call::Descriptor | Call::Close | Call::Exit)
        }
        ThreadState::Pipe => {
            matches!(call, Call::Pipe | Call::Descriptor | Call::Open | Call::Close | Call::Exit)
        }
        _ => false,
    };
    if !plausible || !is_in_scope(task, thread.workload_id.get()) {
        return None;
    }
    let mut wakeup = Wakeup::zeroed();
    wakeup.since = thread.since.get();
    identify(&mut wakeup.waker, waker, workload_id);
    WAKEUPS.insert(task.0.address().0, wakeup, 0).ok()
}
