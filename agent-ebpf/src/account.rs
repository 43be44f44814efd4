//! What the off-CPU programs keep for each thread. Times are nanoseconds of `CLOCK_MONOTONIC`.

use bytemuck::{Pod, Zeroable};

use crate::{opaque, shared::Shared, state::ThreadState, table::Slot, workload::WorkloadId};

/// A healthy server's waits for a CPU are wakeup delays and turns among threads that soon block
/// again. One this long is a time slice of something that doesn't.
pub const LONG_CPU_WAIT: u64 = 2_000_000;
/// Longer than an ordinary commit or read on any solid-state or cloud disk.
pub const LONG_BLOCKED_WAIT: u64 = 10_000_000;
/// A thread reports after this many run-queue waits, well before a 16-bit bucket can wrap.
pub const WAITS_PER_REPORT: u16 = 1 << 14;
/// Up to 105 ms. Longer waits are rare enough to be sent one by one.
pub const BUCKETS: usize = 68;
/// The states from `runqueue` to `kernel`.
pub const STALLED_STATES: usize = 5;
/// In place of a state, until a thread's first switch.
pub const NOT_SWITCHED: u8 = u8::MAX;

/// The time between two switches of a thread, in the order in which it passed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Interval {
    /// Running, or blocked.
    pub own: u64,
    pub throttled: u64,
    pub queued: u64,
}

impl Interval {
    #[inline(always)]
    pub fn length(&self) -> u64 {
        self.own + self.throttled + self.queued
    }

    /// The state in which a thread is at the end of this interval, and for how long it has been.
    #[inline(always)]
    pub fn last(&self, own: ThreadState) -> (ThreadState, u64) {
        if self.queued != 0 {
            (ThreadState::Runqueue, self.queued)
        } else if self.throttled != 0 {
            (ThreadState::Throttled, self.throttled)
        } else {
            (own, self.own)
        }
    }

    /// Gives each part that is a long stall, after its index among the [`STALLED_STATES`].
    #[inline(always)]
    pub fn long_stalls(&self, own: u8, mut each: impl FnMut(usize, u64)) {
        if self.queued >= LONG_CPU_WAIT {
            each(0, self.queued);
        }
        if self.throttled >= LONG_CPU_WAIT {
            each(1, self.throttled);
        }
        let index = opaque(u64::from(own).wrapping_sub(1)) as usize;
        if self.own >= LONG_BLOCKED_WAIT && index < STALLED_STATES {
            each(index, self.own);
        }
    }
}

/// How far the state of a blocked thread can be trusted.
pub mod certainty {
    pub const SURE: u8 = 0;
    /// It rests on what a descriptor was a moment ago.
    pub const GUESSED: u8 = 1;
    /// It can be told only once the thread is off its CPU.
    pub const PENDING: u8 = 2;
    /// The start of the wait wasn't seen.
    pub const UNSEEN: u8 = 3;
}

crate::shared_struct! {
    /// One thread's account. Only its own switches change the totals, so they need no lock.
    #[derive(Debug)]
    pub struct Thread {
        /// Of `state`, `since` and the totals. See [`Thread::is_whole`].
        checksum: u32,
        /// The [`ThreadState`] that it entered at `since`, or [`NOT_SWITCHED`].
        pub state: u8,
        /// The state in which it was found, which holds until its first switch.
        pub found: u8,
        /// The [`Call`](crate::classify::Call) that a restarted call goes on with.
        pub last_call: u8,
        /// The scheduler's queue time for this wait includes sleep, and must not be used.
        pub untimed: u8,
        pub since: u64,
        pub workload_id: WorkloadId,
        /// With `first_tid`, names the thread for life: ids are reused, and exec changes them.
        pub born: u64,
        /// The scheduler's totals when it was last seen to leave a CPU: time in a queue, time on a
        /// CPU, switches, and the voluntary ones among them.
        pub run_delay: u64,
        pub ran: u64,
        pub switches: u32,
        pub voluntary: u32,
        /// The address of its group's run queue at `since`, and that queue's throttle clock.
        pub queue: u64,
        pub throttle_clock: u64,
        pub first_tid: u32,
        pub waits: u16,
        /// The CPU on which it waited until `migrated_at`.
        pub waited_on: u16,
        pub migrated_at: u64,
        /// Waiting before this instant has had its blame.
        pub swept_at: u64,
        /// When its user stack was last taken at switch-out, in units of 2^20 ns. It wraps.
        pub unwound_at: u32,
        /// See [`Repeats`](crate::thinning::Repeats).
        pub repeats: u32,
        /// Until when `descriptor` is taken to be what it last was: a socket, or else a pipe.
        pub descriptor_expiry: u64,
        pub descriptor: u32,
        pub descriptor_is_socket: u8,
        /// One of [`certainty`].
        pub certainty: u8,
        /// Whether it is older than its account.
        pub is_adopted: u8,
        /// Whether its last wait for asynchronous I/O was for a disk. Then, how many bytes it had
        /// asked of disks, pages it had dirtied, and requests its ring had taken.
        pub awaited_disk: u8,
        pub disk_bytes: u32,
        pub dirtied: u16,
        pub submitted: u16,
        /// The sleep that the scheduler has counted in its `run_delay`.
        pub false_delay: u64,
        /// Rises whenever the totals leave time out, or take in an estimate.
        pub gaps: u64,
        /// Finished time, by state.
        pub totals: [u64; ThreadState::COUNT],
        /// The part of it that was in long stalls.
        pub long: [u64; STALLED_STATES],
        /// Run-queue waits by length. The counts wrap.
        pub buckets: [u16; BUCKETS],
    }
}

