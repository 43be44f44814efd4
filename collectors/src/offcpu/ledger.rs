//! Turns threads' cumulative accounts into what each owner gained.
//!
//! Whatever a report says, a thread is credited exactly the time that passed since its last one.
//! That is what keeps time conserved, and counters from going down.

use rustc_hash::FxHashMap;
use stallscope_ebpf::{
    buckets,
    offcpu::{Move, Owner, Report, WAITS_PER_REPORT, tag},
    state::ThreadState,
};

use crate::model::Histogram;

/// Nanoseconds by [`ThreadState`].
pub type Times = [u64; ThreadState::COUNT];

/// A thread that sweeps have missed for this long has exited, and its last report was lost.
const FORGET_AFTER: u64 = 60_000_000_000;

/// What one owner gained.
#[derive(Debug, Default)]
pub struct Tally {
    pub times: Times,
    /// As of the last sweep.
    pub threads: u32,
    pub waits: Histogram,
    pub voluntary: u64,
    pub involuntary: u64,
}

/// What has been credited to one thread.
struct Account {
    until: u64,
    owner: Owner,
    times: Times,
    finished_queueing: u64,
    buckets: [u16; buckets::COUNT],
    voluntary: u64,
    involuntary: u64,
}

/// Whom a move applies to.
#[derive(PartialEq, Eq, Hash)]
enum Moved {
    Thread(u32),
    Process(u32),
}

#[derive(Default)]
pub struct Ledger {
    accounts: FxHashMap<(u64, u32), Box<Account>>,
    moves: FxHashMap<Moved, Vec<(u64, Owner)>>,
    tallies: FxHashMap<Owner, Tally>,
    /// When the last whole sweep began.
    swept: u64,
}

impl Ledger {
    /// Moves and reports must come in the order of their times.
    pub fn note(&mut self, record: &Move) {
        let who = if record.whole_process != 0 {
            Moved::Process(record.pid)
        } else {
            Moved::Thread(record.tid)
        };
        self.moves.entry(who).or_default().push((record.time, record.owner));
    }

    pub fn enter(&mut self, report: &Report, is_from_sweep: bool) {
        let key = (report.thread.born, report.thread.first_tid);
        let account =
            self.accounts.entry(key).or_insert_with(|| Box::new(Account::open(report, self.swept)));
        if report.time >= account.until {
            for (time, owner) in moves_of(&self.moves, report, account.until) {
                account.credit_time(report, time, self.tallies.entry(account.owner).or_default());
                account.owner = owner;
            }
            let tally = self.tallies.entry(account.owner).or_default();
            account.credit_time(report, report.time, tally);
            account.credit_counts(report, tally);
            account.owner = report.owner;
        }
        if report.tag == tag::EXIT {
            self.accounts.remove(&key);
        } else if is_from_sweep {
            self.tallies.entry(report.owner).or_default().threads += 1;
        }
    }

    pub fn threads(&self) -> usize {
        self.accounts.len()
    }

    /// How much is waiting for the next sweep.
    pub fn backlog(&self) -> usize {
        self.tallies.len() + self.moves.len()
    }

    /// Ends a sweep that began at `began`, and hands out the gains since the one before.
    pub fn close(&mut self, began: u64) -> FxHashMap<Owner, Tally> {
        self.accounts.retain(|_, account| account.until + FORGET_AFTER > self.swept);
        self.moves.retain(|_, moves| {
            moves.retain(|&(time, _)| time >= began);
            !moves.is_empty()
        });
        self.swept = began;
        std::mem::take(&mut self.tallies)
    }
}

/// The moves of a thread between `after` and its report, in order.
fn moves_of(
    moves: &FxHashMap<Moved, Vec<(u64, Owner)>>,
    report: &Report,
    after: u64,
) -> Vec<(u64, Owner)> {
    if moves.is_empty() || report.owner == Owner::FOLLOWED {
        return Vec::new();
    }
    let all = [Moved::Thread(report.tid), Moved::Process(report.pid)]
        .into_iter()
        .filter_map(|who| moves.get(&who))
        .flatten();
    // A switch after a move sends a report of its own, so older moves have been dealt with.
    let after = after.max(report.thread.since);
    let mut found: Vec<_> =
        all.copied().filter(|&(time, _)| after < time && time <= report.time).collect();
    found.sort_unstable();
    found
}

