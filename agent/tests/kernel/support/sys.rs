//! The system calls that have no safe wrapper.
#![expect(unsafe_code, reason = "pre_exec hooks and calls that nix doesn't wrap")]

use std::fs::File;
use std::io::{self, Write};
use std::num::NonZero;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, CpuSet, sched_setaffinity, unshare};
use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap};
use nix::sys::prctl;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::Signal;
use nix::unistd::{Gid, Pid, Uid, geteuid, setgid, setgroups, setuid};

pub const NOBODY: u32 = 65534;

/// What a child gives up before it executes.
#[derive(Default)]
pub enum Confinement {
    #[default]
    None,
    /// An ordinary user with only these capabilities, and this `RLIMIT_MEMLOCK` if it can be had.
    User { capabilities: &'static [u32], memlock: u64 },
    /// A cgroup namespace rooted at the cgroup whose `cgroup.procs` this is.
    CgroupNamespace(File),
    /// A `/proc` that shows the child's own PID namespace.
    OwnProc,
    /// This CPU, and with `true`, only while nothing else wants it.
    Cpu(usize, bool),
}

impl Confinement {
    pub const UNPRIVILEGED: Self = Self::user_with(&[]);

    pub const fn user_with(capabilities: &'static [u32]) -> Self {
        Self::User { capabilities, memlock: libc::RLIM_INFINITY }
    }

    fn enter(&mut self) -> io::Result<()> {
        match self {
            Self::None => {}
            Self::User { capabilities, memlock } => {
                // Containers may not raise it, and only old kernels charge BPF memory to it.
                let _ = setrlimit(Resource::RLIMIT_MEMLOCK, *memlock, *memlock);
                become_user(capabilities)?;
            }
            Self::CgroupNamespace(procs) => {
                procs.write_all(b"0")?;
                unshare(CloneFlags::CLONE_NEWCGROUP)?;
            }
            Self::Cpu(kept, yields) => {
                pin(Pid::from_raw(0), *kept)?;
                if *yields {
                    set_policy(Pid::from_raw(0), Policy::Idle)?;
                }
            }
            Self::OwnProc => {
                let none = None::<&str>;
                unshare(CloneFlags::CLONE_NEWNS)?;
                mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none)?;
                mount(Some("proc"), "/proc", Some("proc"), MsFlags::empty(), none)?;
            }
        }
        Ok(())
    }
}

/// Confines the child, and has the kernel end it if the tests are killed.
pub fn confine(command: &mut Command, mut confinement: Confinement) {
    let hook = move || {
        confinement.enter()?;
        // Last, because a change of user clears it.
        Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)
    };
    // SAFETY: the hook only makes system calls; it neither allocates nor takes a lock.
    unsafe { command.pre_exec(hook) };
}

fn become_user(capabilities: &[u32]) -> nix::Result<()> {
    const CAPABILITY_VERSION_3: u32 = 0x2008_0522;

    if geteuid().is_root() {
        prctl::set_keepcaps(true)?;
        setgroups(&[])?;
        setgid(Gid::from_raw(NOBODY))?;
        setuid(Uid::from_raw(NOBODY))?;
    }
    let mask = capabilities.iter().fold(0u64, |mask, number| mask | 1 << number);
    let mut header = [CAPABILITY_VERSION_3, 0];
    // Effective, permitted and inheritable, for each half of the mask.
    let sets = [[mask as u32; 3], [(mask >> 32) as u32; 3]];
    // SAFETY: both arrays have the layout that this version of capset reads.
    Errno::result(unsafe { libc::syscall(libc::SYS_capset, header.as_mut_ptr(), sets.as_ptr()) })?;
    for &number in capabilities {
        let (raise, number) = (libc::PR_CAP_AMBIENT_RAISE as u64, u64::from(number));
        // SAFETY: the call takes no pointers.
        Errno::result(unsafe { libc::prctl(libc::PR_CAP_AMBIENT, raise, number, 0u64, 0u64) })?;
    }
    Ok(())
}

pub fn set_nice(thread: Pid, nice: i32) -> nix::Result<()> {
    // SAFETY: the call takes no pointers.
    Errno::result(unsafe { libc::setpriority(libc::PRIO_PROCESS, thread.as_raw() as _, nice) })
        .map(drop)
}

pub enum Policy {
    /// No ordinary thread preempts it.
    Fifo,
    /// It preempts nobody when it wakes.
    Batch,
    /// Any other thread preempts it.
    Idle,
}

pub fn set_policy(thread: Pid, policy: Policy) -> nix::Result<()> {
    let thread = thread.as_raw();
    let (policy, priority): (_, libc::c_int) = match policy {
        Policy::Fifo => (libc::SCHED_FIFO, 1),
        Policy::Batch => (libc::SCHED_BATCH, 0),
        Policy::Idle => (libc::SCHED_IDLE, 0),
    };
    // SAFETY: the kernel's sched_param is one int, which outlives the call.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_sched_setscheduler, thread, policy, &raw const priority)
    })
    .map(drop)
}

