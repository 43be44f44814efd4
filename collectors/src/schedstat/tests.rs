use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::*;
use crate::platform::{CpuSet, clock};

fn words(numbers: &[u32]) -> String {
    numbers.iter().map(|number| format!(" {number}")).collect()
}

/// One CPU with one domain.
fn file(version: u32, mask: &str, counters: &[u32]) -> String {
    let (name, count) = if version == 17 { (" MC", 45) } else { ("", 36) };
    let counters = words(&counters[..count]);
    format!(
        "version {version}\ntimestamp 9\ncpu0 1 0 2 3 4 5 6 7 8\ndomain0{name} {mask}{counters}\n"
    )
}

fn cpu(mask: &str, counters: &[u32]) -> Cpu {
    Snapshot::parse(&file(17, mask, counters)).unwrap().cpus.remove(0)
}

/// The sum of all gains, which needs no knowledge of the slots.
fn total(before: &Cpu, after: &Cpu) -> u64 {
    domain_gains(before, after).flatten().map(u64::from).sum()
}

fn sum(numbers: &[u32]) -> u64 {
    numbers.iter().copied().map(u64::from).sum()
}

#[test]
fn a_mask_must_have_whole_words() {
    let parse = |mask| Snapshot::parse(&file(16, mask, &[0; 36]));
    let span = parse("1,0000000F").unwrap().cpus[0].domains[0].span();
    assert_eq!(span.to_string(), "0-3,32");
    for mask in ["1,f", ",00000001", "123456789", "0x3", "g", "1;00000001", "1,0000,001"] {
        assert_eq!(parse(mask).unwrap_err().line, 4, "{mask}");
    }
}

#[test]
fn a_number_too_large_for_its_counter_is_refused() {
    let parse = |line| Snapshot::parse(&format!("version 15\ntimestamp 1\ncpu0 {line}"));
    assert!(parse("4294967295 0 0 0 0 0 18446744073709551615 0 0").is_ok());
    assert!(parse("4294967296 0 0 0 0 0 0 0 0").is_err());
    assert!(parse("0 0 0 0 0 0 18446744073709551616 0 0").is_err());
}

#[test]
fn an_imbalance_may_wrap_by_any_amount() {
    let (mut before, mut after) = ([5; 45], [5; 45]);
    (before[3], after[3]) = (100, 99);
    assert_eq!(total(&cpu("3", &before), &cpu("3", &after)), u64::from(u32::MAX));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn counters_land_where_the_kernel_documents_them(numbers in vec(any::<u32>(), 45)) {
        // Version, then the columns of busy attempts, idle attempts, newidle pulls and remote wakeups.
        for (version, columns) in [(15, [8, 0, 20, 33]), (16, [0, 8, 20, 33]), (17, [0, 11, 29, 42])] {
            let snapshot = Snapshot::parse(&file(version, "3", &numbers)).unwrap();
            let slots = [
                Balance::Attempts.slot(Idle::Busy),
                Balance::Attempts.slot(Idle::Idle),
                Balance::Pulled.slot(Idle::NewIdle),
                Single::RemoteWakeups.slot(),
            ];
            let counters = snapshot.cpus[0].domains[0].counters;
            prop_assert_eq!(slots.map(|slot| counters[slot]), columns.map(|at| numbers[at]));
            prop_assert_eq!(sum(&counters), sum(&numbers[..if version == 17 { 45 } else { 36 }]));
        }
    }

    #[test]
    fn a_damaged_line_is_named_and_nothing_panics(
        version in 15..=17_u32, at in any::<prop::sample::Index>(), junk in "[!-+g-z€é]{1,3}",
    ) {
        let mut text = file(version, "3", &[7; 45]);
        let at = at.index(text.len());
        let line = text[..at].matches('\n').count() + 1;
        text.insert_str(at, &format!("~{junk}"));
        match Snapshot::parse(&text) {
            Err(error) => prop_assert_eq!(error.line, line),
            // Only a name can hold anything.
            Ok(snapshot) => prop_assert!(snapshot.cpus[0].domains[0].name.contains('~')),
        }
    }

    #[test]
    fn a_line_that_is_cut_is_named(version in 15..=17_u32, lost in 2..70_usize) {
        let text = file(version, "3", &[7; 45]);
        prop_assert_eq!(Snapshot::parse(&text[..text.len() - lost]).unwrap_err().line, 4);
    }

    #[test]
    fn gains_add_up_through_any_number_of_wraps(
        start in vec(any::<u32>(), 45), steps in vec(vec(0..1_u32 << 31, 45), 1..8),
    ) {
        let mut now = start;
        for step in steps {
            let before = cpu("3", &now);
            now.iter_mut().zip(&step).for_each(|(counter, gain)| *counter = counter.wrapping_add(*gain));
            prop_assert_eq!(total(&before, &cpu("3", &now)), sum(&step));
        }
    }

    #[test]
    fn a_cpu_s_counter_gains_the_same_across_a_wrap(start: u32, gain: u32) {
        let at = |value: u32| Cpu { counters: [value.into(); 9], ..Cpu::default() };
        let found = cpu_gain(&at(start), &at(start.wrapping_add(gain)), CpuField::Wakeups);
        prop_assert_eq!(found, u64::from(gain));
    }

    #[test]
    fn a_rebuild_is_no_wrap(
        mut old in vec(any::<u32>(), 45), rare in 1000..1_u32 << 30, new in vec(0..1000_u32, 45),
    ) {
        prop_assert_eq!(total(&cpu("3", &old), &cpu("7", &new)), sum(&new));
        // With the same mask, one counter that was far from its wrap gives the rebuild away.
        old[2] = rare;
        prop_assert_eq!(total(&cpu("3", &old), &cpu("3", &new)), sum(&new));
    }

    #[test]
    fn a_list_of_cpus_reads_back(cpus in prop::collection::btree_set(0..200_u32, 1..80)) {
        let list = cpus.iter().copied().collect::<CpuSet>().to_string();
        prop_assert!(CpuSet::from_list(&list).unwrap().iter().eq(cpus));
    }
}

#[test]
fn the_first_batch_starts_at_boot_as_its_totals_do() {
    use stallscope_model::Moment;

    use crate::platform::{Batch, Host};

    let root = tempfile::tempdir().unwrap();
    std::fs::write(root.path().join("schedstat"), file(17, "1", &[0; 45])).unwrap();
    let host = Host { procfs: root.path().into(), sysfs: root.path().into(), ..Host::default() };
    let mut poller = session::Poller::start(&Config::default(), &host).unwrap();
    let now = clock::now();
    let starts = [(); 2].map(|()| {
        let mut batch = Batch::new(now, now);
        poller.collect(&mut batch).unwrap();
        batch.start
    });
    assert_eq!(starts, [Moment::default(), now]);
}
