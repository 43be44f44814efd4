//! The kernel's tracing file system.
#![expect(unsafe_code, reason = "nix has no wrappers for the newer mount calls")]

use std::{
    fs::File,
    io::{self, Read, Write},
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
};

use nix::{
    fcntl::{OFlag, openat},
    sys::stat::Mode,
};

use super::Environment;

pub struct Tracefs(OwnedFd);

impl Tracefs {
    /// The host's mount or, with `CAP_SYS_ADMIN`, one that is attached nowhere and ends with this.
    pub fn open(environment: &Environment) -> io::Result<Self> {
        match &environment.tracefs {
            Some(path) => File::open(path).map(OwnedFd::from),
            None => mount_privately(),
        }
        .map(Self)
    }

    pub fn read(&self, path: &str) -> io::Result<String> {
        let mut bytes = Vec::new();
        self.file(path, OFlag::O_RDONLY)?.read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Never truncates: on `kprobe_events`, that would remove every tool's probes.
    pub fn append(&self, path: &str, line: &str) -> io::Result<()> {
        self.file(path, OFlag::O_WRONLY | OFlag::O_APPEND)?
            .write_all(format!("{line}\n").as_bytes())
    }

    pub fn file(&self, path: &str, flags: OFlag) -> io::Result<File> {
        Ok(openat(&self.0, path, flags | OFlag::O_CLOEXEC, Mode::empty())?.into())
    }
}

fn mount_privately() -> io::Result<OwnedFd> {
    const CLOEXEC: u32 = 1;
    const CREATE: u32 = 6;
    let checked =
        |result| if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) };
    // SAFETY: the pointers are a C string and nulls, and the first and last call give new descriptors.
    unsafe {
        let context = checked(libc::syscall(libc::SYS_fsopen, c"tracefs".as_ptr(), CLOEXEC))?;
        let context = OwnedFd::from_raw_fd(context);
        checked(libc::syscall(
            libc::SYS_fsconfig,
            context.as_raw_fd(),
            CREATE,
            0_usize,
            0_usize,
            0,
        ))?;
        let mount = checked(libc::syscall(libc::SYS_fsmount, context.as_raw_fd(), CLOEXEC, 0))?;
        Ok(OwnedFd::from_raw_fd(mount))
    }
}