/// Gives the calling thread this much of each period, in seconds, under `SCHED_DEADLINE`.
pub fn reserve(runtime: f64, period: f64) -> nix::Result<()> {
    const SCHED_DEADLINE: u64 = 6;
    let [runtime, period] = [runtime, period].map(|seconds| (seconds * 1e9) as u64);
    // The size and the policy; flags; nice and priority; and the three times.
    let attributes = [48 | SCHED_DEADLINE << 32, 0, 0, runtime, period, period];
    // SAFETY: this is a sched_attr of the size that it gives, on a little-endian machine.
    Errno::result(unsafe { libc::syscall(libc::SYS_sched_setattr, 0, attributes.as_ptr(), 0) })
        .map(drop)
}

/// Ends the calling thread alone, even if it leads its process.
pub fn exit_thread() -> ! {
    loop {
        // SAFETY: nothing is unwound or freed, so what other threads refer to stays valid.
        unsafe { libc::syscall(libc::SYS_exit, 0) };
    }
}

/// Maps a file for good. It must never be changed or cut short.
pub fn map(file: &File) -> io::Result<&'static [u8]> {
    let length = NonZero::new(file.metadata()?.len() as usize).ok_or(Errno::EINVAL)?;
    // SAFETY: the kernel picks the address, and the mapping is never removed.
    unsafe {
        let start = mmap(None, length, ProtFlags::PROT_READ, MapFlags::MAP_PRIVATE, file, 0)?;
        Ok(std::slice::from_raw_parts(start.as_ptr().cast(), length.get()))
    }
}

/// Maps so many bytes, also of a block device, which has no length.
pub fn map_start(file: &File, length: u64, advice: MmapAdvise) -> io::Result<&'static [u8]> {
    let length = NonZero::new(length as usize).ok_or(Errno::EINVAL)?;
    // SAFETY: the kernel picks the address, and the mapping is never removed.
    unsafe {
        let start = mmap(None, length, ProtFlags::PROT_READ, MapFlags::MAP_SHARED, file, 0)?;
        madvise(start, length.get(), advice)?;
        Ok(std::slice::from_raw_parts(start.as_ptr().cast(), length.get()))
    }
}

/// Makes a device-mapper device with one target, and gives its minor number.
pub fn map_device(
    control: &File,
    name: &str,
    sectors: u64,
    (kind, table): (&str, &str),
) -> io::Result<u32> {
    // A `struct dm_ioctl`, then a `struct dm_target_spec`, then the table.
    const HEADER: usize = 312;
    const CREATE: u32 = 3;
    const LOAD: u32 = 9;
    const RESUME: u32 = 6;
    let mut bytes = [0_u8; 512];
    for command in [CREATE, LOAD, RESUME] {
        bytes.fill(0);
        let words = [4, 0, 0, bytes.len() as u32, HEADER as u32, (command == LOAD).into()];
        for (at, value) in [
            (0, &words.map(u32::to_ne_bytes).concat()[..]),
            (48, name.as_bytes()),
            (HEADER + 8, &sectors.to_ne_bytes()),
            (HEADER + 24, kind.as_bytes()),
            (HEADER + 40, table.as_bytes()),
        ] {
            bytes[at..][..value.len()].copy_from_slice(value);
        }
        let request = 0xc000_fd00 | (HEADER as u32) << 16 | command;
        // SAFETY: the buffer is as long as its header says.
        Errno::result(unsafe {
            libc::ioctl(control.as_raw_fd(), request as _, bytes.as_mut_ptr())
        })?;
    }
    Ok(bytes[40].into())
}

/// A file system that takes no writes until this is dropped.
pub struct Frozen(File);

impl Frozen {
    const FIFREEZE: libc::Ioctl = 0xc004_5877;
    const FITHAW: libc::Ioctl = 0xc004_5878;

    pub fn new(mount: &str) -> io::Result<Self> {
        let root = File::open(mount)?;
        // SAFETY: the request ignores its argument.
        Errno::result(unsafe { libc::ioctl(root.as_raw_fd(), Self::FIFREEZE, 0) })?;
        Ok(Self(root))
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        // SAFETY: the request ignores its argument.
        unsafe { libc::ioctl(self.0.as_raw_fd(), Self::FITHAW, 0) };
    }
}

/// A BPF program or map, by the id that the kernel gave it.
#[derive(Clone, Copy, Debug)]
pub enum BpfObject {
    Program(u32),
    Map(u32),
}

impl BpfObject {
    /// Walks the ids rather than opening the object, which would keep it alive.
    pub fn exists(self) -> nix::Result<bool> {
        const BPF_PROG_GET_NEXT_ID: libc::c_int = 11;
        const BPF_MAP_GET_NEXT_ID: libc::c_int = 12;

        let (command, id) = match self {
            Self::Program(id) => (BPF_PROG_GET_NEXT_ID, id),
            Self::Map(id) => (BPF_MAP_GET_NEXT_ID, id),
        };
        let mut ids = [id - 1, 0];
        // SAFETY: the kernel reads start_id and writes next_id, both within the size given.
        let result =
            unsafe { libc::syscall(libc::SYS_bpf, command, ids.as_mut_ptr(), size_of_val(&ids)) };
        match Errno::result(result) {
            Err(Errno::ENOENT) => Ok(false),
            result => result.map(|_| ids[1] == id),
        }
    }
}

/// Id 0 is the calling thread.
pub fn pin(thread: Pid, cpu: usize) -> nix::Result<()> {
    let mut cpus = CpuSet::new();
    cpus.set(cpu)?;
    sched_setaffinity(thread, &cpus)
}
