//! Runs guests side by side, each on one core of the host.
//!
//! QEMU has a thread for each of a guest's CPUs. If two of them run at once, one can translate code
//! just as the other patches it, and go on running a breakpoint that the kernel has taken out.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use anyhow::{Result, anyhow};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

/// Each guest takes a gigabyte or two.
const MOST_AT_ONCE: usize = 4;

/// Does `work` for each job in a thread that is bound to one core, as its children will be.
pub fn share_out<J: Sync, T: Send>(jobs: &[J], work: impl Fn(&J) -> T + Sync) -> Result<Vec<T>> {
    let this_thread = Pid::from_raw(0);
    let allowed = sched_getaffinity(this_thread)?;
    let cores = (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true));
    // A CPU quota can allow fewer than the mask does.
    let cores = cores.take(thread::available_parallelism()?.get().min(MOST_AT_ONCE));
    let (next, done) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    let serve = |core| -> Result<()> {
        let mut one = CpuSet::new();
        one.set(core)?;
        sched_setaffinity(this_thread, &one)?;
        loop {
            let index = next.fetch_add(1, SeqCst);
            let Some(job) = jobs.get(index) else { return Ok(()) };
            let outcome = work(job);
            done.lock().map_err(|_| anyhow!("a worker panicked"))?.push((index, outcome));
        }
    };
    thread::scope(|scope| {
        let workers: Vec<_> = cores.map(|core| scope.spawn(move || serve(core))).collect();
        workers
            .into_iter()
            .try_for_each(|worker| worker.join().map_err(|_| anyhow!("a worker panicked"))?)
    })?;
    let mut done = done.into_inner().map_err(|_| anyhow!("a worker panicked"))?;
    done.sort_by_key(|&(index, _)| index);
    Ok(done.into_iter().map(|(_, outcome)| outcome).collect())
}
