//! The helper process. Nothing in here runs in the agent.

mod confine;
mod kernel;
mod mounts;
mod sys;

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    process::{self, ExitCode},
};

use self::kernel::Kernel;
use super::wire::{Reply, Request, Role};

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
    send(&Reply::Done)?;

    for request in requests {
        let reply = match request? {
            Request::Kernel(addresses) => {
                kernel.as_mut().map(|kernel| Reply::Names(kernel.name(&addresses)))
            }
            Request::Mount { pid, device } => mounts::find(&procfs, pid, device),
            Request::User { .. } | Request::Sweep | Request::Start { .. } => None,
        };
        send(&reply.unwrap_or(Reply::Done))?;
    }
    Ok(())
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