/// The thread's totals at an instant of its open interval.
fn times_at(report: &Report, time: u64) -> Times {
    let mut times = report.thread.totals;
    let mut left = time.saturating_sub(report.thread.since);
    for (state, length) in [
        (ThreadState::from_number(report.state as u8), report.open.own),
        (ThreadState::Throttled, report.open.throttled),
        (ThreadState::Runqueue, report.open.queued),
    ] {
        let part = length.min(left);
        times[state as usize] = times[state as usize].saturating_add(part);
        left -= part;
    }
    times
}

impl Account {
    fn open(report: &Report, last_sweep: u64) -> Self {
        let thread = &report.thread;
        // A thread that is older than its kernel account brings switches that we didn't see.
        let seen: u64 = thread.buckets.iter().map(|&count| u64::from(count)).sum();
        let is_adopted = report.voluntary.saturating_add(report.involuntary) > seen + 1;
        let mut account = Self {
            until: thread.born,
            owner: thread.owner,
            times: Times::default(),
            finished_queueing: 0,
            buckets: [0; buckets::COUNT],
            voluntary: if is_adopted { report.voluntary } else { 0 },
            involuntary: if is_adopted { report.involuntary } else { 0 },
        };
        if thread.born < last_sweep {
            // It was forgotten, and its past has been credited before.
            account.credit_time(
                report,
                last_sweep.clamp(thread.since.min(report.time), report.time),
                &mut Tally::default(),
            );
            account.credit_counts(report, &mut Tally::default());
        }
        account
    }

    /// Credits the time up to `time`.
    ///
    /// An open interval can turn out otherwise than a sweep saw it. Exported time is never taken
    /// back: the state that got too much gains nothing until the others have caught up.
    fn credit_time(&mut self, report: &Report, time: u64, tally: &mut Tally) {
        let elapsed = time.saturating_sub(self.until);
        let observed = times_at(report, time);
        let mut gains: Times =
            std::array::from_fn(|state| observed[state].saturating_sub(self.times[state]));
        let claimed: u128 = gains.iter().map(|&gain| u128::from(gain)).sum();
        if claimed != u128::from(elapsed) {
            let largest = (0..gains.len()).max_by_key(|&state| gains[state]).unwrap_or_default();
            gains =
                gains.map(|gain| (u128::from(gain) * u128::from(elapsed) / claimed.max(1)) as u64);
            gains[largest] += elapsed - gains.iter().sum::<u64>();
        }
        for (state, gain) in gains.into_iter().enumerate() {
            self.times[state] += gain;
            tally.times[state] += gain;
        }
        self.until += elapsed;
    }

    fn credit_counts(&mut self, report: &Report, tally: &mut Tally) {
        let advance = |credited: &mut u64, total: u64| {
            let gain = total.saturating_sub(*credited);
            *credited += gain;
            gain
        };
        tally.voluntary += advance(&mut self.voluntary, report.voluntary);
        tally.involuntary += advance(&mut self.involuntary, report.involuntary);
        if self.buckets == report.thread.buckets {
            return;
        }
        let queued = advance(
            &mut self.finished_queueing,
            report.thread.totals[ThreadState::Runqueue as usize],
        );
        tally.waits.sum += queued as f64 / 1e9;
        for (bucket, (credited, &count)) in
            self.buckets.iter_mut().zip(&report.thread.buckets).enumerate()
        {
            let gain = count.wrapping_sub(*credited);
            // A count just behind ours comes from a torn read, and is no wrap.
            if gain < WAITS_PER_REPORT.wrapping_neg() {
                tally.waits.add(bucket, gain.into());
                *credited = count;
            }
        }
    }
}

#[cfg(test)]
mod tests;
