//! Settings of the C library, to be made before any thread starts; and its spare memory.
#![expect(unsafe_code, reason = "calls functions of glibc's")]

use std::ffi::{c_char, c_int};

unsafe extern "C" {
    fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
}

/// Keeps a static binary from loading the host's name-service modules. They are built for the
/// host's own glibc, and can crash ours.
pub fn use_built_in_services() {
    for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
        // SAFETY: both are C strings, and no other thread is looking anything up.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}

/// Or, once it has freed the kernel's BTF, it would keep that much unused memory for each thread.
pub fn return_freed_memory() {
    // SAFETY: it takes no pointers.
    unsafe { nix::libc::mallopt(nix::libc::M_MMAP_THRESHOLD, 256 << 10) };
}

/// Gives back the free pages in the middle of the heap, which it keeps by itself.
pub fn trim() {
    // SAFETY: it takes no pointers.
    unsafe { nix::libc::malloc_trim(0) };
}
