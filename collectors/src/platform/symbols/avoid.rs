//! What hung or crashed a helper, and is left alone for a while.

use std::time::{Duration, Instant};

use super::wire::Hazard;

const PERIOD: Duration = Duration::from_secs(60);
const ENTRIES: usize = 128;

#[derive(Default)]
pub struct Avoided(Vec<Entry>);

struct Entry {
    hazard: Hazard,
    since: Instant,
    /// The helper that hung in it.
    helper: Option<u32>,
}

impl Avoided {
    pub fn crashed(&mut self, hazard: Hazard, now: Instant) {
        // A process is not at fault for a crash, and its other stacks may well be fine.
        if matches!(hazard, Hazard::File { .. }) {
            self.add(Entry { hazard, since: now, helper: None });
        }
    }

    /// A second file that hangs on one device condemns the whole device.
    pub fn hung(&mut self, mut hazard: Hazard, helper: u32, now: Instant) {
        let device_of = |hazard| match hazard {
            Hazard::File { device, .. } => Some(device),
            _ => None,
        };
        if let Some(device) = device_of(hazard)
            && self
                .0
                .iter()
                .any(|old| old.helper.is_some() && device_of(old.hazard) == Some(device))
        {
            hazard = Hazard::Device(device);
        }
        self.add(Entry { hazard, since: now, helper: Some(helper) });
    }

    /// Nothing is tried again while the helper that tried it last is still stuck.
    pub fn current(&mut self, now: Instant, is_stuck: impl Fn(u32) -> bool) -> Vec<Hazard> {
        self.0.retain(|entry| now < entry.since + PERIOD || entry.helper.is_some_and(&is_stuck));
        self.0.iter().map(|entry| entry.hazard).collect()
    }

    fn add(&mut self, entry: Entry) {
        if self.0.len() == ENTRIES {
            self.0.remove(0);
        }
        self.0.push(entry);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(inode: u64) -> Hazard {
        Hazard::File { device: 7, inode }
    }

    #[test]
    fn two_hangs_condemn_a_device_and_crashes_do_not() {
        let (mut avoided, now) = (Avoided::default(), Instant::now());
        avoided.crashed(file(1), now);
        avoided.hung(file(2), 100, now);
        avoided.hung(file(3), 101, now);
        assert_eq!(avoided.current(now, |_| false), [file(1), file(2), Hazard::Device(7)]);
    }

    #[test]
    fn a_file_is_tried_again_once_its_helper_is_free() {
        let (mut avoided, now) = (Avoided::default(), Instant::now());
        avoided.hung(file(1), 100, now);
        let later = now + Duration::from_secs(3600);
        assert_eq!(avoided.current(later, |helper| helper == 100), [file(1)]);
        assert_eq!(avoided.current(later, |_| false), []);
    }
}
