//! Fuzzes the parser and the gains. An input is two readings, with a zero byte between them.

use std::{collections::BTreeSet, fs};

use super::{Cpu, CpuField, FORMATS, Snapshot, Topology, cpu_gain, domain_gains, was_rebuilt};
use crate::platform::CpuSet;

pub fn check(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let (before, after) = text.split_once('\0').unwrap_or((&text, &text));
    let Some((before, after)) = read(before).zip(read(after)) else { return false };
    for new in &after.cpus {
        assert!(!was_rebuilt(new, new) && domain_gains(new, new).flatten().all(|gain| gain == 0));
        let levels: BTreeSet<_> = Topology::default().levels(new).into_iter().collect();
        assert_eq!(levels.len(), new.domains.len(), "each domain has a name of its own");
        before.cpu(new.id).into_iter().for_each(|old| check_gains(old, new));
    }
    true
}

fn read(text: &str) -> Option<Snapshot> {
    let snapshot = Snapshot::parse(text).inspect_err(|error| {
        assert!((1..=text.lines().count() + 1).contains(&error.line), "{error}");
        assert!(!error.cause.contains(char::is_control), "{error:?}");
    });
    let snapshot = snapshot.ok()?;
    assert!(snapshot.cpus.is_sorted_by(|a, b| a.id < b.id));
    let Some(format) = snapshot.format() else { return Some(snapshot) };

    // The standard library must find the same numbers at the end of each line.
    let mut lines = text.lines().filter(|line| !line.trim_ascii().is_empty()).skip(2);
    let mut compare = |counters: Vec<u64>| {
        let words: Vec<_> = lines.next().unwrap().split_ascii_whitespace().collect();
        let numbers = words[words.len() - counters.len()..].iter().map(|word| word.parse().ok());
        assert!(numbers.eq(counters.into_iter().map(Some)));
    };
    for cpu in &snapshot.cpus {
        compare(cpu.counters.into());
        for domain in &cpu.domains {
            compare(format.slots().iter().map(|&slot| domain.counters[slot].into()).collect());
            let span = CpuSet::from_mask(&domain.mask).expect("an accepted mask can be read");
            let listed = CpuSet::from_list(&span.to_string()).unwrap_or_default();
            assert!(listed.is_within(&span) && span.is_within(&listed));
        }
    }
    assert_eq!(lines.next(), None);
    Some(snapshot)
}

/// A gain leads to the new value: from the old one, or from 0 after a reset.
fn check_gains(old: &Cpu, new: &Cpu) {
    for field in CpuField::ALL {
        let (from, to) = (old.counters[field as usize], new.counters[field as usize]);
        let gain = cpu_gain(old, new, field);
        match field.is_basic() {
            true => assert_eq!(gain + if from <= to { from } else { 0 }, to),
            false => assert_eq!((from + gain) % (1 << 32), to),
        }
    }
    assert_eq!(domain_gains(old, new).count(), new.domains.len());
    let is_new = was_rebuilt(old, new);
    for (index, gains) in domain_gains(old, new).enumerate() {
        for (slot, gain) in gains.into_iter().enumerate() {
            let from = if is_new { 0 } else { old.domains[index].counters[slot] };
            assert_eq!(from.wrapping_add(gain), new.domains[index].counters[slot]);
        }
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let pairs = FORMATS.iter().map(|format| {
        let reading = |value: u32| {
            let (version, name) = (format.version, if format.has_names { " MC" } else { "" });
            let counters = format!(" {value}").repeat(format.slots().len());
            format!(
                "version {version}\ntimestamp 9\ncpu0 {value} 0 2 3 4 5 6 7 8\n\
                 domain0{name} 3{counters}\ndomain1{name} 1,0000000f{counters}\n\
                 cpu1 1 0 2 3 4 5 18446744073709551615 7 8\n"
            )
        };
        format!("{}\0{}", reading(u32::MAX), reading(5))
    });
    pairs.map(Vec::from).chain(fs::read("/proc/schedstat")).collect()
}
