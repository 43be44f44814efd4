use bytemuck::Zeroable;
use proptest::{prelude::*, test_runner::RngSeed};
use stallscope_ebpf::offcpu::Interval;

use super::*;
use ThreadState::{Io, Memory, Other, Poll, Running, Runqueue, Socket};

const A: WorkloadId = WorkloadId(10);
const B: WorkloadId = WorkloadId(11);
const C: WorkloadId = WorkloadId(12);
const MILLISECOND: u64 = 1_000_000;
const RUNNING: usize = ThreadState::Running as usize;
const SLEEP: usize = ThreadState::Sleep as usize;

/// A thread of A that was born at 100, ran until 130, and has slept since.
fn sleeper(time: u64, workload_id: WorkloadId) -> Report {
    let mut report = Report {
        tag: tag::ALIVE,
        state: SLEEP as u16,
        tid: 2,
        pid: 1,
        time,
        workload_id,
        ..Report::zeroed()
    };
    report.open.own = time - 130;
    report.thread.born = 100;
    report.thread.since = 130;
    report.thread.workload_id = A;
    report.thread.totals[RUNNING] = 30;
    report
}

fn process_move(time: u64, workload_id: WorkloadId) -> Move {
    Move { tag: tag::MOVE, whole_process: 1, tid: 1, pid: 1, time, workload_id }
}

#[test]
fn a_sleep_is_divided_among_the_cgroups_that_it_was_moved_through() {
    let mut ledger = Ledger::default();
    ledger.note(&process_move(200, B));
    ledger.note(&process_move(450, C));
    ledger.enter(&sleeper(1000, C), true);
    let tallies = ledger.close(990);
    let gained = |workload_id| {
        (
            tallies[&workload_id].times[RUNNING],
            tallies[&workload_id].times[SLEEP],
            tallies[&workload_id].threads,
        )
    };
    assert_eq!([gained(A), gained(B), gained(C)], [(30, 70, 0), (0, 250, 0), (0, 550, 1)]);
}

#[test]
fn a_forgotten_thread_s_life_is_not_credited_twice() {
    let mut ledger = Ledger::default();
    ledger.enter(&sleeper(1000, A), true);
    for began in [990, 2 * FORGET_AFTER, 2 * FORGET_AFTER + 10] {
        ledger.close(began);
    }
    assert!(ledger.accounts.is_empty());
    ledger.enter(&sleeper(2 * FORGET_AFTER + 50, A), true);
    assert_eq!(ledger.close(0)[&A].times.iter().sum::<u64>(), 40);
}

#[test]
fn bucket_counts_survive_a_wrap_and_ignore_a_stale_read() {
    let mut ledger = Ledger::default();
    for (step, count) in
        [16_000, 32_000, 48_000, 64_000, 63_999, (80_000 % 65_536) as u16].into_iter().enumerate()
    {
        let mut report = sleeper(1000 + step as u64, A);
        report.thread.buckets[7] = count;
        ledger.enter(&report, false);
    }
    assert_eq!(ledger.close(0)[&A].waits.count(), 80_000);
}

#[test]
fn time_that_a_sweep_mislabelled_is_made_up_for() {
    let mut ledger = Ledger::default();
    ledger.enter(&sleeper(1000, A), true);
    // It had in fact been queued since 900, and stays so.
    let mut queued = 0;
    for time in [2000, 3000] {
        let open = Interval { own: 770, throttled: 0, queued: time - 900 };
        ledger.enter(&Report { open, ..sleeper(time, A) }, true);
        queued += ledger.close(0)[&A].times[ThreadState::Runqueue as usize];
    }
    assert_eq!(queued, 2000);
}

#[test]
fn the_correction_of_a_mislabelled_time_is_counted_once() {
    let mut ledger = Ledger::default();
    let mut corrected = |report: Report| {
        ledger.enter(&report, true);
        ledger.close(0)[&A].corrected
    };
    assert_eq!(corrected(sleeper(1000, A)), 0);
    let queued = |time| Report {
        open: Interval { own: 770, throttled: 0, queued: time - 900 },
        ..sleeper(time, A)
    };
    assert_eq!([corrected(queued(2000)), corrected(queued(3000))], [100, 0]);
}

