//! The helper process. Nothing in here runs in the daemon.

mod binaries;
mod binary;
mod code;
mod confine;
mod debug_file;
mod fuse;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod go;
mod handle;
mod identity;
mod image;
mod kernel;
mod memory;
mod mini_debug;
mod mounts;
mod perf_map;
mod python;
mod reader;
mod recorded;
mod resident;
mod seccomp;
mod stack;
mod sys;
mod unwind;
mod walk;
mod workloads;

use std::{
    cell::Cell,
    fs,
    io::{self, BufRead, Read, Write},
    path::{Path, PathBuf},
    process::{self, ExitCode},
};

use nix::sys::resource::{Resource, getrlimit};

pub use self::recorded::sites_in_file;
use self::{kernel::Kernel, workloads::Workloads};
use super::{
    Process,
    wire::{Hazard, Names, Reply, Request, Role, Source, UserStack},
};

/// The helper's `main`: answers requests from standard input until that is closed. Call it before
/// any file is opened or thread is started.
pub fn serve() -> ExitCode {
    sys::close_inherited();
    match answer_all() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = send(&Reply::Failed(error.to_string()));
            ExitCode::FAILURE
        }
    }
}

/// The next request, and the copy of a stack that follows some.
fn receive(input: &mut impl BufRead) -> io::Result<Option<(Request, Vec<u8>)>> {
    let Some(line) = input.lines().next() else { return Ok(None) };
    let request = serde_json::from_str(&line?)?;
    let mut copy = Vec::new();
    if let Request::User {
        stack: UserStack { source: Some((_, Source::Copy(bytes))), .. }, ..
    } = request
    {
        copy.reserve_exact(bytes);
        input.take(bytes as u64).read_to_end(&mut copy)?;
    }
    Ok(Some((request, copy)))
}

fn answer_all() -> io::Result<()> {
    let mut input = io::stdin().lock();
    let Some((Request::Start { role, procfs }, _)) = receive(&mut input)? else {
        return Err(io::Error::other("this command is for stallscope's own use"));
    };
    confine::confine(role)?;
    let descriptors = getrlimit(Resource::RLIMIT_NOFILE)?.0 as usize;
    seccomp::apply(role)?;
    let procfs = PathBuf::from(procfs);
    let mut kernel = (role == Role::Kernel).then(|| Kernel::read(&procfs)).transpose()?;
    let procfs = own_procfs(procfs);
    let mut workloads = Workloads::new(procfs.clone(), descriptors);
    let resident = resident::Resident::new();
    let mut daemons = fuse::Daemons::default();
    send(&Reply::Done)?;

    while let Some((request, copy)) = receive(&mut input)? {
        let reply = match request {
            Request::Kernel(addresses) => {
                kernel.as_mut().map(|kernel| Reply::Names(kernel.name(&addresses)))
            }
            Request::KernelPlaces(addresses) => {
                kernel.as_mut().map(|kernel| Reply::Places(kernel.locate(&addresses)))
            }
            Request::UserPlaces { process, addresses, asked, avoid } => {
                let guard = Guard::new(avoid, process);
                Some(Reply::Places(workloads.locate(process, &addresses, asked, &guard)))
            }
            Request::Mount { pid, device } => mounts::find(&procfs, pid, device).map(|mount| {
                let is_fuse = mount.file_system.starts_with("fuse");
                let daemon_cgroup = is_fuse.then(|| daemons.cgroup_of(&procfs, device)).flatten();
                Reply::Mount { mount, daemon_cgroup }
            }),
            Request::User { process, stack, asked, avoid } => {
                let guard = Guard::new(avoid, process);
                let (names, findings) = workloads.name(process, (&stack, &copy), asked, &guard);
                Some(Reply::User(names, findings))
            }
            Request::Introduce { process, asked, avoid } => {
                let findings = workloads.introduce(process, asked, &Guard::new(avoid, process));
                Some(Reply::User(Names::default(), findings))
            }
            Request::Sweep => {
                workloads.sweep();
                resident.release();
                None
            }
            Request::Start { .. } => None,
        };
        send(&reply.unwrap_or(Reply::Done))?;
    }
    Ok(())
}

/// Keeps the agent told of what the helper is reading, in case it never comes back.
struct Guard {
    avoid: Vec<Hazard>,
    touching: Cell<Hazard>,
    has_refused: Cell<bool>,
}

impl Guard {
    fn new(avoid: Vec<Hazard>, process: Process) -> Self {
        Self { avoid, touching: Hazard::Process(process).into(), has_refused: false.into() }
    }

    fn has_refused(&self) -> bool {
        self.has_refused.get()
    }

    /// Whether this may be touched.
    fn enter(&self, hazard: Hazard) -> bool {
        let is_avoided = self.avoid.contains(&hazard)
            || matches!(hazard, Hazard::File { device, .. }
                if self.avoid.contains(&Hazard::Device(device)));
        if !is_avoided && self.touching.replace(hazard) != hazard {
            // If the agent has gone, sending the answer fails too.
            let _ = send(&Reply::Touching(hazard));
        }
        self.has_refused.update(|before| before || is_avoided);
        !is_avoided
    }
}

/// The host's procfs numbers processes differently if the agent has a PID namespace of its own.
fn own_procfs(host: PathBuf) -> PathBuf {
    let own = process::id().to_string();
    let agrees = fs::read_link(host.join("self")).is_ok_and(|pid| pid == Path::new(&own));
    if agrees { host } else { "/proc".into() }
}

fn send(reply: &Reply) -> io::Result<()> {
    let mut line = serde_json::to_vec(reply)?;
    line.push(b'\n');
    io::stdout().write_all(&line)
}
