//! Keeps a statically linked glibc from loading the host's name-service modules.
//!
//! They are built for the host's own glibc, and can crash ours.
#![expect(unsafe_code, reason = "calls a function of glibc's <nss.h>")]

use std::ffi::{c_char, c_int};

unsafe extern "C" {
    fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
}

/// Overrides `/etc/nsswitch.conf` with the services that are built in. Call it before any thread starts.
pub fn use_built_in_services() {
    for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
        // SAFETY: both are C strings, and no other thread is looking anything up.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}
