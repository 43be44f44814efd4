//! A program's arguments, and the helpers that tell of where and when it runs.
#![expect(unsafe_code, reason = "reads a program's arguments and calls helpers")]

use core::{arch::asm, ptr};

use aya_ebpf::{bindings::BPF_F_USER_STACK, helpers::generated as helpers};
use bytemuck::Pod;

use super::{
    Address, Object,
    raw::{depth, number},
};
use crate::shared::Shared;

/// A program's arguments.
#[derive(Clone, Copy)]
pub struct Context(*const u64);

impl Context {
    #[inline(always)]
    pub fn new(arguments: *const u64) -> Self {
        Self(arguments)
    }

    #[inline(always)]
    pub fn argument<const N: usize>(self) -> u64 {
        let value;
        // In assembly, since the verifier wants a constant offset, and LLVM would merge two such
        // loads into one from a computed address.
        // SAFETY: the verifier checks the offset against the hook's prototype.
        unsafe {
            asm!("{} = *(u64 *)({} + {})", lateout(reg) value, in(reg) self.0, const N * 8, options(readonly, nostack));
        }
        value
    }

    #[inline(always)]
    pub fn object<const N: usize>(self) -> Option<Object> {
        Object::new(self.argument::<N>())
    }

    /// A pointer among the arguments, as a number.
    #[inline(always)]
    pub fn number<const N: usize>(self) -> u64 {
        number(self.argument::<N>())
    }

    /// Where the arguments are: for a kprobe, a `struct pt_regs`.
    #[inline(always)]
    pub fn address(self) -> Address {
        Address(self.0 as u64)
    }

    /// An iterator's output.
    #[inline(always)]
    pub fn sequence(self) -> Option<Sequence> {
        Some(Sequence(self.object::<0>()?.load(0)))
    }
}

#[derive(Clone, Copy)]
pub struct Sequence(u64);

impl Sequence {
    /// If the reader's buffer is full, the kernel runs the program again for the same item.
    #[inline(always)]
    pub fn write<T: Pod>(self, record: &T) {
        // SAFETY: the size is the record's.
        unsafe {
            helpers::bpf_seq_write(self.0 as _, ptr::from_ref(record).cast(), size_of::<T>() as u32)
        };
    }
}

/// Takes the current thread's user stack, and returns its depth.
#[inline(always)]
pub fn take_user_stack<const N: usize>(context: Context, frames: &Shared<[u64; N]>) -> usize {
    let context = context.0.cast_mut().cast();
    let buffer = frames.as_ptr().cast();
    // SAFETY: the size is the buffer's.
    depth(unsafe { helpers::bpf_get_stack(context, buffer, N as u32 * 8, BPF_F_USER_STACK.into()) })
}

/// Takes the current thread's kernel stack, and returns its depth.
#[inline(always)]
pub fn take_kernel_stack<const N: usize>(context: Context, frames: &mut [u64; N]) -> usize {
    depth(kernel_stack(context, frames))
}

/// The same in a perf event, where a depth of 0 means that it interrupted user code.
#[inline(always)]
pub fn take_interrupted_stack<const N: usize>(
    context: Context,
    frames: &mut [u64; N],
) -> Option<usize> {
    Some(kernel_stack(context, frames)).filter(|&bytes| bytes >= 0).map(depth)
}

#[inline(always)]
fn kernel_stack<const N: usize>(context: Context, frames: &mut [u64; N]) -> i64 {
    let context = context.0.cast_mut().cast();
    let buffer = frames.as_mut_ptr().cast();
    // SAFETY: the size is the buffer's.
    unsafe { helpers::bpf_get_stack(context, buffer, N as u32 * 8, 0) }
}

/// Gives how many bytes it filled, or a negative error number.
#[inline(always)]
pub fn take_branches<T: Pod>(branches: &Shared<T>) -> i64 {
    // SAFETY: the size is the buffer's.
    unsafe { helpers::bpf_get_branch_snapshot(branches.as_ptr().cast(), size_of::<T>() as u32, 0) }
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { helpers::bpf_ktime_get_ns() }
}

/// The low bits of the kernel's tick, which is a plain load.
#[inline(always)]
pub fn jiffies() -> u32 {
    // SAFETY: the helper has no preconditions.
    unsafe { helpers::bpf_jiffies64() as u32 }
}

#[inline(always)]
pub fn cpu_number() -> u32 {
    // SAFETY: the helper has no preconditions.
    unsafe { helpers::bpf_get_smp_processor_id() }
}

#[inline(always)]
pub fn random() -> u32 {
    // SAFETY: the helper has no preconditions.
    unsafe { helpers::bpf_get_prandom_u32() }
}

/// Its process's id and its own, in the kernel's first PID namespace.
#[inline(always)]
pub fn current_thread_id() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { helpers::bpf_get_current_pid_tgid() }
}

#[inline(always)]
pub fn current_task_address() -> Address {
    // SAFETY: the helper has no preconditions.
    Address(unsafe { helpers::bpf_get_current_task() })
}