#[test]
fn a_failed_sweep_loses_no_time_and_counts_no_thread_twice() {
    let mut ledger = Ledger::default();
    for time in [1000, 2000] {
        ledger.open();
        ledger.enter(&sleeper(time, A), true);
    }
    let tally = &ledger.close(0)[&A];
    assert_eq!((tally.threads, tally.times.iter().sum::<u64>()), (1, 1900));
}

/// In milliseconds: a thread's first second, of which the hook saw these totals.
fn first_second(seen: &[(ThreadState, u64)], change: impl FnOnce(&mut Report)) -> Tally {
    let mut report =
        Report { tag: tag::ALIVE, time: 1000 * MILLISECOND, workload_id: A, ..Report::zeroed() };
    (report.thread.since, report.thread.workload_id) = (report.time, A);
    seen.iter()
        .for_each(|&(state, time)| report.thread.totals[state as usize] = time * MILLISECOND);
    change(&mut report);
    let mut ledger = Ledger::default();
    ledger.enter(&report, true);
    ledger.close(0).remove(&A).unwrap()
}

fn milliseconds(times: &Times) -> Vec<(ThreadState, u64)> {
    let rounded = times.map(|time| (time + MILLISECOND / 2) / MILLISECOND);
    ThreadState::ALL.into_iter().zip(rounded).filter(|&(_, time)| time > 0).collect()
}

fn thinned(report: &mut Report) {
    report.thread.gaps = 7;
    report.voluntary = 5000;
    (report.ran, report.waited) = (300 * MILLISECOND, 100 * MILLISECOND);
}

#[test]
fn a_sample_divides_what_the_scheduler_s_counters_leave() {
    let tally = first_second(&[(Running, 9), (Runqueue, 250), (Io, 100), (Socket, 300)], thinned);
    assert_eq!(
        milliseconds(&tally.times),
        [(Running, 300), (Runqueue, 100), (Io, 150), (Socket, 450)]
    );
    assert_eq!((milliseconds(&tally.held_up), tally.corrected), (vec![], 0));
}

#[test]
fn one_short_stall_does_not_stand_for_a_long_time_unseen() {
    let times = first_second(&[(Io, 1)], thinned).times;
    assert_eq!(milliseconds(&times)[2..], [(Io, 3), (Other, 597)]);
}

/// With the hook mostly detached: a thread that sweeps find in `state` for long, and then 15 s later, as `change` has it.
fn after_an_unseen_end(
    state: ThreadState,
    change: impl FnOnce(&mut Report),
) -> Vec<(ThreadState, u64)> {
    let mut ledger =
        Ledger { detachment: Detachment { until: u64::MAX, duty: 32 }, ..Ledger::default() };
    let mut report = Report { state: state as u16, ..sleeper(183_000 * MILLISECOND, A) };
    report.has_false_delay = (state == ThreadState::Sleep).into();
    ledger.enter(&report, true);
    ledger.close(0);
    report.time += 15_000 * MILLISECOND;
    report.thread.since = report.time;
    report.open.own = 0;
    report.has_false_delay = 0;
    report.is_behind = 1;
    change(&mut report);
    ledger.enter(&report, true);
    milliseconds(&ledger.close(0)[&A].times)
}

#[test]
fn a_stall_that_a_sweep_saw_stands_for_no_more_than_itself() {
    let times = after_an_unseen_end(Io, |report| {
        report.voluntary = 5000;
        report.thread.totals[Poll as usize] = 400 * MILLISECOND;
        report.open.own = 2000 * MILLISECOND;
        report.thread.since -= report.open.own;
    });
    assert_eq!(times, [(Io, 2000), (Poll, 13_000)]);
}

