//! The helper's needs that have no safe interface.

#![expect(
    unsafe_code,
    reason = "closing inherited descriptors, mapping files and confining itself"
)]

use std::{fs, ops::Range};

use nix::{errno::Errno, sys::prctl};

/// Closes every descriptor but the standard three, so that a stuck helper keeps none alive.
pub fn close_inherited() {
    // SAFETY: this runs first in the helper, when nothing in it owns a descriptor.
    if unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) } == 0 {
        return;
    }
    // Some seccomp profiles refuse `close_range`.
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<i32> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|&descriptor| descriptor > 2) {
        // SAFETY: as above. The listing's own descriptor is closed already, which is harmless.
        unsafe { libc::close(descriptor) };
    }
}

pub fn map(file: &fs::File) -> Option<memmap2::Mmap> {
    // SAFETY: a workload can change or cut the file under the mapping. The worst outcome is a wrong
    // name for its own code or the end of this process, which exists to take that risk. Only
    // `lbr report` takes it itself.
    unsafe { memmap2::Mmap::map(file) }.ok()
}

/// Of a file that is mapped read-only, and was never written through this mapping.
pub(super) fn unmap_pages(addresses: Range<u64>) {
    let length = (addresses.end - addresses.start) as usize;
    // SAFETY: such pages come back from the file when they are next read, with the same content.
    unsafe { libc::madvise(addresses.start as *mut _, length, libc::MADV_DONTNEED) };
}

/// Through `prctl`, since systemd's `@system-service` long lacked the call `seccomp`.
pub fn install_filter(filter: &[seccompiler::sock_filter]) -> nix::Result<()> {
    prctl::set_no_new_privs()?;
    let program =
        libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut().cast() };
    // SAFETY: both crates have the kernel's layout for an instruction, and the kernel only copies them.
    let result = unsafe {
        libc::prctl(
            libc::PR_SET_SECCOMP,
            libc::SECCOMP_MODE_FILTER as libc::c_ulong,
            &raw const program,
        )
    };
    Errno::result(result).map(drop)
}
