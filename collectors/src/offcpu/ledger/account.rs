//! What has been credited to one thread.

use std::ops::Range;

use bytemuck::Zeroable;
use rustc_hash::FxHashMap;
use stallscope_ebpf::{
    account::{BUCKETS, WAITS_PER_REPORT},
    offcpu::{Interval, Report, WorkloadId},
    state::{Class, ThreadState},
};

use super::{
    FORGET_AFTER, Tally, Times,
    times::{
        BLOCKED, RUNNING, RUNQUEUE, finished_long, fit, gains, held_up, open_part, plus, share_of,
        state_of, sum, times_at,
    },
    wait_mix::WaitMix,
};

/// The scheduler's counters can be read a little ahead of the clock. More than this is an error.
const MAX_CARRIED: u64 = 20_000_000;

pub struct Account {
    pub until: u64,
    workload_id: WorkloadId,
    pub times: Times,
    /// How far `times` is from what the last report said.
    discrepancy: u64,
    /// The scheduler's running and runnable time.
    ran: u64,
    waited: u64,
    last: Last,
    wait_mix: WaitMix,
    finished_queueing: u64,
    buckets: [u16; BUCKETS],
    voluntary: u64,
    involuntary: u64,
}

/// What the last report said.
struct Last {
    /// Finished time, and the part of it in long stalls.
    totals: Times,
    long: Times,
    /// Of its open interval.
    state: ThreadState,
    open: Interval,
    gaps: u64,
    was_behind: bool,
    had_false_delay: bool,
}

/// What is known of the time since the last report, each with its part in long stalls.
struct Seen {
    /// The waits and runs that were seen to end.
    finished: Times,
    finished_long: Times,
    /// The one that is still going on.
    open: Times,
    open_long: Times,
    elapsed: u64,
    /// How often the thread blocked.
    blocks: u64,
}

impl Last {
    fn of(report: &Report) -> Self {
        Self {
            totals: report.thread.totals,
            long: finished_long(report),
            state: state_of(report),
            open: report.open,
            gaps: report.thread.gaps,
            was_behind: report.is_behind != 0,
            had_false_delay: report.has_false_delay != 0,
        }
    }

    /// The gain in finished time, less the part of it that was open then. A wait that ended unseen
    /// isn't in the gain at all.
    fn gain(&self, now: &Times, then: &Times, elapsed: u64) -> Times {
        let mut gain = gains(now, then);
        for (state, length) in [
            (self.state, self.open.own),
            (ThreadState::Throttled, self.open.throttled),
            (ThreadState::Runqueue, self.open.queued),
        ] {
            let gain = &mut gain[state as usize];
            *gain = gain.checked_sub(length).unwrap_or(*gain);
        }
        // A sample's estimate can overshoot, but not a wait that has changed its state.
        gain.map(|gain| gain.min(elapsed.saturating_mul(2)))
    }
}

impl Account {
    pub fn open(report: &Report, last_sweep: u64) -> Self {
        let thread = &report.thread;
        // A thread that is older than its kernel account brings counts that we didn't see.
        let known = |count| if thread.is_adopted != 0 { count } else { 0 };
        let mut account = Self {
            until: thread.born,
            workload_id: thread.workload_id,
            times: Times::default(),
            discrepancy: 0,
            ran: known(report.ran),
            waited: known(report.waited),
            last: Last::of(&Report::zeroed()),
            wait_mix: WaitMix::default(),
            finished_queueing: 0,
            buckets: [0; BUCKETS],
            voluntary: known(report.voluntary),
            involuntary: known(report.involuntary),
        };
        if thread.born.saturating_add(FORGET_AFTER) <= last_sweep {
            // It was forgotten, and its past has been credited before.
            account.until = last_sweep.clamp(thread.since.min(report.time), report.time);
            account.times = times_at(report, account.until);
            account.ran = report.ran;
            account.waited = report.waited;
            account.last = Last::of(report);
            account.credit_counts(report, &mut Tally::default());
        }
        account
    }

