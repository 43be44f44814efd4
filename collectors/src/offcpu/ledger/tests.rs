use bytemuck::Zeroable;
use proptest::{prelude::*, test_runner::RngSeed};
use stallscope_ebpf::offcpu::Interval;

use super::*;

const A: Owner = Owner(10);
const B: Owner = Owner(11);
const C: Owner = Owner(12);
const RUNNING: usize = ThreadState::Running as usize;
const SLEEP: usize = ThreadState::Sleep as usize;

/// A thread of A that was born at 100, ran until 130, and has slept since.
fn sleeper(time: u64, owner: Owner) -> Report {
    let mut report = Report {
        tag: tag::ALIVE,
        state: SLEEP as u32,
        tid: 2,
        pid: 1,
        time,
        owner,
        ..Report::zeroed()
    };
    report.open.own = time - 130;
    (report.thread.born, report.thread.since, report.thread.owner) = (100, 130, A);
    report.thread.totals[RUNNING] = 30;
    report
}

fn process_move(time: u64, owner: Owner) -> Move {
    Move { tag: tag::MOVE, whole_process: 1, tid: 1, pid: 1, time, owner }
}

#[test]
fn a_sleep_is_divided_among_the_cgroups_that_it_was_moved_through() {
    let mut ledger = Ledger::default();
    ledger.note(&process_move(200, B));
    ledger.note(&process_move(450, C));
    ledger.enter(&sleeper(1000, C), true);
    let tallies = ledger.close(990);
    let gained = |owner| {
        (tallies[&owner].times[RUNNING], tallies[&owner].times[SLEEP], tallies[&owner].threads)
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

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn whatever_reports_say_the_elapsed_time_is_credited(
        steps in prop::collection::vec((0..1_000_000_u64, any::<Times>(), any::<[u64; 3]>(), any::<u32>(), 10..13_u64), 1..20),
    ) {
        let mut ledger = Ledger::default();
        let (mut time, mut credited) = (130, 0);
        for (step, totals, [own, throttled, queued], state, owner) in steps {
            ledger.note(&process_move(time + step / 2, Owner(owner)));
            time += step;
            let mut report = Report { state, open: Interval { own, throttled, queued }, ..sleeper(time, Owner(owner)) };
            report.thread.totals = totals;
            ledger.enter(&report, true);
            credited += ledger.close(time).values().flat_map(|tally| tally.times).sum::<u64>();
            prop_assert_eq!(credited, time - 100);
        }
    }
}
