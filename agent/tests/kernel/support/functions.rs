//! What a [`puppet`](super::puppet) does to reach some kernel function in a known way.

use std::fs::File;
use std::io::Read;
use std::sync::{Barrier, mpsc};
use std::thread;

use anyhow::{Result, bail};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::unistd::gettid;

use super::clock::{now, sleep};
use super::machine;
use super::sys::{self, Policy};

/// How deep `nested-epolls` makes the kernel recurse.
pub const EPOLL_DEPTH: usize = 3;

pub fn reach(words: &[&str]) -> Result<()> {
    match *words {
        ["sleepers", count, seconds] => sleepers(count.parse()?, seconds.parse()?)?,
        ["migrate", seconds] => migrate(seconds.parse()?)?,
        ["nested-epolls"] => nested_epolls()?,
        ["zeros", seconds] => {
            let (mut zeros, mut buffer) = (File::open("/dev/zero")?, vec![1; 4 << 20]);
            let end = now() + seconds.parse::<f64>()?;
            while now() < end {
                zeros.read_exact(&mut buffer)?;
            }
        }
        // One `read`, whether or not it works.
        ["read", path] => drop(File::open(path)?.read(&mut [0; 16])),
        _ => bail!("unknown functions {words:?}"),
    }
    Ok(())
}

/// Threads that all sleep at once.
fn sleepers(count: usize, seconds: f64) -> Result<()> {
    let start = Barrier::new(count);
    thread::scope(|scope| {
        for _ in 0..count {
            thread::Builder::new().stack_size(64 << 10).spawn_scoped(scope, || {
                // So that none is preempted inside a probe, which makes the kernel skip it for the rest.
                let _ = sys::set_policy(gettid(), Policy::Fifo);
                start.wait();
                sleep(seconds);
            })?;
        }
        Ok(())
    })
}

/// One sleep that begins on one CPU, and ends on another.
fn migrate(seconds: f64) -> Result<()> {
    let (tid, [first, second]) = (gettid(), [machine::nth_cpu(0)?, machine::nth_cpu(1)?]);
    let (_keep, never) = mpsc::channel::<()>();
    sys::pin(tid, first)?;
    let mover = thread::spawn(move || {
        let _ = never.recv_timeout(std::time::Duration::from_secs_f64(seconds / 2.0));
        Ok(sys::pin(tid, second)?)
    });
    sleep(seconds);
    mover.join().unwrap_or_else(|_| bail!("a thread panicked"))
}

/// Before it puts one epoll in another, the kernel walks down through all that are inside the first.
fn nested_epolls() -> Result<()> {
    let mut chain = vec![Epoll::new(EpollCreateFlags::empty())?];
    for inner in 0..EPOLL_DEPTH {
        let outer = Epoll::new(EpollCreateFlags::empty())?;
        outer.add(&chain[inner].0, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        chain.push(outer);
    }
    Ok(())
}
