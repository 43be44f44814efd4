//! Turns threads' cumulative accounts into what each workload gained.
//!
//! Whatever a report says, a thread is credited exactly the time that passed since its last one.
//! That is what keeps time conserved, and counters from going down.

mod account;
mod roles;
mod times;
mod wait_mix;

use rustc_hash::FxHashMap;
use stallscope_ebpf::{
    offcpu::{LongQueueing, Move, Report, WorkloadId, tag},
    state::ThreadState,
};
use stallscope_model::Histogram;

use self::{account::Account, roles::Roles, wait_mix::WaitMix};

/// Nanoseconds by [`ThreadState`].
pub type Times = [u64; ThreadState::COUNT];

/// A thread that sweeps have missed for this long has exited, and its last report was lost.
const FORGET_AFTER: u64 = 60_000_000_000;

/// What one workload gained.
#[derive(Debug, Default)]
pub struct Tally {
    pub times: Times,
    /// The part of each stalled state that did harm.
    pub held_up: Times,
    /// The part of `runqueue` that was in long waits.
    pub long_queueing: u64,
    /// By how much the reports had to be changed to fit the time that passed.
    pub corrected: u64,
    /// As of the last sweep.
    pub threads: u32,
    pub waits: Histogram,
    pub voluntary: u64,
    pub involuntary: u64,
}

/// When the hook was last detached, and for one part in how many it was then attached.
#[derive(Clone, Copy, Default)]
pub struct Detachment {
    pub until: u64,
    pub duty: u32,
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
    moves: FxHashMap<Moved, Vec<(u64, WorkloadId)>>,
    tallies: FxHashMap<WorkloadId, Tally>,
    /// When the last whole sweep began.
    swept: u64,
    pub detachment: Detachment,
    pub roles: Roles,
    /// Those of each workload's threads that live too briefly to show their own.
    shared_wait_mixes: FxHashMap<WorkloadId, WaitMix>,
}

impl Ledger {
    /// Moves and reports must come in the order of their times.
    pub fn note(&mut self, record: &Move) {
        let thread_info = if record.whole_process != 0 {
            Moved::Process(record.pid)
        } else {
            Moved::Thread(record.tid)
        };
        self.moves.entry(thread_info).or_default().push((record.time, record.workload_id));
    }

    pub fn enter(&mut self, report: &Report, is_from_sweep: bool) {
        let key = (report.thread.born, report.thread.first_tid);
        let account =
            self.accounts.entry(key).or_insert_with(|| Box::new(Account::open(report, self.swept)));
        if report.time >= account.until {
            let moves = moves_of(&self.moves, report, account);
            let duty = if self.detachment.until > account.until { self.detachment.duty } else { 1 };
            let is_brief = report.tag == tag::EXIT && account.until == report.thread.born;
            let shared = (is_brief && self.detachment.until >= self.swept.max(1))
                .then(|| self.shared_wait_mixes.entry(report.workload_id).or_default());
            let before = account.times;
            account.credit(report, &moves, duty, shared, &mut self.tallies);
            let gained = times::gains(&account.times, &before);
            self.roles.add((report.workload_id, report.name), is_from_sweep, &gained);
        }
        if report.tag == tag::EXIT {
            self.accounts.remove(&key);
        } else if is_from_sweep {
            self.tallies.entry(report.workload_id).or_default().threads += 1;
        }
    }

    pub fn count(&mut self, record: &LongQueueing) {
        let bucket = usize::from(record.bucket).min(Histogram::BUCKETS - 1);
        self.tallies.entry(record.workload_id).or_default().waits.add(bucket, record.count.into());
    }

    /// Begins a sweep. One that failed keeps its time, but not its count of threads.
    pub fn open(&mut self) {
        self.tallies.values_mut().for_each(|tally| tally.threads = 0);
    }

    pub fn threads(&self) -> usize {
        self.accounts.len()
    }

    /// How much is waiting for the next sweep.
    pub fn backlog(&self) -> usize {
        self.tallies.len() + self.moves.len()
    }

    /// Ends a sweep that began at `began`, and hands out the gains since the one before.
    pub fn close(&mut self, began: u64) -> FxHashMap<WorkloadId, Tally> {
        self.accounts.retain(|_, account| account.until + FORGET_AFTER > self.swept);
        self.moves.retain(|_, moves| {
            moves.retain(|&(time, _)| time >= began);
            !moves.is_empty()
        });
        self.shared_wait_mixes.retain(|workload_id, _| self.tallies.contains_key(workload_id));
        self.swept = began;
        std::mem::take(&mut self.tallies)
    }
}

/// The moves of a thread between its last report and this one, in order.
fn moves_of(
    moves: &FxHashMap<Moved, Vec<(u64, WorkloadId)>>,
    report: &Report,
    account: &Account,
) -> Vec<(u64, WorkloadId)> {
    if moves.is_empty() || report.workload_id == WorkloadId::FOLLOWED {
        return Vec::new();
    }
    let all = [Moved::Thread(report.tid), Moved::Process(report.pid)]
        .into_iter()
        .filter_map(|thread_info| moves.get(&thread_info))
        .flatten();
    // A switch that is seen after a move sends a report of its own, which has dealt with the move.
    let seen_until = if account.has_gap(report) { 0 } else { report.thread.since };
    let after = account.until.max(seen_until);
    let mut found: Vec<_> =
        all.copied().filter(|&(time, _)| after < time && time <= report.time).collect();
    found.sort_unstable();
    found
}

#[cfg(test)]
mod tests;
