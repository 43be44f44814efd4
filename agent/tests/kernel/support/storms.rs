//! Loads that do as much as they can of one thing.

use std::io::{self, Read, Write};
use std::sync::Barrier;
use std::thread;

use anyhow::{Result, bail};
use nix::unistd::{AccessFlags, access};

use super::clock::{Bounds, now, sleep};

pub fn rage(kind: &str, seconds: f64) -> Result<()> {
    let end = now() + seconds;
    let steps = (0..).take_while(|_: &u64| now() < end);
    match kind {
        "switches" => {
            let ((mut inbox, mut reply), (mut request, mut outbox)) = (io::pipe()?, io::pipe()?);
            thread::spawn(move || {
                while request.read_exact(&mut [0]).is_ok() && reply.write_all(b".").is_ok() {}
            });
            for _ in steps {
                outbox.write_all(b".")?;
                inbox.read_exact(&mut [0])?;
            }
        }
        "calls" => steps.for_each(|_| _ = access(c"/", AccessFlags::F_OK)),
        "wakeups" => steps.for_each(|_| sleep(fastrand::f64() / 1000.0)),
        _ => bail!("unknown storm {kind:?}"),
    }
    Ok(())
}

/// Makes and ends threads, a hundred at a time. Gives the sum of their lifetimes.
pub fn swarm(count: u32) -> Bounds {
    const AT_ONCE: usize = 100;
    let wave = |_| {
        let all_are_there = Barrier::new(AT_ONCE);
        let live = || {
            let start = now();
            all_are_there.wait();
            now() - start
        };
        let lives = thread::scope(|scope| {
            let threads: Vec<_> = (0..AT_ONCE).map(|_| (now(), scope.spawn(live))).collect();
            let lives = threads.into_iter().map(|(before, thread)| (before, thread.join()));
            lives.map(|(before, lived)| (before, lived.unwrap_or_default())).collect::<Vec<_>>()
        });
        let after = now();
        lives
            .into_iter()
            .map(|(before, lived)| Bounds::between(lived, after - before))
            .sum::<Bounds>()
    };
    (0..count as usize / AT_ONCE).map(wave).sum()
}