// With the 64 bytes that a hash map adds, an entry must fit a 512-byte allocation.
const _: () = assert!(size_of::<Slot<u64, Thread>>() <= 448);

#[inline(always)]
fn fingerprint(state: u8, since: u64) -> u64 {
    (u64::from(state) * 0x1e37_79b1).wrapping_add(since.wrapping_mul(3))
}

impl Thread {
    /// Whether this copy wasn't made halfway through a change. A sequence lock can't tell, as BPF has
    /// no memory barrier on older kernels, and an arm64 CPU may see another's stores in any order.
    #[inline(always)]
    pub fn is_whole(&self) -> bool {
        let mut sum = fingerprint(self.state, self.since);
        self.totals.iter().for_each(|&time| sum = sum.wrapping_add(time));
        self.long.iter().for_each(|&time| sum = sum.wrapping_add(time));
        sum as u32 == self.checksum
    }
}

impl Shared<Thread> {
    /// The [`ThreadState`] since its last switch, as a number.
    #[inline(always)]
    pub fn current(&self) -> u8 {
        match self.state.get() {
            NOT_SWITCHED => self.found.get(),
            state => state,
        }
    }

    /// Encloses every change of `state`, `since` or the totals. `change` gives what it added to the last.
    #[inline(always)]
    pub fn write(&self, change: impl FnOnce() -> u64) {
        let before = fingerprint(self.state.get(), self.since.get());
        let added = change();
        let after = fingerprint(self.state.get(), self.since.get()).wrapping_add(added);
        self.checksum.update(|sum| sum.wrapping_add(after.wrapping_sub(before) as u32));
    }

    /// Ends a wait that stands for `weight` like it, within [`write`](Self::write). Gives what it added.
    #[inline(always)]
    pub fn end_wait(&self, interval: &Interval, weight: u64) -> u64 {
        let state = self.current();
        let mut added = 0;
        let mut add = |total: &Shared<u64>, time: u64| {
            total.update(|total| total + time);
            added += time;
        };
        if let Some(total) = self.totals.at(opaque(state.into()) as usize) {
            add(total, interval.own * weight);
        }
        add(&self.totals[ThreadState::Throttled as usize], interval.throttled * weight);
        add(&self.totals[ThreadState::Runqueue as usize], interval.queued * weight);
        if interval.length() >= LONG_CPU_WAIT {
            interval.long_stalls(state, |index, length| add(&self.long[index], length));
        }
        self.gaps.update(|gaps| gaps + (weight - 1));
        self.since.update(|since| since + interval.length());
        self.state.set(ThreadState::Running as u8);
        self.certainty.set(certainty::SURE);
        added
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_is_whole_only_with_all_of_a_change_or_none() {
        let mut after = Thread::zeroed();
        let account = Shared::from_mut(&mut after);
        account.write(|| {
            account.state.set(ThreadState::Io as u8);
            account.since.set(5_000_000_000);
            0
        });
        let before = account.get();
        account.write(|| {
            account.end_wait(&Interval { own: 30_000_000, throttled: 0, queued: 700 }, 1)
        });

        let (old, new): (&[u32], &[u32]) = (
            bytemuck::cast_slice(core::slice::from_ref(&before)),
            bytemuck::cast_slice(core::slice::from_ref(&after)),
        );
        let changed: Vec<_> = (0..old.len()).filter(|&word| old[word] != new[word]).collect();
        // The checksum, the state, the start, two totals and the long time.
        assert_eq!(changed.len(), 6);
        for seen in 0..64 {
            let mut words = old.to_vec();
            let arrived = changed.iter().enumerate().filter(|(bit, _)| seen >> bit & 1 == 1);
            arrived.for_each(|(_, &word)| words[word] = new[word]);
            let copy: Thread = bytemuck::pod_read_unaligned(bytemuck::cast_slice(&words));
            assert_eq!(copy.is_whole(), matches!(seen, 0 | 63), "{seen:06b}");
        }
    }

    #[test]
    fn only_long_waits_in_stalled_states_are_long_stalls() {
        let long = |state: ThreadState, own, queued| {
            let mut found = Vec::new();
            Interval { own, throttled: 0, queued }.long_stalls(state as u8, |index, length| {
                found.push((ThreadState::ALL[index + 1], length))
            });
            found
        };
        assert_eq!(long(ThreadState::Io, 3_000_000, 133_000), []);
        assert_eq!(long(ThreadState::Io, 20_000_000, 0), [(ThreadState::Io, 20_000_000)]);
        assert_eq!(
            long(ThreadState::Futex, 20_000_000, 8_500_000),
            [(ThreadState::Runqueue, 8_500_000)]
        );
        assert_eq!(long(ThreadState::Running, 20_000_000, 0), []);
    }
}
