//! Kretprobes made through tracefs, which is the only way to size their pools.
//!
//! Such an event outlives its process. The kernel refuses to remove one that is open, so any of
//! ours that can be removed belongs to a dead agent, unless it is only just being made. A lock
//! keeps that moment apart from clearing up.

use std::{
    fs::{File, TryLockError},
    hash::{BuildHasher, RandomState},
    io,
    rc::Rc,
    thread,
    time::Duration,
};

use nix::fcntl::OFlag;
use rustc_hash::FxHashMap;

use crate::platform::{
    bpf::{Probe, Site, Target},
    capability::{Environment, Tracefs},
};

const COMMANDS: &str = "kprobe_events";
const GROUP: &str = "stallscope";
const STEP: Duration = Duration::from_millis(20);
/// How many steps to wait for another agent, which may be clearing up after many probes.
const LOCK_STEPS: u32 = 1500;

pub struct Events {
    tracefs: Rc<Tracefs>,
    /// Random, since `kprobe_profile` has no groups and process ids repeat across namespaces.
    token: u64,
    made: u32,
}

/// Removed when dropped, which must be after its probe.
pub struct Event {
    tracefs: Rc<Tracefs>,
    pub name: String,
}

/// The name of an event that some stallscope made, from its line in `kprobe_events`.
fn own_name(line: &str) -> Option<&str> {
    let (group, name) = line.split(' ').next()?.split_once(':')?.1.split_once('/')?;
    let (token, number) = name.strip_prefix("ss_")?.split_once('_')?;
    let is_ours =
        group == GROUP && u64::from_str_radix(token, 16).is_ok() && number.parse::<u32>().is_ok();
    is_ours.then_some(name)
}

fn remove(tracefs: &Tracefs, name: &str) -> io::Result<()> {
    tracefs.append(COMMANDS, &format!("-:{GROUP}/{name}"))
}

impl Events {
    /// Fails unless tracefs is writable. Removes what killed agents have left.
    pub fn open(environment: &Environment) -> io::Result<Self> {
        let tracefs = Rc::new(Tracefs::open(environment)?);
        let events = Self { tracefs, token: RandomState::new().hash_one(0), made: 0 };
        let _turn = events.lock()?;
        for name in events.tracefs.read(COMMANDS)?.lines().filter_map(own_name) {
            let _ = remove(&events.tracefs, name);
        }
        Ok(events)
    }

    fn lock(&self) -> io::Result<File> {
        let file = self.tracefs.file(COMMANDS, OFlag::O_WRONLY | OFlag::O_APPEND)?;
        for _ in 0..LOCK_STEPS {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) => thread::sleep(STEP),
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        Err(io::Error::other(format!("another process keeps {COMMANDS} locked")))
    }

    pub fn kretprobe(&mut self, site: &Site, pool: u32) -> io::Result<(Probe, Event)> {
        self.made += 1;
        let name = format!("ss_{:016x}_{}", self.token, self.made);
        let _turn = self.lock()?;
        self.tracefs.append(COMMANDS, &format!("r{pool}:{GROUP}/{name} {site}"))?;
        let event = Event { tracefs: Rc::clone(&self.tracefs), name };
        let probe =
            Probe::listed(&self.tracefs, &format!("{GROUP}/{}", event.name), Target::Kprobe)?;
        Ok((probe, event))
    }

    /// The kernel's count of misses for each event, by name.
    pub fn misses(&self) -> io::Result<FxHashMap<String, u64>> {
        let row = |line: &str| {
            let mut columns = line.split_whitespace();
            Some((columns.next()?.to_owned(), columns.nth(1)?.parse().ok()?))
        };
        Ok(self.tracefs.read("kprobe_profile")?.lines().filter_map(row).collect())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // A helper that is being started holds the agent's descriptors until its exec.
        for _ in 0..10 {
            match remove(&self.tracefs, &self.name) {
                Err(error) if error.kind() == io::ErrorKind::ResourceBusy => thread::sleep(STEP),
                _ => return,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_group_and_form_of_name_is_ever_cleared_up() {
        assert_eq!(own_name("r16:stallscope/ss_00ff_3 do_nanosleep"), Some("ss_00ff_3"));
        for line in ["r16:kprobes/ss_00ff_3 f", "p:stallscope/mine f", "p:stallscope/ss_x_1 f", ""]
        {
            assert_eq!(own_name(line), None, "{line}");
        }
    }
}