    /// Whether the hook may have passed over some of the switches since the last report.
    pub fn has_gap(&self, report: &Report) -> bool {
        report.thread.gaps != self.last.gaps || self.last.was_behind || report.is_behind != 0
    }

    fn seen(&self, report: &Report) -> Seen {
        let last = &self.last;
        let elapsed = report.time - self.until;
        let (open, open_long) = open_part(report, elapsed);
        Seen {
            finished: last.gain(&report.thread.totals, &last.totals, elapsed),
            finished_long: last.gain(&finished_long(report), &last.long, elapsed),
            open,
            open_long,
            elapsed,
            blocks: report.voluntary.saturating_sub(self.voluntary),
        }
    }

    /// Credits the time since the last report to the workloads that the thread has had meanwhile. The
    /// hook was attached for one part in `duty` of it. `shared` stands in for the thread's own mix of waits.
    pub fn credit(
        &mut self,
        report: &Report,
        moves: &[(u64, WorkloadId)],
        duty: u32,
        shared: Option<&mut WaitMix>,
        tallies: &mut FxHashMap<WorkloadId, Tally>,
    ) {
        let mut seen = self.seen(report);
        let has_gap = self.has_gap(report);
        if has_gap {
            // Then it mostly means that the wait's start wasn't seen, which says nothing of its usual waits.
            seen.finished[ThreadState::Other as usize] = 0;
        }
        let duty = if has_gap { duty } else { 1 };
        let mut own = std::mem::take(&mut self.wait_mix);
        let wait_mix = shared.unwrap_or(&mut own);
        wait_mix.learn(&seen.finished, &seen.finished_long, seen.elapsed, duty);

        let discrepancy = self.discrepancy;
        let estimate = has_gap.then(|| self.estimate(report, &seen, wait_mix, duty > 1));
        let pieces = self.advance(report, moves, estimate);
        let whole = pieces.iter().fold(Times::default(), |sum, (_, times)| plus(&sum, times));
        let finished_long = if duty > 1 {
            wait_mix.long_part(&gains(&whole, &seen.open))
        } else {
            seen.finished_long
        };
        let long = plus(&finished_long, &seen.open_long);
        let held = held_up(&whole, &long, seen.blocks);
        self.wait_mix = own;

        for (index, (workload_id, times)) in pieces.iter().enumerate() {
            let tally = tallies.entry(*workload_id).or_default();
            tally.times = plus(&tally.times, times);
            let part = |of: &Times, state: usize| {
                share_of(of[state].min(whole[state]), times[state], whole[state])
            };
            for state in (0..held.len()).filter(|&state| held[state] > 0) {
                tally.held_up[state] += part(&held, state);
            }
            tally.long_queueing += part(&long, RUNQUEUE);
            if index < moves.len() {
                continue;
            }
            tally.corrected =
                tally.corrected.saturating_add(self.discrepancy.saturating_sub(discrepancy));
            if has_gap {
                // The kernel's sum of the waits has a gap too.
                self.finished_queueing = report.thread.totals[RUNQUEUE];
                tally.waits.sum += whole[RUNQUEUE] as f64 / 1e9;
            }
            self.credit_counts(report, tally);
        }
    }

    /// Moves on to the report, and gives each workload's time: by the `estimate`, or else by the report's totals.
    fn advance(
        &mut self,
        report: &Report,
        moves: &[(u64, WorkloadId)],
        estimate: Option<Times>,
    ) -> Vec<(WorkloadId, Times)> {
        let pieces =
            moves.iter().copied().chain([(report.time, report.workload_id)]).map(|(time, next)| {
                let length = time.saturating_sub(self.until);
                // An open interval can turn out otherwise than a sweep saw it. Exported time is never
                // taken back: the state that got too much gains nothing until the others have caught up.
                let times = fit(
                    estimate.unwrap_or_else(|| gains(&times_at(report, time), &self.times)),
                    length,
                );
                self.times = plus(&self.times, &times);
                self.until += length;
                (std::mem::replace(&mut self.workload_id, next), times)
            });
        let pieces = pieces.collect();
        let observed = times_at(report, report.time);
        if estimate.is_some() {
            self.times = observed;
        } else {
            self.discrepancy =
                sum(&gains(&self.times, &observed)).max(sum(&gains(&observed, &self.times)));
            self.ran = report.ran;
            self.waited = report.waited;
        }
        self.last = Last::of(report);
        pieces
    }

