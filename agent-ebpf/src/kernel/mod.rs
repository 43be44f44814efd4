//! Safe access to the kernel, for the programs. The verifier is what makes it safe: a program that
//! could misuse any of this doesn't load.

mod cgroup;
mod context;
mod file;
mod limits;
mod maps;
mod meter;
mod path;
mod raw;
mod requests;
pub mod scope_filter;
mod socket;
mod tallies;
mod task;
mod user;

pub use cgroup::Cgroup;
pub use context::{
    Context, Sequence, cpu_number, current_task_address, current_thread_id, jiffies, now, random,
    take_branches, take_interrupted_stack, take_kernel_stack, take_user_stack,
};
pub use file::{OpenFile, remote_device_of, waits_on_socket};
pub use limits::pass_limits;
pub use maps::{Constants, Lookup, Ring, Scratch, Table, add, add_one, add_word, entry_of};
pub use meter::Timer;
pub use path::{Path, PathStep};
pub use raw::{Address, Object, Struct, barrier, copy, fence, has, instance, layout, read_once};
pub use requests::{AioContext, IoRing};
pub use socket::Socket;
pub use tallies::{count_error, count_latency};
pub use task::{
    Queue, SystemCall, Task, call_arguments, identify, is_in_compat_call, registers_of,
    user_registers, visible_id,
};
pub use user::UserAddress;

/// Declares the programs of an object: `section => function`, where the function takes a
/// [`Context`]. Also adds what every object needs once.
#[macro_export]
macro_rules! programs {
    ($($section:literal => $name:ident,)*) => {
        #[allow(unsafe_code, reason = "the loader finds these by section and name")]
        mod entry_points {
            $(
                #[unsafe(no_mangle)]
                #[unsafe(link_section = $section)]
                extern "C" fn $name(context: *const u64) -> i32 {
                    // An iterator's time is that of the thread which reads it.
                    let is_walk = const { matches!($section.as_bytes(), [b'i', b't', b'e', b'r', ..]) };
                    let context = $crate::kernel::Context::new(context);
                    if is_walk {
                        let _: Option<()> = super::$name(context);
                    } else if let Some(timer) = $crate::kernel::Timer::start() {
                        super::$name(context);
                        timer.stop();
                    }
                    // At a perf tracepoint, 0 would hide the event from other tools.
                    const { matches!($section.as_bytes(), [b't', b'r', b'a', b'c', b'e', ..]) as i32 }
                }
            )*

            // Tracing helpers are only for GPL-compatible programs.
            #[unsafe(no_mangle)]
            #[unsafe(link_section = "license")]
            static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
        }

        // The verifier refuses this loop, so a program that can panic doesn't load.
        #[panic_handler]
        fn panic(_: &core::panic::PanicInfo) -> ! {
            loop {}
        }
    };
}

/// Declares functions that the verifier checks once, for any arguments, and not at every call. They
/// take numbers. One with no result type is written for `?`, and gives 0 for `None`.
#[macro_export]
macro_rules! checked_once {
    () => {};
    ($(#[$doc:meta])* $scope:vis fn $name:ident($($argument:ident: $type:ty),*) -> u64 $body:block $($rest:tt)*) => {
        $(#[$doc])*
        #[allow(unsafe_code, reason = "only an exported function is checked on its own")]
        #[unsafe(no_mangle)]
        #[inline(never)]
        $scope extern "C" fn $name($($argument: $type),*) -> u64 $body
        $crate::checked_once!($($rest)*);
    };
    ($(#[$doc:meta])* $scope:vis fn $name:ident($($argument:ident: $type:ty),*) $body:block $($rest:tt)*) => {
        $crate::checked_once! {
            $(#[$doc])*
            $scope fn $name($($argument: $type),*) -> u64 {
                #[inline(always)]
                fn body($($argument: $type),*) -> Option<()> $body
                body($($argument),*).is_some().into()
            }
            $($rest)*
        }
    };
}

/// Declares maps, and read-only globals that the loader sets.
#[macro_export]
macro_rules! declare {
    ($($(#[$doc:meta])* $kind:ident $name:ident: $type:ty $(= $value:expr)?;)*) => {
        $($crate::declare!(@$kind $(#[$doc])* $name: $type $(= $value)?);)*
    };
    (@map $(#[$doc:meta])* $name:ident: $type:ty = $value:expr) => {
        $(#[$doc])*
        #[allow(unsafe_code, reason = "the loader finds maps by section and name")]
        #[unsafe(no_mangle)]
        #[unsafe(link_section = "maps")]
        pub static $name: $type = $value;
    };
    (@global $(#[$doc:meta])* $name:ident: $type:ty) => {
        $(#[$doc])*
        #[allow(unsafe_code, reason = "the loader finds globals by name")]
        #[unsafe(no_mangle)]
        #[unsafe(link_section = ".rodata")]
        pub static $name: $type = {
            const fn is_plain_data<T: bytemuck::Pod>() {}
            is_plain_data::<$type>();
            // SAFETY: zeros are a valid `Pod`.
            unsafe { core::mem::zeroed() }
        };
    };
}
