//! Places to wait in that a frame-pointer walk can find, however the tests were compiled.
//!
//! Each site calls [`enter_kernel`], so its name is the second frame, which only a walk gives.
#![expect(unsafe_code, reason = "functions in assembly, and raw system calls")]

use std::sync::atomic::AtomicU32;

use libc::{c_int, timespec};

/// Takes the first four arguments of `futex`.
pub type Site = unsafe extern "C" fn(*const u32, c_int, u32, *const timespec);

#[cfg(target_arch = "x86_64")]
macro_rules! framed {
    ($name:ident: $($line:literal),+; $($operands:tt)*) => {
        #[unsafe(naked)]
        pub unsafe extern "C" fn $name(_: *const u32, _: c_int, _: u32, _: *const timespec) {
            std::arch::naked_asm!(
                "push rbp", "mov rbp, rsp", $($line),+, "pop rbp", "ret", $($operands)*
            )
        }
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! framed {
    ($name:ident: $($line:literal),+; $($operands:tt)*) => {
        #[unsafe(naked)]
        pub unsafe extern "C" fn $name(_: *const u32, _: c_int, _: u32, _: *const timespec) {
            std::arch::naked_asm!(
                "stp x29, x30, [sp, -16]!", "mov x29, sp", $($line),+, "ldp x29, x30, [sp], 16",
                "ret", $($operands)*
            )
        }
    };
}

#[cfg(target_arch = "x86_64")]
framed!(enter_kernel: "mov r10, rcx", "mov eax, {}", "syscall"; const libc::SYS_futex);
#[cfg(target_arch = "aarch64")]
framed!(enter_kernel: "mov x8, {}", "svc 0"; const libc::SYS_futex);

macro_rules! sites {
    ($($name:ident),+) => {$(
        #[cfg(target_arch = "x86_64")]
        framed!($name: "call {}"; sym enter_kernel);
        #[cfg(target_arch = "aarch64")]
        framed!($name: "bl {}"; sym enter_kernel);
    )+};
}

sites!(lock_mutex, rare_long_wait, shorter_wait, longer_wait);

pub const MARKUP: &str = "<img src=x onerror=alert(1)>";

/// A site whose name is [`MARKUP`].
#[unsafe(export_name = "<img src=x onerror=alert(1)>")]
#[inline(never)]
pub unsafe extern "C" fn markup(word: *const u32, how: c_int, value: u32, limit: *const timespec) {
    // SAFETY: as for any site.
    unsafe { enter_kernel(word, how, value, limit) };
    // A tail call would leave no frame.
    std::hint::black_box(());
}

/// Waits at `site` while `word` holds `value`, for at most `seconds`.
pub fn wait(site: Site, word: &AtomicU32, value: u32, seconds: f64) {
    let timeout = timespec { tv_sec: seconds as _, tv_nsec: (seconds.fract() * 1e9) as _ };
    // SAFETY: the kernel only reads the word and the timeout, which outlive the call.
    unsafe { site(word.as_ptr(), libc::FUTEX_WAIT, value, &raw const timeout) }
}

pub fn wake(word: &AtomicU32) {
    // SAFETY: the word outlives the call, and a wake takes no timeout.
    unsafe { enter_kernel(word.as_ptr(), libc::FUTEX_WAKE, 1, std::ptr::null()) }
}

/// Waits in the 32-bit `poll`, whose number is that of `swapoff` in the 64-bit table.
#[cfg(target_arch = "x86_64")]
pub fn poll_as_32_bit(milliseconds: u32) -> bool {
    let result: i32;
    // SAFETY: with no descriptors the call touches no memory. rbx is put back.
    unsafe {
        std::arch::asm!(
            "push rbx", "xor ebx, ebx", "int 0x80", "pop rbx",
            inout("eax") 168 => result, in("ecx") 0, in("edx") milliseconds,
            out("r8") _, out("r9") _, out("r10") _, out("r11") _,
        );
    }
    result == 0
}

#[cfg(not(target_arch = "x86_64"))]
pub fn poll_as_32_bit(_: u32) -> bool {
    false
}
