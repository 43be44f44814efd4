//! Runs guests side by side.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use anyhow::{Result, anyhow};

/// Each guest takes a gigabyte or two.
const MOST_AT_ONCE: usize = 5;

/// Does `work` for each job, starting them in order.
pub fn share_out<J: Sync, T: Send>(jobs: &[J], work: impl Fn(&J) -> T + Sync) -> Result<Vec<T>> {
    // A guest uses one core. One more guest fills the time in which the others sleep.
    let at_once = (thread::available_parallelism()?.get() + 1).min(MOST_AT_ONCE);
    let (next, done) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    let serve = || -> Result<()> {
        loop {
            let index = next.fetch_add(1, SeqCst);
            let Some(job) = jobs.get(index) else { return Ok(()) };
            let outcome = work(job);
            done.lock().map_err(|_| anyhow!("a worker panicked"))?.push((index, outcome));
        }
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (0..at_once).map(|_| scope.spawn(serve)).collect();
        workers
            .into_iter()
            .try_for_each(|worker| worker.join().map_err(|_| anyhow!("a worker panicked"))?)
    })?;
    let mut done = done.into_inner().map_err(|_| anyhow!("a worker panicked"))?;
    done.sort_by_key(|&(index, _)| index);
    Ok(done.into_iter().map(|(_, outcome)| outcome).collect())
}
