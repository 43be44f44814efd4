//! What stallscope's BPF programs and user space share: the records that cross between them, and
//! the decisions that run in the kernel, as pure functions that can be tested without one.
#![cfg_attr(not(test), no_std)]
#![cfg_attr(target_arch = "bpf", feature(asm_experimental_arch))]

pub mod account;
pub mod buckets;
pub mod causes;
pub mod cgroups;
pub mod classify;
pub mod funclat;
#[cfg(target_arch = "bpf")]
pub mod kernel;
pub mod layout;
pub mod limiter;
pub mod meter;
pub mod offcpu;
pub mod python;
pub mod shared;
pub mod sockets;
pub mod state;
pub mod syscalls;
pub mod table;
pub mod tally;
pub mod thinning;
pub mod timeline;
pub mod unwinding;
pub mod workload;

/// What the loader replaces with a number of its choice in each copy of a program.
pub const INSTANCE_MARK: i32 = 0x5ca1_ab1e;

/// What the loader replaces with a call of `bpf_rdonly_cast`, where the kernel has that.
pub const CAST_MARK: i32 = 0x5ca1_ca57;

/// Hides a value from the optimiser, which would otherwise turn branch-free code back into
/// branches, or drop a bound that the verifier needs to see.
#[inline(always)]
pub fn opaque(value: u64) -> u64 {
    #[cfg(target_arch = "bpf")]
    return kernel::barrier(value);
    #[cfg(not(target_arch = "bpf"))]
    value
}

/// Spreads a number's bits, so that any of them can choose a place in a table.
#[inline(always)]
pub const fn scramble(number: u64) -> u64 {
    let product = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 32
}

/// 1 if `a < b`, else 0, without a branch. Both must be below 2^63.
#[inline(always)]
fn is_below(a: u64, b: u64) -> usize {
    (opaque(a.wrapping_sub(b)) >> 63) as usize
}