    /// The time since the last report, from the scheduler's counters and what was seen of the rest.
    fn estimate(
        &mut self,
        report: &Report,
        seen: &Seen,
        wait_mix: &WaitMix,
        was_detached: bool,
    ) -> Times {
        let running = report.ran.saturating_sub(self.ran).min(seen.elapsed);
        let off = seen.elapsed - running;
        let runnable = report.waited.saturating_sub(self.waited).min(off);
        self.ran += running;
        self.waited += runnable;
        let is_delay_false =
            was_detached && (self.last.had_false_delay || report.has_false_delay != 0);
        if is_delay_false {
            self.waited = report.waited;
        }
        self.discrepancy = report
            .ran
            .saturating_sub(self.ran)
            .saturating_add(report.waited.saturating_sub(self.waited));
        self.ran = self.ran.max(report.ran.saturating_sub(MAX_CARRIED));
        self.waited = self.waited.max(report.waited.saturating_sub(MAX_CARRIED));

        // The open interval is known, and only the time before it is an estimate.
        let divide = |total: u64, states: Range<usize>, otherwise| {
            let open: Times =
                std::array::from_fn(
                    |state| if states.contains(&state) { seen.open[state] } else { 0 },
                );
            let open = fit(open, sum(&open).min(total));
            plus(&open, &wait_mix.divide(total - sum(&open), &seen.finished, states, otherwise))
        };
        let was_blocked = self.last.state as usize >= BLOCKED;
        let is_blocked = state_of(report) as usize >= BLOCKED;
        // What a sample misses is the few long waits, so the longer that the reports saw stands for it.
        let resting = [(self.last.state, self.last.open.own), (state_of(report), report.open.own)]
            .into_iter()
            .filter(|&(state, _)| state.class() > Class::Stalled && state != ThreadState::Other)
            .max_by_key(|&(_, length)| length)
            .map_or(ThreadState::Other, |(state, _)| state);
        let mut times = if is_delay_false {
            divide(off, RUNQUEUE..ThreadState::COUNT, resting)
        } else {
            divide(runnable, RUNQUEUE..BLOCKED, ThreadState::Runqueue)
        };
        times[RUNNING] = running;
        let rest = seen.elapsed - sum(&times);
        let has_other_sleeps =
            seen.blocks > u64::from(is_blocked) || sum(&seen.finished[BLOCKED..]) > 0;
        if has_other_sleeps {
            return plus(&times, &divide(rest, BLOCKED..ThreadState::COUNT, resting));
        }
        // All the rest is the two waits that the reports saw. If there was none, it is steal or interrupt time.
        let open = if is_blocked { seen.open[state_of(report) as usize].min(rest) } else { 0 };
        times[state_of(report) as usize] += open;
        times[if was_blocked { self.last.state as usize } else { RUNNING }] += rest - open;
        times
    }

    fn credit_counts(&mut self, report: &Report, tally: &mut Tally) {
        let advance = |credited: &mut u64, total: u64| {
            let gain = total.saturating_sub(*credited);
            *credited += gain;
            gain
        };
        tally.voluntary += advance(&mut self.voluntary, report.voluntary);
        tally.involuntary += advance(&mut self.involuntary, report.involuntary);
        tally.waits.sum +=
            advance(&mut self.finished_queueing, report.thread.totals[RUNQUEUE]) as f64 / 1e9;
        if self.buckets == report.thread.buckets {
            return;
        }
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