#[test]
fn one_short_nap_does_not_stand_for_the_long_waits_that_sweeps_find() {
    let times = after_an_unseen_end(Socket, |report| {
        report.voluntary += 150;
        report.thread.totals[SLEEP] += 3 * MILLISECOND;
    });
    // The nap, and twice the 32 that it stands for.
    assert_eq!(times, [(Socket, 14_805), (ThreadState::Sleep, 195)]);
}

#[test]
fn a_thread_that_woke_only_once_needs_no_sample() {
    let times = after_an_unseen_end(Socket, |report| {
        (report.voluntary, report.state) = (1, Poll as u16);
        report.open.own = 5000 * MILLISECOND;
        report.thread.since -= report.open.own;
    });
    assert_eq!(times, [(Socket, 10_000), (Poll, 5000)]);
}

#[test]
fn sleep_that_the_scheduler_counts_as_queueing_stays_sleep() {
    let times =
        after_an_unseen_end(ThreadState::Sleep, |report| report.waited = 190_000 * MILLISECOND);
    assert_eq!(times, [(ThreadState::Sleep, 15_000)]);
}

#[test]
fn a_thread_that_lived_and_died_before_a_sweep_keeps_its_time_when_it_is_freed_later() {
    let mut ledger = Ledger::default();
    ledger.close(5000);
    ledger.enter(&Report { tag: tag::EXIT, ..sleeper(1000, A) }, false);
    assert_eq!(ledger.close(6000)[&A].times.iter().sum::<u64>(), 900);
}

#[test]
fn short_waits_hold_up_only_a_thread_that_is_saturated() {
    let held_up = |seen: &[_], blocks| {
        milliseconds(&first_second(seen, |report| report.voluntary = blocks).held_up)
    };
    let contested = [(Running, 500), (Runqueue, 500)];
    assert_eq!(held_up(&contested, 0), [(Runqueue, 500)]);
    // One of a server's threads, which take turns.
    assert_eq!(held_up(&contested, 5000), []);
    assert_eq!(held_up(&[(Running, 100), (Runqueue, 400), (Poll, 500)], 10), []);
    assert_eq!(held_up(&[(Running, 200), (Memory, 800)], 5000), [(Memory, 800)]);
    assert_eq!(held_up(&[(Running, 200), (Io, 800)], 5000), []);
}

#[test]
fn a_long_wait_holds_up_while_it_lasts_and_not_again_at_its_end() {
    let (mut ledger, io) = (Ledger::default(), Io as usize);
    let open = Report { state: Io as u16, ..sleeper(130 + 50 * MILLISECOND, A) };
    let mut ended = sleeper(130 + 90 * MILLISECOND, A);
    ended.thread.totals[io] = 60 * MILLISECOND;
    ended.thread.long[io - 1] = 60 * MILLISECOND;
    ended.thread.since += 60 * MILLISECOND;
    ended.open.own = 30 * MILLISECOND;
    for (report, expected) in [(open, 50), (ended, 10)] {
        ledger.enter(&report, true);
        assert_eq!(milliseconds(&ledger.close(0)[&A].held_up), [(Io, expected)]);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn whatever_reports_say_the_elapsed_time_is_credited(
        steps in prop::collection::vec((0..1_000_000_u64, any::<Times>(), any::<[u64; 3]>(), any::<u16>(), 10..13_u64, any::<[u64; 2]>(), 0..3_u64), 1..20),
    ) {
        let mut ledger = Ledger::default();
        let (mut time, mut credited) = (130, 0);
        for (step, totals, [own, throttled, queued], state, workload_id, [ran, waited], gaps) in steps {
            ledger.note(&process_move(time + step / 2, WorkloadId(workload_id)));
            time += step;
            let mut report = Report { state, ran, waited, open: Interval { own, throttled, queued }, ..sleeper(time, WorkloadId(workload_id)) };
            report.thread.totals = totals;
            report.thread.gaps = gaps;
            ledger.enter(&report, true);
            credited += ledger.close(time).values().flat_map(|tally| tally.times).sum::<u64>();
            prop_assert_eq!(credited, time - 100);
        }
    }
}
