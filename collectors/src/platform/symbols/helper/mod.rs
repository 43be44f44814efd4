//! The helper process. Nothing in here runs in the daemon.

mod binary;
mod code;
mod confine;
mod debug_file;
mod fuse;
mod go;
mod handle;
mod identity;
mod image;
mod kernel;
mod mounts;
mod perf_map;
mod recorded;
mod sys;
mod walk;
mod workloads;

use std::{
    cell::Cell,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    process::{self, ExitCode},
};

use nix::sys::resource::{Resource, getrlimit};

pub use self::recorded::sites_in_file;
use self::{kernel::Kernel, workloads::Workloads};
use super::wire::{Hazard, Reply, Request, Role};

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

fn answer_all() -> io::Result<()> {
    let mut requests =
        io::stdin().lines().map(|line| io::Result::Ok(serde_json::from_str::<Request>(&line?)?));
    let Some(Request::Start { role, procfs }) = requests.next().transpose()? else {
        return Err(io::Error::other("this command is for stallscope's own use"));
    };
    confine::confine(role)?;
    let procfs = PathBuf::from(procfs);
    let mut kernel = (role == Role::Kernel).then(|| Kernel::read(&procfs)).transpose()?;
    let procfs = own_procfs(procfs);
    let descriptors = getrlimit(Resource::RLIMIT_NOFILE)?.0 as usize;
    let mut workloads = Workloads::new(procfs.clone(), descriptors);
    let mut daemons = fuse::Daemons::default();
    send(&Reply::Done)?;

    for request in requests {
        let reply = match request? {
            Request::Kernel(addresses) => {
                kernel.as_mut().map(|kernel| Reply::Names(kernel.name(&addresses)))
            }
            Request::KernelPlaces(addresses) => {
                kernel.as_mut().map(|kernel| Reply::Places(kernel.locate(&addresses)))
            }
            Request::UserPlaces { process, addresses, asked, avoid } => {
                let guard = Guard { avoid, touching: Cell::new(Hazard::Process(process)) };
                Some(Reply::Places(workloads.locate(process, &addresses, asked, &guard)))
            }
            Request::Mount { pid, device } => mounts::find(&procfs, pid, device).map(|mount| {
                let is_fuse = mount.file_system.starts_with("fuse");
                let daemon_cgroup = is_fuse.then(|| daemons.cgroup_of(&procfs, device)).flatten();
                Reply::Mount { mount, daemon_cgroup }
            }),
            Request::User { process, addresses, asked, avoid } => {
                let guard = Guard { avoid, touching: Cell::new(Hazard::Process(process)) };
                Some(Reply::Names(workloads.name(process, &addresses, asked, &guard)))
            }
            Request::Sweep => {
                workloads.sweep();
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
}

impl Guard {
    /// Whether this may be touched.
    fn enter(&self, hazard: Hazard) -> bool {
        let is_avoided = self.avoid.contains(&hazard)
            || matches!(hazard, Hazard::File { device, .. }
                if self.avoid.contains(&Hazard::Device(device)));
        if !is_avoided && self.touching.replace(hazard) != hazard {
            // If the agent has gone, sending the answer fails too.
            let _ = send(&Reply::Touching(hazard));
        }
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
